"""The learned model's stages, in order: sources, prune, evidence, refine, score, search."""

import math
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, stage, step
from boxwise._jit.lanes import load, padded, store
from boxwise._jit.values import WIDTH, Number
from boxwise._jit.workspace import Workspace, empty
from boxwise.data.batch import ImageBoxes, picked
from boxwise.ops.spatial import RANK, SCORE, Index, bound_leaves, build_index, empty_index
from boxwise.ops.suppress import survivors
from boxwise.runtime.calibration import WORTH_SEARCHING
from boxwise.runtime.learned.evidence import describe_edges, move_and_describe, scene_of
from boxwise.runtime.learned.features import LOCAL_TERMS, LOGIT_SCALE, log_odds
from boxwise.runtime.learned.merging import as_merged, views_of
from boxwise.runtime.learned.neighbours import origins_of, reduce_neighbours, reduce_views
from boxwise.runtime.learned.network import Network, outputs_of
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.search import (
    ACTOR,
    EVENT_COLUMNS,
    FINAL,
    GAIN,
    STATE_ROWS,
    SUMS,
    TARGET,
    WEIGHTS,
    Search,
    greedy_search,
)

# So many boxes are candidates whatever their scores. The rest of a sparse image costs time and gains little.
_FEWEST_CANDIDATES = 24
_LOG_ODDS = list(LOCAL_TERMS).index("log-odds")
# A box less likely than 0.04 acts on nobody, which spares most of the search. Thirty-two boxes that act at any
# distance cover all but crowds, whose cost would otherwise be quadratic.
SEARCH = Search(
    floor=math.log(0.04 / 0.96), proportional=True, reach=32, mutual=False, one_label=False, weighs_terms=True
)


class Trace(NamedTuple):
    """What the kernel saw, for training and explaining, with a column for each box that it returned."""

    evidence: np.ndarray
    terms: np.ndarray
    # (4 × edge inputs, boxes)
    edges: np.ndarray
    # These refer to boxes by their column.
    events: np.ndarray
    event_count: np.ndarray

    @property
    def searched(self) -> np.ndarray:
        """Whether each box is a candidate. The tail's columns are empty."""
        return self.terms[0] > 0


_NO_TABLE = np.empty((0, 0), np.float32)
_NO_TRACE = Trace(_NO_TABLE, _NO_TABLE, _NO_TABLE, np.empty((0, EVENT_COLUMNS)), np.zeros(1, np.int64))


class Learned(NamedTuple):
    """What `by_weights` reads. `source_scores` is None for one source, which leaves that stage out of the kernel."""

    weights: Weights
    source_scores: np.ndarray | None
    # How many boxes are searched, whatever their scores.
    room: int
    search: Search
    trace: Trace = _NO_TRACE

    @classmethod
    def of(cls, weights: Weights, max_boxes: int, *, sheltering: bool = False) -> "Learned":
        """`max_boxes` is the model's own. `sheltering` honours the table's flags."""
        source_scores = weights.source_scores if len(weights.source_scores) else None
        return cls(weights, source_scores, room_for(max_boxes), SEARCH._replace(mutual=sheltering))


@inlined
def room_for(limit: int) -> int:
    """Return how many candidates to search so that `limit` good ones remain."""
    return limit + limit // 5


@inlined
def candidate_count(strong: Number, sure: Number, room: int) -> Number:
    """`strong` boxes reach the floor. Past the first `room`, a candidate must be one of the `sure` ones."""
    return np.minimum(np.maximum(strong, _FEWEST_CANDIDATES), np.maximum(sure, room))


@inlined
def count_candidates(raw: Index, kept: np.ndarray, floor: float, room: int) -> int:
    """Return how many of the slots that NMS `kept` are candidates. They fill whole lanes."""
    strong = sure = 0
    for slot in kept:
        strong += raw.cells[SCORE, slot] >= floor
        sure += raw.cells[SCORE, slot] >= max(floor, np.float32(WORTH_SEARCHING))
    return min(candidate_count(padded(strong), sure, room), len(kept))


@step
def candidates_of(work: Workspace, raw: Index, kept: np.ndarray) -> Index:
    """Index the raw slots `kept`, which come best first. They stay in the raw index's order."""
    candidates = empty_index(work, len(kept))
    _fill(candidates, raw, kept, empty(work, len(raw.rows), np.int64))
    bound_leaves(candidates.cells, candidates.nodes)
    return candidates


@inlined
def _fill(candidates: Index, raw: Index, kept: np.ndarray, places: np.ndarray) -> None:
    for slot in range(len(places)):
        places[slot] = 0
    for slot in kept:
        places[slot] = 1
    count = 0
    for slot in range(len(places)):
        count, places[slot] = count + places[slot], count
    for rank in range(len(kept)):
        source = np.uint64(kept[rank])
        place = np.uint64(places[source])
        candidates.by_score[rank], candidates.rows[place] = place, raw.rows[source]
        for row in range(RANK + 1):
            candidates.cells[row, place] = raw.cells[row, source]


@inlined
def _mix(moves: np.ndarray, mix: np.ndarray, inputs: np.ndarray, kinds: np.ndarray) -> None:
    for edge in range(4):
        for slot in range(len(kinds)):
            column, move = np.uint64(edge * len(kinds) + slot), np.float32(0)
            # The terms are the first inputs. Outputs past them are padding, and 0.
            for term in range(min(mix.shape[1], len(inputs))):
                move += mix[column, np.uint64(term)] * inputs[np.uint64(term), column]
            moves[edge, slot] = move if kinds[slot] >= 0 else 0


@step
def edge_moves(work: Workspace, refiner: Network, inputs: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Return a row of moves for each edge. A candidate of kind −1 stays as it is."""
    edge_kinds, moves = empty(work, 4 * len(kinds), np.int64), empty(work, (4, len(kinds)), np.float32)
    for edge in range(4):
        for slot in range(len(kinds)):
            edge_kinds[edge * len(kinds) + slot] = 4 * kinds[slot] + edge
    _mix(moves, outputs_of(work, refiner, inputs, edge_kinds), inputs, kinds)
    return moves


@inlined
def _fill_state(state: np.ndarray, outputs: np.ndarray, terms: np.ndarray, kinds: np.ndarray) -> None:
    for slot in range(len(kinds)):
        learned, gain = np.float32(kinds[slot] >= 0), np.float32(0)
        for term in range(len(terms)):
            gain += outputs[slot, term] * terms[term, slot]
        state[GAIN, slot] = gain if learned else terms[_LOG_ODDS, slot] / LOGIT_SCALE
        for term in range(SUMS - WEIGHTS):
            state[WEIGHTS + term, slot] = outputs[slot, np.uint64(len(terms) + term)] * learned
    for row in range(SUMS, STATE_ROWS):
        for at in range(0, len(kinds), WIDTH):
            store(state, row, at, 0.0)


@step
def starting_state(
    work: Workspace, scorer: Network, evidence: np.ndarray, terms: np.ndarray, kinds: np.ndarray
) -> np.ndarray:
    """Return the search's state. A candidate of kind −1 keeps the detector's log-odds."""
    state = empty(work, (STATE_ROWS, len(kinds)), np.float32)
    _fill_state(state, outputs_of(work, scorer, evidence, kinds), terms, kinds)
    return state


@inlined
def _copy(target: np.ndarray, top: int, left: int, source: np.ndarray, first: int, count: int) -> None:
    for down in range(len(source)):
        for across in range(count):
            target[np.uint64(top + down), np.uint64(left + across)] = source[down, np.uint64(first + across)]


@inlined
def _find_kinds(kinds: np.ndarray, rows: np.ndarray, labels: np.ndarray, by_class: np.ndarray) -> None:
    for slot in range(len(kinds)):
        kinds[slot] = by_class[min(labels[rows[slot]], len(by_class) - 1)] if slot < len(rows) else -1


@inlined
def _count_events(trace: Trace, logged: int, first: int, column: int) -> None:
    for event in range(first, min(first + logged, len(trace.events))):
        trace.events[event, TARGET] += column
        trace.events[event, ACTOR] += column
    trace.event_count[0] = first + logged


@step
def _gathered(
    work: Workspace, weights: Weights, found: ImageBoxes, candidates: Index, places: np.ndarray
) -> ImageBoxes:
    """Return the boxes at `places`: the candidates with their new edges, and then the tail with its gains."""
    kept, gains = picked(work, found, places), empty(work, (1, len(places) + WIDTH), np.float32)
    for slot in range(len(candidates.rows)):
        for edge in range(4):
            kept.boxes[np.uint64(slot), edge] = candidates.cells[edge, np.uint64(slot)]
    store(gains, 0, len(places), 0.0)
    for at in range(len(candidates.rows), len(places)):
        gains[0, np.uint64(at)] = kept.scores[np.uint64(at)]
    for at in range(len(candidates.rows), len(places), WIDTH):
        store(gains, 0, at, log_odds(load(gains, 0, at)))
    for at in range(len(candidates.rows), len(places)):
        kind = weights.kinds[min(np.uint64(kept.labels[np.uint64(at)]), np.uint64(len(weights.kinds) - 1))]
        kept.scores[np.uint64(at)] = gains[0, np.uint64(at)] + weights.tail[1] * np.float32(kind >= 0)
    return kept


@stage
def by_weights(learned: Learned, work: Workspace, depth: int, column: int, found: ImageBoxes) -> ImageBoxes:
    """Return the candidates, and enough of the tail to keep `depth` boxes, with gains in place of probabilities.

    The trace is written from `column` on.
    """
    weights, trace, limit = learned.weights, learned.trace, max(room_for(depth), learned.room)
    views = views_of(learned.source_scores, work, found)
    found = as_merged(views, work, found)
    raw = build_index(work, found.boxes, found.scores, found.labels)
    kept = survivors(work, raw, found.labels, weights.prune_ious, limit, WORTH_SEARCHING)
    count = count_candidates(raw, kept, weights.tail[0], learned.room)
    candidates = candidates_of(work, raw, kept[:count])
    kinds = empty(work, candidates.cells.shape[1], np.int64)
    _find_kinds(kinds, candidates.rows, found.labels, weights.kinds)

    scene = scene_of(raw, found.size[0], found.size[1], weights.prune_ious[-1])
    origins = origins_of(views, work, raw, candidates)
    sums = reduce_neighbours(work, candidates, raw, origins)
    reduce_views(views, work, sums, candidates.cells, origins)

    inputs = describe_edges(work, candidates.cells, origins, sums, scene)
    for edge in range(4 if len(trace.edges) else 0):
        _copy(trace.edges, edge * len(inputs), column, inputs, edge * len(kinds), count)
    moves = edge_moves(work, weights.refiner, inputs, kinds)
    evidence, terms = move_and_describe(work, candidates, origins, sums, moves, scene)

    if len(trace.terms):
        _copy(trace.evidence, 0, column, evidence, 0, count)
        _copy(trace.terms, 0, column, terms, 0, count)
    state = starting_state(work, weights.scorer, evidence, terms, kinds)

    # A run that starts again, with more room, starts its log again.
    first_event = trace.event_count[0] if column else 0
    events = trace.events[first_event:]
    logged = greedy_search(work, candidates, found.labels, state, weights.table, learned.search, events)[1]
    if len(trace.terms):
        _copy(trace.terms, len(terms), column, state[SUMS:], 0, count)
        _count_events(trace, logged, first_event, column)

    places = kept[: max(count, limit)]
    for at in range(len(places)):
        places[at] = candidates.rows[at] if at < count else raw.rows[np.uint64(places[at])]
    scored = _gathered(work, weights, found, candidates, places)
    for slot in range(count):
        scored.scores[slot] = state[FINAL, np.uint64(slot)]
    return scored
