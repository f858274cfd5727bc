"""One strictly increasing map from a model's gain to the probability of a hit at IoU 0.5.

The map is piecewise linear in log-odds, and held as `knots`: a row of gains over a row of log-odds.
"""

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._jit.lanes import WIDTH, exp, load, padded, store
from boxwise.ops.spatial import best_first
from boxwise.training.logistic import logistic_weights

# Rows, boxes and scores, image by image and best first.
Finished = tuple[np.ndarray, np.ndarray, np.ndarray]

# Where no limit is asked for, a box this likely is never cut.
LIKELY = 0.5
# A box that the detector gives this probability is searched, however many better ones its image has.
WORTH_SEARCHING = 0.1

UNCALIBRATED = np.array([[0.0, 1.0], [0.0, 1.0]])

_MOST_PIECES = 10
_HITS_PER_PIECE = 150
# Of the mean slope. A flat piece would turn ranks into ties.
_LEAST_SLOPE = 0.1
# How many boxes' worth of belief that the map is straight, and that the gains are log-odds already.
_STRAIGHTNESS, _RIGHT_AS_THEY_ARE = 2.0, 0.3


def as_gains(probabilities: np.ndarray) -> np.ndarray:
    """Return the float32 log-odds, kept finite as the features keep them."""
    exact = probabilities.astype(np.float64)
    return np.log((exact + 1e-12) / (1 + 1e-7 - exact)).astype(np.float32)


def fit_calibration(gains: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Return the knots that make `gains` predict `hits` best."""
    gains = gains.astype(np.float64)
    spread = gains.std() if len(gains) else 0.0
    if not hits.any() or not spread:
        return UNCALIBRATED.copy()
    pieces = int(np.clip(hits.sum() // _HITS_PER_PIECE, 1, _MOST_PIECES))
    inner = np.quantile(gains[hits], np.concatenate([[0.02][: pieces - 1], np.arange(1, pieces - 1) / (pieces - 1)]))
    edges = np.unique(np.concatenate([[gains.min(), gains.max()], inner]))
    # Near gains are pooled, so that the cost does not grow with the data.
    _, pool, counts = np.unique(np.round(gains * (500 / spread)), return_inverse=True, return_counts=True)
    centres, hit_counts = np.bincount(pool, gains) / counts, np.bincount(pool, hits)
    middle = np.median(gains[hits])

    def design(at: np.ndarray) -> np.ndarray:
        rises = (at[:, None].clip(edges[:-1], edges[1:]) - middle.clip(edges[:-1], edges[1:])) / spread
        return np.column_stack([np.ones(len(at)), rises])

    bends = np.diff(np.eye(len(edges))[1:], axis=0)
    precision = 2 * _STRAIGHTNESS * bends.T @ bends + _RIGHT_AS_THEY_ARE * np.eye(len(edges))
    prior, lowest = (
        np.append(first, np.full(len(edges) - 1, rest)) for first, rest in ((middle, spread), (-np.inf, _LEAST_SLOPE))
    )
    weights = logistic_weights(design(centres), hit_counts / counts, prior, precision, emphasis=counts, lowest=lowest)
    return np.array([edges, design(edges) @ weights])


@kernel
def calibrated(gains: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the probability of each float32 gain. The end pieces go on for ever."""
    table, last = np.empty((2, padded(len(gains))), np.float32), knots.shape[1] - 2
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


@kernel
def finish(
    rows: np.ndarray,
    boxes: np.ndarray,
    gains: np.ndarray,
    labels: np.ndarray,
    offsets: np.ndarray,
    knots: np.ndarray,
    floors: np.ndarray,
    limit: int,
    exempt: float,
) -> tuple[Finished, bool]:
    """Calibrate each image's boxes, and keep the best `limit` of those that reach their class's floor.

    The last of `floors` serves all labels past it. The limit cuts no box that scores `exempt` or more. Also says
    whether such boxes filled an image.
    """
    kept_rows, kept_boxes = np.empty(len(rows), np.int64), np.empty((len(rows), 4), np.float32)
    scores, count, at, crowded = np.empty(len(rows), np.float32), 0, 0, False
    probabilities, places = calibrated(gains, knots), np.empty(len(rows), np.int64)
    for image in range(len(offsets) - 1):
        passed, full, score = count, count + limit, np.float32(1)
        while at < len(rows) and rows[at] < offsets[image + 1]:
            floor = floors[min(np.uint64(labels[np.uint64(rows[at])]), np.uint64(len(floors) - 1))]
            places[passed - count], scores[passed] = at, gains[at]
            passed += (gains[at] > -np.inf) & (probabilities[at] >= floor)
            at += 1
        for place in best_first(scores[count:passed]):
            box = np.uint64(places[place])
            # Rounding must not put a worse box ahead.
            score = min(score, probabilities[box])
            if count >= full and score < exempt:
                break
            kept_rows[count], scores[count] = rows[box], score
            for edge in range(4):
                kept_boxes[np.uint64(count), edge] = boxes[box, edge]
            count += 1
            crowded |= count >= full and float(score) >= exempt
    return (kept_rows[:count], kept_boxes[:count], scores[:count]), crowded
