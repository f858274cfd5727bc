"""Noticing boxes that are spelled another way than their file claims."""

from collections.abc import Iterator

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise.data.conventions import BOX_FORMATS, from_corners, to_corners
from boxwise.data.detections import Detections, Truth
from boxwise.pairing.samples import Sample, clearly_better, share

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
