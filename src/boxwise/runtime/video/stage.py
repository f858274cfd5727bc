"""The video stage: one frame's boxes in, and the boxes and ids of the frame that is due out. It allocates nothing."""

from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import if_given, inlined, step
from boxwise._jit.lanes import WIDTH, gather, load, padded, store
from boxwise._jit.values import LaneTable, Number, formula
from boxwise._jit.workspace import Workspace, empty, give_up_if, release, used
from boxwise.data.batch import ImageBoxes
from boxwise.ops.geometry import clipped
from boxwise.runtime.calibration import Cut, calibrated, cut_down
from boxwise.runtime.learned.features import LOGIT_SCALE
from boxwise.runtime.learned.network import BLOCK, Network, outputs_of
from boxwise.runtime.rules import RuleTable, obeying
from boxwise.runtime.run import NO_CAPACITY
from boxwise.runtime.video.features import EDGE_INPUTS, EDGE_TERMS, EVIDENCE, SCORE_TERMS, Sighting
from boxwise.runtime.video.history import add_later, remember
from boxwise.runtime.video.linking import PATIENCE, WEAKEST_TRACK, Linker, link
from boxwise.runtime.video.state import (
    AGE,
    BOX,
    COUNT,
    ELAPSED,
    FORECAST,
    GIVEN,
    HELD_GAIN,
    HORIZON,
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    LABEL,
    LAST_FRAME,
    LAST_TRACK,
    MISSED,
    PREVIOUS,
    SCENE,
    SCORE,
    SHIFT_X,
    SHIFT_Y,
    SIZED,
    STEADINESS,
    STEP,
    STRENGTH,
    TABLE_ROWS,
    TAKEN,
    TRACK,
    VIEW_ROWS,
    Moment,
    State,
)

# In place of a frame's number: the next in turn; and no frame, so that one that waits comes out.
NEXT_FRAME, NO_FRAME = -1, -2
# The stage fades out where boxes are so many times as far from their forecasts as in the fitted video, as they are
# in shuffled or far sparser frames. Distances count from a little past an IoU of 1, so that none is 0.
_FULL_TRUST, _NO_TRUST, _STILL = 1.5, 2.2, 1.05
_UNTRUSTED_CARRYING = 4.0
# Thresholds lie around these log-odds. Further out, slack would only blur the order of the boxes.
_SLACK_MIDDLE, _SLACK_REACH = -1.0, 5.0
_EVIDENCE_ROWS, _EDGE_INPUT_ROWS = len(EVIDENCE), len(EDGE_INPUTS)


class Rescorer(NamedTuple):
    """What was learned for one lookahead.

    Attributes:
        reach: how many later frames it looks at.
        most_carried: for how many frames it shows a lost track: no longer than the fitted video had any.
        most_move: the share of a side that an edge may move: no further than the fitted video's boxes were off.
        steadiness: that of the fitted video. Where frames agree much less, it leaves boxes as they are.
        slack: a track's log-odds stay as they were until the network's are further away than this. So a box that
            has passed a threshold stays past it, whatever the threshold.
        learned: whether it acts on each label; the last serves all labels past it.
        clips: whether boxes stay inside the image.
    """

    reach: int
    refiner: Network
    scorer: Network
    knots: np.ndarray
    most_carried: float
    most_move: float
    steadiness: float
    slack: float
    learned: np.ndarray
    clips: bool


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
def moment_of(state: State, number: int) -> Moment:
    at = (number + 1) % len(state.scenes)
    return Moment(state.marks[at], state.scenes[at], state.tables[at])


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
def view_of(work: Workspace, state: State, number: int, reach: int) -> np.ndarray:
    """Return a copy of a frame's table, with its scene and with the later frames added."""
    frame, time, across, down = moment_of(state, number), np.float32(0), np.float32(0), np.float32(0)
    view = empty(work, (VIEW_ROWS, padded(int(frame.scene[COUNT]))), np.float32)
    for row in range(VIEW_ROWS):
        for at in range(0, view.shape[1], WIDTH):
            if row < TABLE_ROWS:
                store(view, row, at, load(frame.table, row, at))
            else:
                store(view, row, at, frame.scene[row - SCENE] if row >= SCENE else np.float32(0))
    for ahead in range(1, reach + 1):
        later = moment_of(state, number + ahead)
        if not later.scene[ELAPSED]:
            break
        time, across, down = time + later.scene[ELAPSED], across + later.scene[SHIFT_X], down + later.scene[SHIFT_Y]
        for at in range(0, view.shape[1], WIDTH):
            add_later(view, later.table, at, time, (across, down))
            store(view, HORIZON, at, np.float32(ahead))
    return view


def _sighting(view: LaneTable, at: Number) -> Sighting:
    return Sighting(lambda row: view[row, at])


@formula
def _write_inputs(view: LaneTable, evidence: LaneTable, edge_inputs: LaneTable, at: Number) -> None:
    it = _sighting(view, at)
    for row, feature in enumerate(EVIDENCE.values()):
        evidence[row, at] = feature(it)
    for row, edge_feature in enumerate(EDGE_INPUTS.values()):
        for edge in range(4):
            edge_inputs[row, view.columns * edge + at] = edge_feature(it, edge)


def _weighed(outputs: LaneTable, first: Number, terms: list[Number], places: Number) -> Number:
    return sum(gather(outputs, first, column, places) * term for column, term in enumerate(terms))


@formula
def _write_results(view: LaneTable, outputs: tuple, places: LaneTable, at: Number, trust: Number, most: Number) -> None:
    """Put the new edges in place of the forecast, and the new log-odds in place of the held ones."""
    it, rows, (scored, refined) = _sighting(view, at), places[0, 0], outputs
    change = _weighed(scored, at, [term(it) for term in SCORE_TERMS.values()], rows)
    moves = [
        _weighed(refined, view.columns * edge + at, [term(it, edge) for term in EDGE_TERMS.values()], rows)
        for edge in range(4)
    ]
    view[HELD_GAIN, at] = it.gain / LOGIT_SCALE + trust * change - (1.0 - trust) * _UNTRUSTED_CARRYING * it.carried
    for edge, move in enumerate(moves):
        view[FORECAST + edge, at] = it.box[edge] + trust * clipped(move, -most, most) * it.sides[edge]


_ROWS_OF_LANES = np.arange(WIDTH, dtype=np.float32)[None] * BLOCK


@if_given
def _rescore(
    rescorer: Rescorer, work: Workspace, state: State, number: int, newest: int, carries: bool, found: ImageBoxes
) -> None:
    """Change the boxes and scores of `found`, which has a row for each of the frame's columns."""
    before, frame, view = (
        moment_of(state, number - 1),
        moment_of(state, number),
        view_of(work, state, number, min(newest - number, rescorer.reach)),
    )
    columns, table = view.shape[1], frame.table
    evidence = empty(work, (_EVIDENCE_ROWS, columns), np.float32)
    edge_inputs = empty(work, (_EDGE_INPUT_ROWS, 4 * columns), np.float32)
    for at in range(0, columns, WIDTH):
        _write_inputs(view, evidence, edge_inputs, at)
    kinds = empty(work, 4 * columns, np.int32)
    for at in range(len(kinds)):
        kinds[at] = at // columns
    scored = outputs_of(work, rescorer.scorer, evidence, kinds[:columns])
    refined = outputs_of(work, rescorer.refiner, edge_inputs, kinds)
    # The steadiness is 0 until there are sure boxes to measure it by.
    unrest = (_STILL - (frame.scene[STEADINESS] or rescorer.steadiness)) / (_STILL - rescorer.steadiness)
    trust = np.float32(min(max((_NO_TRUST - unrest) / (_NO_TRUST - _FULL_TRUST), 0), 1))
    for at in range(0, columns, WIDTH):
        _write_results(view, (scored, refined), _ROWS_OF_LANES, at, trust, np.float32(rescorer.most_move))
    for at in range(len(found.scores)):
        gain, previous = view[HELD_GAIN, at], int(table[PREVIOUS, at])
        slack = trust * rescorer.slack * max(1 - abs(gain - _SLACK_MIDDLE) / _SLACK_REACH, 0)
        held = before.table[HELD_GAIN, previous] if previous >= 0 else gain - slack
        table[HELD_GAIN, at] = min(max(held, gain - slack), gain + slack)
    scores = calibrated(work, table[HELD_GAIN, : len(found.scores)], rescorer.knots)
    for at in range(len(found.scores)):
        missed, box = table[MISSED, at], found.boxes[at]
        if (
            not rescorer.learned[min(found.labels[at], len(rescorer.learned) - 1)]
            or missed > rescorer.most_carried * carries
        ):
            continue
        for edge in range(4):
            box[edge] = view[FORECAST + edge, at]
            if rescorer.clips:
                box[edge] = min(
                    max(box[edge], 0), frame.scene[IMAGE_WIDTH + edge % 2] if frame.scene[SIZED] else np.inf
                )
        if not missed or (box[0] < box[2] and box[1] < box[3]):
            found.scores[at] = scores[at]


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
    found = ImageBoxes(
        boxes, scores, labels, columns, columns[:0], boxes[:0], frame.scene[IMAGE_WIDTH : IMAGE_HEIGHT + 1]
    )
    _rescore(tracker.rescorer, work, state, number, newest, tracker.carries, found)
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
        step = 0 if gap <= 0 else min(step, gap) if step else gap
        before, now, mark = moment_of(state, newest - 1), moment_of(state, newest), used(work)
        _set_scene(before.scene, now.scene, found, gap / step if 0 < gap <= PATIENCE * step else 0.0)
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
