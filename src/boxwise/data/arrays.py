"""One image's boxes as users pass them in and get them back."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from boxwise._jit.compiling import bare_kernel, inlined
from boxwise._jit.lanes import bits, load
from boxwise._jit.values import WIDTH
from boxwise._support.errors import BoxwiseError
from boxwise._support.text import counted, table
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, MAX_COORDINATE, typed_keys
from boxwise.data.scales import without_overshoot

FLOAT32, INT64 = np.dtype(np.float32), np.dtype(np.int64)
_ROWS_SHOWN = 10
MAX_SCORE = float(np.finfo(np.float32).max)


class _KeptColumns(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    index: np.ndarray  # type: ignore[assignment]


class Kept(_KeptColumns):
    """One image's `boxes`, `scores`, `classes` and `index`, best first. `index` is each box's row in the input.

    It unpacks into those four arrays. Its `len` is the number of boxes, and it is false if there is none.
    """

    __slots__ = ()

    def __len__(self) -> int:
        return len(self.scores)

    # A named tuple's own versions of these two rely on its length.
    @classmethod
    def _make(cls, columns: Iterable[Any]) -> "Kept":  # type: ignore[override]
        return cls(*columns)

    def __reversed__(self) -> Iterator[np.ndarray]:
        return iter(self[::-1])

    def _shown(self) -> Iterable[tuple[str, np.ndarray]]:
        return ("class", self.classes), ("index", self.index)

    def __repr__(self) -> str:
        names, keys = zip(*self._shown(), strict=True)
        shown = zip(*(column[:_ROWS_SHOWN].tolist() for column in (self.boxes, self.scores, *keys)), strict=True)
        rows = [(*own, f"{score:.3f}", *(f"{edge:.1f}" for edge in box)) for box, score, *own in shown]
        lines = [f"{type(self).__name__}: {counted(len(self), 'box', 'boxes')}"]
        lines += [table((*names, "score", "x1", "y1", "x2", "y2"), rows)] * bool(rows)
        return "\n".join(lines + [f"and {len(self) - len(rows):,} more"] * (len(self) > len(rows)))


def as_array(values: Any, name: str) -> np.ndarray:
    """Accept an array, a list or a tensor."""
    if type(values) is np.ndarray:
        return values
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no bfloat16.
        return (values.float() if values.is_floating_point() else values).numpy()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise BoxwiseError(f"The {name} have rows of unequal length. Give a regular array.") from error


def plain(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return an ordered, aligned and writable array, so that kernels meet one kind and are compiled once."""
    return array if array.dtype is dtype and array.flags.carray else array.astype(dtype, "C")


@inlined
def all_within(numbers: np.ndarray, lowest: float, highest: float) -> bool:
    outside, whole = 0, len(numbers) - len(numbers) % WIDTH
    for at in range(0, whole, WIDTH):
        outside |= bits(~((load(numbers, 0, at) >= lowest) & (load(numbers, 0, at) <= highest)))
    for at in range(whole, len(numbers)):
        outside |= not lowest <= numbers[at] <= highest
    return not outside


@bare_kernel
def first_bad_row(boxes: np.ndarray, scores: np.ndarray, lowest: float, highest: float) -> int:
    unsound = int(not all_within(scores, lowest, highest))
    # Eight lanes hold two boxes.
    for row in range(0, len(boxes) - 1, 2):
        unsound |= bits(~(abs(load(boxes, row, 0)) <= MAX_COORDINATE))
    for row in range(0 if unsound else len(boxes) // 2 * 2, len(boxes)):
        for edge in range(4):
            if not (abs(boxes[row, edge]) <= np.float32(MAX_COORDINATE) and lowest <= scores[row] <= highest):
                return row
    return -1


def shaped(boxes: Any, scores: Any, classes: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return float32 boxes and scores, and the classes, as arrays that fit together. No classes means class 0."""
    try:
        boxes, scores = plain(as_array(boxes, "boxes"), FLOAT32), plain(as_array(scores, "scores"), FLOAT32)
    except (TypeError, ValueError) as error:
        raise BoxwiseError(f"Boxes and scores must be numbers: {error}") from error
    classes = np.zeros(scores.shape, np.int64) if classes is None else as_array(classes, "classes")
    if classes.dtype.kind in "OS":
        classes = typed_keys(classes)
    count = scores.size
    if not count and not boxes.size:
        boxes = boxes.reshape(0, 4)
    if boxes.shape != (count, 4) or scores.ndim != 1 or classes.shape != scores.shape:
        raise BoxwiseError(
            f"The boxes, scores and classes have the shapes {boxes.shape}, {scores.shape} and {classes.shape}. "
            "Give one image at a time, with the shapes (n, 4), (n,) and (n,)."
        )
    if count > MAX_BOXES_PER_IMAGE:
        raise BoxwiseError(f"There are {count:,} boxes; the limit is {MAX_BOXES_PER_IMAGE:,}. Drop the lowest scores.")
    return boxes, scores, classes


def checked(
    boxes: Any, scores: Any, classes: Any, lowest: float = -MAX_SCORE, highest: float = MAX_SCORE
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `shaped`, with values that any kernel may read: finite, and scores from `lowest` to `highest`."""
    boxes, scores, classes = shaped(boxes, scores, classes)
    if first_bad_row(boxes, scores, lowest, highest) < 0:
        return boxes, scores, classes
    scores = without_overshoot(scores)
    if (row := first_bad_row(boxes, scores, lowest, highest)) >= 0:
        wanted = f"scores from {lowest:g} to {highest:g}" if highest < MAX_SCORE else "finite scores"
        raise BoxwiseError(
            f"Row {row} has the box {boxes[row].tolist()} and the score {scores[row]:g}. "
            f"Give finite coordinates and {wanted}."
        )
    return boxes, scores, classes


@lru_cache(maxsize=4096)
def offsets_for(count: int) -> np.ndarray:
    """Return the offsets of one image. Making even so small an array shows in the time of a call."""
    return np.array([0, count], np.int64)


def as_labels(classes: np.ndarray) -> np.ndarray:
    """Return int32 labels that are equal just where the classes are."""
    if classes.dtype.kind in "iub":
        labels = classes.astype(np.int32)
        if classes.itemsize <= 4 or labels.astype(classes.dtype).tobytes() == classes.tobytes():
            return labels
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        raise BoxwiseError(f"Row {np.argmin(np.isfinite(classes))} has a class that is not a number. Correct it.")
    return np.unique(classes, return_inverse=True)[1].astype(np.int32)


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
