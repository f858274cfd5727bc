"""From a network's output to raw boxes, for Python's adapters and for the C library alike."""

import math
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, kernel, step
from boxwise._jit.lanes import lowest_bit
from boxwise._jit.tensors import STRETCH, above, item
from boxwise._jit.workspace import Workspace, empty, release, used
from boxwise.data.detections import MAX_CLASSES
from boxwise.data.scales import without_overshoot
from boxwise.ops.spatial import ranked_in, sorted_by

# The floor that detectors are evaluated at. Weak boxes are evidence about their strong neighbours.
SCORE_FLOOR = 0.001
# Ten for each of 300 objects, the most that YOLO and DETR models report.
MAX_RAW_BOXES = 3000
# Boxes this sure may be objects in a crowd, and are not cut at that count.
CROWD_SCORE = 0.05
# As many as Ultralytics hands to its NMS.
MAX_CROWD_BOXES = 30_000


PROBABILITIES, SIGMOID, SOFTMAX = range(3)
# The errors, which continue those of `intake.py`.
BAD_SCORE, BAD_CLASS = -8, -9
MOST_STRIDES = 4


class Strided(NamedTuple):
    """Some columns of a table in memory, with a row for each anchor or query. An address of 0 means none.

    Steps are in items. An item stands for `(item − zero) × scale`.
    """

    address: int = 0
    kind: int = 0
    row_step: int = 0
    column_step: int = 0
    scale: np.float32 = np.float32(1)
    zero: np.float32 = np.float32(0)


class Form(NamedTuple):
    """What the columns mean, as in `Proposals`. `strides` are padded with zeros, and all 0 without a grid."""

    score_columns: int
    activation: int
    centred: bool
    canvas: tuple[int, int]
    strides: tuple[int, ...]


class Head(NamedTuple):
    form: Form
    rows: int
    boxes: Strided
    scores: Strided
    objectness: Strided
    classes: Strided


@inlined
def _value(columns: Strided, row: int, column: int) -> np.float32:
    at = row * columns.row_step + column * columns.column_step
    return (item(columns.address, columns.kind, at) - columns.zero) * columns.scale


@step
def _strongest(work: Workspace, places: np.ndarray, scores: np.ndarray, count: int, usual: int) -> int:
    """Put those of the first `count` that are raw boxes first, by score and then by place, and return how many."""
    mark, order, sure = used(work), empty(work, count, np.int64), 0
    for at in range(count):
        order[at], sure = at, sure + (scores[at] >= np.float32(CROWD_SCORE))
    order, values = sorted_by(work, places[:count], order), empty(work, count, np.float32)
    for at in range(count):
        values[at], order[at] = scores[order[at]], places[order[at]]
    ranks = ranked_in(work, values)[: min(max(usual, sure), MAX_CROWD_BOXES)]
    for at in range(len(ranks)):
        places[at], scores[at] = order[ranks[at]], values[ranks[at]]
    release(work, mark)
    return len(ranks)


@inlined
def _row_terms(head: Head, row: int) -> tuple[np.float32, np.float32]:
    """Return the factor of a row's scores, and what is taken from its logits."""
    if head.form.activation != SOFTMAX:
        return _value(head.objectness, row, 0) if head.objectness.address else np.float32(1), np.float32(0)
    highest, odds = _value(head.scores, row, 0), np.float32(0)
    for column in range(1, head.form.score_columns):
        highest = max(highest, _value(head.scores, row, column))
    for column in range(head.form.score_columns):
        odds += math.exp(_value(head.scores, row, column) - highest)
    return np.float32(1) / odds, highest


@step
def _passing(work: Workspace, head: Head, usual: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the raw boxes' places, as row × score columns + column, their scores, and whether all scores are sound."""
    table, form, logits = head.scores, head.form, head.form.activation != PROBABILITIES
    classes = form.score_columns - (form.activation == SOFTMAX)
    # A line is what lies in order in memory: a class's scores, or a row's.
    by_class = table.row_step == 1 and not head.objectness.address and form.activation != SOFTMAX
    lines, length = (classes, head.rows) if by_class else (head.rows, classes)
    line_step, in_order = table.column_step if by_class else table.row_step, by_class or table.column_step == 1
    places, scores = empty(work, 2 * (usual + STRETCH), np.int64), empty(work, 2 * (usual + STRETCH), np.float32)
    count, lowest, sound = 0, np.float32(SCORE_FLOOR), True
    for line in range(lines):
        factor, shift = (np.float32(1), np.float32(0)) if by_class else _row_terms(head, line)
        if factor <= SCORE_FLOOR:
            continue
        # A little low, so that rounding hides no score.
        least = math.log(0.9 * lowest) + shift if logits else 0.9 * lowest
        floor = np.float32(least / table.scale + table.zero) if factor == factor else -np.inf
        whole = length if (lines - 1 - line) * line_step >= STRETCH else length - STRETCH + 1
        for start in range(0, length, STRETCH):
            waiting = -1
            if in_order and start < whole:
                waiting = above(table.address, table.kind, line * line_step + start, np.float32(floor))
                if not waiting:
                    continue
            waiting &= (1 << min(STRETCH, length - start)) - 1
            while waiting:
                at = start + lowest_bit(waiting)
                waiting &= waiting - 1
                row, column = (at, line) if by_class else (line, at)
                score = _value(table, row, column)
                if form.activation == SIGMOID:
                    score = np.float32(1) / (np.float32(1) + math.exp(-score))
                score = factor * (math.exp(score - shift) if form.activation == SOFTMAX else score)
                sound &= without_overshoot(score) <= 1
                places[count], scores[count] = row * form.score_columns + column, score
                count += bool((score > np.float32(SCORE_FLOOR)) & (score >= lowest))
            if count + STRETCH > len(places):
                count = _strongest(work, places, scores, count, usual)
                lowest = min(scores[count - 1], np.float32(CROWD_SCORE))
                if 2 * count > len(places):
                    places, scores = _doubled(work, places, np.int64), _doubled(work, scores, np.float32)
    count = _strongest(work, places, scores, count, usual)
    return places[:count], scores[:count], sound


@step
def _doubled(work: Workspace, old: np.ndarray, dtype: type) -> np.ndarray:
    new = empty(work, 2 * len(old), dtype)
    for at in range(len(old)):
        new[at] = old[at]
    return new


@inlined
def _cell(form: Form, row: int) -> tuple[np.float32, np.float32, np.float32]:
    """Return the column, row and stride of a cell. They come finest grid first, and row by row."""
    for stride in form.strides:
        across, down = -(-form.canvas[0] // stride), -(-form.canvas[1] // stride)
        if row < across * down:
            return np.float32(row % across), np.float32(row // across), np.float32(stride)
        row -= across * down
    return np.float32(0), np.float32(0), np.float32(0)


@kernel
def decoded(work: Workspace, head: Head, usual: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """Return the raw boxes' corners, scores, classes and rows, best first, and then an error or 0.

    They are the `usual` best pairs of a row and a class, or more in a crowd.
    """
    (rows, scores, sound), form, error = _passing(work, head, usual), head.form, 0
    boxes, classes = empty(work, (len(rows), 4), np.float32), empty(work, len(rows), np.int64)
    for at in range(len(rows)):
        row, classes[at] = divmod(rows[at], form.score_columns)
        if head.classes.address:
            given = _value(head.classes, row, 0)
            classes[at] = int(given) if 0 <= given < MAX_CLASSES else -1
            error = BAD_CLASS if classes[at] < 0 else error
        for axis in range(2):
            first, second = _value(head.boxes, row, axis), _value(head.boxes, row, axis + 2)
            if form.strides[0]:
                cell = _cell(form, row)
                first, second = (first + cell[axis]) * cell[2], math.exp(second) * cell[2]
            half = second * np.float32(0.5)
            boxes[at, axis], boxes[at, axis + 2] = (first - half, first + half) if form.centred else (first, second)
        rows[at] = row
    return boxes, scores, classes, rows, error if sound else BAD_SCORE


@kernel
def placed_in_image(work: Workspace, boxes: np.ndarray, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Move boxes into the image's pixels and clip them. Also return which are visible, and whether all are finite.

    The rows of `frame` are the image's size, its corner in the boxes' coordinates, and its sides there.
    """
    moved, visible = empty(work, (len(boxes), 4), np.float32), empty(work, len(boxes), np.int64)
    count, finite = 0, True
    for at in range(len(boxes)):
        for edge in range(4):
            size, corner, extent = frame[0, edge & 1], frame[1, edge & 1], frame[2, edge & 1]
            place = (boxes[at, edge] - corner) / (extent / size)
            moved[at, edge], finite = min(max(place, np.float32(0)), size), finite & (abs(place) < np.inf)
        visible[count] = at
        count += (moved[at, 2] > moved[at, 0]) & (moved[at, 3] > moved[at, 1])
    return moved, visible[:count], finite
