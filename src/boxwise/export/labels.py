"""From the class ids that a graph is given to the model's labels, and from those to the ids that it gives."""

from collections.abc import Mapping

import numpy as np

from boxwise.export.boxes import BoxWires
from boxwise.export.operators import look_up, numbered, spread
from boxwise.export.wires import Wire, take
from boxwise.runtime.fitted import Fitted


def labels_by_id(model: Fitted, keys: np.ndarray | None = None) -> dict[int, int]:
    """Return the detector's label for each id that has one. `keys` are the classes that the ids stand for."""
    class_map = model.links.class_map
    if keys is None:
        return dict(class_map.known_ids.T.tolist())
    return {at: label for at, label in enumerate(class_map.of_array(keys).tolist()) if label < len(class_map.catalog)}


def labels_by_source(model: Fitted) -> list[dict[int, int]]:
    """Return `labels_by_id` for each source where they number their classes differently, and else the one for all."""
    numberings = model.sources.numberings
    if not numberings:
        return [labels_by_id(model)]
    listed = {int(key) for numbering in numberings.values() for key in numbering if key.lstrip("-").isdecimal()}
    ids = np.array(sorted(listed | {*labels_by_id(model)}))
    named = (model.sources.class_names(ids, source) for source in model.sources.names)
    return [{int(ids[at]): label for at, label in labels_by_id(model, keys).items()} for keys in named]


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
