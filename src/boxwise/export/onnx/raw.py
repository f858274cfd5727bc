"""From a network's outputs to raw boxes, in the graph: what `adapters/decoding.py` does in a kernel."""

import math
from typing import Any

import numpy as np

from boxwise.adapters.decoding import CROWD_SCORE, MAX_CROWD_BOXES, MAX_RAW_BOXES, SCORE_FLOOR, SIGMOID, SOFTMAX
from boxwise.adapters.raw import Size
from boxwise.export.onnx.boxes import BoxWires, at_least_one, four_rows
from boxwise.export.onnx.frames import FrameWires
from boxwise.export.onnx.operators import best_first
from boxwise.export.onnx.wires import INT, Wire


def raw_boxes(proposals: Any, frame: FrameWires) -> BoxWires:
    """Return the boxes of `Proposals` best first, in the image's pixels, with the detector's class ids and its rows."""
    boxes = _off_grid(proposals.boxes, *proposals.grid) if proposals.grid else proposals.boxes
    proposals = proposals._replace(boxes=boxes, scores=_as_probabilities(proposals))
    if proposals.classes is None:
        live = at_least_one(proposals.scores.max(axis=1) > SCORE_FLOOR)
        flat, class_count = proposals.scores[live].ravel(), proposals.scores.side(1)
        chosen = _strongest(flat)
        places = chosen // class_count
        rows, scores, classes = live[places], flat[chosen], chosen - places * class_count
    else:
        rows = _strongest(proposals.scores)
        scores, classes = proposals.scores[rows], proposals.classes[rows].astype(INT)
    a, b, c, d = four_rows(proposals.boxes[rows].T)
    box = frame.to_image((a - c / 2, b - d / 2, a + c / 2, b + d / 2) if proposals.centred else (a, b, c, d))
    return BoxWires(box, scores, classes, classes, rows).only(
        (scores > SCORE_FLOOR) & (box[2] > box[0]) & (box[3] > box[1])
    )


def _strongest(scores: Wire) -> Wire:
    passed = at_least_one(scores > SCORE_FLOOR)
    count = (scores[passed] >= CROWD_SCORE).sum().clip(MAX_RAW_BOXES, MAX_CROWD_BOXES)
    return passed[best_first(scores[passed], count.astype(INT))]


def _as_probabilities(proposals: Any) -> Any:
    scores = proposals.scores
    if proposals.activation == SOFTMAX:
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds[:, :-1] / odds.sum(axis=1, keepdims=True)
    scores = 1 / (1 + np.exp(-scores)) if proposals.activation == SIGMOID else scores
    return scores if proposals.objectness is None else scores * proposals.objectness[:, None]


def _off_grid(boxes: Any, canvas: Size, strides: tuple[int, ...]) -> Any:
    """The cells come finest grid first, and row by row."""
    listed = [
        (column, row, stride)
        for stride in strides
        for row in range(math.ceil(canvas[1] / stride))
        for column in range(math.ceil(canvas[0] / stride))
    ]
    cells = np.array(listed, np.float32)
    return np.concatenate([boxes[:, :2] + cells[:, :2], np.exp(boxes[:, 2:4])], axis=1) * cells[:, 2:]
