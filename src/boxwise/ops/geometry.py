"""IoU and containment, once, for kernels, NumPy and exported graphs.

A box is the tuple `(x1, y1, x2, y2)`. Its items may be numbers, `Lanes` or arrays, so the same
functions measure one pair of boxes or many. A box of zero or negative size overlaps nothing.
"""

import numpy as np

from boxwise._jit.compiling import inlined
from boxwise._jit.values import Number, formula

Box = tuple[Number, Number, Number, Number]

# Keeps 0 / 0 at 0 without changing any other quotient.
TINY = 1e-30


@inlined
def box_at(boxes: np.ndarray, row: int) -> Box:
    """Read one box from an array of shape (boxes, 4)."""
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


def clipped(value: Number, low: Number, high: Number) -> Number:
    return np.minimum(np.maximum(value, low), high)


@formula
def area(box: Box) -> Number:
    return np.maximum(box[2] - box[0], 0.0) * np.maximum(box[3] - box[1], 0.0)


@formula
def intersection(a: Box, b: Box) -> Number:
    return area((np.maximum(a[0], b[0]), np.maximum(a[1], b[1]), np.minimum(a[2], b[2]), np.minimum(a[3], b[3])))


@formula
def iou(a: Box, b: Box) -> Number:
    shared = intersection(a, b)
    return shared / np.maximum(area(a) + area(b) - shared, TINY)


@formula
def inside(a: Box, b: Box) -> Number:
    """Return the share of `a` that lies in `b`."""
    return intersection(a, b) / np.maximum(area(a), TINY)
