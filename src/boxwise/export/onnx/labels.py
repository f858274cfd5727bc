"""From the class ids that a graph is given to the model's labels, and from those to the ids that it gives."""

from collections.abc import Mapping

import numpy as np

from boxwise.export.onnx.boxes import BoxWires
from boxwise.export.onnx.operators import look_up, numbered, spread
from boxwise.export.onnx.wires import Wire, take


def labels_of(ids: Wire, known: Mapping[int, int], count: int) -> Wire:
    """Look each id up by bisection. Those that `known` lacks get labels of their own, from `count` on."""
    keys, place = sorted(known), spread(0, ids.side())
    steps = max(len(keys) - 1, 1).bit_length()
    padded = np.array(keys + keys[-1:] * (2**steps - len(keys)))
    for step in 2 ** np.arange(steps)[::-1]:
        place += (take(padded, place + step) <= ids) * step
    labels = take([known[key] for key in padded.tolist()], place)
    return np.where(take(padded, place) == ids, labels, numbered(ids) + count)


def answered(boxes: BoxWires, ids: np.ndarray) -> Wire:
    """Return each box's id by its label. Boxes with a label past the end keep theirs."""
    return np.where(boxes.labels < len(ids), look_up(ids, boxes.labels), boxes.classes)
