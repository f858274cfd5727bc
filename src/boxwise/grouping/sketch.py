"""A few boxes for each image, by which to recognise it."""

from typing import NamedTuple

import numpy as np

from boxwise.data.detections import BoxSet, Detections, Truth
from boxwise.ops.suppress import nms_images, one_iou
from boxwise.runtime.summary import OBJECTS

# Boxes that overlap more than this lie on one thing, and would count twice as evidence.
_DISTINCT_IOU = 0.3
# As a share of the image: a pixel's error must not change a small box's size much.
_SMALL = 0.02
_DETECTIONS = 6


class Sketch(NamedTuple):
    """Each image's largest objects and then its best false detections.

    Attributes:
        boxes: (images, slots, 4) float32 corners, as shares of the image. The first `OBJECTS` slots are for objects.
        used: (images, slots) bool.
    """

    boxes: np.ndarray
    used: np.ndarray

    @classmethod
    def of(cls, truth: Truth, found: Detections | None = None) -> "Sketch":
        extent = np.maximum(truth.boxes[:, 2:].max(axis=0, initial=0), 1e-6)
        scales = np.tile(np.where(truth.sizes > 0, truth.sizes, extent), 2)
        objects = _slotted(truth, np.lexsort((-truth.areas, truth.image_index)), OBJECTS, scales)
        if found is None:
            return objects
        one_class = np.zeros_like(found.labels)
        rows = nms_images(found.boxes, found.scores, one_class, found.offsets, one_iou(_DISTINCT_IOU), _DETECTIONS)
        others = _slotted(found, rows, _DETECTIONS, scales)
        others.used[gaps(others, objects) < 0.3] = False
        return cls(*(np.concatenate(pair, axis=1) for pair in zip(objects, others, strict=True)))

    def take(self, images: np.ndarray) -> "Sketch":
        return Sketch(self.boxes[images], self.used[images])

    @property
    def sides(self) -> np.ndarray:
        return self.boxes[..., 2:] - self.boxes[..., :2]

    @property
    def centres(self) -> np.ndarray:
        """Measured from the image's centre."""
        return (self.boxes[..., 2:] + self.boxes[..., :2] - 1) / 2

    def points(self) -> np.ndarray:
        """Return a point for each used slot. Like boxes, mirrored or not, have points close together."""
        return np.hstack([10 * np.abs(self.centres[self.used]), np.log(self.sides[self.used] + _SMALL)])

    def traits(self) -> np.ndarray:
        """Return (images, traits): how many boxes each image has, where and how large, ranked and standardised."""
        measures = np.concatenate([self.centres, np.log(self.sides + _SMALL)], axis=2)
        used = self.used & ((np.arange(self.used.shape[1]) < OBJECTS) | ~self.used[:, :1])
        counts = used.sum(axis=1, keepdims=True)
        means = (measures * used[..., None]).sum(axis=1) / np.maximum(counts, 1)
        traits = np.hstack([means, np.sqrt(self.used[:, :OBJECTS].sum(axis=1, keepdims=True))])
        traits = traits[:, traits.std(axis=0) > 1e-6]
        return ((traits - traits.mean(axis=0)) / traits.std(axis=0)).clip(-2.5, 2.5)


def _slotted(boxes: BoxSet, rows: np.ndarray, slots: int, scales: np.ndarray) -> Sketch:
    """Put each image's first rows into slots. `rows` is ordered by image."""
    rows = rows[(boxes.boxes[rows, 2:] > boxes.boxes[rows, :2]).all(axis=1)]
    images = np.searchsorted(boxes.offsets, rows, "right") - 1
    ranks = np.arange(len(rows)) - np.searchsorted(images, images)
    rows, images, ranks = (column[ranks < slots] for column in (rows, images, ranks))
    sketch = Sketch(np.zeros((len(scales), slots, 4), np.float32), np.zeros((len(scales), slots), bool))
    sketch.boxes[images, ranks], sketch.used[images, ranks] = (boxes.boxes[rows] / scales[images]).clip(0, 1), True
    return sketch


def gaps(ours: Sketch, theirs: Sketch) -> np.ndarray:
    """For each of our slots, return how far an edge must move, in sides, to reach a box of the same row of theirs."""
    rows, slots = np.nonzero(ours.used)
    boxes = ours.boxes[rows, slots].T
    scales = 1 / np.tile(boxes[2:] - boxes[:2] + np.float32(_SMALL), (2, 1))
    nearest = np.full(len(rows), np.inf, np.float32)
    for slot in range(theirs.used.shape[1]):
        others = np.where(theirs.used[:, slot], theirs.boxes[:, slot].T, np.inf).take(rows, axis=1)
        np.minimum(nearest, np.maximum.reduce(list(np.abs(others - boxes) * scales)), out=nearest)
    result = np.full(ours.used.shape, np.inf, np.float32)
    result[rows, slots] = nearest
    return result


def reach(sketch: Sketch, gap: float) -> np.ndarray:
    """Return (images, slots, 2): how far the edges move, as shares of the image, across this gap."""
    return gap * (sketch.sides + _SMALL)
