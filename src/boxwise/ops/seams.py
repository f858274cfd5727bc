"""Which boxes a window cut. A seam is an edge of a window that is not the image's own border."""

import numpy as np

from boxwise._jit.compiling import inlined
from boxwise._jit.values import Number, formula
from boxwise.data.sources import EVERYWHERE
from boxwise.ops.geometry import Box

# An edge this near to a seam, in pixels or as a share of the box's side, may be where the detector's sight ended.
CUT_PIXELS, CUT_SHARE = 2.5, 0.03
# A window's edge within this many pixels of the image's border is that border.
BORDER_PIXELS = 1.0
_NO_END = float(EVERYWHERE[2])


def seams(window: Box, size: tuple[Number, Number]) -> Box:
    """Say for each edge of a window whether it is a seam."""
    right, bottom = size[0] - BORDER_PIXELS, size[1] - BORDER_PIXELS
    return window[0] > BORDER_PIXELS, window[1] > BORDER_PIXELS, window[2] < right, window[3] < bottom


@formula
def on_tile(window: Box, size: tuple[Number, Number]) -> Number:
    left, top, right, bottom = seams(window, size)
    return left | top | right | bottom


@formula
def cut_edges(box: Box, window: Box, size: tuple[Number, Number]) -> Box:
    """Say for each edge of a box whether its window cut it."""
    left, top, right, bottom = seams(window, size)
    across, down = (np.maximum(CUT_SHARE * (box[axis + 2] - box[axis]), CUT_PIXELS) for axis in (0, 1))
    return (
        left & (box[0] - window[0] <= across),
        top & (box[1] - window[1] <= down),
        right & (window[2] - box[2] <= across),
        bottom & (window[3] - box[3] <= down),
    )


@inlined
def size_seen(windows: np.ndarray, size: np.ndarray) -> tuple[float, float]:
    """Return one image's width and height. Where they are unknown, it ends where its windows do."""
    width, height = size[0], size[1]
    for row in range(0 if width else len(windows)):
        if windows[row, 2] < _NO_END:
            width, height = max(width, windows[row, 2]), max(height, windows[row, 3])
    return width, height


@formula
def seam_factor(box: Box, window: Box, size: tuple[Number, Number], seam: Number, tiles: Number) -> Number:
    """Return the seam method's factor for a score: `seam` if the box is cut, and `tiles` if it is on a tile."""
    left, top, right, bottom = cut_edges(box, window, size)
    return np.where(left | top | right | bottom, seam, 1.0) * np.where(on_tile(window, size), tiles, 1.0)
