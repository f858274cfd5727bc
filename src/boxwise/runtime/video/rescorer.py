"""New scores and edges for a frame that is due, from its tracks' past and as much of their future as has come."""

from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import if_given, step
from boxwise._jit.lanes import WIDTH, gather, load, padded, store
from boxwise._jit.values import LaneTable, Number, formula
from boxwise._jit.workspace import Workspace, empty
from boxwise.data.batch import ImageBoxes
from boxwise.ops.geometry import clipped
from boxwise.runtime.calibration import calibrated
from boxwise.runtime.learned.features import LOGIT_SCALE
from boxwise.runtime.learned.network import BLOCK, Network, outputs_of
from boxwise.runtime.video.features import EDGE_INPUTS, EDGE_TERMS, EVIDENCE, SCORE_TERMS, Sighting
from boxwise.runtime.video.history import add_later
from boxwise.runtime.video.state import (
    COUNT,
    ELAPSED,
    FORECAST,
    HELD_GAIN,
    HORIZON,
    IMAGE_WIDTH,
    MISSED,
    PREVIOUS,
    SCENE,
    SHIFT_X,
    SHIFT_Y,
    SIZED,
    STEADINESS,
    TABLE_ROWS,
    VIEW_ROWS,
    State,
    moment_of,
)

# The stage fades out where boxes are so many times as far from their forecasts as in the fitted video, as they are
# in shuffled or far sparser frames. Distances count from a little past an IoU of 1, so that none is 0.
_FULL_TRUST, _NO_TRUST, _STILL = 1.5, 2.2, 1.05
# In log-odds: where the stage has faded out, carried boxes go to the end of the list.
_UNTRUSTED_CARRYING = 4.0
# Thresholds lie around these log-odds. Further out, slack would only blur the order of the boxes.
_SLACK_MIDDLE, _SLACK_REACH = -1.0, 5.0
_EVIDENCE_ROWS, _EDGE_INPUT_ROWS = len(EVIDENCE), len(EDGE_INPUTS)
# Where the outputs of eight samples start. Neither network has more than a block of terms.
_ROWS_OF_LANES = np.arange(WIDTH, dtype=np.float32)[None] * BLOCK


class Rescorer(NamedTuple):
    """What was learned for one lookahead.

    Attributes:
        reach: how many later frames it looks at.
        most_carried: for how many frames it shows a lost track: no longer than the fitted video had any.
        most_move: the share of a side that an edge may move: no further than the fitted video's boxes were off.
        steadiness: that of the fitted video. Where frames agree much less, it leaves boxes as they are.
        slack: a track's log-odds stay as they were until the network's are further away than this. So a box that
            has passed a threshold tends to stay past it.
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


@if_given
def rescore(
    rescorer: Rescorer, work: Workspace, state: State, number: int, newest: int, carries: bool, found: ImageBoxes
) -> None:
    """Change the boxes and scores of `found`, which has a row for each of the frame's columns."""
    before, frame = moment_of(state, number - 1), moment_of(state, number)
    view = view_of(work, state, number, min(newest - number, rescorer.reach))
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
        missed, box, label = table[MISSED, at], found.boxes[at], min(found.labels[at], len(rescorer.learned) - 1)
        if not rescorer.learned[label] or missed > rescorer.most_carried * carries:
            continue
        for edge in range(4):
            border = frame.scene[IMAGE_WIDTH + edge % 2] if frame.scene[SIZED] else np.inf
            box[edge] = min(max(view[FORECAST + edge, at], 0), border) if rescorer.clips else view[FORECAST + edge, at]
        if not missed or (box[0] < box[2] and box[1] < box[3]):
            found.scores[at] = scores[at]
