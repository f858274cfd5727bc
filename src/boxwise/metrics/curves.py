"""Precision against recall, thresholds to ship with, and how far scores are probabilities. All at IoU 0.5.

The functions take paired input. Without `matches`, they match every box, with no cap.
"""

from dataclasses import dataclass

import numpy as np

from boxwise.data.detections import Detections, Truth
from boxwise.metrics.matching import Matches, match
from boxwise.metrics.ordering import grouped
from boxwise.runtime.operating import Curve


def _judged(matches: Matches) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the boxes that count, and whether each is a hit."""
    rows = np.flatnonzero(matches.ignored & 1 == 0)
    return rows, matches.truth_rows[rows] >= 0


def pooled_curve(found: Detections, truth: Truth, matches: Matches | None = None) -> Curve:
    """Return the curve of one threshold for all classes."""
    matches = matches or match(found, truth)
    rows, right = _judged(matches)
    return Curve.of(found.scores[rows], right, int(matches.counted[:, 0].sum()))


def class_curves(found: Detections, truth: Truth, matches: Matches | None = None) -> list[Curve]:
    """Return one curve for each of `found.classes`."""
    matches = matches or match(found, truth)
    rows, right = _judged(matches)
    order, offsets = grouped(np.arange(len(rows)), found.labels[rows], len(found.classes))
    scores, right = found.scores[rows[order]], right[order]
    objects = np.bincount(truth.labels[matches.counted[:, 0]], minlength=len(found.classes))
    runs = zip(offsets, offsets[1:], objects, strict=False)
    return [Curve.of(scores[first:stop], right[first:stop], count) for first, stop, count in runs]


@dataclass(frozen=True)
class Reliability:
    """Boxes in equal bins of score from 0 to 1. An empty bin's mean score and hit rate are NaN."""

    counts: np.ndarray
    mean_scores: np.ndarray
    hit_rates: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error: the gap between score and hit rate, averaged over boxes."""
        gaps = np.abs(self.mean_scores - self.hit_rates)
        return float(np.nansum(gaps * self.counts) / self.counts.sum()) if self.counts.any() else np.nan


def reliability(
    found: Detections, truth: Truth, matches: Matches | None = None, *, bins: int = 10, min_score: float = 0.05
) -> Reliability:
    """Compare scores with hit rates. The many boxes below `min_score` would hide the error of those that matter."""
    rows, right = _judged(matches or match(found, truth))
    shown = found.scores[rows] >= np.float32(min_score)
    scores, right = found.scores[rows[shown]].clip(0, 1), right[shown]
    places = np.minimum((scores * bins).astype(np.int64), bins - 1)
    counts = np.bincount(places, minlength=bins)
    with np.errstate(invalid="ignore"):
        return Reliability(
            counts, np.bincount(places, scores, bins) / counts, np.bincount(places, right, bins) / counts
        )
