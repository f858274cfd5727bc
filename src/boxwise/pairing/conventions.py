"""The ways in which files spell a box and number their classes."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import BoxSet, Catalog

Boxes = TypeVar("Boxes", bound=BoxSet)

# Unclipped boxes reach past 1, but no data set fits in this many pixels.
LARGEST_SHARE = 4
BOX_FORMATS = {
    "xyxy": "two corners",
    "xywh": "left, top, width and height",
    "cxcywh": "centre, width and height",
    "yxyx": "two corners with y before x",
}


class _Remarked(Catalog):
    """A catalog that also remembers something about its file, and still equals a plain one."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Catalog) and (self.ids, self.names) == (other.ids, other.names)

    __hash__ = Catalog.__hash__


@dataclass(frozen=True, eq=False)
class CocoImages(_Remarked):
    """Images from COCO JSON. `text_ids` are the file's ids where some are text; `listed` marks a whole data set."""

    text_ids: tuple[int | str, ...] | None = None
    listed: bool = False


class Mentioned(_Remarked):
    """Images known only through their boxes, so that one without objects cannot be told from one without labels."""


class Positions(_Remarked):
    """Class ids that only count the classes from 0, as YOLO's do, and so claim nothing about another file's ids."""

    first: ClassVar[int] = 0


class PositionsFromOne(Positions):
    """The same, as Ultralytics writes them into JSON."""

    first = 1


class OneClass(Positions):
    """The stand-in class of a file that has no classes."""


def to_corners(values: np.ndarray, box_format: str) -> np.ndarray:
    """Turn (boxes, 4) values into `x1 y1 x2 y2`."""
    if box_format not in BOX_FORMATS:
        raise BoxwiseError(f"{box_format!r} is not a box format. Choose from {', '.join(BOX_FORMATS)}.")
    if box_format == "xyxy":
        return values
    if box_format == "yxyx":
        return values[:, [1, 0, 3, 2]]
    corners = np.empty(values.shape, values.dtype)
    # Column by column: NumPy is slow on rows of two.
    with np.errstate(invalid="ignore", over="ignore"):
        for axis in (0, 1):
            start, side = values[:, axis], values[:, axis + 2]
            corners[:, axis] = start if box_format == "xywh" else start - side / 2
            np.add(corners[:, axis], side, out=corners[:, axis + 2])
    return corners


def from_corners(corners: np.ndarray, box_format: str) -> np.ndarray:
    """Undo `to_corners`."""
    if box_format in ("xyxy", "yxyx"):
        return to_corners(corners, box_format)
    start, sides = corners[:, :2], corners[:, 2:] - corners[:, :2]
    return np.hstack([start if box_format == "xywh" else start + sides / 2, sides])


def are_shares(corners: np.ndarray) -> bool:
    """Whether these are shares of the image, and not pixels."""
    return bool(corners.size and corners[0].max() < LARGEST_SHARE > corners.max() and np.any(corners % 1 > 0))


def known_sizes(boxes: BoxSet) -> np.ndarray:
    """Return each box's image size as `width height width height`, or refuse where one is unknown."""
    unknown = ~boxes.sizes.all(axis=1) & (boxes.counts > 0)
    if unknown.any():
        raise BoxwiseError(
            f"{boxes.source}: turning normalised boxes into pixels, or back, needs image sizes, and that of "
            f"{boxes.images.keys[unknown.argmax()]} is unknown. Give --images FOLDER, or --image-size WIDTHxHEIGHT."
        )
    return np.repeat(np.tile(boxes.sizes.astype(np.float64), 2), boxes.counts, axis=0)


def in_pixels(boxes: Boxes) -> Boxes:
    """Scale normalised boxes by their images' sizes."""
    if not boxes.normalised:
        return boxes
    stale: dict[str, Any] = {"areas": np.empty(0)} if hasattr(boxes, "areas") else {}
    return replace(boxes, boxes=boxes.boxes * known_sizes(boxes), normalised=False, **stale)
