"""Which boxes a window cut. A seam is an edge of a window that is not the image's own border."""

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise.data.sources import EVERYWHERE

# An edge this near to a seam, in pixels or as a share of the box's side, may be where the detector's sight ended.
CUT_PIXELS, CUT_SHARE = 2.5, 0.03
# A window's edge within this many pixels of the image's border is that border.
BORDER_PIXELS = 1.0
# `seam_bits` has bit k where the box's edge k (x1, y1, x2, y2) is cut, and this one where its window has a seam.
CUT, ON_TILE = 15, 16
_NO_END = float(EVERYWHERE[2])


@kernel
def seam_bits(boxes: np.ndarray, windows: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return a uint8 for each row, set between `offsets`. An image of unknown size ends where its windows do."""
    flags = np.empty(len(boxes), np.uint8)
    for image in range(len(sizes)):
        start, stop = offsets[image], offsets[image + 1]
        for row in range(start, stop):
            flags[row] = 0
        for axis in range(2):
            end = sizes[image, axis]
            for row in range(start, start if end else stop):
                if windows[row, axis + 2] < _NO_END:
                    end = max(end, windows[row, axis + 2])
            for row in range(start, stop):
                near = max(CUT_PIXELS, CUT_SHARE * (boxes[row, axis + 2] - boxes[row, axis]))
                if windows[row, axis] > BORDER_PIXELS:
                    flags[row] |= ON_TILE | (boxes[row, axis] - windows[row, axis] <= near) << axis
                if windows[row, axis + 2] < end - BORDER_PIXELS:
                    flags[row] |= ON_TILE | (windows[row, axis + 2] - boxes[row, axis + 2] <= near) << axis + 2
    return flags
