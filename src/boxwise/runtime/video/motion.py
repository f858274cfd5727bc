"""Where tracks are expected: a Kalman filter at constant speed for each, and the camera's motion for all."""

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.lanes import bits, highest, load, lowest_bit, where
from boxwise._jit.workspace import Workspace, empty
from boxwise.ops.geometry import box_at, iou
from boxwise.ops.spatial import GROUP, Index, box_in, boxes_from, find_leaves
from boxwise.ops.spatial import SCORE as CELL_SCORE
from boxwise.runtime.video.state import (
    BOX,
    COUNT,
    DOUBT,
    ELAPSED,
    FORECAST,
    JOINT_DOUBT,
    MISSED,
    PLACE,
    PLACE_DOUBT,
    SCORE,
    SHIFT_X,
    SHIFT_Y,
    SPEED,
    SPEED_DOUBT,
    STEADINESS,
    Moment,
)

# Tracks and boxes this likely show how the camera moved.
_SURE = 0.3
_SAME_OBJECT_IOU = 0.3
# A new track may move several times as far in a frame as its box is uncertain.
_FIRST_SPEED_DOUBT = 4.0
# An unseen object is taken to keep its size, and this share of its speed in each frame.
_SPEED_KEPT = 0.97
# A box's error grows as its score falls, up to about this score.
_LEAST_SCORE = 0.2
# Sure tracks and boxes that agree less than this share of what they used to may show a cut, or a sharp turn.
_JOLT = 0.35
_FEWEST_FOR_JOLT, _FEWEST_FOR_CUT = 3, 6
# The steadiness is that of about so many sure boxes: enough that a passing turn hardly changes it.
_MEMORY = 100


@step
def forecasts(work: Workspace, before: Moment, scene: np.ndarray) -> np.ndarray:
    """Return each track's box after the scene's elapsed time."""
    table, elapsed = before.table, scene[ELAPSED]
    boxes = empty(work, (int(before.scene[COUNT]) if elapsed else 0, 4), np.float32)
    for at in range(len(boxes)):
        for edge in range(4):
            boxes[at, edge] = table[PLACE + edge, at] + table[SPEED + edge, at] * elapsed
    return boxes


@inlined
def _closest(index: Index, box: tuple, group: float) -> tuple[int, np.float32]:
    """Return the slot of the sure box of a group that overlaps `box` most, and their IoU."""
    best, most, cells = 0, np.float32(0), index.cells
    first, stop = find_leaves(index, box, group, group)
    for at in range(first, stop):
        slot = index.queue[at]
        wanted = (load(cells, GROUP, slot) == group) & (load(cells, CELL_SCORE, slot) >= _SURE)
        overlaps = where(wanted, iou(box, boxes_from(cells, slot)), 0.0)
        if highest(overlaps) > most:
            most = highest(overlaps)
            best = slot + lowest_bit(bits(overlaps == most))
    return best, most


@step
def follow_camera(
    work: Workspace, before: Moment, index: Index, groups: np.ndarray, expected: np.ndarray, scene: np.ndarray
) -> bool:
    """Move the forecasts by what the sure tracks' errors have in common, and note how well they agree.

    Returns whether they hardly agree. If that must be a cut, the scene's elapsed time becomes 0.
    """
    sums, tracks, matched, agreement, boxes = empty(work, (2, 3), np.float64), 0, 0, 0.0, 0
    for at in range(6):
        sums[at // 3, at % 3] = 0
    for slot in range(len(index.rows)):
        boxes += index.cells[CELL_SCORE, slot] >= _SURE
    for at in range(len(expected)):
        if before.table[SCORE, at] < _SURE:
            continue
        box = box_at(expected, at)
        slot, overlap = _closest(index, box, groups[at])
        tracks, agreement = tracks + 1, agreement + overlap
        if overlap > _SAME_OBJECT_IOU:
            seen, matched = box_in(index.cells, slot), matched + 1
            for axis in range(2):
                error = (seen[axis] + seen[axis + 2] - box[axis] - box[axis + 2]) / 2
                # Small boxes are placed more exactly, and move less of their own accord.
                weight = overlap / (box[axis + 2] - box[axis])
                sums[axis, 0] += weight
                sums[axis, 1] += weight * error
                sums[axis, 2] += weight * error * error
    scene[SHIFT_X] = scene[SHIFT_Y] = 0
    for axis in range(2 * (matched > 1)):
        mean = sums[axis, 1] / sums[axis, 0]
        noise = max(sums[axis, 2] / sums[axis, 0] - mean * mean, 0.0) / (matched - 1)
        # Only what stands out from the tracks' own motion is the camera's.
        shift = mean * max(1 - noise / (mean * mean + 1e-12), 0.0) * (matched - 1) / matched
        scene[SHIFT_X + axis] = shift
        for at in range(len(expected)):
            expected[at, axis] += shift
            expected[at, axis + 2] += shift

    witnesses, usual = min(tracks, boxes), before.scene[STEADINESS] if scene[ELAPSED] else 0.0
    now = min(agreement / witnesses, 1.0) if witnesses else usual
    scene[STEADINESS] = usual + (now - usual) * (witnesses / (witnesses + _MEMORY) if usual else 1.0)
    is_jolted = witnesses >= _FEWEST_FOR_JOLT and now < _JOLT * usual
    if is_jolted and witnesses >= _FEWEST_FOR_CUT:
        scene[ELAPSED] = 0
    return is_jolted


@inlined
def forecast_doubt(table: np.ndarray, at: int, elapsed: float, agility: float) -> float:
    spread = 2 * table[JOINT_DOUBT, at] + elapsed * (table[SPEED_DOUBT, at] + elapsed * agility / 3)
    return table[PLACE_DOUBT, at] + elapsed * spread


@inlined
def _box_doubt(score: float) -> float:
    return (1 + _LEAST_SCORE) / (score + _LEAST_SCORE)


@inlined
def start_filter(table: np.ndarray, at: int) -> None:
    for edge in range(4):
        table[PLACE + edge, at] = table[FORECAST + edge, at] = table[BOX + edge, at]
        table[SPEED + edge, at] = 0
    table[DOUBT, at] = table[PLACE_DOUBT, at] = _box_doubt(table[SCORE, at])
    table[SPEED_DOUBT, at], table[JOINT_DOUBT, at] = _FIRST_SPEED_DOUBT, 0


@inlined
def update_filter(before: np.ndarray, old: int, table: np.ndarray, at: int, elapsed: float, agility: float) -> None:
    """Go on from a track's last column, given its new forecast and box. `agility` is the variance of acceleration."""
    place, seen = forecast_doubt(before, old, elapsed, agility), table[MISSED, at] == 0
    joint = before[JOINT_DOUBT, old] + elapsed * (before[SPEED_DOUBT, old] + elapsed * agility / 2)
    trust = 1 / (place + _box_doubt(table[SCORE, at])) if seen else 0.0
    table[DOUBT, at], table[PLACE_DOUBT, at] = place, place * (1 - place * trust)
    table[JOINT_DOUBT, at] = joint * (1 - place * trust)
    table[SPEED_DOUBT, at] = before[SPEED_DOUBT, old] + elapsed * agility - joint * joint * trust
    for edge in range(4):
        error = table[BOX + edge, at] - table[FORECAST + edge, at]
        table[PLACE + edge, at] = table[FORECAST + edge, at] + place * trust * error
        speed, opposite = before[SPEED + edge, old], before[SPEED + (edge ^ 2), old]
        table[SPEED + edge, at] = speed + joint * trust * error if seen else _SPEED_KEPT * (speed + opposite) / 2
