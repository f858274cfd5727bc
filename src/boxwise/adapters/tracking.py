"""The scores that a tracker is given."""

import numpy as np


def tracker_scores(model_scores: np.ndarray, detector_scores: np.ndarray) -> np.ndarray:
    """Return the model's scores, raised half way to the detector's where those are higher.

    Trackers start and continue tracks at fixed thresholds that were set on detectors' scores. A model's score is
    the chance that a box is right, and for an overconfident detector too few of those reach the thresholds.
    """
    return np.maximum(model_scores, (model_scores + detector_scores.clip(0, 1)) / 2).astype(np.float32)
