"""What a raw box is. Every adapter goes through here, so a model is given what it was fitted on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from boxwise._jit.tensors import ITEM_TYPES
from boxwise._jit.workspace import HEAP
from boxwise._support.errors import BoxwiseError
from boxwise.adapters.decoding import (
    BAD_SCORE,
    MAX_RAW_BOXES,
    MOST_STRIDES,
    PROBABILITIES,
    Form,
    Head,
    Strided,
    decoded,
    placed_in_image,
)
from boxwise.data.arrays import FLOAT32, plain

Size = tuple[int, int]


class Proposals(NamedTuple):
    """All that a network says of one image, with a row for each anchor or query.

    Attributes:
        centred: the (rows, 4) boxes are `cx cy w h`, and not corners.
        scores: (rows, classes), or (rows,) where `classes` gives each row one class.
        extras: (rows, 0 or more) mask coefficients or keypoints.
        objectness: (rows,) a factor for each row's scores.
        activation: what turns the scores into probabilities. After `SOFTMAX`, the last stands for "no object".
        grid: the canvas and the strides, where centres are from their cell's corner and sides are logs, in strides.
    """

    boxes: np.ndarray
    centred: bool
    scores: np.ndarray
    classes: np.ndarray | None = None
    extras: np.ndarray | None = None
    objectness: np.ndarray | None = None
    activation: int = PROBABILITIES
    grid: tuple[Size, tuple[int, ...]] | None = None

    @property
    def form(self) -> Form:
        canvas, strides = self.grid or ((0, 0), ())
        columns = self.scores.shape[1] if self.classes is None else 1
        return Form(columns, self.activation, self.centred, canvas, (*strides, *[0] * (MOST_STRIDES - len(strides))))

    @property
    def tables(self) -> tuple[np.ndarray | None, ...]:
        """In the order of `Head`."""
        return self.boxes, self.scores, self.objectness, self.classes


class _RawColumns(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    rows: np.ndarray
    size: Size = (0, 0)
    sources: np.ndarray | None = None
    windows: np.ndarray | None = None
    tracks: np.ndarray | None = None


class RawBoxes(_RawColumns):
    """One image's `boxes`, `scores` and `classes`, best first. Its `len` is the number of boxes.

    Attributes:
        rows: the anchor or query that each box came from.
        size: the image's width and height, once the boxes are in its pixels.
        sources, windows: each box's view by name, and the part of the image that it showed, if there were several.
        tracks: each box's track id, once it has been through the video stage.
    """

    __slots__ = ()

    def __len__(self) -> int:
        return len(self.scores)

    # A named tuple's own version relies on its length.
    @classmethod
    def _make(cls, columns: Iterable[Any]) -> "RawBoxes":  # type: ignore[override]
        return cls(*columns)

    def take(self, chosen: np.ndarray) -> "RawBoxes":
        return RawBoxes._make(column[chosen] if isinstance(column, np.ndarray) else column for column in self)


def choose_raw(proposals: Proposals, usual: int = MAX_RAW_BOXES) -> RawBoxes:
    """Return the `usual` best pairs of a box and a class, or more in a crowd."""
    tables = [table if table is None or table.dtype in ITEM_TYPES else table.astype("f4") for table in proposals.tables]
    *columns, error = decoded(HEAP, Head(proposals.form, len(proposals.boxes), *map(_columns, tables)), usual)
    if error == BAD_SCORE:
        raise BoxwiseError(
            "The detector gave a score that is above 1 or not a number. Check its layout, and run it in full precision."
        )
    if error:
        raise BoxwiseError("The detector gave a class id that is negative or not a number. Check its layout.")
    return RawBoxes(columns[0], columns[1], columns[2], columns[3])


def _columns(table: np.ndarray | None) -> Strided:
    if table is None:
        return Strided()
    steps = [step // table.itemsize for step in (*table.strides, 0)]
    return Strided(table.ctypes.data, ITEM_TYPES.index(table.dtype), steps[0], steps[1])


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
        frame = np.array([self.size, self.corner, self.extent], np.float32)
        boxes, visible, finite = placed_in_image(HEAP, plain(raw.boxes, FLOAT32), frame)
        if not finite:
            raise BoxwiseError("The detector gave a box that is not a number. Run it in full precision.")
        moved = raw._replace(boxes=boxes, size=self.size)
        return moved if len(visible) == len(boxes) else moved.take(visible)

    def to_network(self, boxes: np.ndarray) -> np.ndarray:
        return boxes * np.tile(np.divide(self.extent, self.size, dtype=np.float32), 2) + np.array(
            self.corner * 2, np.float32
        )
