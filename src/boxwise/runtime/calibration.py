"""The last stages: from a model's gain to the probability of a hit at IoU 0.5, and the cut.

The map rises strictly, in straight pieces of log-odds. It is held as `knots`: a row of gains over a row of log-odds.
"""

from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, kernel, step
from boxwise._jit.lanes import WIDTH, exp, load, padded, store
from boxwise._jit.values import Number
from boxwise._jit.workspace import Workspace, empty
from boxwise.data.batch import ImageBoxes, picked, with_boxes
from boxwise.ops.spatial import ranked_in

# Where no limit is asked for, a box this likely is never cut.
LIKELY = 0.5
# A box that the detector gives this probability is searched, however many better ones its image has.
WORTH_SEARCHING = 0.1

UNCALIBRATED = np.array([[0.0, 1.0], [0.0, 1.0]])


class Cut(NamedTuple):
    """Which of an image's boxes to keep.

    Attributes:
        floors: the lowest score for each label; the last serves all labels past it.
        limit: the most boxes to keep. It cuts no box that scores `exempt` or more.
        depth: how many of the best boxes to score. Where exempt ones fill the limit, it is `crowd_depth`.
        finishes: if false, all scored boxes come back with their gains, and no rule acts.
    """

    floors: np.ndarray
    limit: int
    exempt: float
    depth: int
    crowd_depth: int
    finishes: bool = True


NO_FLOORS = np.full(1, -np.inf, np.float32)


def rises(knots: np.ndarray) -> bool:
    return bool(knots.shape[1] > 1 and np.all(np.diff(knots) > 0))


def uncut(depth: int) -> Cut:
    return Cut(NO_FLOORS, 0, 0.0, depth, depth, finishes=False)


@inlined
def gain_of(probability: Number) -> Number:
    """Return the log-odds, kept finite."""
    return np.log((probability + 1e-12) / (1.0 + 1e-7 - probability))


def as_gains(probabilities: np.ndarray) -> np.ndarray:
    return gain_of(probabilities.astype(np.float64)).astype(np.float32)


@kernel
def calibrated(work: Workspace, gains: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the probability of each float32 gain. The end pieces go on for ever."""
    table, last = empty(work, (2, padded(len(gains))), np.float32), knots.shape[1] - 2
    for at in range(table.shape[1]):
        table[0, at], table[1, at] = gains[at] if at < len(gains) else 0, knots[1, 0]
    for piece in range(last + 1):
        start, width = knots[0, piece], knots[0, piece + 1] - knots[0, piece]
        slope = (knots[1, piece + 1] - knots[1, piece]) / width
        low, high = 0 if piece else -np.inf, width if piece < last else np.inf
        for at in range(0, len(gains), WIDTH):
            store(table, 1, at, load(table, 1, at) + slope * min(max(load(table, 0, at) - start, low), high))
    for at in range(0, len(gains), WIDTH):
        store(table, 1, at, 1.0 / (1.0 + exp(-load(table, 1, at))))
    return table[1, : len(gains)]


@step
def finished(work: Workspace, knots: np.ndarray, cut: Cut, found: ImageBoxes) -> tuple[ImageBoxes, bool]:
    """As `cut_down`, for boxes whose scores are gains."""
    return cut_down(work, cut, found, calibrated(work, found.scores, knots))


@step
def cut_down(work: Workspace, cut: Cut, found: ImageBoxes, probabilities: np.ndarray) -> tuple[ImageBoxes, bool]:
    """Return the boxes that the cut keeps, best first, with probabilities. Also say if exempt ones fill the limit."""
    places = empty(work, len(found.scores), np.int64)
    gains, passed, last = empty(work, len(places), np.float32), np.uint64(0), np.uint64(len(cut.floors) - 1)
    for at in range(len(places)):
        places[passed], gains[passed] = at, found.scores[at]
        floor = cut.floors[min(np.uint64(found.labels[at]), last)]
        passed += np.uint64((found.scores[at] > -np.inf) & (probabilities[at] >= floor))
    order, count, score = ranked_in(work, gains[:passed]), 0, np.float32(1)
    for place in order:
        box = places[np.uint64(place)]
        # Rounding must not put a worse box ahead.
        score = min(score, probabilities[np.uint64(box)])
        if count >= cut.limit and score < cut.exempt:
            break
        order[count], probabilities[np.uint64(box)] = box, score
        count += 1
    kept = picked(work, with_boxes(found, found.boxes, probabilities), order[:count])
    return kept, count >= cut.limit and kept.scores[cut.limit - 1] >= cut.exempt
