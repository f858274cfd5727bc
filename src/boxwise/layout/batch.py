"""From what a user passes for one image to a batch."""

from functools import lru_cache
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.data.arrays import as_array, checked, offsets_for
from boxwise.data.batch import Batch
from boxwise.data.detections import MAX_COORDINATE
from boxwise.layout.classes import ClassMap


@lru_cache
def _sizes(width: float, height: float) -> np.ndarray:
    if not (0 <= width <= MAX_COORDINATE and 0 <= height <= MAX_COORDINATE):
        raise ValueError
    return np.array([[width, height]], np.float32)


def sizes_for(size: Any) -> np.ndarray:
    """Check one image's size, and return it as a batch's `sizes`."""
    try:
        width, height = (0, 0) if size is None else size
        return _sizes(float(width), float(height))
    except (TypeError, ValueError) as error:
        raise BoxwiseError(f"The size is {size!r}. Give the image's (width, height) in pixels.") from error


def one_image(
    class_map: ClassMap, score_range: tuple[float, ...], boxes: Any, scores: Any, classes: Any, size: Any, features: Any
) -> tuple[Batch, np.ndarray]:
    """Check what a user passed for one image. Also returns the classes as an array."""
    if classes is None and len(class_map.catalog) > 1:
        raise BoxwiseError(f"The model has {len(class_map.catalog)} classes. Pass each box's class.")
    boxes, scores, given = checked(boxes, scores, classes, *score_range)
    labels = np.zeros(len(scores), np.int32) if classes is None else class_map.of_array(given)
    offsets, sizes = offsets_for(len(scores)), sizes_for(size)
    return Batch(
        boxes, scores, labels, offsets, sizes, None if features is None else as_array(features, "features")
    ), given
