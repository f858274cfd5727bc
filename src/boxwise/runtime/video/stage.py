"""The video stage: one frame's boxes in, and the boxes and ids of the frame that is due out. It allocates nothing."""

from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.workspace import Workspace, empty, give_up_if, release, used
from boxwise.data.batch import ImageBoxes
from boxwise.runtime.calibration import Cut, cut_down
from boxwise.runtime.rules import RuleTable, obeying
from boxwise.runtime.run import NO_CAPACITY
from boxwise.runtime.video.history import remember
from boxwise.runtime.video.linking import PATIENCE, WEAKEST_TRACK, Linker, link
from boxwise.runtime.video.rescorer import Rescorer, rescore
from boxwise.runtime.video.state import (
    AGE,
    BOX,
    COUNT,
    ELAPSED,
    GIVEN,
    IMAGE_WIDTH,
    LABEL,
    LAST_FRAME,
    LAST_TRACK,
    MISSED,
    PREVIOUS,
    SCORE,
    SIZED,
    STEP,
    STRENGTH,
    TAKEN,
    TRACK,
    Moment,
    State,
    moment_of,
)

# In place of a frame's number: the next in turn; and no frame, so that one that waits comes out.
NEXT_FRAME, NO_FRAME = -1, -2


class Tracker(NamedTuple):
    """All that the stage needs of a model. Without a rescorer, it only gives ids."""

    linker: Linker
    rescorer: Rescorer | None
    rules: RuleTable
    cut: Cut
    carries: bool


class Followed(NamedTuple):
    """A frame's boxes, best first. The rows of `found` are its columns in `frame`."""

    is_due: bool
    found: ImageBoxes
    frame: Moment


@inlined
def _set_scene(before: np.ndarray, scene: np.ndarray, found: ImageBoxes, elapsed: float) -> None:
    scene[ELAPSED], scene[SIZED] = elapsed, found.size[0] > 0 and found.size[1] > 0
    for axis in range(2):
        # Without the image's size, its boxes show how far it reaches at least.
        reach = before[IMAGE_WIDTH + axis] if elapsed else 0
        for at in range(len(found.scores)):
            reach = max(reach, found.boxes[at, axis + 2])
        scene[IMAGE_WIDTH + axis] = found.size[axis] if scene[SIZED] else reach


@step
def _given_out(work: Workspace, tracker: Tracker, state: State, number: int, newest: int) -> ImageBoxes:
    before, frame = moment_of(state, number - 1), moment_of(state, number)
    table, count = frame.table, int(frame.scene[COUNT])
    boxes, scores = empty(work, (count, 4), np.float32), empty(work, count, np.float32)
    labels, columns = empty(work, count, np.int32), empty(work, count, np.int64)
    for at in range(count):
        scores[at], labels[at], columns[at] = -np.inf if table[MISSED, at] else table[SCORE, at], table[LABEL, at], at
        for edge in range(4):
            boxes[at, edge] = table[BOX + edge, at]
        previous = int(table[PREVIOUS, at])
        frame.marks[TRACK, at] = before.marks[TRACK, previous] if previous >= 0 else -1
    found = ImageBoxes(boxes, scores, labels, columns, columns[:0], boxes[:0], scores[:0])
    rescore(tracker.rescorer, work, state, number, newest, tracker.carries, found)
    found = obeying(tracker.rules, work, found)
    return cut_down(work, tracker.cut, found, found.scores)[0]


@step
def follow(
    work: Workspace, tracker: Tracker, state: State, found: ImageBoxes, classes: np.ndarray, number: int, room: int
) -> Followed:
    """Take the frame with this number, and give out the one that the lookahead makes due.

    `found` is the per-frame model's output. It gives up with `NO_CAPACITY` if there is more than `room` to give out.
    The clock moves last, so a call that gave up can be repeated.
    """
    clock, step = state.clock, state.clock[STEP]
    newest, due = clock[TAKEN] - (number == NO_FRAME), clock[GIVEN]
    if number != NO_FRAME:
        number = clock[LAST_FRAME] + max(step, 1) if number == NEXT_FRAME else number
        gap = number - clock[LAST_FRAME] if newest else 0
        # After a break, the frames may come at another rate.
        step = 0 if gap <= 0 or gap > PATIENCE * (step or gap) else min(step or gap, gap)
        before, now, mark = moment_of(state, newest - 1), moment_of(state, newest), used(work)
        _set_scene(before.scene, now.scene, found, gap / step if step else 0.0)
        link(work, tracker.linker, found, classes[: now.table.shape[1]], before, now)
        now.scene[AGE] = before.scene[AGE] + now.scene[ELAPSED] if now.scene[ELAPSED] else 1
        remember(work, before, now)
        release(work, mark)
    frame = moment_of(state, due)
    is_due = newest - due >= (0 if number == NO_FRAME else len(state.scenes) - 2)
    if is_due:
        found = _given_out(work, tracker, state, due, newest)
        give_up_if(len(found.rows) > room, NO_CAPACITY)
        for at in found.rows:
            # Ids are given as tracks are first shown, so that those shown count 1, 2, 3.
            if frame.marks[TRACK, at] < 0 and frame.table[STRENGTH, at] >= WEAKEST_TRACK:
                frame.marks[TRACK, at] = clock[LAST_TRACK] = clock[LAST_TRACK] + 1
    if number != NO_FRAME:
        clock[LAST_FRAME], clock[STEP] = number, step
    clock[TAKEN], clock[GIVEN] = newest + 1, due + is_due
    return Followed(is_due, found, frame)
