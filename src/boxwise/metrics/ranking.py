"""Average precision from matched boxes that are sorted once, and its bootstrap over groups of images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._support.errors import BoxwiseError
from boxwise._support.threads import image_spans, in_threads
from boxwise.data.detections import Detections, Truth
from boxwise.data.groups import Groups
from boxwise.metrics.criteria import IOU_THRESHOLDS
from boxwise.metrics.matching import ALL_THRESHOLDS, COCO_MAX_BOXES, Matches, match
from boxwise.metrics.ordering import best_first_overall, grouped
from boxwise.runtime.summary import Gain

# The recalls at which each protocol reads the precision. VOC 2012 takes the area under the whole curve.
RECALL_LEVELS = {"coco": np.linspace(0, 1, 101), "voc07": np.arange(11) / 10, "voc12": np.empty(0)}

Classes = Sequence[int] | np.ndarray | None


def average_precisions(
    offsets: np.ndarray,
    hits: np.ndarray,
    ignored: np.ndarray,
    objects: np.ndarray,
    protocol: str = "coco",
    weights: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """Return the AP of each group of boxes at each IoU threshold, NaN for a group without objects.

    Args:
        offsets: group `g` has the boxes `offsets[g]:offsets[g + 1]`, best first.
        hits, ignored: the boxes' masks.
        objects: how many objects each group has to find.
        weights: `(owners, counts)`. Box `i` stands for `counts[owners[i]]` boxes.
    """
    owners, counts = weights or (np.zeros(len(hits), np.int32), np.ones(1, np.int64))
    boxes = np.ascontiguousarray(hits), np.ascontiguousarray(ignored), owners, counts
    objects = objects.astype(np.float64)
    result = np.full((len(objects), len(IOU_THRESHOLDS)), np.nan)

    def work(span: tuple[int, int]) -> None:
        most = int(np.diff(offsets[span[0] : span[1] + 1]).max(initial=0))
        scratch = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most + 1), np.empty(most + 1)
        _integrate(*span, offsets, boxes, objects, RECALL_LEVELS[protocol], scratch, result)

    # A box costs far less here than in the kernels for which `image_spans` sizes its runs.
    in_threads(work, image_spans(offsets // 8))
    return result


@kernel
def _integrate(
    first: int,
    stop: int,
    offsets: np.ndarray,
    boxes: tuple,
    objects: np.ndarray,
    levels: np.ndarray,
    scratch: tuple,
    result: np.ndarray,
) -> None:
    hits, ignored, owners, counts = boxes
    events, boxes_so_far, recalls, precisions = scratch
    for group in range(first, stop):
        if objects[group] <= 0:
            continue
        # Most boxes fare alike at every threshold, and need only be counted.
        total = count = 0
        for row in range(offsets[group], offsets[group + 1]):
            weight = counts[owners[row]] * (ignored[row] != ALL_THRESHOLDS)
            total += weight
            events[count], boxes_so_far[count] = row, total
            count += (weight > 0) & ((hits[row] | ignored[row]) != 0)

        for threshold in range(result.shape[1]):
            right = excused = points = 0
            for event in range(count):
                row = events[event]
                weight, hit = counts[owners[row]], (int(hits[row]) >> threshold) & 1
                right += weight * hit
                excused += weight * ((int(ignored[row]) >> threshold) & 1)
                recalls[points], precisions[points] = right, boxes_so_far[event] - excused
                points += hit

            # From the highest recall down, so that `best` is the interpolated precision.
            best = area = 0.0
            level = len(levels) - 1
            for point in range(points - 1, -1, -1):
                recall = recalls[point] / objects[group]
                while level >= 0 and levels[level] > recall:
                    area += best
                    level -= 1
                best = max(best, recalls[point] / precisions[point])
                if not len(levels):
                    area += best * (recall - (recalls[point - 1] / objects[group] if point else 0.0))
            result[group, threshold] = (area + best * (level + 1)) / max(len(levels), 1)


def mean_over_classes(figures: np.ndarray, classes: Classes = None) -> np.ndarray:
    """Average the rows of the chosen classes (positions, or a mask) that have objects. NaN if none has."""
    if classes is not None:
        chosen = np.asarray(classes)
        figures = figures[chosen if chosen.dtype == bool else chosen.astype(np.int64)]
    figures = figures[~np.isnan(figures[:, 0])]
    return figures.mean(axis=0) if len(figures) else np.full(figures.shape[1], np.nan)


class Ranking:
    """Paired detections, matched and sorted by class and score, ready for COCO's AP under any image weights.

    Without `matches`, the boxes are matched with COCO's cap of 100.
    """

    def __init__(self, found: Detections, truth: Truth, matches: Matches | None = None) -> None:
        matches = matches or match(found, truth, max_boxes=COCO_MAX_BOXES)
        order, self._offsets = grouped(best_first_overall(found), found.labels, len(found.classes))
        self._hits, self._ignored = matches.hits[order], matches.ignored[order]
        self._images = found.image_index.astype(np.int32)[order]
        counted = matches.counted[:, 0]
        self._object_images, self._object_labels = truth.image_index[counted], truth.labels[counted]
        self.image_count = len(truth.images)

    def class_ap(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return (classes, 10) AP, NaN for a class without objects. Image `i` counts `weights[i]` times."""
        counts = np.ones(self.image_count, np.int64) if weights is None else np.array(weights, np.int64)
        if counts.shape != (self.image_count,) or counts.min(initial=0) < 0:
            raise BoxwiseError(f"Give one weight, 0 or more, for each of the {self.image_count} images.")
        objects = np.bincount(self._object_labels, counts[self._object_images], len(self._offsets) - 1)
        return average_precisions(self._offsets, self._hits, self._ignored, objects, weights=(self._images, counts))

    def ap(self, classes: Classes = None, weights: np.ndarray | None = None) -> tuple[float, float]:
        """Return AP and AP50 over the chosen classes (positions, or a mask) that have objects. NaN if none has."""
        by_threshold = mean_over_classes(self.class_ap(weights), classes)
        return float(by_threshold.mean()), float(by_threshold[0])


def gain_interval(ours: Ranking, baseline: Ranking, classes: Classes = None, **resampling: Any) -> Gain:
    """Return how far `ours` beats `baseline` on the same images. The keywords are those of `gain_intervals`."""
    return gain_intervals([ours], baseline, classes, **resampling)[0]


def gain_intervals(
    rankings: Sequence[Ranking],
    baseline: Ranking,
    classes: Classes = None,
    *,
    groups: Groups | None = None,
    draws: int = 200,
    level: float = 0.95,
    seed: int = 0,
) -> list[Gain]:
    """Return each ranking's gain, with a paired bootstrap interval that resamples whole `groups`, or else images."""
    units = Groups.singles(baseline.image_count) if groups is None else groups

    def gains(weights: np.ndarray | None) -> np.ndarray:
        return np.subtract([ours.ap(classes, weights) for ours in rankings], baseline.ap(classes, weights))

    def draw(number: int) -> np.ndarray:
        return gains(units.resample(np.random.default_rng([seed, number])))

    observed = gains(None)
    # A draw can miss every image that has an object.
    drawn = [gain for gain in in_threads(draw, range(draws)) if not np.isnan(gain[0, 0])] or [observed]
    low, high = np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=0)
    # Resampling biases the AP of rare classes, so the draws give the interval's width and not its place.
    reach = units.widening(level) * (high - low) / 2
    # No method can lose more than the baseline has, or gain more than it lacks.
    start = np.array(baseline.ap(classes))
    low, high = np.maximum(observed - reach, -start), np.minimum(observed + reach, 1 - start)
    return [Gain(*figures.ravel().tolist()) for figures in np.stack([observed, low, high], axis=2)]
