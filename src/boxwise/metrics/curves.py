"""Precision against recall, thresholds to ship with, and how far scores are probabilities. All at IoU 0.5.

The functions take paired input. Without `matches`, they match every box, with no cap.
"""

from dataclasses import dataclass

import numpy as np

from boxwise.data.detections import Detections, Truth
from boxwise.metrics.matching import Matches, match
from boxwise.metrics.ordering import grouped
from boxwise.ops.spatial import best_first

# A precision from fewer boxes than this is mostly luck.
_FEWEST_BOXES = 5


@dataclass(frozen=True)
class OperatingPoint:
    """What comes of keeping the boxes that score `threshold` or more. `met` is false if a goal was out of reach."""

    threshold: float
    precision: float
    recall: float
    f1: float
    met: bool = True

    @classmethod
    def of(cls, threshold: float, boxes: int, hits: int, objects: int, met: bool = True) -> "OperatingPoint":
        shares = hits / max(boxes, 1), hits / max(objects, 1), 2 * hits / max(boxes + objects, 1)
        return cls(float(threshold), float(shares[0]), float(shares[1]), float(shares[2]), met)


@dataclass(frozen=True)
class Curve:
    """How many boxes reach each threshold, from the highest down, and how many of them hit one of the objects."""

    thresholds: np.ndarray
    boxes: np.ndarray
    hits: np.ndarray
    objects: int

    @classmethod
    def of(cls, scores: np.ndarray, right: np.ndarray, objects: int) -> "Curve":
        """Build from boxes in any order, with a point for each distinct score: no threshold parts boxes that tie."""
        scores = np.array(scores, np.float32)
        order = best_first(scores)
        return cls.of_sorted(scores[order], np.asarray(right, bool)[order], objects)

    @classmethod
    def of_sorted(cls, scores: np.ndarray, right: np.ndarray, objects: int) -> "Curve":
        ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True)[: len(scores)])
        return cls(scores[ends], ends + 1, np.cumsum(right)[ends], int(objects))

    @property
    def precision(self) -> np.ndarray:
        return self.hits / np.maximum(self.boxes, 1)

    @property
    def recall(self) -> np.ndarray:
        return self.hits / max(self.objects, 1)

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.hits / np.maximum(self.boxes + self.objects, 1)

    def nearest(self, measure: str, level: float = 1.0, *, forecast: bool = False) -> OperatingPoint:
        """Return the point with the best "f1", or with a "precision" or "recall" as near to `level` as there is.

        Of the points that qualify it takes the best on these boxes. A `forecast` is for other images, and takes
        the middle one for F1, the lowest for precision and the highest for recall.
        """
        reached = getattr(self, measure)
        if forecast and measure == "precision":
            reached = np.where(self.boxes >= _FEWEST_BOXES, reached, 0)
        fit = np.flatnonzero(reached >= min(level, reached.max()))
        if forecast:
            at = fit[{"f1": (len(fit) - 1) // 2, "precision": -1, "recall": 0}[measure]]
        else:
            at = fit[(self.precision if measure == "recall" else self.hits)[fit].argmax()]
        return self._point(at, bool(self.hits[at] and (measure == "f1" or reached[at] >= level)))

    def best_f1(self) -> OperatingPoint | None:
        """Return the point of highest F1, or None if no box is a hit."""
        return self.meeting("f1", 1.0)

    def at_precision(self, precision: float) -> OperatingPoint | None:
        """Return the point of highest recall with at least this precision, or None if there is none."""
        return self.meeting("precision", precision)

    def at_recall(self, recall: float) -> OperatingPoint | None:
        """Return the point of highest precision with at least this recall, or None if there is none."""
        return self.meeting("recall", recall)

    def at_threshold(self, threshold: float) -> OperatingPoint | None:
        """Return what a given threshold yields, or None if it keeps no box."""
        kept = np.count_nonzero(self.thresholds >= np.float32(threshold))
        return self._point(int(kept) - 1) if kept else None

    def interpolated(self, points: int = 101) -> tuple[np.ndarray, np.ndarray]:
        """Return evenly spaced recalls, and the best precision at each or beyond: the curve that AP averages."""
        recalls = np.linspace(0, 1, points)
        envelope = np.append(np.maximum.accumulate(self.precision[::-1])[::-1], 0)
        return recalls, envelope[np.searchsorted(self.recall, recalls)]

    def meeting(self, measure: str, level: float) -> OperatingPoint | None:
        """Return the `nearest` point if it meets the goal."""
        return point if len(self.boxes) and (point := self.nearest(measure, level)).met else None

    def _point(self, at: int, met: bool = True) -> OperatingPoint:
        return OperatingPoint.of(self.thresholds[at], self.boxes[at], self.hits[at], self.objects, met)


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
