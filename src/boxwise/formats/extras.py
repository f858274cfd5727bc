"""Further columns, which follow their boxes from input to output."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxwise.data.conventions import LARGEST_SHARE
from boxwise.data.detections import BoxSet
from boxwise.data.timeline import TRACK

# What may stand before the x or y of a box's measure, as the "da" of "day" may not.
_BEFORE = "(^|[^a-z]|(^|_)c|mid|min|max|cent(er|re)|box|bb)"
# Each measure of a box: what its column is called, and how it follows from x1, y1, x2 and y2.
_MEASURES: dict[str, tuple[str, Callable[..., np.ndarray]]] = {
    "area": ("area|size|pixels", lambda x1, y1, x2, y2: (x2 - x1) * (y2 - y1)),
    "width": ("w$|width", lambda x1, y1, x2, y2: x2 - x1),
    "height": ("h$|height", lambda x1, y1, x2, y2: y2 - y1),
    "left": (f"{_BEFORE}x|left", lambda x1, y1, x2, y2: x1),
    "top": (f"{_BEFORE}y|top", lambda x1, y1, x2, y2: y1),
    "right": (f"{_BEFORE}x|right", lambda x1, y1, x2, y2: x2),
    "bottom": (f"{_BEFORE}y|bottom", lambda x1, y1, x2, y2: y2),
    "centre x": (f"{_BEFORE}x", lambda x1, y1, x2, y2: (x1 + x2) / 2),
    "centre y": (f"{_BEFORE}y", lambda x1, y1, x2, y2: (y1 + y2) / 2),
    "wideness": ("aspect|ratio", lambda x1, y1, x2, y2: (x2 - x1) / np.maximum(y2 - y1, 1e-9)),
    "tallness": ("aspect|ratio", lambda x1, y1, x2, y2: (y2 - y1) / np.maximum(x2 - x1, 1e-9)),
}


@dataclass(frozen=True)
class Derived:
    """A column that only restates the box, such as its area. It is computed on writing, since boxes move."""

    measure: str
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: np.ndarray) -> "Derived":
        return Derived(self.measure, len(rows))


def as_derived(name: str, values: np.ndarray, corners: np.ndarray) -> Derived | None:
    """Recognise a numeric column whose name and values are those of a measure of the box."""
    # A tile's window is not the box, even where the box fills it.
    if not len(values) or name.lower().startswith("window"):
        return None
    for measure, (pattern, compute) in _MEASURES.items():
        if re.search(pattern, name.lower()):
            with np.errstate(all="ignore"):
                expected = compute(*corners.astype(np.float64).T)
                # The column and the box were rounded separately, perhaps to whole pixels.
                rounding = 1.0 if corners.max() > LARGEST_SHARE and not measure.endswith("ness") else 0.006
                slack = rounding * (np.abs(corners[:, 2:] - corners[:, :2]).sum(axis=1) if measure == "area" else 1)
                if np.mean(np.abs(values - expected) <= slack) > 0.8:
                    return Derived(measure, len(values))
    return None


def current_extras(boxes: BoxSet) -> dict[str, Any]:
    """Return the extra columns, with the derived ones computed from the boxes as they are now."""

    def current(column: Any) -> Any:
        if isinstance(column, Derived):
            return _MEASURES[column.measure][1](*boxes.boxes.astype(np.float64).T).astype(np.float32)
        return column

    return {name: current(column) for name, column in boxes.extras.items()}


def track_ids(boxes: BoxSet) -> np.ndarray:
    """Return the column `track` as integers, with -1 where a box has none."""
    tracks = track_column(boxes.extras.get(TRACK, boxes.extras.get("track_id", ())))
    return tracks.get(TRACK, np.full(len(boxes), -1))


def track_column(values: Any) -> dict[str, np.ndarray]:
    """Return the column `track` for `extras`, or nothing where no box has a whole number for its track."""
    try:
        tracks = np.array(values, np.float64).reshape(len(values))
    except (OverflowError, TypeError, ValueError):
        return {}
    tracks = np.where(np.isnan(tracks), -1, tracks)
    usable = np.all((np.abs(tracks) < 2**53) & (tracks == np.floor(tracks))) and np.any(tracks >= 0)
    return {TRACK: tracks.astype(np.int64)} if usable else {}


def short_decimals(values: np.ndarray) -> np.ndarray:
    """Widen float32 to the float64 that prints briefly and narrows to the same value: 0.95, not 0.949999988."""
    wide = values.astype(np.float64)
    with np.errstate(all="ignore"):
        scale = 10.0 ** (5 - np.floor(np.log10(np.abs(wide)))).clip(0, 19)
        shortest = wide
        for more in (1000, 10, 1):
            rounded = np.rint(wide * (scale * more)) / (scale * more)
            shortest = np.where(rounded.astype(np.float32) == values, rounded, shortest)
    return shortest
