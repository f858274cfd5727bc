"""Pruning an image to its candidates, and scoring the tail of boxes that are too weak to be candidates."""

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.lanes import WIDTH, load, padded, store
from boxwise.layout.calibration import WORTH_SEARCHING
from boxwise.layout.learned.features import log_odds
from boxwise.ops.spatial import RANK, SCORE, Index, bound_leaves, empty_index

# So many boxes are candidates whatever their scores. The rest of a sparse image costs time and gains little.
FEWEST_CANDIDATES = 24


def room_for(limit: int) -> int:
    """Return how many candidates to search so that `limit` good ones remain."""
    return limit + limit // 5


@inlined
def depth_for(scores: np.ndarray, limit: int) -> int:
    """Return how far NMS must go to find `limit` boxes, and every candidate."""
    sure = 0
    for score in scores:
        sure += score >= np.float32(WORTH_SEARCHING)
    return max(limit, sure)


@inlined
def count_candidates(raw: Index, kept: np.ndarray, floor: float, room: int) -> int:
    """Return how many of the slots that NMS `kept` are candidates: those that reach `floor`, in whole lanes.

    Past the first `room`, they must also be worth searching.
    """
    strong = sure = 0
    for slot in kept:
        strong += raw.cells[SCORE, slot] >= floor
        sure += raw.cells[SCORE, slot] >= max(floor, np.float32(WORTH_SEARCHING))
    return min(min(max(padded(strong), FEWEST_CANDIDATES), max(room, sure)), len(kept))


@step
def candidates_of(raw: Index, kept: np.ndarray) -> Index:
    """Index the raw slots `kept`, which come best first. They stay in the raw index's order."""
    candidates = empty_index(len(kept))
    _fill(candidates, raw, kept, np.empty(len(raw.rows), np.int64))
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
def turn_to_log_odds(table: np.ndarray, start: int, stop: int) -> None:
    """Turn a stretch of a table's first row from probabilities. It needs room for whole lanes."""
    for at in range(start, stop, WIDTH):
        store(table, 0, at, log_odds(load(table, 0, at)))
