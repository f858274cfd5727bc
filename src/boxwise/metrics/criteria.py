"""The IoU thresholds and size ranges at which boxes are matched: COCO's, or the user's own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import either, setting

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
# One matching settles this many ranges, beside that of any size.
_RANGES_AT_ONCE = 3
_LARGEST_AREA = 1e10

Sizes = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Criteria:
    """`ious` rise. Each of `sizes` is the suffix of its figures' names, and the least and the most root of an area."""

    ious: tuple[float, ...] = tuple(IOU_THRESHOLDS.tolist())
    sizes: tuple[tuple[str, float, float], ...] = (("s", 0, 32), ("m", 32, 96), ("l", 96, math.inf))

    @classmethod
    def chosen(cls, iou: float | Sequence[float] | None, sizes: Sizes | None) -> "Criteria":
        criteria = cls() if iou is None else cls(_checked_ious(iou))
        return criteria if sizes is None else replace(criteria, sizes=_checked_sizes(sizes))

    def passes(self) -> list["Criteria"]:
        """Split into criteria that one matching each can settle."""
        starts = range(0, len(self.sizes) or 1, _RANGES_AT_ONCE)
        return [replace(self, sizes=self.sizes[start : start + _RANGES_AT_ONCE]) for start in starts]

    @property
    def thresholds(self) -> np.ndarray:
        """One for each bit of a mask. No IoU reaches those to spare, and rounding must not fail an IoU of 1."""
        spare = len(IOU_THRESHOLDS) - len(self.ious)
        return np.array([min(iou, 1 - 1e-10) for iou in self.ious] + [math.inf] * spare)

    @property
    def areas(self) -> np.ndarray:
        """(4, 2) square pixels: any size, then each range, then any size to fill up. Both ends belong to a range."""
        areas = np.tile([0, _LARGEST_AREA], (1 + _RANGES_AT_ONCE, 1))
        for at, (_, *sides) in enumerate(self.sizes, 1):
            areas[at] = np.minimum(sides, _LARGEST_AREA**0.5) ** 2
        return areas


COCO = Criteria()


def _checked_ious(iou: float | Sequence[float]) -> tuple[float, ...]:
    try:
        ious = np.unique(np.asarray(iou, np.float64))
    except (TypeError, ValueError):
        ious = np.empty(0)
    if not (0 < len(ious) <= len(IOU_THRESHOLDS) and 0 < ious[0] <= ious[-1] <= 1):
        raise BoxwiseError(f"{setting('iou')} has {iou!r}. Give one to ten numbers, each above 0 and at most 1.")
    return tuple(ious.tolist())


def _checked_sizes(sizes: Sizes) -> tuple[tuple[str, float, float], ...]:
    try:
        ranges = tuple((f"_{name}", float(least), float(most)) for name, (least, most) in sizes.items())
        if all(0 <= least < most for _, least, most in ranges):
            return ranges
    except (AttributeError, TypeError, ValueError):
        pass
    example = either("{'tiny': (0, 16)}", "tiny=0:16")
    raise BoxwiseError(
        f"{setting('sizes')} has {sizes!r}. Give each range a name, and a least and a greater side in pixels, "
        f"as in {example}."
    )
