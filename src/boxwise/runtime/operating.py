"""Operating points: the score threshold that meets a goal, from counts on held-out images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxwise._support.archive import Archive
from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import setting
from boxwise._support.text import some
from boxwise.ops.spatial import best_first

_STEPS = 500
# Even in log-odds, since a good detector's scores crowd near 1. Model files rely on these.
THRESHOLDS = np.append(0, 1 / (1 + np.exp(-np.linspace(-7, 7, _STEPS - 1)))).round(5)
_GOAL = re.compile(r"(?:best|max)?(f1)|(precision|recall)(?:atleast|>=|≥|=|:)?(\d*\.?\d+)(%?)")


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


def parse_goal(goal: str) -> tuple[str, float]:
    """Return "f1", "precision" or "recall", and the wanted level."""
    found = _GOAL.fullmatch(re.sub(r"[\s_]|-(?=[a-z])|(?<=least)-", "", str(goal).lower()))
    level = float(found[3]) / (100 if found[4] else 1) if found and found[3] else 1.0
    if not found or not 0 < level <= 1:
        raise BoxwiseError(
            f'{goal!r} is no operating point. Use "best F1", "precision at least P" or "recall at least R", '
            "with P or R above 0 and at most 1."
        )
    return found[1] or found[2], level


@dataclass(frozen=True)
class HeldOutCounts:
    """For each class: how many held-out boxes reach each threshold, how many of them hit, and its objects."""

    boxes: np.ndarray  # (classes, 500) int32
    hits: np.ndarray  # (classes, 500) int32
    objects: np.ndarray  # (classes,) int64

    @classmethod
    def none(cls, class_count: int) -> "HeldOutCounts":
        boxes = np.zeros((class_count, _STEPS), np.int32)
        return cls(boxes, boxes, np.zeros(class_count, np.int64))

    def point(self, goal: str, label: int | None = None) -> OperatingPoint:
        """Return the point for one class or for all. Where the goal is not met, it is the nearest one."""
        if not self.objects.any():
            raise BoxwiseError(
                f'The model was made without labels, so it cannot know where "{goal}" lies. '
                f"Give {setting('min_score')}, or fit it on labelled images."
            )
        chosen = (self.objects > 0) & (self.boxes[:, 0] > 0) if label is None else [label]
        boxes, hits, objects = self.boxes[chosen].sum(0), self.hits[chosen].sum(0), self.objects[chosen].sum()
        curve = Curve(THRESHOLDS[::-1], boxes[::-1], hits[::-1], int(objects))
        return curve.nearest(*parse_goal(goal), forecast=True)

    def floors(self, goal: str, classes: Sequence[object]) -> np.ndarray:
        """Return a threshold for each of `classes`, then the overall one, which also serves where theirs fails."""
        overall = self.point(goal)
        if not overall.met:
            raise BoxwiseError(
                f'"{goal}" cannot be met. The nearest point on the held-out images has precision '
                f"{overall.precision:.3f} and recall {overall.recall:.3f}. Ask for less."
            )
        points = [self.point(goal, label) for label in range(len(classes))]
        if unmet := [key for key, point in zip(classes, points, strict=True) if not point.met]:
            warn(f'"{goal}" cannot be met for {len(unmet)} classes ({some(unmet)}). They use the overall threshold.')
        return np.array([(point if point.met else overall).threshold for point in [*points, overall]], np.float32)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"held_out_boxes": self.boxes, "held_out_hits": self.hits, "held_out_objects": self.objects}

    @classmethod
    def from_archive(cls, archive: Archive, class_count: int) -> "HeldOutCounts":
        boxes, hits = (archive.array(f"held_out_{name}", np.int32, class_count, _STEPS) for name in ("boxes", "hits"))
        return cls(boxes, hits, archive.array("held_out_objects", np.int64, class_count))
