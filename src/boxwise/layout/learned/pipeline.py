"""The learned model on images: prune, describe, refine, score, search. Training and use share this kernel."""

import math
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, kernel
from boxwise._jit.lanes import WIDTH, load, padded, store
from boxwise._jit.parcels import Parcel, parcelled
from boxwise.layout import search as searching
from boxwise.layout.batch import Batch
from boxwise.layout.learned.evidence import candidates_of, describe, frame_of, log_odds
from boxwise.layout.learned.features import EVIDENCE_ROWS, LOGIT, RIVAL_IOU
from boxwise.layout.learned.network import Network, forward, keep_in_range
from boxwise.layout.learned.refine import EDGE_INPUTS, edge_inputs, refine
from boxwise.layout.relations import SHARED_TERMS, PairTable
from boxwise.layout.search import EVENT_COLUMNS, FINAL, GAIN, STATE_ROWS, SUMS, WEIGHTS, Search, greedy_search
from boxwise.ops.spatial import SCORE, Index, build_index
from boxwise.ops.suppress import survivors

# The scorer weighs these terms of a box alone, then the sum of each shared relation. With the last two, NMS
# and Soft-NMS are linear models, and so can be the prior.
LOCAL_TERMS = ("constant", "log-odds", "beaten under the tuned NMS", "squared IoU with a better candidate")
_LOCAL_TERMS = len(LOCAL_TERMS)
SCORE_TERMS = _LOCAL_TERMS + SHARED_TERMS
# Brings the log-odds to the size of the other terms, so that one prior suits all their weights.
LOGIT_SCALE = 0.25
# A box less likely than 0.04 acts on nobody, which spares most of the search.
_WEAKEST_ACTOR = math.log(0.04 / 0.96)
_REACH = 32
# So many boxes are candidates whatever their scores. The rest of a sparse image costs time and gains little.
_FEWEST_CANDIDATES = 24

# The rows of a trace's table, which has a column for each candidate.
TRACED_TERMS = EVIDENCE_ROWS
TRACED_EDGES = TRACED_TERMS + SCORE_TERMS


class Weights(NamedTuple):
    """All that the kernel needs. Arrays by class have one more item, for classes that the model lacks."""

    # The IoU of the NMS that prunes each class.
    prune_ious: np.ndarray
    # Each class's kind in the networks, or −1 where nothing was learned and NMS has the last word.
    kinds: np.ndarray
    # Boxes that score below the first number are rarely objects. Past the first few they are only pruned,
    # and their gain is their log-odds plus the second.
    tail: np.ndarray
    refiner: Network
    scorer: Network
    table: PairTable


class Trace(NamedTuple):
    """What the kernel saw, for training and explaining. `events` refer to candidates by their column."""

    table: np.ndarray
    events: np.ndarray

    @property
    def evidence(self) -> np.ndarray:
        return self.table[:TRACED_TERMS]

    @property
    def terms(self) -> np.ndarray:
        return self.table[TRACED_TERMS:TRACED_EDGES]

    @property
    def searched(self) -> np.ndarray:
        """Whether each box is a candidate. The tail's columns are empty."""
        return self.terms[0] > 0

    @property
    def edges(self) -> np.ndarray:
        """(4, edge inputs, candidates)"""
        return self.table[TRACED_EDGES:].reshape(4, EDGE_INPUTS, -1)


_NO_TRACE = Trace(np.empty((0, 0), np.float32), np.empty((0, EVENT_COLUMNS)))


def room_for(limit: int) -> int:
    """Return how many candidates to search so that `limit` good ones remain."""
    return limit + limit // 5


def run(
    batch: Batch, weights: Parcel, limit: int, sheltering: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, refined boxes and gains of each image's candidates. Scores are probabilities.

    `weights` is `parcelled(Weights)`.
    """
    return run_images(*batch[:5], weights, room_for(limit), sheltering, *_NO_TRACE)[:3]


def run_traced(
    batch: Batch, weights: Weights, limit: int, *, edges: bool = False, events: bool = False, sheltering: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Trace]:
    """As `run`, with a trace."""
    columns = int(np.minimum(np.diff(batch.offsets), room_for(limit)).sum())
    table = np.zeros((TRACED_EDGES + edges * 4 * EDGE_INPUTS, columns), np.float32)
    parcel, event_count = parcelled(weights), 16 * columns if events else 0
    while True:
        log = np.empty((event_count + events, EVENT_COLUMNS))
        rows, boxes, gains, event_count = run_images(*batch[:5], parcel, room_for(limit), sheltering, table, log)
        if event_count < len(log) or not events:
            return rows, boxes, gains, Trace(table[:, : len(rows)], log[:event_count])


@inlined
def _record(trace: np.ndarray, row: int, column: int, source: np.ndarray, first: int, count: int) -> None:
    for down in range(len(source)):
        for across in range(count):
            trace[np.uint64(row + down), np.uint64(column + across)] = source[down, np.uint64(first + across)]


@inlined
def _keep_tail(
    raw: Index, slots: np.ndarray, labels: np.ndarray, weights: Weights, out: tuple, at: int, start: int
) -> None:
    rows, boxes, gains = out
    for place in range(len(slots)):
        slot, column = np.uint64(slots[place]), np.uint64(at + place)
        rows[column], gains[0, column] = start + raw.rows[slot], raw.cells[SCORE, slot]
        for edge in range(4):
            boxes[column, edge] = raw.cells[edge, slot]
    for first in range(at, at + len(slots), WIDTH):
        store(gains, 0, first, log_odds(load(gains, 0, first)))
    for tail in range(at, at + len(slots)):
        learned = weights.kinds[min(labels[rows[tail] - start], len(weights.kinds) - 1)] >= 0
        gains[0, tail] += weights.tail[1] * learned


@inlined
def _fill_local_terms(terms: np.ndarray, evidence: np.ndarray, nms_iou: float) -> None:
    for at in range(0, terms.shape[1], WIDTH):
        rival = load(evidence, RIVAL_IOU, at)
        store(terms, 0, at, 1.0)
        store(terms, 1, at, load(evidence, LOGIT, at) * LOGIT_SCALE)
        store(terms, 2, at, min(max((rival - nms_iou) * 10.0 + 0.5, 0.0), 1.0))
        store(terms, 3, at, rival * rival)


@inlined
def _start_search(state: np.ndarray, terms: np.ndarray, outputs: np.ndarray, kinds: np.ndarray) -> None:
    """Fill in each candidate's local score, and its own weights for the shared relations."""
    for slot in range(len(kinds)):
        learned, gain = np.float32(kinds[slot] >= 0), np.float32(0)
        for term in range(_LOCAL_TERMS):
            gain += outputs[slot, term] * terms[term, slot]
        state[GAIN, slot] = gain if learned else terms[1, slot] / LOGIT_SCALE
        for term in range(SHARED_TERMS):
            state[WEIGHTS + term, slot] = outputs[slot, _LOCAL_TERMS + term] * learned
    for row in range(SUMS, len(state)):
        for at in range(0, len(kinds), WIDTH):
            store(state, row, at, 0.0)


@kernel
def run_images(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    parcel: Parcel,
    room: int,
    sheltering: bool,
    trace: np.ndarray,
    events: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    weights, most = parcel.content, min(offsets[-1] - offsets[0], room * len(sizes))
    rows, refined = np.empty(most, np.int64), np.empty((most, 4), np.float32)
    gains = np.empty((1, most + WIDTH), np.float32)
    search = Search(_WEAKEST_ACTOR, True, _REACH, sheltering, False)
    done, event_count, scorer = np.int64(0), 0, weights.scorer
    for image in range(len(sizes)):
        start, stop = offsets[image], offsets[image + 1]
        if start == stop:
            continue
        own_labels = labels[start:stop]
        raw = build_index(boxes[start:stop], scores[start:stop], own_labels)
        kept, strong = survivors(raw, own_labels, weights.prune_ious, room), 0
        for slot in kept:
            strong += raw.cells[SCORE, slot] >= weights.tail[0]
        strong = min(max(padded(strong), _FEWEST_CANDIDATES), len(kept))
        _keep_tail(raw, kept[strong:], own_labels, weights, (rows, refined, gains), done + strong, start)
        candidates = candidates_of(raw, kept[:strong])
        count, slots = len(candidates.rows), candidates.cells.shape[1]
        kinds, scorer_kinds = np.empty(slots, np.int64), np.empty(slots, np.int64)
        for slot in range(slots):
            label = own_labels[candidates.rows[slot]] if slot < count else len(weights.kinds)
            kinds[slot] = weights.kinds[min(label, len(weights.kinds) - 1)]
            scorer_kinds[slot] = max(kinds[slot], 0)

        frame = frame_of(raw, sizes[image])
        evidence, votes = describe(candidates, raw, frame)
        inputs = edge_inputs(candidates, evidence, votes, frame)
        for edge in range(4 * (len(trace) > TRACED_EDGES)):
            _record(trace, TRACED_EDGES + edge * EDGE_INPUTS, done, inputs, edge * slots, count)
        refine(candidates, kinds, evidence, inputs, frame, weights.refiner)

        terms = np.empty((_LOCAL_TERMS, slots), np.float32)
        state = np.empty((STATE_ROWS if len(trace) else SUMS, slots), np.float32)
        hidden = np.empty((slots, scorer.hidden_weights.shape[1]), np.float32)
        outputs = np.empty((slots, SCORE_TERMS), np.float32)
        _fill_local_terms(terms, evidence, weights.prune_ious[-1])
        if len(trace):
            _record(trace, np.int64(0), done, evidence, np.int64(0), count)
            _record(trace, np.int64(TRACED_TERMS), done, terms, np.int64(0), count)
        keep_in_range(scorer, evidence)
        forward(scorer, evidence, scorer_kinds, hidden, outputs)
        _start_search(state, terms, outputs, kinds)

        log = events[min(event_count, max(len(events) - 1, 0)) :]
        logged = greedy_search(candidates, own_labels, state, weights.table, search, log)[1]
        for event in range(min(logged, len(log))):
            log[event, searching.TARGET] += done
            log[event, searching.ACTOR] += done
        event_count += logged
        for slot in range(count):
            rows[done + slot], gains[0, done + slot] = start + candidates.rows[slot], state[FINAL, slot]
            for edge in range(4):
                refined[done + slot, edge] = candidates.cells[edge, slot]
        if len(trace):
            _record(trace, np.int64(TRACED_TERMS + _LOCAL_TERMS), done, state[SUMS:], np.int64(0), count)
        done += len(kept)
    return rows[:done], refined[:done], gains[0, :done], event_count
