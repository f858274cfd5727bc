"""Scores as probabilities, whatever scale the detector uses."""

from dataclasses import dataclass

import numpy as np

from boxwise.data.detections import Detections, Truth


@dataclass(frozen=True)
class Squash:
    """Turns a detector's scores into probabilities: sigmoid(slope × score + offset). Slope 0 means they are."""

    slope: float = 0.0
    offset: float = 0.0

    @classmethod
    def fit(cls, found: Detections, truth: Truth) -> "Squash":
        """Decide on paired data. Scores outside 0 to 1 are margins, logits or percentages."""
        if not len(found) or 0 <= found.scores.min() <= found.scores.max() <= 1:
            return cls()
        scores = found.scores.astype(np.float64)
        # Even odds where there are as many better boxes as objects; the best box stays short of saturation.
        middle = np.quantile(scores, 1 - np.clip(len(truth) / len(found), 1e-4, 0.5))
        slope = min(1.5 / (scores.std() or 1.0), 14 / max(scores.max() - middle, 1e-30))
        return cls(float(slope), float(-slope * middle))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if not self.slope:
            return scores
        return (1 / (1 + np.exp(-(self.slope * scores.astype(np.float64) + self.offset).clip(-80, 80)))).astype("f4")
