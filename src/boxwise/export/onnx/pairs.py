"""Listing the pairs of boxes that touch, so that formulas run on those few alone."""

from typing import Any

import numpy as np

from boxwise.export.onnx.boxes import BoxWires
from boxwise.export.onnx.operators import counting, either_of, highest
from boxwise.export.onnx.wires import FLOAT, Wire
from boxwise.ops.geometry import Box

# Up to so many pairs, testing them all is quicker than ordering the boxes in space.
_FEW_PAIRS = 400_000
_LEAF = 16


def touching(own: BoxWires, others: BoxWires, *, same_class: bool) -> tuple[Wire, Wire]:
    """Return the places of both boxes of each pair that touches, in the order of `own`.

    A box touches itself, so the lists are not empty.
    """
    mine, theirs = upright(own.box), upright(others.box)

    def meeting(owners: Any, places: Any) -> Wire:
        meets = _meet(_at(mine, owners), _at(theirs, places))
        return meets & (own.labels[owners] == others.labels[places]) if same_class else meets

    def among_all() -> tuple[Wire, Wire]:
        pairs = np.nonzero(meeting(np.s_[:, None], np.s_[:]))
        return pairs[0], pairs[1]

    def leaf_by_leaf() -> tuple[Wire, Wire]:
        slots = counting((others.count + (_LEAF - 1)) // _LEAF * _LEAF)
        leaves = _in_space(theirs)[np.minimum(slots, others.count - 1)].reshape(-1, _LEAF)
        left, top, right, bottom = _at(theirs, leaves)
        near = np.nonzero(_meet(_at(mine, np.s_[:, None]), (left.min(1), top.min(1), right.max(1), bottom.max(1))))
        owners, places, real = near[0], leaves[near[1]], (slots < others.count).reshape(-1, _LEAF)[near[1]]
        pairs = np.flatnonzero(meeting(owners[:, None], places) & real)
        return owners[pairs // _LEAF], places.ravel()[pairs]

    owners, places = either_of(own.count.astype(FLOAT) * others.count <= _FEW_PAIRS, among_all, leaf_by_leaf)
    return owners, places


def upright(box: Box) -> Box:
    """Return a box of negative size as one of zero size."""
    return box[0], box[1], np.maximum(box[0], box[2]), np.maximum(box[1], box[3])


def _at(box: Box, key: Any) -> Box:
    return box[0][key], box[1][key], box[2][key], box[3][key]


def _meet(a: Box, b: Box) -> Wire:
    return (a[0] <= b[2]) & (a[2] >= b[0]) & (a[1] <= b[3]) & (a[3] >= b[1])


def _in_space(box: Box) -> Wire:
    """Return the boxes' places, band by band and along each band, so that a leaf covers about a square."""
    x, y = (
        (centre - centre.min()) / (centre.max() - centre.min() + 1.0) for centre in (box[0] + box[2], box[1] + box[3])
    )
    return highest(np.floor(y * np.sqrt(x.side() / _LEAF)) + x)
