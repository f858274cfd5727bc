"""What a sighting's track shows in the frames around it, as fading sums, and what other sightings say against it."""

import numpy as np

from boxwise._jit.compiling import step
from boxwise._jit.lanes import WIDTH, gather, highest, load, padded, splat, sqrt, where
from boxwise._jit.values import LaneTable, Number, formula
from boxwise._jit.workspace import Workspace, empty
from boxwise.ops.geometry import inside, iou
from boxwise.ops.spatial import GROUP, RANK, box_in, boxes_from, build_index, find_leaves
from boxwise.ops.spatial import SCORE as CELL_SCORE
from boxwise.runtime.learned.features import LOGIT_SCALE
from boxwise.runtime.video.state import (
    AGE,
    BOX,
    CLASS,
    COUNT,
    COVER,
    ELAPSED,
    FIT,
    LATER_SCORE,
    MISSED,
    NEXT,
    NEXT_SCORE,
    PREVIOUS,
    RIVAL,
    SCORE,
    SHIFT_X,
    SPAN_SUMS,
    SPANS,
    STANDING,
    Moment,
    SumRows,
)


def bounded_gain(score: Number) -> Number:
    """Return the log-odds, scaled to about the size of the other features."""
    return LOGIT_SCALE * np.log((score + 1e-4) / (1.0001 - score))


def _own_terms(sums: SumRows, score: Number, missed: Number, fit: Number) -> dict[int, Number]:
    seen = np.where(missed > 0.0, 0.0, 1.0)
    return {sums.seen: seen, sums.score: score, sums.gain: seen * bounded_gain(score), sums.fit: fit}


@formula
def _sum_past(before: Number, table: Number, scene: LaneTable, at: Number) -> None:
    previous, elapsed, score = table[PREVIOUS, at], scene.item(0, ELAPSED), table[SCORE, at]

    def last(row: int) -> Number:
        return np.where(previous < 0.0, 0.0, gather(before, row, 0, np.maximum(previous, 0.0)))

    moves = [table[BOX + edge, at] - last(BOX + edge) - scene.item(0, SHIFT_X + edge % 2) for edge in range(4)]
    for span, sums in zip(SPANS, SPAN_SUMS, strict=True):
        kept = np.exp(-elapsed / span)
        weight, time, square_time = (kept * last(row) for row in sums[:3])
        table[sums.weight, at], table[sums.time, at] = weight + score * score, time - elapsed * weight
        table[sums.square_time, at] = square_time + elapsed * (elapsed * weight - 2.0 * time)
        for move, offsets, trends in zip(moves, sums.offsets, sums.trends, strict=True):
            table[offsets, at] = offset = kept * last(offsets) - weight * move
            table[trends, at] = kept * last(trends) - time * move - elapsed * offset
        for row, term in _own_terms(sums, score, table[MISSED, at], table[FIT, at]).items():
            table[row, at] = kept * last(row) + term
        table[sums.frames, at] = (1.0 - np.exp(-scene.item(0, AGE) / span)) / (1.0 - float(np.exp(-1 / span)))


@formula
def add_later(table: Number, later: Number, at: Number, time: Number, shift: tuple[Number, Number]) -> None:
    """Add the tracks' sightings in a frame that lies `time` ahead, and move on to their next columns."""
    column = table[NEXT, at]

    def then(row: int, otherwise: float = 0.0) -> Number:
        return np.where(column < 0.0, otherwise, gather(later, row, 0, np.maximum(column, 0.0)))

    score, missed, fit = then(SCORE), then(MISSED, 1.0), then(FIT)
    moves = [then(BOX + edge) - shift[edge % 2] - table[BOX + edge, at] for edge in range(4)]
    for span, sums in zip(SPANS, SPAN_SUMS, strict=True):
        near = np.exp(-time / span)
        weight = near * score * score
        terms = {row: near * term for row, term in _own_terms(sums, score, missed, fit).items()}
        terms |= {sums.weight: weight, sums.time: weight * time, sums.square_time: weight * time * time}
        terms |= {row: weight * move for row, move in zip(sums.offsets, moves, strict=True)}
        terms |= {row: weight * move * time for row, move in zip(sums.trends, moves, strict=True)}
        for row, term in (terms | {sums.frames: near}).items():
            table[row, at] += term
    table[LATER_SCORE, at] = np.maximum(table[LATER_SCORE, at], score)
    table[NEXT_SCORE, at] = np.maximum(table[NEXT_SCORE, at], score / time)
    table[NEXT, at] = then(NEXT, -1.0)


@step
def _note_rivals(work: Workspace, now: Moment, count: int) -> None:
    table = now.table
    boxes, labels = empty(work, (count, 4), np.float32), empty(work, count, np.int32)
    for at in range(count):
        labels[at] = now.marks[CLASS, at]
        for edge in range(4):
            boxes[at, edge] = table[BOX + edge, at]
    index = build_index(work, boxes, table[STANDING, :count], labels)
    cells = index.cells
    for slot in range(count):
        box, group, rival, cover = box_in(cells, slot), cells[GROUP, slot], splat(0.0), splat(0.0)
        first, stop = find_leaves(index, box, group, group)
        for at in range(first, stop):
            leaf = index.queue[at]
            better = (load(cells, GROUP, leaf) == group) & (load(cells, RANK, leaf) < cells[RANK, slot])
            say, others = where(better, sqrt(sqrt(load(cells, CELL_SCORE, leaf))), 0.0), boxes_from(cells, leaf)
            rival, cover = max(rival, say * iou(box, others)), max(cover, say * inside(box, others))
        table[RIVAL, index.rows[slot]], table[COVER, index.rows[slot]] = highest(rival), highest(cover)


@step
def remember(work: Workspace, before: Moment, now: Moment) -> None:
    """Complete a linked frame with its tracks' past."""
    count = int(now.scene[COUNT])
    _note_rivals(work, now, count)
    for at in range(count, padded(count)):
        now.table[PREVIOUS, at] = now.table[NEXT, at] = -1
    for at in range(0, count, WIDTH):
        _sum_past(before.table, now.table, now.scene, at)
