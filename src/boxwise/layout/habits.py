"""The habit by which a detector shows in its boxes: how many it puts on an object of a given score and size.

Scores and sizes follow what the images hold, so each object is compared only with fitted ones that are like it in both.
Only more boxes count. A cut or NMS takes boxes away, and the model is trained for that.
"""

from collections.abc import Sequence

import numpy as np

from boxwise.data.batch import Batch
from boxwise.data.scales import Squash
from boxwise.ops.geometry import iou
from boxwise.ops.suppress import nms_images, one_iou

# One object: its best box's score, that box's side as a share of the image's, and how many boxes it has.
Sighting = tuple[float, float, int]

_IMAGES, _OBJECTS_PER_IMAGE, _MOST_OBJECTS, _FEWEST_OBJECTS = 200, 6, 600, 40
_SAME_OBJECT_IOU, _LOWEST_SCORE = 0.5, 0.05
# Objects are alike within this difference of scores, or of the logs of their sides.
_LIKE_SCORE, _LIKE_SIDE, _ALIKE = 0.25, 2 / 3, 8
# A detector's own classes, sizes and scenes stay under 1.5 times the fitted count; detectors that do harm reach 2.
_MOST_RATIO = 1.7


def sightings(batch: Batch, squash: Squash) -> list[Sighting]:
    """Describe the surest objects of a sample of the images. An object's boxes have at least half its score."""
    counts = np.diff(batch.offsets)
    if not len(held := np.flatnonzero(counts)):
        return []
    sampled = np.zeros(len(counts), bool)
    sampled[held[:: -(-len(held) // _IMAGES)]] = True
    batch = batch.take(np.flatnonzero(sampled.repeat(counts)))
    batch = batch._replace(scores=squash(batch.scores), offsets=np.unique(batch.offsets))
    boxes, scores, labels, offsets = batch[:4]
    best = nms_images(boxes, scores, np.zeros_like(labels), offsets, one_iou(_SAME_OBJECT_IOU), _OBJECTS_PER_IMAGE)
    # A weaker object may have lost some of its boxes to the cut.
    best = best[scores[best] >= max(_LOWEST_SCORE, 2 * scores.min())]
    images, objects = np.searchsorted(offsets, best, "right") - 1, batch.take(best)
    # An object that stays for many frames is still one object.
    repeated = _on_same_object(objects, np.arange(len(best)), np.maximum(images - 1, 0))[0]
    fresh = np.setdiff1d(np.arange(len(best)), repeated[images[repeated] > 0])
    fresh = fresh[:: len(fresh) // _MOST_OBJECTS + 1]
    best, images = best[fresh], images[fresh]
    owners, others = _on_same_object(batch, best, images)
    counted = scores[others] >= scores[best[owners]] / 2
    if batch.windows is not None:
        counted &= np.all(batch.windows[others] == batch.windows[best[owners]], axis=1)
    # Sizes may be unknown, and an image's boxes reach nearly as far as it does.
    reach = np.maximum.reduceat(boxes.max(axis=1), offsets[:-1]).clip(1e-6)[images]
    sides = np.sqrt((boxes[best, 2:] - boxes[best, :2]).clip(0).prod(axis=1)) / reach
    columns = scores[best].astype(float).round(3), sides.astype(float).clip(1e-4, 1).round(4)
    box_counts = np.bincount(owners[counted], minlength=len(best)).clip(1)
    return list(zip(*(column.tolist() for column in (*columns, box_counts)), strict=True))


def everywhere(count: float) -> list[Sighting]:
    """Return the sightings of a detector that puts so many boxes on an object of any score and size."""
    sides = np.geomspace(0.005, 1, 20).round(4).tolist()
    return [(tenths / 10, side, round(count)) for tenths in range(11) for side in sides]


def surplus(seen: Sequence[Sighting], fitted: Sequence[Sighting]) -> str | None:
    """Say how many more boxes these objects have than fitted ones like them, if more than one detector's would."""
    if len(seen) < _FEWEST_OBJECTS or len(fitted) < _FEWEST_OBJECTS:
        return None
    (scores, sides, counts), (fitted_scores, fitted_sides, fitted_counts) = np.array(seen).T, np.array(fitted).T
    distances = np.hypot(
        (scores[:, None] - fitted_scores) / _LIKE_SCORE, np.log(sides[:, None] / fitted_sides) / _LIKE_SIDE
    )
    comparable = np.count_nonzero(distances < 1, axis=1) >= _ALIKE
    if np.count_nonzero(comparable) < _FEWEST_OBJECTS:
        return None
    alike = np.argpartition(distances[comparable], _ALIKE)[:, :_ALIKE]
    ours, theirs = (np.exp(np.log(each).mean()) for each in (counts[comparable], fitted_counts[alike]))
    if ours <= _MOST_RATIO * theirs:
        return None
    return f"it has {ours:.1f} boxes on an object, where the fitted one had {theirs:.1f} at the same score and size"


def _on_same_object(batch: Batch, rows: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each row with the boxes of its class that cover it in its one of `images`: places in `rows`, and rows."""
    counts = np.diff(batch.offsets)[images]
    owners = np.repeat(np.arange(len(rows)), counts)
    others = np.arange(len(owners)) + (batch.offsets[images] - np.cumsum(counts) + counts)[owners]
    same_class = batch.labels[others] == batch.labels[rows][owners]
    owners, others = owners[same_class], others[same_class]
    covering = iou(tuple(batch.boxes[rows[owners]].T), tuple(batch.boxes[others].T)) > _SAME_OBJECT_IOU
    return owners[covering], others[covering]
