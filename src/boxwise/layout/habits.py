"""The habits by which a detector shows in its boxes, whatever the images hold."""

import math
from dataclasses import dataclass

import numpy as np

from boxwise.data.detections import Detections
from boxwise.data.scales import Squash
from boxwise.ops.geometry import iou
from boxwise.ops.suppress import nms_images, one_iou

# Input may be cut at any score, so habits are measured above each of these.
_FLOORS = (0.05, 0.3, 0.55)
# Images are sampled in runs, so that successive frames show.
_IMAGES, _RUN, _LEADERS, _FEWEST_LEADERS = 200, 8, 6, 40
# No NMS in use leaves two boxes that overlap so much.
_TWIN_IOU = 0.85
# How far each habit may stray, alone. On its own detector's other scenes, classes and sizes, each strays half as far.
_DUPLICATES_RATIO, _SCATTER_RATIO, _CEILING_LOG_ODDS = 2.2, 2.6, 1.7

# The few objects of one scene may stray this much further.
_ONE_SCENE = 1.2


@dataclass(frozen=True)
class Habits:
    """Measured on the boxes above `floor`, around each image's leaders: the best boxes that NMS keeps.

    Attributes:
        duplicates: how many boxes of its class lie on one of the surer leaders, on average.
        scatter: the median of 1 − IoU, from such a leader to its nearest duplicate.
        twins: the share of those leaders with a duplicate that any NMS would drop.
        ceiling: the log-odds of the score that one leader in twenty reaches.
        repeats: the share of leaders that the next image has too. It is no habit: near 1, few objects were seen.
    """

    floor: float
    duplicates: float
    scatter: float
    twins: float
    ceiling: float
    repeats: float = 0.0

    def differences(self, fitted: "Habits", tolerance: float) -> list[str]:
        """Say how these habits differ from the fitted ones, if by more than one detector's do."""
        sure = [1 / (1 + math.exp(-habits.ceiling)) for habits in (self, fitted)]
        # Where scores crowd against 1, their log-odds swing widely.
        strays = {
            f"its best scores reach {sure[0]:.3g}, and the fitted ones reached {sure[1]:.3g}": (
                (math.asinh(self.ceiling / 4) - math.asinh(fitted.ceiling / 4)) * 4 / _CEILING_LOG_ODDS
            )
        }
        # The model is also trained on its detector's boxes past NMS.
        if self.twins > 0.02 or self.duplicates > fitted.duplicates:
            ours, theirs = self.duplicates + 1, fitted.duplicates + 1
            counts = f"it has {ours:.1f} boxes on an object, and the fitted one had {theirs:.1f}"
            strays[counts] = math.log(ours / theirs, _DUPLICATES_RATIO)
        if min(self.twins, fitted.twins) > 0.5:
            overlaps = (
                f"its nearest boxes overlap by {1 - self.scatter:.3f}, and the fitted ones by {1 - fitted.scatter:.3f}"
            )
            strays[overlaps] = math.log((self.scatter + 0.003) / (fitted.scatter + 0.003), _SCATTER_RATIO)
        distance = math.hypot(*strays.values())
        tolerance *= 1 + _ONE_SCENE * min(max(2 * max(self.repeats, fitted.repeats) - 0.6, 0), 1)
        return [words for words, stray in strays.items() if distance > tolerance and abs(stray) > distance / 2]


def habits_of(found: Detections, squash: Squash, floors: tuple[float, ...] = _FLOORS) -> list[Habits]:
    """Measure a sample of the images above each floor that they reach down to, and have enough leaders above."""
    held = np.flatnonzero(found.counts)
    if not len(held):
        return []
    lowest = squash(found.scores.min(keepdims=True))[0]
    found = found.take_images(held[np.arange(len(held)) // _RUN % (len(held) // _IMAGES + 1) == 0])
    scores = squash(found.scores)
    measured = (_above(found.take(scores >= floor), squash, floor) for floor in floors if lowest <= 1.1 * floor)
    return [habits for habits in measured if habits]


def _above(found: Detections, squash: Squash, floor: float) -> Habits | None:
    leaders = nms_images(found.boxes, found.scores, np.zeros_like(found.labels), found.offsets, one_iou(0.5), _LEADERS)
    if len(leaders) < _FEWEST_LEADERS:
        return None
    scores = squash(found.scores[leaders]).astype(np.float64)
    best = np.quantile(scores, 0.95).clip(1e-4, 1 - 1e-4)
    only_leaders, repeats = found.take(leaders), np.zeros(len(leaders))
    following = np.minimum(only_leaders.image_index + 1, len(found.images) - 1)
    np.maximum.at(repeats, *_overlaps(only_leaders, np.arange(len(leaders)), following))
    leaders = leaders[scores >= np.median(scores)]
    owners, overlaps = _overlaps(found, leaders, found.image_index[leaders])
    nearest = np.zeros(len(leaders))
    np.maximum.at(nearest, owners, overlaps)
    duplicates = np.count_nonzero(overlaps > 0.5) / len(leaders)
    twins, ceiling = float(np.mean(nearest > _TWIN_IOU)), math.log(best / (1 - best))
    return Habits(
        floor, float(duplicates), float(1 - np.median(nearest)), twins, ceiling, float(np.mean(repeats > 0.4))
    )


def _overlaps(found: Detections, rows: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each row with the other boxes of its class in its one of `images`. Return places in `rows`, and IoUs."""
    counts = found.counts[images]
    owners = np.repeat(np.arange(len(rows)), counts)
    others = np.arange(len(owners)) + (found.offsets[images] - np.cumsum(counts) + counts)[owners]
    rivals = (found.labels[others] == found.labels[rows][owners]) & (others != rows[owners])
    owners, others = owners[rivals], others[rivals]
    return owners, iou(tuple(found.boxes[rows[owners]].T), tuple(found.boxes[others].T))
