"""Fitting each source's calibration, and dealing the sources into channels."""

import numpy as np

from boxwise.data.batch import Batch
from boxwise.data.detections import Detections, Truth
from boxwise.metrics.matching import best_overlap
from boxwise.runtime.learned.merging import SOURCE_TERMS, merged_batch
from boxwise.runtime.learned.source_features import CHANNELS
from boxwise.runtime.learned.subjects import Item, Provenance
from boxwise.training.logistic import logistic_weights

# In boxes' worth of belief: that scores are right as they are, and that a source is like the others.
_PULL_TO_GIVEN, _PULL_TO_OTHERS = 2.0, 10.0
# More boxes than this add time, and nothing to a handful of weights.
_MOST_BOXES = 200_000
_AS_GIVEN = np.array([name == "log-odds" for name in SOURCE_TERMS], float)
# A source's order is never turned round.
_LOWEST = np.where(_AS_GIVEN, 0.1, -np.inf)


def as_given(source_count: int) -> np.ndarray:
    """Return the `source_scores` that takes every score as it is."""
    rows = np.arange(2 * source_count)
    return np.column_stack([np.tile(_AS_GIVEN, (len(rows), 1)), rows // 2 % CHANNELS]).astype(np.float32)


def fit_source_scores(found: Detections, truth: Truth, source_count: int) -> np.ndarray:
    """Return `source_scores`: a logistic regression of how well each view's leading boxes fit an object."""
    joined, origins, rows = merged_batch(Batch.of(found), as_given(source_count))
    leaders = np.flatnonzero(origins.leads)
    leaders = leaders[np.isin(found.labels[leaders], truth.labels)]
    leaders = leaders[:: len(leaders) // _MOST_BOXES + 1]
    overlaps = best_overlap(found.take(leaders, boxes=joined.boxes[leaders]), truth)[1]
    targets = np.where(overlaps >= 0.5, np.minimum(0.46 + 1.2 * (overlaps - 0.5), 1), 0)
    box = Item(
        tuple(found.boxes[leaders].T), found.scores[leaders], 0, 0, Provenance(*(column[leaders] for column in origins))
    )
    terms = np.column_stack(np.broadcast_arrays(*(term(box) for term in SOURCE_TERMS.values()))).astype(float)
    shared = logistic_weights(terms, targets, _AS_GIVEN, _PULL_TO_GIVEN, lowest=_LOWEST)
    masks = [rows[leaders] == row for row in range(2 * source_count)]
    weights = [logistic_weights(terms[mask], targets[mask], shared, _PULL_TO_OTHERS, lowest=_LOWEST) for mask in masks]
    return np.column_stack([weights, _channels(masks, targets)]).astype(np.float32)


def _channels(masks: list[np.ndarray], targets: np.ndarray) -> np.ndarray:
    """Where channels are too few, rows share one with those of the same kind of window that find about as much."""
    used = sorted(
        (row for row, mask in enumerate(masks) if mask.any()), key=lambda row: (row % 2, -targets[masks[row]].sum())
    )
    channels = {row: place * min(len(used), CHANNELS) // len(used) for place, row in enumerate(used)}
    return np.array([channels.get(row, channels.get(row ^ 1, 0)) for row in range(len(masks))])
