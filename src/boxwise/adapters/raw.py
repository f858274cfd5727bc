"""What a raw box is. Every adapter goes through here, so a model is given what it was fitted on."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.pairing.conventions import to_corners

# The floor that detectors are evaluated at. Weak boxes are evidence about their strong neighbours.
SCORE_FLOOR = 0.001
# Ten for each of 300 objects, the most that YOLO and DETR models report.
MAX_RAW_BOXES = 3000

Size = tuple[int, int]


class RawBoxes(NamedTuple):
    """One image's boxes, best first.

    Attributes:
        rows: the anchor or query that each box came from.
        size: the image's width and height, once the boxes are in its pixels.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    rows: np.ndarray
    size: Size = (0, 0)

    def take(self, chosen: np.ndarray) -> "RawBoxes":
        return RawBoxes(self.boxes[chosen], self.scores[chosen], self.classes[chosen], self.rows[chosen], self.size)


def strongest(scores: np.ndarray) -> np.ndarray:
    """Return the positions of the scores that count as raw boxes, best first."""
    # Written so that NaN passes, and is caught below.
    passed = np.flatnonzero(~(scores <= SCORE_FLOOR))
    values = scores[passed]
    if not np.all(values <= 1.001):
        raise BoxwiseError(
            "The detector gave a score that is above 1 or not a number. Check its layout, and run it in full precision."
        )
    if len(passed) > MAX_RAW_BOXES:
        contenders = values >= np.partition(values, -MAX_RAW_BOXES)[-MAX_RAW_BOXES]
        passed, values = passed[contenders], values[contenders]
    return passed[np.argsort(-values, kind="stable")[:MAX_RAW_BOXES]]


def from_labelled(boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> RawBoxes:
    """Choose among boxes that have one class each."""
    rows = strongest(scores)
    return RawBoxes(boxes[rows], scores[rows], classes[rows].astype(np.int64), rows)


def from_class_scores(centred: np.ndarray, scores: np.ndarray) -> RawBoxes:
    """Choose among (boxes, 4) `cx cy w h` with (boxes, classes) scores. A box may appear under several classes."""
    # Most anchors are background: one pass drops them before the scores are flattened.
    live = np.flatnonzero(~(scores.max(axis=1) <= SCORE_FLOOR))
    flat = scores[live].ravel()
    chosen = strongest(flat)
    places, classes = np.divmod(chosen, scores.shape[1])
    rows = live[places]
    return RawBoxes(to_corners(centred[rows], "cxcywh"), flat[chosen], classes, rows)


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
