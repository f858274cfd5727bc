"""Telling rival readings of two files apart by how often the surest boxes land on objects.

Plain NumPy on a small sample, so that reading files needs no compiled kernel.
"""

from dataclasses import dataclass

import numpy as np

from boxwise.data.detections import Detections, Truth, offsets_of

_MOST_IMAGES = 200
_MOST_BOXES_PER_IMAGE = 20
_MOST_PAIRS = 30_000
_MOST_PROBES = 50
SAME_OBJECT_IOU = 0.5
# Boxes that land this often are in the right images.
CONVINCING = 0.5


def _ious(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """IoU of boxes whose first axis is `x1 y1 x2 y2`."""
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod(axis=0)
    union = (a[2:] - a[:2]).clip(0).prod(axis=0) + (b[2:] - b[:2]).clip(0).prod(axis=0) - shared
    return shared / np.maximum(union, 1e-30)


@dataclass(frozen=True)
class Sample:
    """The surest boxes of some images, best first within an image, each beside every object of its image."""

    rows: np.ndarray  # into the detections
    images: np.ndarray  # each box's position in the truth's images
    boxes: np.ndarray  # in pixels
    pair_box: np.ndarray  # into `rows`
    pair_object: np.ndarray  # into the truth
    objects: np.ndarray  # (4, pairs)

    def landings(self, boxes: np.ndarray | None = None) -> np.ndarray:
        """Return the object on which each box lands, or -1. `boxes` are another reading of the sample's own."""
        ious = _ious((self.boxes if boxes is None else boxes).T.take(self.pair_box, axis=1), self.objects)
        close = np.flatnonzero(ious >= SAME_OBJECT_IOU)
        close = close[np.argsort(ious[close], kind="stable")]
        landed = np.full(len(self.rows), -1)
        landed[self.pair_box[close]] = self.pair_object[close]
        return landed

    def best_ious(self, of: Detections | Truth) -> np.ndarray:
        """Return the best IoU of each box, or of each object, with NaN for those outside the sample."""
        best, rows = np.full(len(of), np.nan), self.pair_object if isinstance(of, Truth) else self.rows[self.pair_box]
        np.fmax.at(best, rows, _ious(self.boxes.T.take(self.pair_box, axis=1), self.objects))
        return best


def draw_sample(found: Detections, truth: Truth, where: np.ndarray) -> Sample:
    """Sample the images that have both boxes and objects. `where` places the detections' images in the truth."""
    objects = np.append(truth.counts, 0)[where]
    images = np.flatnonzero((objects > 0) & (found.counts > 0))
    counts = np.minimum(np.minimum(found.counts[images], objects[images]), _MOST_BOXES_PER_IMAGE)
    stride = max(1, -(-len(images) // _MOST_IMAGES), int(counts @ objects[images]) // _MOST_PAIRS)
    images, counts = images[::stride], counts[::stride]
    best = [
        found.offsets[image] + np.argsort(-found.scores[found.rows_of(image)], kind="stable")[:count]
        for image, count in zip(images.tolist(), counts.tolist(), strict=True)
    ]
    rows, owners = np.concatenate([np.empty(0, np.int64), *best]), np.repeat(where[images], counts)
    boxes = found.boxes[rows].astype(np.float64)
    if found.normalised:
        boxes *= np.tile(truth.sizes[owners], 2)
    rivals = truth.counts[owners]
    pair_object = np.arange(rivals.sum()) + np.repeat(truth.offsets[owners] - offsets_of(rivals)[:-1], rivals)
    pair_box = np.repeat(np.arange(len(rows)), rivals)
    return Sample(rows, owners, boxes, pair_box, pair_object, truth.boxes[pair_object].T.astype(np.float64))


def beats_chance(found: Detections, truth: Truth, where: np.ndarray, landed: np.ndarray) -> bool:
    """Whether boxes land in their own images clearly more often than they would in others."""
    if share(landed) >= CONVINCING:
        return True
    count = len(truth.images)
    others = np.where((where >= 0) & (count > 1), (where + count // 2) % count, -1)
    return share(landed) >= 1.5 * share(draw_sample(found, truth, others).landings() >= 0) + 0.05


def fit_other_images(sample: Sample, truth: Truth) -> bool:
    """Whether an image's boxes tend to trace the objects of some image, whichever that is.

    Among many images some will fit by luck, so the same boxes, moved by a third of their size, set the bar.
    """
    objects, owners = truth.boxes[:_MOST_PAIRS].T[:, None], truth.image_index[:_MOST_PAIRS]

    def best_fit(boxes: np.ndarray) -> float:
        ious = _ious(boxes.T[:, :, None].astype(np.float32), objects).max(axis=0)
        return np.bincount(owners, (ious - SAME_OBJECT_IOU).clip(0) ** 2).max()

    outcomes = []
    for turn, image in enumerate(np.unique(sample.images)[:_MOST_PROBES]):
        boxes = sample.boxes[sample.images == image][:5]
        step = (boxes[:, 2:] - boxes[:, :2]) * (-1) ** np.array([turn, turn // 2]) / 3
        outcomes.append(np.sign(best_fit(boxes) - best_fit(boxes + np.tile(step, 2))))
    # Three standard deviations of a fair coin.
    return bool(sum(outcomes) > 3 * np.sqrt(len(outcomes)))


def clearly_better(other: np.ndarray, usual: np.ndarray, least: int = 3) -> bool:
    """Whether another reading succeeds on far more of the same items than the usual one. Both are masks."""
    gained, lost = np.sum(other & ~usual), np.sum(usual & ~other)
    return bool(gained >= least + 3 * lost and gained >= 0.12 * len(usual))


def share(mask: np.ndarray) -> float:
    return float(mask.mean()) if len(mask) else 0.0
