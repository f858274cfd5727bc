"""Logistic regression under a Gaussian prior."""

from typing import Any

import numpy as np


def logistic_weights(
    design: Any,
    targets: np.ndarray,
    prior: np.ndarray,
    precision: Any,
    *,
    emphasis: np.ndarray | float = 1.0,
    offsets: np.ndarray | float = 0.0,
    lowest: np.ndarray | float = -np.inf,
    steps: int = 200,
) -> np.ndarray:
    """Return the likeliest weights, where `offsets + design @ weights` are the log-odds of `targets`.

    Args:
        design: (samples, weights), dense or sparse.
        targets: from 0 to 1.
        prior: the weights that hold without samples.
        precision: the prior's, in samples' worth: one number, one for each weight, or a matrix.
        emphasis: how many times each sample counts.
        lowest: the least that each weight may be.
    """
    from scipy.optimize import Bounds, minimize
    from scipy.sparse import csr_array, diags_array
    from scipy.special import expit

    design = csr_array(design, dtype=np.float64)
    if np.ndim(precision) < 2:
        precision = diags_array(np.full(len(prior), precision, np.float64))
    at_prior = offsets + design @ prior
    # Scaling each weight by its curvature lets a few steps converge.
    curvature = design.power(2).T @ (emphasis * expit(at_prior) * expit(-at_prior)) + precision.diagonal()
    scales = 1 / np.sqrt(curvature)

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        moves = scaled * scales
        log_odds, pull = at_prior + design @ moves, precision @ moves
        value = np.sum(emphasis * (np.logaddexp(0, log_odds) - targets * log_odds)) + moves @ pull / 2
        return value, (design.T @ (emphasis * (expit(log_odds) - targets)) + pull) * scales

    # What is left to gain at such a slope is a small part of one sample's loss.
    options = {"maxiter": steps, "gtol": 0.01, "maxcor": 20}
    bounds = Bounds((lowest - prior) / scales, np.inf) if np.isfinite(lowest).any() else None
    best = minimize(loss, np.zeros(len(prior)), jac=True, bounds=bounds, method="L-BFGS-B", options=options)
    return prior + best.x * scales
