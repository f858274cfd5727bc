"""IoU and containment, once, for every kernel.

A box is the tuple `(x1, y1, x2, y2)`. Its items may be float32, float64 or `Lanes`, so the same
functions measure one pair of boxes or eight. A box of zero or negative size overlaps nothing.
"""

from typing import Any

import numpy as np

from boxwise._jit.compiling import inlined

Box = tuple[Any, Any, Any, Any]

ZERO = np.float32(0)
# Keeps 0 / 0 at 0 without changing any other quotient.
TINY = np.float32(1e-30)


@inlined
def box_at(boxes: np.ndarray, row: int) -> Box:
    """Read one box from an array of shape (boxes, 4)."""
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@inlined
def area(box: Box) -> Any:
    return max(box[2] - box[0], ZERO) * max(box[3] - box[1], ZERO)


@inlined
def intersection(a: Box, b: Box) -> Any:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


@inlined
def iou(a: Box, b: Box) -> Any:
    shared = intersection(a, b)
    return shared / max(area(a) + area(b) - shared, TINY)


@inlined
def inside(a: Box, b: Box) -> Any:
    """Return the share of `a` that lies in `b`."""
    return intersection(a, b) / max(area(a), TINY)
