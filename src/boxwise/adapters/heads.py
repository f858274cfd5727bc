"""Each family's output for one image, read as proposals in the network's coordinates.

Nothing here depends on the values, so that `boxwise export` can run the same functions on a graph's values.
"""

import math

import numpy as np

from boxwise.adapters.raw import Proposals, Size

STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


def class_scores(rows: np.ndarray, classes: int) -> Proposals:
    """Read `cx cy w h`, a probability per class, and any further columns."""
    return Proposals(rows[:, :4], True, rows[:, 4 : 4 + classes], extras=rows[:, 4 + classes :])


def with_objectness(rows: np.ndarray, classes: int) -> Proposals:
    """Read `cx cy w h objectness`, a probability per class given an object, and any further columns."""
    return Proposals(rows[:, :4], True, rows[:, 5 : 5 + classes] * rows[:, 4:5], extras=rows[:, 5 + classes :])


def on_grid(rows: np.ndarray, classes: int, cells: np.ndarray) -> Proposals:
    """Read YOLOX's undecoded rows: a centre from its cell's corner, and the logs of the sides, all in strides."""
    boxes = np.concatenate([rows[:, :2] + cells[:, :2], np.exp(rows[:, 2:4])], axis=1) * cells[:, 2:]
    return with_objectness(rows, classes)._replace(boxes=boxes)


def labelled(rows: np.ndarray, centred: bool = False) -> Proposals:
    """Read a box, its score, its class, and any further columns."""
    return Proposals(rows[:, :4], centred, rows[:, 4], rows[:, 5], rows[:, 6:])


def softmax_queries(centred: np.ndarray, logits: np.ndarray) -> Proposals:
    """Read DETR's queries, whose last logit stands for "no object"."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return Proposals(centred, True, odds[:, :-1] / odds.sum(axis=1, keepdims=True))


def sigmoid_queries(centred: np.ndarray, logits: np.ndarray) -> Proposals:
    """Read the queries of DETR's successors, which judge each class alone."""
    with np.errstate(over="ignore"):
        return Proposals(centred, True, 1 / (1 + np.exp(-logits)))


def cell_count(canvas: Size, strides: tuple[int, ...]) -> int:
    return sum(math.ceil(canvas[0] / stride) * math.ceil(canvas[1] / stride) for stride in strides)


def grid_cells(canvas: Size, strides: tuple[int, ...]) -> np.ndarray:
    """Return each cell's column, row and stride: the finest grid first, and row by row."""
    cells = [
        (column, row, stride)
        for stride in strides
        for row in range(math.ceil(canvas[1] / stride))
        for column in range(math.ceil(canvas[0] / stride))
    ]
    return np.array(cells, np.float32)
