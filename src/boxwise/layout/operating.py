"""Operating points: the score threshold that meets a goal, from counts on held-out images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxwise._support.archive import Archive
from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.spelling import setting
from boxwise.data.detections import Detections, Truth
from boxwise.metrics.curves import Curve, OperatingPoint
from boxwise.metrics.matching import Matches
from boxwise.pairing.names import some

_STEPS = 500
# Even in log-odds, since a good detector's scores crowd near 1. Model files rely on these.
_THRESHOLDS = np.append(0, 1 / (1 + np.exp(-np.linspace(-7, 7, _STEPS - 1)))).round(5)
_GOAL = re.compile(r"(?:best|max)?(f1)|(precision|recall)(?:atleast|>=|≥|=|:)?(\d*\.?\d+)(%?)")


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
    def count(cls, kept: Detections, truth: Truth, matches: Matches, class_count: int) -> "HeldOutCounts":
        steps = np.searchsorted(_THRESHOLDS.astype(np.float32), kept.scores, side="right") - 1
        cells = kept.labels.astype(np.int64) * _STEPS + steps
        counted = matches.ignored & 1 == 0

        def reaching(chosen: np.ndarray) -> np.ndarray:
            table = np.bincount(cells[chosen], minlength=class_count * _STEPS).reshape(class_count, _STEPS)
            return table[:, ::-1].cumsum(axis=1)[:, ::-1].astype(np.int32)

        objects = np.bincount(truth.labels[~truth.ignored], minlength=class_count)[:class_count]
        return cls(reaching(counted), reaching(counted & (matches.hits & 1 == 1)), objects)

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
        curve = Curve(_THRESHOLDS[::-1], boxes[::-1], hits[::-1], int(objects))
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
