"""The ways in which files spell a box."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise.data.detections import BoxSet

Boxes = TypeVar("Boxes", bound=BoxSet)

# Unclipped boxes reach past 1, but no data set fits in this many pixels.
LARGEST_SHARE = 4
BOX_FORMATS = {
    "xyxy": "two corners",
    "xywh": "left, top, width and height",
    "cxcywh": "centre, width and height",
    "yxyx": "two corners with y before x",
}


def to_corners(values: np.ndarray, box_format: str) -> np.ndarray:
    """Turn (boxes, 4) values into `x1 y1 x2 y2`."""
    if box_format not in BOX_FORMATS:
        raise BoxwiseError(f"{box_format!r} is not a box format. Choose from {', '.join(BOX_FORMATS)}.")
    if box_format == "xyxy":
        return values
    if box_format == "yxyx":
        return values[:, [1, 0, 3, 2]]
    corners = np.empty_like(values)
    # Column by column: NumPy is slow on rows of two.
    with np.errstate(invalid="ignore", over="ignore"):
        for axis in (0, 1):
            start, side = values[:, axis], values[:, axis + 2]
            reach = side if box_format == "xywh" else side / 2
            corners[:, axis], corners[:, axis + 2] = start if box_format == "xywh" else start - reach, start + reach
    return corners


def from_corners(corners: np.ndarray, box_format: str) -> np.ndarray:
    """Undo `to_corners`."""
    if box_format in ("xyxy", "yxyx"):
        return to_corners(corners, box_format)
    low, high = corners[:, :2], corners[:, 2:]
    return np.concatenate([low if box_format == "xywh" else (low + high) / 2, high - low], axis=1)


def are_shares(corners: np.ndarray) -> bool:
    """Whether these are shares of the image, and not pixels."""
    return bool(
        corners.size and np.abs(corners[0]).max() < LARGEST_SHARE > np.abs(corners).max() and np.any(corners % 1 > 0)
    )


def known_sizes(boxes: BoxSet) -> np.ndarray:
    """Return each box's image size as `width height width height`, or refuse where one is unknown."""
    unknown = ~boxes.sizes.all(axis=1) & (boxes.counts > 0)
    if unknown.any():
        raise BoxwiseError(
            f"{boxes.source}: turning normalised boxes into pixels, or back, needs image sizes, and that of "
            f"{boxes.images.keys[unknown.argmax()]} is unknown. Give their folder as {setting('images')}, or "
            f"their width and height as {setting('image_size')}."
        )
    return np.repeat(np.tile(boxes.sizes.astype(np.float64), 2), boxes.counts, axis=0)


def in_pixels(boxes: Boxes) -> Boxes:
    """Scale normalised boxes by their images' sizes."""
    if not boxes.normalised:
        return boxes
    stale: dict[str, Any] = {"areas": np.empty(0)} if hasattr(boxes, "areas") else {}
    return replace(boxes, boxes=boxes.boxes * known_sizes(boxes), normalised=False, **stale)
