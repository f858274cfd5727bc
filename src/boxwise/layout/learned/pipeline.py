"""The learned model's stages, in order: prune, evidence, refine, score, search. Training and use share this kernel."""

import math
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import compiled_aside, inlined, kernel
from boxwise._jit.lanes import WIDTH
from boxwise._jit.parcels import Parcel, parcelled
from boxwise.data.batch import Batch
from boxwise.layout.learned.evidence import describe_edges, move_and_describe, scene_of
from boxwise.layout.learned.neighbours import origins_of, reduce_neighbours, reduce_views
from boxwise.layout.learned.network import Network
from boxwise.layout.learned.prune import candidates_of, count_candidates, depth_for, room_for, turn_to_log_odds
from boxwise.layout.learned.refine import edge_moves
from boxwise.layout.learned.score import starting_state
from boxwise.layout.learned.views import ViewTable, by_views
from boxwise.layout.learned.weights import Weights
from boxwise.layout.relations import PairTable
from boxwise.layout.search import ACTOR, EVENT_COLUMNS, FINAL, SUMS, TARGET, Search, greedy_search
from boxwise.ops.spatial import SCORE, Index, build_index
from boxwise.ops.suppress import survivors

# Rows, refined boxes and gains, image by image.
Gains = tuple[np.ndarray, np.ndarray, np.ndarray]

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


class RunPlan(NamedTuple):
    """All that the kernel needs beside the images."""

    weights: Weights
    room: int
    search: Search
    trace: Trace
    traces_scores: bool = False
    traces_edges: bool = False


_NO_TABLE = np.empty((0, 0), np.float32)
_NO_TRACE = Trace(_NO_TABLE, _NO_TABLE, _NO_TABLE, np.empty((0, EVENT_COLUMNS)), np.zeros(1, np.int64))


class Pipeline:
    """Runs a set of weights on images whose scores are probabilities.

    `max_boxes` is the model's own, which sets how many boxes are searched. `sheltering` honours the table's flags.
    """

    def __init__(self, weights: Weights, max_boxes: int, *, sheltering: bool = False) -> None:
        self.weights, self.max_boxes, search = weights, max_boxes, SEARCH._replace(mutual=sheltering)
        self._plan = parcelled(RunPlan(weights, room_for(max_boxes), search, _NO_TRACE))

    def gains(self, batch: Batch, limit: int = 0) -> Gains:
        """Return each image's candidates, and enough of its tail to keep `limit` boxes."""
        return self._run(batch, self._plan, limit)

    def _run(self, batch: Batch, plan: Parcel, limit: int) -> Gains:
        batch, views = by_views(batch, self.weights.trust) if len(self.weights.trust) else (batch, None)
        return _run_images(*batch[:5], views, plan, room_for(max(limit, self.max_boxes)))

    def traced(self, batch: Batch, limit: int = 0, *, edges: bool = False, events: bool = False) -> tuple[Gains, Trace]:
        plan, columns = self._plan.content, int(batch.offsets[-1] - batch.offsets[0])
        declared = self.weights.declared
        heights = len(declared.evidence), len(declared.score_terms), 4 * len(declared.edge_inputs) * edges
        tables, event_count = [np.zeros((height, columns), np.float32) for height in heights], 8 * columns * events
        search = plan.search._replace(sums_terms=True, logs_events=events)
        while True:
            trace = Trace._make([*tables, np.empty((event_count, EVENT_COLUMNS)), np.zeros(1, np.int64)])
            plan = plan._replace(search=search, traces_scores=True, traces_edges=edges, trace=trace)
            gains = self._run(batch, parcelled(plan), limit)
            # The first guess at the count of events is nearly always enough.
            if (event_count := trace.event_count[0]) <= len(trace.events):
                used = [table[:, : len(gains[0])] for table in tables]
                return gains, Trace._make([*used, trace.events[:event_count], trace.event_count])


def compiling_meanwhile() -> AbstractContextManager[None]:
    """This kernel is half of all that a first fit compiles, and the last that it needs."""
    return compiled_aside(_run_images, _run_on_nothing)


def _run_on_nothing() -> None:
    network, one = Network.linear(1, 1, np.zeros(1)), np.zeros(1, np.float32)
    weights = Weights(one, np.zeros(1, np.int64), one, network, network, PairTable.empty(0))
    Pipeline(weights, 1).gains(Batch(_NO_TABLE, one, one.astype(np.int32), np.zeros(1, np.int64), _NO_TABLE))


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
def _put(output: Gains, column: int, index: Index, slot: int, start: int, gain: float) -> None:
    rows, boxes, gains = output
    rows[column], gains[0, column] = start + index.rows[slot], gain
    for edge in range(4):
        boxes[column, edge] = index.cells[edge, slot]


@inlined
def _put_tail(
    output: Gains, at: int, raw: Index, tail: np.ndarray, start: int, labels: np.ndarray, weights: Weights
) -> None:
    rows, _, gains = output
    for place in range(len(tail)):
        _put(
            output, np.uint64(at + place), raw, np.uint64(tail[place]), start, raw.cells[SCORE, np.uint64(tail[place])]
        )
    turn_to_log_odds(gains, at, at + len(tail))
    for column in range(at, at + len(tail)):
        gains[0, column] += weights.tail[1] * (weights.kinds[min(labels[rows[column]], len(weights.kinds) - 1)] >= 0)


@inlined
def _count_events(trace: Trace, logged: int, done: int) -> None:
    for event in range(trace.event_count[0], min(trace.event_count[0] + logged, len(trace.events))):
        trace.events[event, TARGET] += done
        trace.events[event, ACTOR] += done
    trace.event_count[0] += logged


@kernel
def _run_images(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    views: ViewTable | None,
    parcel: Parcel,
    limit: int,
) -> Gains:
    weights, room, search, trace, traces_scores, traces_edges = parcel.content
    most, done = offsets[-1] - offsets[0], 0
    output = np.empty(most, np.int64), np.empty((most, 4), np.float32), np.empty((1, most + WIDTH), np.float32)
    for image in range(len(sizes)):
        start, stop = offsets[image], offsets[image + 1]
        if start == stop:
            continue
        own_labels = labels[start:stop]
        raw = build_index(boxes[start:stop], scores[start:stop], own_labels)
        kept = survivors(raw, own_labels, weights.prune_ious, depth_for(scores[start:stop], limit))
        count = count_candidates(raw, kept, weights.tail[0], room)
        kept = kept[: max(count, limit)]
        _put_tail(output, done + count, raw, kept[count:], start, labels, weights)
        candidates = candidates_of(raw, kept[:count])
        kinds = np.empty(candidates.cells.shape[1], np.int64)
        _find_kinds(kinds, candidates.rows, own_labels, weights.kinds)

        scene = scene_of(raw, sizes[image, 0], sizes[image, 1], weights.prune_ious[-1])
        origins = origins_of(views, raw, candidates, start)
        sums = reduce_neighbours(candidates, raw, origins)
        reduce_views(views, image, sums, candidates.cells, origins)

        inputs = describe_edges(candidates.cells, origins, sums, scene)
        for edge in range(4 if traces_edges else 0):
            _copy(trace.edges, edge * len(inputs), done, inputs, edge * len(kinds), count)
        moves = edge_moves(weights.refiner, inputs, kinds)
        evidence, terms = move_and_describe(candidates, origins, sums, moves, scene)

        if traces_scores:
            _copy(trace.evidence, 0, done, evidence, 0, count)
            _copy(trace.terms, 0, done, terms, 0, count)
        state = starting_state(weights.scorer, evidence, terms, kinds)

        events = trace.events[trace.event_count[0] :]
        logged = greedy_search(candidates, own_labels, state, weights.table, search, events)[1]
        if traces_scores:
            _copy(trace.terms, len(terms), done, state[SUMS:], 0, count)
            _count_events(trace, logged, done)

        for slot in range(count):
            _put(output, np.uint64(done + slot), candidates, np.uint64(slot), start, state[FINAL, slot])
        done += len(kept)
    return output[0][:done], output[1][:done], output[2][0, :done]
