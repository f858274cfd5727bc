"""Finding the objects that a box touches, in time logarithmic in the objects of its image."""

from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined
from boxwise.data.detections import Truth
from boxwise.metrics.ordering import descending_keys
from boxwise.ops.geometry import Box

# Up to this many objects of one class in an image, their order does not affect speed.
_FEW = 32


class TruthIndex(NamedTuple):
    """Objects sorted by image, class and place, as the leaves of a binary tree of bounding boxes.

    Attributes:
        rows: each sorted object's row in the truth.
        labels: each sorted object's class.
        offsets: the truth's own.
        bounds: (2 × leaves, 4). Node `n` bounds the nodes `2n` and `2n + 1`; object `i` is node `leaves + i`.
    """

    rows: np.ndarray
    labels: np.ndarray
    offsets: np.ndarray
    bounds: np.ndarray


def index_truth(truth: Truth, labels: np.ndarray) -> TruthIndex:
    groups = truth.image_index * (int(labels.max(initial=0)) + 1) + labels
    rows = np.argsort(groups, kind="stable")
    groups = groups[rows]
    if np.any(groups[_FEW:] == groups[:-_FEW]):
        _order_in_space(rows, groups, truth.boxes)
    leaves = 1 << max(len(rows) - 1, 0).bit_length()
    bounds = np.zeros((2 * leaves, 4), np.float32)
    bounds[leaves : leaves + len(rows)] = truth.boxes.take(rows, axis=0)
    while leaves := leaves // 2:
        children = bounds[2 * leaves : 4 * leaves]
        for side, outermost in enumerate((np.minimum, np.minimum, np.maximum, np.maximum)):
            outermost(children[::2, side], children[1::2, side], out=bounds[leaves : 2 * leaves, side])
    return TruthIndex(rows, labels[rows], truth.offsets, bounds)


def _order_in_space(rows: np.ndarray, groups: np.ndarray, boxes: np.ndarray) -> None:
    """Reorder each large group as a k-d tree: every block of the binary tree is cut in four, along x and y in turn."""
    _, counts = np.unique(groups, return_counts=True)
    places = np.flatnonzero(np.repeat(counts > _FEW, counts))
    centres = boxes[:, :2] + boxes[:, 2:]
    for turn, shift in enumerate(range(int(counts.max()).bit_length(), 1, -2)):
        blocks = np.cumsum(np.diff(groups[places] + (places >> shift), prepend=0) != 0)
        keys = (blocks << 32) + descending_keys(centres[rows[places], turn % 2])
        rows[places] = rows[places[np.argsort(keys, kind="stable")]]


@inlined
def enter_image(index: TruthIndex, image: int, runs: np.ndarray) -> None:
    """Set `runs[label]` to the first and the stop position of each class that the image has."""
    for at in range(index.offsets[image + 1] - 1, index.offsets[image] - 1, -1):
        runs[index.labels[at], 0] = at
    for at in range(index.offsets[image], index.offsets[image + 1]):
        runs[index.labels[at], 1] = at + 1


@inlined
def leave_image(index: TruthIndex, image: int, runs: np.ndarray) -> None:
    for at in range(index.offsets[image], index.offsets[image + 1]):
        runs[index.labels[at], 1] = 0


@inlined
def next_touching(bounds: np.ndarray, box: Box, at: int, stop: int) -> int:
    """Return the first position from `at` whose object touches `box`; `stop` or more if there is none."""
    node, span = len(bounds) // 2 + at, 1
    while at < stop:
        across = (bounds[node, 0] < box[2]) & (box[0] < bounds[node, 2])
        if across & (bounds[node, 1] < box[3]) & (box[1] < bounds[node, 3]):
            if span == 1:
                break
            node, span = 2 * node, span >> 1
        else:
            at, node = at + span, node + 1
            while at + 2 * span <= stop and not node & 1:
                node, span = node >> 1, 2 * span
    return at


@inlined
def exact_box(boxes: np.ndarray, row: int) -> Box:
    """Read a box as float64, in which an IoU that lies on a threshold falls as it does in pycocotools."""
    return np.float64(boxes[row, 0]), np.float64(boxes[row, 1]), np.float64(boxes[row, 2]), np.float64(boxes[row, 3])
