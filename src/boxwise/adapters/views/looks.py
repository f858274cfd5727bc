"""The passes that a set of views makes over one image, and how their boxes return to its pixels."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise.adapters.raw import RawBoxes, Size
from boxwise.data.origin import SOURCE_OF, WHOLE, Views
from boxwise.data.sources import EVERYWHERE
from boxwise.ops.seams import cut_edges

Window = tuple[int, int, int, int]

ENLARGEMENT = 1.25
# By default, an image that is not much larger than the network's input gets four tiles of this share of each side.
_LARGEST_TILE_SHARE = 0.6
MAX_TILES = 10_000
_FLIPPED, _LARGER, _TILE = (SOURCE_OF[name] for name in ("flip", "larger", "tiles"))


class Look(NamedTuple):
    """One pass. `size` is the network's input size, if not its usual one."""

    source: str
    window: Window
    size: Size | None = None

    def pixels(self, image: np.ndarray) -> np.ndarray:
        left, top, right, bottom = self.window
        return image[top:bottom, left:right][:, :: -1 if self.source == _FLIPPED else 1]

    def placed(self, raw: RawBoxes, size: Size) -> RawBoxes:
        """Return the boxes of `pixels` in the image of `size`, with their source and window."""
        boxes = raw.boxes + np.array(self.window[:2] * 2, np.float32)
        if self.source == _FLIPPED:
            boxes[:, [0, 2]] = size[0] - boxes[:, [2, 0]]
        raw = raw._replace(boxes=boxes, size=size)
        if self.source == _LARGER and self.size is None:
            raw = raw.take(self._owns(boxes, size))
        count, window = len(raw.scores), np.array(self.window if self.source == _TILE else EVERYWHERE, np.float32)
        return raw._replace(sources=np.full(count, self.source), windows=np.tile(window, (count, 1)))

    def _owns(self, boxes: np.ndarray, size: Size) -> np.ndarray:
        """Mark the uncut boxes that are centred in this window's quarter, so that four windows act as one pass."""
        owned = ~np.any(cut_edges(tuple(boxes.T), self.window, size), axis=0)
        for axis in (0, 1):
            owned &= (boxes[:, axis] + boxes[:, axis + 2] >= size[axis]) == (self.window[axis] > 0)
        return owned


def looks_at(size: Size, views: Views, input_size: Size, resizable: bool) -> Iterator[Look]:
    """Yield the passes over an image of `size`, by a detector that may or may not take other input sizes."""
    whole = 0, 0, *size
    yield Look(WHOLE, whole)
    if "flip" in views.names:
        yield Look(_FLIPPED, whole)
    if "larger" in views.names and resizable:
        yield Look(_LARGER, whole, _scaled(input_size, ENLARGEMENT))
    elif "larger" in views.names:
        yield from (Look(_LARGER, window) for window in tile_windows(size, _scaled(size, 1 / ENLARGEMENT), 0))
    if "tiles" in views.names:
        width, height = map(min, input_size, _scaled(size, _LARGEST_TILE_SHARE))
        windows = tile_windows(size, views.tile_size or (width, height), views.overlap)
        yield from (Look(_TILE, window) for window in windows if window != whole)


def _scaled(size: Size, factor: float) -> Size:
    return math.ceil(size[0] * factor), math.ceil(size[1] * factor)


def tile_windows(size: Size, tile: Size, overlap: float) -> list[Window]:
    """Cover an image with the fewest tiles that overlap by this share or more, evenly spread, row by row."""
    width, height = map(min, tile, size)
    spare = size[0] - width, size[1] - height
    counts = [1 + math.ceil(rest / (side * (1 - overlap))) for rest, side in zip(spare, (width, height), strict=True)]
    if math.prod(counts) > MAX_TILES:
        raise BoxwiseError(
            f"An image of {size[0]} × {size[1]} pixels makes {math.prod(counts):,} tiles; the limit is {MAX_TILES:,}. "
            f"Raise {setting('tile_size')}, or lower {setting('overlap')}."
        )
    lefts, tops = (np.linspace(0, *each).round().astype(int).tolist() for each in zip(spare, counts, strict=True))
    return [(left, top, left + width, top + height) for top, left in product(tops, lefts)]
