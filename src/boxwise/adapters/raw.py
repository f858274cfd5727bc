"""What a raw box is. Every adapter goes through here, so a model is given what it was fitted on."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.data.conventions import to_corners
from boxwise.data.scales import are_probabilities

# The floor that detectors are evaluated at. Weak boxes are evidence about their strong neighbours.
SCORE_FLOOR = 0.001
# Ten for each of 300 objects, the most that YOLO and DETR models report.
MAX_RAW_BOXES = 3000
# Boxes this sure may be objects in a crowd, and are not cut at that count.
CROWD_SCORE = 0.05
# As many as Ultralytics hands to its NMS.
MAX_CROWD_BOXES = 30_000

Size = tuple[int, int]


class Proposals(NamedTuple):
    """All that a network says of one image, with a row for each anchor or query.

    Attributes:
        centred: the (rows, 4) boxes are `cx cy w h`, and not corners.
        scores: (rows, classes) probabilities, or (rows,) where `classes` gives each row one class.
        extras: (rows, 0 or more) mask coefficients or keypoints.
    """

    boxes: np.ndarray
    centred: bool
    scores: np.ndarray
    classes: np.ndarray | None = None
    extras: np.ndarray | None = None


class RawBoxes(NamedTuple):
    """One image's boxes, best first.

    Attributes:
        rows: the anchor or query that each box came from.
        size: the image's width and height, once the boxes are in its pixels.
        sources, windows: each box's view by name, and the part of the image that it showed, if there were several.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    rows: np.ndarray
    size: Size = (0, 0)
    sources: np.ndarray | None = None
    windows: np.ndarray | None = None

    def take(self, chosen: np.ndarray) -> "RawBoxes":
        return RawBoxes._make(column[chosen] if isinstance(column, np.ndarray) else column for column in self)


def _strongest(scores: np.ndarray, usual: int) -> np.ndarray:
    """Return the positions of the scores that count as raw boxes, best first."""
    # Written so that NaN passes, and is caught below.
    passed = np.flatnonzero(~(scores <= SCORE_FLOOR))
    values = scores[passed]
    if not are_probabilities(values):
        raise BoxwiseError(
            "The detector gave a score that is above 1 or not a number. Check its layout, and run it in full precision."
        )
    count = min(max(usual, int(np.count_nonzero(values >= CROWD_SCORE))), MAX_CROWD_BOXES)
    if len(passed) > count:
        contenders = values >= np.partition(values, -count)[-count]
        passed, values = passed[contenders], values[contenders]
    return passed[np.argsort(-values, kind="stable")[:count]]


def choose_raw(proposals: Proposals, usual: int = MAX_RAW_BOXES) -> RawBoxes:
    """Return the `usual` best pairs of a box and a class, or more in a crowd."""
    if proposals.classes is None:
        # Most anchors are background: one pass drops them before the scores are flattened.
        live = np.flatnonzero(~(proposals.scores.max(axis=1) <= SCORE_FLOOR))
        flat = proposals.scores[live].ravel()
        chosen = _strongest(flat, usual)
        places, classes = np.divmod(chosen, proposals.scores.shape[1])
        rows, scores = live[places], flat[chosen]
    else:
        rows = _strongest(proposals.scores, usual)
        scores, classes = proposals.scores[rows], proposals.classes[rows].astype(np.int64)
    return RawBoxes(to_corners(proposals.boxes[rows], "cxcywh" if proposals.centred else "xyxy"), scores, classes, rows)


def size_of(image: np.ndarray) -> Size:
    return image.shape[1], image.shape[0]


@dataclass(frozen=True)
class Frame:
    """Where an image of `size` lies in a network's coordinates: at `corner`, with the sides `extent`."""

    size: Size
    extent: Size = (1, 1)
    corner: tuple[int, int] = (0, 0)

    @classmethod
    def letterboxed(cls, size: Size, canvas: Size) -> Self:
        """Scale the image to fit the canvas, in proportion, and centre it on whole pixels."""
        scale = min(canvas[0] / size[0], canvas[1] / size[1])
        width, height = (max(round(side * scale), 1) for side in size)
        return cls(size, (width, height), ((canvas[0] - width) // 2, (canvas[1] - height) // 2))

    def to_image(self, raw: RawBoxes) -> RawBoxes:
        """Move boxes into the image's pixels and clip them, dropping those that lie in the padding."""
        boxes = (raw.boxes - np.array(self.corner * 2, np.float32)) / self._scale
        if not np.isfinite(boxes).all():
            raise BoxwiseError("The detector gave a box that is not a number. Run it in full precision.")
        boxes = boxes.clip(0, np.array(self.size * 2, np.float32))
        visible = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        moved = raw._replace(boxes=boxes, size=self.size)
        return moved if visible.all() else moved.take(visible)

    def to_network(self, boxes: np.ndarray) -> np.ndarray:
        return boxes * self._scale + np.array(self.corner * 2, np.float32)

    @property
    def _scale(self) -> np.ndarray:
        return np.array((self.extent[0] / self.size[0], self.extent[1] / self.size[1]) * 2, np.float32)
