"""From a network's outputs to raw boxes, in the graph: `adapters.raw.choose_raw`, then the move to the image."""

from typing import Any

from boxwise.adapters.raw import CROWD_SCORE, MAX_CROWD_BOXES, MAX_RAW_BOXES, SCORE_FLOOR
from boxwise.export.onnx.boxes import BoxWires, at_least_one, four_rows
from boxwise.export.onnx.frames import FrameWires
from boxwise.export.onnx.operators import best_first
from boxwise.export.onnx.wires import INT, Wire


def raw_boxes(proposals: Any, frame: FrameWires) -> BoxWires:
    """Return the boxes of `Proposals` best first, in the image's pixels, with the detector's class ids and its rows."""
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
