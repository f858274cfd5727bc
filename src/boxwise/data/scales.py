"""Scores as probabilities, whatever scale the detector uses."""

from dataclasses import dataclass

import numpy as np

from boxwise._jit.compiling import inlined
from boxwise._jit.values import Number, formula
from boxwise.data.detections import Detections, Truth

# Half precision and quantisation take a probability a little past its ends.
_ROUNDING = 0.01


def are_probabilities(scores: np.ndarray) -> bool:
    """Say whether all the scores lie from 0 to 1, but for rounding. NaN does not."""
    return bool(scores.min(initial=0) >= -_ROUNDING and scores.max(initial=1) <= 1 + _ROUNDING)


@formula
def without_overshoot(scores: Number) -> Number:
    """Bring the scores that rounding took past 0 or 1 back there."""
    return np.where(
        (scores >= -_ROUNDING) & (scores <= 1 + _ROUNDING), np.minimum(np.maximum(scores, 0.0), 1.0), scores
    )


@inlined
def squashed(scores: Number, slope: float, offset: float) -> Number:
    return 1 / (1 + np.exp(-np.minimum(np.maximum(slope * scores + offset, -80.0), 80.0)))


@dataclass(frozen=True)
class Squash:
    """Turns a detector's scores into probabilities: sigmoid(slope × score + offset). Slope 0 means they are."""

    slope: float = 0.0
    offset: float = 0.0

    @classmethod
    def fit(cls, found: Detections, truth: Truth) -> "Squash":
        """Decide on paired data. Scores that are no probabilities are margins, logits or percentages."""
        if are_probabilities(found.scores):
            return cls()
        scores = found.scores.astype(np.float64)
        # Even odds where there are as many better boxes as objects; the best box stays short of saturation.
        middle = np.quantile(scores, 1 - np.clip(len(truth) / len(found), 1e-4, 0.5))
        slope = min(1.5 / (scores.std() or 1.0), 14 / max(scores.max() - middle, 1e-30))
        return cls(float(slope), float(-slope * middle))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if not self.slope:
            return without_overshoot(scores)
        return squashed(scores.astype(np.float64), self.slope, self.offset).astype("f4")
