"""Linking one frame's boxes to the tracks of the frame before, likeliest pair first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.lanes import bits, lane, load, lowest_bit
from boxwise._jit.values import LaneTable, Number, formula
from boxwise._jit.workspace import Workspace, empty
from boxwise.data.batch import ImageBoxes
from boxwise.ops.geometry import Box, box_at, intersection, iou
from boxwise.ops.spatial import GROUP, Index, boxes_from, build_index, find_leaves, last_at_most, ranked_in
from boxwise.ops.spatial import SCORE as CELL_SCORE
from boxwise.runtime.video.history import bounded_gain
from boxwise.runtime.video.motion import follow_camera, forecast_doubt, forecasts, start_filter, update_filter
from boxwise.runtime.video.state import (
    BOX,
    CLASS,
    COUNT,
    ELAPSED,
    FIT,
    FORECAST,
    GAP,
    LABEL,
    LAST_SCORE,
    MISSED,
    NEXT,
    PREVIOUS,
    SCORE,
    SOURCE,
    STANDING,
    STRENGTH,
    TOTAL_SCORE,
    Moment,
)

# A weaker box may confirm a track, but starts none.
WEAKEST_TRACK = 0.03
# A lost track keeps its id for this many frames at most, and for so many for each sure box that it had.
PATIENCE, _PATIENCE_PER_BOX = 30.0, 3.0
# So many frames after its last box, a track may still be shown.
MOST_CARRIED = 20
# Before learning, a carried box has this share of its track's strength, and fades at this rate in each frame.
_FIRST_CARRIED, _FADING = 0.25, 0.35
# A weak box takes this share of what it lacks from its track's strength, which a short dip hardly lowers.
_STRENGTH_LOST = 0.1
# A track looks for its box up to this share of its size away, and remembers so many.
_MARGIN, _MOST_CANDIDATES = 0.5, 4
# Rivals have had their pick by then, so even an unlikely box is better than a new track.
_LEAST_ODDS = -5.0


class Encounter(NamedTuple):
    """A track and a box. `gap` is the frames since the track was seen, and `doubt` the variance of its forecast."""

    forecast: Box
    gap: Number
    doubt: Number
    last_score: Number
    last_box: Box
    box: Box
    score: Number


def _side(box: Box, axis: int) -> Number:
    return np.maximum(box[axis + 2] - box[axis], 1e-6)


def _distance(it: Encounter, axis: int) -> Number:
    apart = abs(it.box[axis] + it.box[axis + 2] - it.forecast[axis] - it.forecast[axis + 2])
    return apart / (_side(it.box, axis) + _side(it.forecast, axis))


def _resized(it: Encounter, axis: int) -> Number:
    return np.minimum(abs(np.log(_side(it.box, axis) / _side(it.forecast, axis))), 2.0)


def _sureness(it: Encounter) -> Number:
    return 1.0 / np.sqrt(1.0 + 0.25 * it.doubt)


# The terms of the log-odds that a box shows a track's object, each with its weight where nothing was learned.
LINK_TERMS: dict[str, tuple[Callable[[Encounter], Number], float]] = {
    "any pair": (lambda it: 1.0, -0.8),
    "IoU with the forecast": (lambda it: iou(it.forecast, it.box), 3.7),
    "IoU with the last box": (lambda it: iou(it.last_box, it.box), 3.0),
    "distance across": (lambda it: _distance(it, 0), 2.0),
    "distance across, if the forecast is sure": (lambda it: _distance(it, 0) * _sureness(it), -9.0),
    "distance down, if the forecast is sure": (lambda it: _distance(it, 1) * _sureness(it), -3.0),
    "distance at the bottom": (lambda it: abs(it.box[3] - it.forecast[3]) / _side(it.box, 1) * _sureness(it), -2.5),
    "change of width": (lambda it: _resized(it, 0), 0.0),
    "change of height": (lambda it: _resized(it, 1), -1.7),
    "change of score": (lambda it: abs(bounded_gain(it.score) - bounded_gain(it.last_score)) / it.gap, -3.2),
    "frames since it was seen": (lambda it: np.log(it.gap), -0.8),
    "sureness of the forecast": (_sureness, 0.8),
}


class Linker(NamedTuple):
    weights: np.ndarray  # (terms,) float32
    # The variance of an edge's change of speed in one frame, in units of a sure box's error.
    agility: float


USUAL_LINKER = Linker(np.array([weight for _, weight in LINK_TERMS.values()], np.float32), 0.03)


@formula
def surroundings(box: Box) -> Box:
    """Return what a box must touch to be considered for a track with this forecast."""
    across, down = _MARGIN * (box[2] - box[0]), _MARGIN * (box[3] - box[1])
    return box[0] - across, box[1] - down, box[2] + across, box[3] + down


@formula
def _odds(weights: LaneTable, it: Encounter, strength: Number) -> tuple[Number, Number]:
    """Return how good a link is, and its priority. A weak box must fit better, and strong tracks choose first."""
    odds = sum(weights.item(0, at) * term(it) for at, (term, _) in enumerate(LINK_TERMS.values()))
    likelihood = np.log(it.score + 1e-3)
    return odds + 1.6 * likelihood, odds + 2.0 * likelihood + np.log(strength + 1e-3)


@step
def _groups_of(work: Workspace, index: Index, classes: np.ndarray, before: Moment, count: int) -> np.ndarray:
    """Return the group in `index` of each track's class, or −2 if no box has it."""
    keys, groups = empty(work, len(classes), np.int64), empty(work, count, np.float32)
    for slot in range(len(keys)):
        keys[slot] = classes[index.rows[slot]] & 0xFFFFFFFF
    for at in range(count):
        key = before.marks[CLASS, at] & 0xFFFFFFFF
        slot = last_at_most(keys, 0, len(keys), key)
        groups[at] = index.cells[GROUP, slot] if len(keys) and keys[slot] == key else -2
    return groups


@inlined
def _waits(table: np.ndarray, at: int, gap: float) -> bool:
    patience = min(1 + _PATIENCE_PER_BOX * table[TOTAL_SCORE, at], PATIENCE)
    return table[STRENGTH, at] >= WEAKEST_TRACK and gap <= patience


@step
def _owners(
    work: Workspace,
    linker: Linker,
    table: np.ndarray,
    index: Index,
    groups: np.ndarray,
    expected: np.ndarray,
    elapsed: float,
) -> np.ndarray:
    """Return each box's track, or −1, and note each track's box as its next column."""
    most, cells, count = len(expected) * _MOST_CANDIDATES, index.cells, 0
    priorities, pairs = empty(work, most, np.float32), empty(work, (most, 2), np.int64)
    for track in range(len(expected)):
        table[NEXT, track], start = -1, count
        if not _waits(table, track, table[MISSED, track] + elapsed - 1):
            continue
        forecast, gap = box_at(expected, track), np.float32(table[MISSED, track] + elapsed)
        doubt, reach = np.float32(forecast_doubt(table, track, elapsed, linker.agility)), surroundings(forecast)
        last_score, last_box = table[LAST_SCORE, track], column_box(table, track)
        first, stop = find_leaves(index, reach, groups[track], groups[track])
        for at in range(first, stop):
            slot = index.queue[at]
            boxes = boxes_from(cells, slot)
            near = bits((load(cells, GROUP, slot) == groups[track]) & (intersection(reach, boxes) > 0.0))
            if not near:
                continue
            encounter = Encounter(forecast, gap, doubt, last_score, last_box, boxes, load(cells, CELL_SCORE, slot))
            odds, priority = _odds(linker.weights, encounter, table[STRENGTH, track])
            near &= bits(odds > _LEAST_ODDS)
            while near:
                which, place = lowest_bit(near), count
                near &= near - 1
                if count - start < _MOST_CANDIDATES:
                    count += 1
                else:
                    place = start
                    for other in range(start, count):
                        place = other if priorities[other] < priorities[place] else place
                    if priorities[place] >= lane(priority, which):
                        continue
                priorities[place] = lane(priority, which)
                pairs[place, 0], pairs[place, 1] = track, index.rows[slot + which]
    owners = empty(work, len(index.rows), np.int64)
    for box in range(len(owners)):
        owners[box] = -1
    for place in ranked_in(work, priorities[:count]):
        track, box = pairs[place, 0], pairs[place, 1]
        if owners[box] < 0 and table[NEXT, track] < 0:
            owners[box], table[NEXT, track] = track, box
    return owners


@inlined
def _go_on(linker: Linker, before: np.ndarray, old: int, expected: np.ndarray, now: Moment, at: int) -> None:
    """Fill the rest of a column that has its box, its score and its missed frames, from the track's last."""
    table, elapsed, score = now.table, now.scene[ELAPSED], now.table[SCORE, at]
    for edge in range(4):
        table[FORECAST + edge, at] = expected[old, edge]
    update_filter(before, old, table, at, elapsed, linker.agility)
    strength, missed = before[STRENGTH, old], table[MISSED, at]
    table[STRENGTH, at] = strength if missed else max(score, strength + _STRENGTH_LOST * (score - strength))
    table[STANDING, at] = strength * _FIRST_CARRIED * np.exp(-_FADING * (missed - 1)) if missed else score
    table[FIT, at] = 0 if missed else iou(box_at(expected, old), column_box(table, at))
    table[GAP, at], table[TOTAL_SCORE, at] = before[MISSED, old] + elapsed, before[TOTAL_SCORE, old] + score
    table[PREVIOUS, at], before[NEXT, old] = old, at
    table[LAST_SCORE, at] = before[LAST_SCORE, old] if missed else score


@inlined
def column_box(table: np.ndarray, at: int) -> Box:
    return table[BOX, at], table[BOX + 1, at], table[BOX + 2, at], table[BOX + 3, at]


@step
def link(work: Workspace, linker: Linker, found: ImageBoxes, classes: np.ndarray, before: Moment, now: Moment) -> None:
    """Write the boxes' columns in their order, and then those of the lost tracks, as far as there is room.

    Only as many boxes are taken as there are `classes`, which are int64. Boxes are linked within their class.
    """
    keys, table, scene = empty(work, len(classes), np.int32), now.table, now.scene
    for at in range(len(keys)):
        keys[at] = classes[at]
    index = build_index(work, found.boxes[: len(keys)], found.scores[: len(keys)], keys)
    expected = forecasts(work, before, scene)
    groups = _groups_of(work, index, classes, before, len(expected))
    is_jolted = follow_camera(work, before, index, groups, expected, scene)
    expected = expected[: len(expected) if scene[ELAPSED] else 0]
    owners = _owners(work, linker, before.table, index, groups, expected, scene[ELAPSED])
    for at in range(len(owners)):
        for edge in range(4):
            table[BOX + edge, at] = found.boxes[at, edge]
        table[SCORE, at], table[LABEL, at], table[MISSED, at] = found.scores[at], found.labels[at], 0
        now.marks[CLASS, at], now.marks[SOURCE, at] = classes[at], found.rows[at]
        if owners[at] >= 0:
            _go_on(linker, before.table, owners[at], expected, now, at)
            continue
        start_filter(table, at)
        table[LAST_SCORE, at] = table[STRENGTH, at] = table[TOTAL_SCORE, at] = table[STANDING, at] = found.scores[at]
        table[FIT, at], table[GAP, at], table[PREVIOUS, at] = 0, 0, -1
    count = len(owners)
    for old in range(len(expected)):
        missed, box = before.table[MISSED, old] + scene[ELAPSED], box_at(expected, old)
        # After a jolt a lost track may be found again, but its forecast is not to be shown.
        missed = max(missed, MOST_CARRIED + 1) if is_jolted else missed
        has_area = box[0] < box[2] and box[1] < box[3]
        if before.table[NEXT, old] >= 0 or not (has_area and _waits(before.table, old, missed)):
            continue
        if count == table.shape[1]:
            break
        for edge in range(4):
            table[BOX + edge, count] = box[edge]
        table[SCORE, count], table[LABEL, count], table[MISSED, count] = 0, before.table[LABEL, old], missed
        now.marks[CLASS, count], now.marks[SOURCE, count] = before.marks[CLASS, old], -1
        _go_on(linker, before.table, old, expected, now, count)
        count += 1
    scene[COUNT] = count
