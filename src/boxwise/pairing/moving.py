"""Putting boxes under another list of images."""

from dataclasses import replace
from typing import Any

import numpy as np

from boxwise.data.conventions import Boxes
from boxwise.data.detections import offsets_of


def moved(boxes: Boxes, where: np.ndarray, **changes: Any) -> Boxes:
    """Move image `i` to position `where[i]` of `changes["images"]`, or drop it where that is -1."""
    kept = np.flatnonzero(where >= 0)
    kept = kept[np.argsort(where[kept], kind="stable")]
    counts = np.bincount(where[kept], boxes.counts[kept], len(changes["images"])).astype(np.int64)
    if not np.array_equal(kept, np.arange(len(where))):
        boxes = boxes.take_images(kept)
    return replace(boxes, offsets=offsets_of(counts), **changes)


def with_sizes(boxes: Boxes, where: np.ndarray, sizes: np.ndarray) -> Boxes:
    """Fill unknown image sizes: `sizes[i]` belongs to the image at `where[i]`, or to none where that is -1."""
    useful = np.flatnonzero((where >= 0) & sizes.all(axis=1))
    useful = useful[~boxes.sizes[where[useful]].all(axis=1)]
    if not len(useful):
        return boxes
    filled = boxes.sizes.copy()
    filled[where[useful]] = sizes[useful]
    return replace(boxes, sizes=filled)
