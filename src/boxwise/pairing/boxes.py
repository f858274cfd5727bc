"""Noticing boxes that are spelled another way than their file claims."""

from collections.abc import Iterator

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise._support.text import some
from boxwise.data.conventions import BOX_FORMATS, from_corners, to_corners
from boxwise.data.detections import Detections, Truth
from boxwise.pairing.samples import Sample, clearly_better, draw_sample, share

# Misread boxes do not land this often, even on large objects.
_CONVINCING = 0.75
_USUAL_SIDES = (100, 224, 256, 300, 320, 384, 416, 448, 480, 512, 608, 640, 768, 800, 960, 1000, 1024, 1280, 1536)


def refuse_misread_boxes(found: Detections, truth: Truth, sample: Sample, landed: np.ndarray) -> None:
    """Stop where another reading of the numbers fits the truth far better.

    The reading is not simply adopted, because `apply` will see such files without any truth.
    """
    if not len(landed) or share(landed) >= _CONVINCING:
        return
    tried = [(sample.landings(boxes) >= 0, advice) for boxes, advice in _other_readings(found, truth, sample)]
    best, advice = max(tried, key=lambda reading: reading[0].sum())
    if clearly_better(best, landed):
        raise BoxwiseError(
            f"Of the surest boxes in {found.source}, {share(landed):.0%} land on objects of {truth.source}, "
            f"but {share(best):.0%} do if {advice}."
        )


def refuse_turned_images(found: Detections, truth: Truth, where: np.ndarray) -> None:
    """Stop where the two sides have an image's width and height swapped, unless only those numbers are wrong."""
    sizes = truth.sizes[where]
    swapped = (where >= 0) & (found.sizes == sizes[:, ::-1]).all(axis=1) & (sizes[:, 0] != sizes[:, 1])
    if not swapped.any():
        return
    sample = draw_sample(found, truth, np.where(swapped, where, -1))
    (x1, y1, x2, y2), (width, height) = sample.boxes.T, truth.sizes[sample.images].T
    turns = (y1, height - x2, y2, height - x1), (width - y2, x1, width - y1, x2), (y1, x1, y2, x2)
    landed = sample.landings() >= 0
    turned = np.any([sample.landings(np.stack(boxes, axis=1)) >= 0 for boxes in turns], axis=0)
    # Image by image, since one tool may have labelled some upright and written the stored size for all.
    gains = np.bincount(sample.images, turned.astype(int) - landed, 1)
    if np.sum(gains > 0) > np.sum(gains < 0) / 4 or (len(landed) and not landed.any()):
        wide, high = sizes[swapped.argmax()]
        raise BoxwiseError(
            f"{swapped.sum():,} images ({some(found.images.take(np.flatnonzero(swapped)[:5]).keys)}) are turned: the "
            f"first is {high:g}x{wide:g} in {found.source}, but {wide:g}x{high:g} in {truth.source}. One side followed "
            "their EXIF orientation, and the other took the pixels as stored. If the labels are in stored pixels, "
            "remove the orientation from copies of these images, and detect on those; otherwise detect on upright ones."
        )


def _other_readings(found: Detections, truth: Truth, sample: Sample) -> Iterator[tuple[np.ndarray, str]]:
    for assumed in ("xyxy", "xywh", "cxcywh"):
        for actual, meaning in BOX_FORMATS.items():
            if actual != assumed:
                yield (
                    to_corners(from_corners(sample.boxes, assumed), actual),
                    f"their numbers are {meaning}. Give {setting('box_format', actual)} or, if it is the truth that is "
                    f"spelled wrongly, first convert that with {setting('box_format')}",
                )
    sizes = np.tile(truth.sizes[sample.images], 2)
    if not sizes.all():
        return
    # A YOLO line with its score before the box, read as if the score came last.
    shifted = np.column_stack([from_corners(sample.boxes / sizes, "cxcywh")[:, 1:], found.scores[sample.rows]])
    yield (
        to_corners(shifted, "cxcywh") * sizes,
        f"the score comes before the box. Give {setting('format', 'yolo-score-second')}",
    )
    if found.normalised:
        return
    scale_back = "Scale them to the pixels of the labelled images"
    own = np.tile(found.sizes[np.searchsorted(found.offsets, sample.rows, "right") - 1], 2)
    if own.all():
        yield sample.boxes * sizes / own, f"the images had the other sizes that the detections state. {scale_back}"
    longer = sizes.max(axis=1, keepdims=True)
    for side in [side for side in _USUAL_SIDES if side >= 0.9 * sample.boxes.max()][:4]:
        advice = f"they are for images resized to {side} pixels. {scale_back}"
        yield sample.boxes * sizes / side, advice
        yield sample.boxes * longer / side, advice
        yield sample.boxes * longer / side - (longer - sizes) / 2, advice
