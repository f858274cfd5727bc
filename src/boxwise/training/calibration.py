"""Fitting the map from a model's gain to the probability of a hit."""

import numpy as np

from boxwise.runtime.calibration import UNCALIBRATED
from boxwise.training.logistic import logistic_weights

_MOST_PIECES = 10
_HITS_PER_PIECE = 150
# Of the mean slope. A flat piece would turn ranks into ties.
_LEAST_SLOPE = 0.1
# How many boxes' worth of belief that the map is straight, and that the gains are log-odds already.
_STRAIGHTNESS, _RIGHT_AS_THEY_ARE = 2.0, 0.3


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
