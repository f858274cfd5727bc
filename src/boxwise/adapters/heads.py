"""Each family's output for one image, read as proposals in the network's coordinates.

They only pick columns, so that `boxwise export` can see where those lie, or run them on a graph's values.
"""

import math

import numpy as np

from boxwise.adapters.decoding import SIGMOID, SOFTMAX
from boxwise.adapters.raw import Proposals, Size

STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


def class_scores(rows: np.ndarray, classes: int) -> Proposals:
    """Read `cx cy w h`, a probability per class, and any further columns."""
    return Proposals(rows[:, :4], True, rows[:, 4 : 4 + classes], extras=rows[:, 4 + classes :])


def with_objectness(rows: np.ndarray, classes: int) -> Proposals:
    """Read `cx cy w h objectness`, a probability per class given an object, and any further columns."""
    return Proposals(rows[:, :4], True, rows[:, 5 : 5 + classes], extras=rows[:, 5 + classes :], objectness=rows[:, 4])


def labelled(rows: np.ndarray, centred: bool = False) -> Proposals:
    """Read a box, its score, its class, and any further columns."""
    return Proposals(rows[:, :4], centred, rows[:, 4], rows[:, 5], rows[:, 6:])


def softmax_queries(centred: np.ndarray, logits: np.ndarray) -> Proposals:
    """Read DETR's queries, whose last logit stands for "no object"."""
    return Proposals(centred, True, logits, activation=SOFTMAX)


def sigmoid_queries(centred: np.ndarray, logits: np.ndarray) -> Proposals:
    """Read the queries of DETR's successors, which judge each class alone."""
    return Proposals(centred, True, logits, activation=SIGMOID)


def cell_count(canvas: Size, strides: tuple[int, ...]) -> int:
    return sum(math.ceil(canvas[0] / stride) * math.ceil(canvas[1] / stride) for stride in strides)
