"""Precision against recall, thresholds to ship with, and how far scores are probabilities. All at IoU 0.5.

The functions take paired input. Without `matches`, they match every box, with no cap.
"""

from dataclasses import dataclass

import numpy as np

from boxwise.data.detections import Detections, Truth
from boxwise.metrics.matching import Matches, match
from boxwise.metrics.ordering import grouped
from boxwise.ops.spatial import best_first


@dataclass(frozen=True)
class OperatingPoint:
    """What comes of keeping the boxes that score `threshold` or more."""

    threshold: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Curve:
    """One point for each distinct score, from the highest down, since no threshold can part boxes that tie."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    objects: int

    @classmethod
    def of(cls, scores: np.ndarray, right: np.ndarray, objects: int) -> "Curve":
        """Build from boxes in any order: their scores, whether each is a hit, and the count of objects."""
        scores = np.array(scores, np.float32)
        order = best_first(scores)
        scores = scores[order]
        ends = np.flatnonzero(np.diff(scores, append=-np.inf))
        hits = np.cumsum(np.asarray(right, bool)[order])[ends]
        return cls(scores[ends], hits / (ends + 1), hits / max(objects, 1), int(objects))

    @property
    def f1(self) -> np.ndarray:
        return _f1(self.precision, self.recall)

    def best_f1(self) -> OperatingPoint | None:
        """Return the point of highest F1, or None if no box is a hit."""
        return self._best(self.f1, self.recall > 0)

    def at_precision(self, precision: float) -> OperatingPoint | None:
        """Return the point of highest recall with at least this precision, or None if there is none."""
        return self._best(self.recall, (self.precision >= precision) & (self.recall > 0))

    def at_recall(self, recall: float) -> OperatingPoint | None:
        """Return the point of highest precision with at least this recall, or None if there is none."""
        return self._best(self.precision, (self.recall >= recall) & (self.recall > 0))

    def at_threshold(self, threshold: float) -> OperatingPoint | None:
        """Return what a given threshold yields, or None if it keeps no box."""
        kept = np.count_nonzero(self.thresholds >= np.float32(threshold))
        return self._point(int(kept) - 1) if kept else None

    def interpolated(self, points: int = 101) -> tuple[np.ndarray, np.ndarray]:
        """Return evenly spaced recalls, and the best precision at each or beyond: the curve that AP averages."""
        recalls = np.linspace(0, 1, points)
        envelope = np.append(np.maximum.accumulate(self.precision[::-1])[::-1], 0)
        return recalls, envelope[np.searchsorted(self.recall, recalls)]

    def _best(self, merit: np.ndarray, allowed: np.ndarray) -> OperatingPoint | None:
        return self._point(int(np.where(allowed, merit, -1).argmax())) if allowed.any() else None

    def _point(self, at: int) -> OperatingPoint:
        precision, recall = self.precision[at], self.recall[at]
        return OperatingPoint(*map(float, (self.thresholds[at], precision, recall, _f1(precision, recall))))


def _f1(precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    return 2 * precision * recall / np.maximum(precision + recall, 1e-300)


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
