"""Where each box came from: its source, which is a detector or a view, and the window of the image that it saw.

Both live in `Detections.extras`, under the names of a table's columns.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from boxwise._jit.compiling import bare_kernel
from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import MAX_COORDINATE, Detections

SOURCE = "source"
WINDOW = ("window_x1", "window_y1", "window_x2", "window_y2")
MAX_SOURCES = 32
# The window of a box that has none.
EVERYWHERE = np.array([0, 0, MAX_COORDINATE, MAX_COORDINATE], np.float32)


class Sources(NamedTuple):
    """The sources' names, and each box's int32 position among them. Without a source column, () and None."""

    names: tuple[str, ...]
    index: np.ndarray | None  # type: ignore[assignment]


def source_column(names: Sequence[str], index: np.ndarray) -> Any:
    """Return the column for `extras`. It remembers all the names, whichever rows are taken from it."""
    import polars as pl

    return pl.Series(SOURCE, names, pl.Enum(names)).gather(index)


def window_columns(windows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns for `extras`. They are empty for a box of the whole image."""
    columns = np.ascontiguousarray(windows.T)
    return dict(zip(WINDOW, np.where(columns[2] < EVERYWHERE[2], columns, np.float32(np.nan)), strict=True))


def source_extras(found: Detections) -> dict[str, Any]:
    """Return those extra columns that hold sources and windows."""
    return {name: found.extras[name] for name in (SOURCE, *WINDOW) if name in found.extras}


def sources_of(found: Detections) -> Sources:
    """Read the source column. Names are sorted, unless the column is from `source_column`. An empty cell is ""."""
    if (column := found.extras.get(SOURCE)) is None:
        return Sources((), None)
    import polars as pl

    if not isinstance(column, pl.Series):
        column = pl.Series([None if key is None else str(key) for key in np.asarray(column).tolist()], dtype=pl.String)
    if not isinstance(column.dtype, pl.Enum) or column.has_nulls():
        text = column.cast(pl.String).fill_null("")
        column = text.cast(pl.Enum(text.unique().sort()))
    return Sources(tuple(cast(pl.Enum, column.dtype).categories), column.to_physical().to_numpy().astype(np.int32))


def differs_within_images(found: Detections, index: np.ndarray) -> bool:
    """A column that never does, such as a camera's name, describes images, and holds no sources."""
    return not np.isin(np.flatnonzero(index[1:] != index[:-1]) + 1, found.offsets).all()


def windows_of(found: Detections) -> np.ndarray | None:
    """Read the window columns as (boxes, 4) float32, with `EVERYWHERE` for empty cells. None if there are none."""
    present = [name for name in WINDOW if name in found.extras]
    if not present:
        return None
    if len(present) < len(WINDOW):
        raise BoxwiseError(f"{found.source} has {present[0]}, but a window needs all of {', '.join(WINDOW)}. Add them.")
    windows = np.empty((len(found), 4), np.float32)
    for edge, name in enumerate(WINDOW):
        try:
            windows[:, edge] = np.asarray(found.extras[name])
        except (TypeError, ValueError) as error:
            raise BoxwiseError(f"{found.source}: {name} must be numbers ({error}). Correct it.") from error
    return filled_windows(windows, found.source)


def source_keywords(found: Detections) -> dict[str, Any]:
    """Return `sources=` and `windows=` for a model's call on these boxes."""
    names, index = sources_of(found)
    return {"sources": None if index is None else np.array(names)[index], "windows": windows_of(found)}


def filled_windows(windows: np.ndarray, source: str) -> np.ndarray:
    """Check float32 windows, and put `EVERYWHERE` in place of the rows that are all NaN, in the same array."""
    if (row := fill_windows(windows)) >= 0:
        raise BoxwiseError(
            f"{source}: a box has the window {windows[row].tolist()}. Give x1 y1 x2 y2 in the image's pixels, "
            "or leave all four empty for the whole image."
        )
    return windows


@bare_kernel
def fill_windows(windows: np.ndarray) -> int:
    """Fill the empty rows. Return the first row that is neither a window nor empty, or −1."""
    for row in range(len(windows)):
        x1, y1, x2, y2 = windows[row, 0], windows[row, 1], windows[row, 2], windows[row, 3]
        if not (-MAX_COORDINATE <= x1 < x2 <= MAX_COORDINATE and -MAX_COORDINATE <= y1 < y2 <= MAX_COORDINATE):
            for edge in range(4):
                if not np.isnan(windows[row, edge]):
                    return row
            for edge in range(4):
                windows[row, edge] = EVERYWHERE[edge]
    return -1
