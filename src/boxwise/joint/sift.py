"""SIFT descriptors at a grid of keypoints on a few scales, with each patch's colour.

On a grid, neighbouring descriptors share their cells of gradients, so an image costs a few filters.
"""

from functools import lru_cache

import numpy as np

from boxwise._jit.compiling import inlined, kernel
from boxwise._support.errors import import_extra

CELL = 4
CELLS = 4
ORIENTATIONS = 8
SIFT_LENGTH = CELLS * CELLS * ORIENTATIONS
DESCRIPTOR_LENGTH = SIFT_LENGTH + 3
# A keypoint's place is in 256ths of the image's width and height.
PLACES = 256

# Each level's scale, and the step between its keypoints in cells. Fine levels take every other cell, to bound the cost.
_LEVELS = ((1.0, 2), (0.707, 2), (0.5, 1), (0.354, 1))
_LOWE_CLIP = np.float32(0.2)
# A patch whose gradients have a smaller norm holds only noise, and fades towards the zero descriptor.
_FLAT_NORM = np.float32(400)
# Lightness varies with exposure, so it counts for less than hue.
_COLOUR_WEIGHTS = np.array([0.5, 3.0, 3.0], np.float32) / 255

_Grids = tuple[tuple[int, int, int], ...]


def _grids(width: int, height: int, side: int) -> _Grids:
    """Return each level's columns and rows of cells, and its step. Even a sliver has room for one descriptor."""
    cells = side / CELL / max(width, height)
    return tuple(
        (max(round(width * cells * scale), CELLS), max(round(height * cells * scale), CELLS), step)
        for scale, step in _LEVELS
    )


def keypoint_places(width: int, height: int, side: int) -> np.ndarray:
    """Return (keypoints, 2) uint8 places, in the order of `describe`. Images of like shape share one array."""
    return _places_on(_grids(width, height, side))


@lru_cache(maxsize=2048)
def _places_on(grids: _Grids) -> np.ndarray:
    levels = []
    for columns, rows, step in grids:
        across, down = ((np.arange(0, n - CELLS + 1, step) + CELLS // 2) * PLACES // n for n in (columns, rows))
        levels.append(np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2))
    return np.concatenate(levels).astype(np.uint8)


def describe(pixels: np.ndarray, side: int) -> np.ndarray:
    """Return (keypoints, 131) RootSIFT and colour of an RGB image, once its longer side is scaled to `side`."""
    cv2 = import_extra("cv2", "joint")
    levels = []
    for columns, rows, step in _grids(pixels.shape[1], pixels.shape[0], side):
        # Linear interpolation is several times as fast, but skips pixels when it more than halves an image.
        halves = pixels.shape[1] > 2 * CELL * columns or pixels.shape[0] > 2 * CELL * rows
        how = cv2.INTER_AREA if halves else cv2.INTER_LINEAR
        pixels = cv2.resize(pixels, (columns * CELL, rows * CELL), interpolation=how)
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        strength, angle = cv2.cartToPolar(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))
        colours = cv2.cvtColor(cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2YCrCb)
        cells = np.zeros((rows + 2, (columns + 2) * ORIENTATIONS), np.float32)
        _pool_gradients(strength, angle, cells)
        level = np.empty(((rows - CELLS) // step + 1, (columns - CELLS) // step + 1, DESCRIPTOR_LENGTH), np.float32)
        _gather_cells(cells, (colours - np.float32(128)) * _COLOUR_WEIGHTS, step, level)
        levels.append(level.reshape(-1, DESCRIPTOR_LENGTH))
    return np.concatenate(levels)


@kernel
def _pool_gradients(strength: np.ndarray, angle: np.ndarray, cells: np.ndarray) -> None:
    """Share each gradient among its nearest orientations and cells. `cells` has a border of one cell."""
    line = np.empty(cells.shape[1], np.float32)
    for y in range(strength.shape[0]):
        for at in range(len(line)):
            line[at] = 0
        for x in range(strength.shape[1]):
            turn = angle[y, x] * np.float32(ORIENTATIONS / (2 * np.pi))
            lower = int(turn)
            upper_share = strength[y, x] * (turn - np.float32(lower))
            lower_share = strength[y, x] - upper_share
            right = np.float32(((x + CELL // 2) % CELL + 0.5) / CELL)
            left = np.float32(1) - right
            cell = (x + CELL // 2) // CELL * ORIENTATIONS
            low, high = np.uint32(cell + lower % ORIENTATIONS), np.uint32(cell + (lower + 1) % ORIENTATIONS)
            line[low] += left * lower_share
            line[high] += left * upper_share
            line[low + np.uint32(ORIENTATIONS)] += right * lower_share
            line[high + np.uint32(ORIENTATIONS)] += right * upper_share
        down = np.float32(((y + CELL // 2) % CELL + 0.5) / CELL)
        above, below = cells[(y + CELL // 2) // CELL], cells[(y + CELL // 2) // CELL + 1]
        for at in range(len(line)):
            above[at] += (np.float32(1) - down) * line[at]
            below[at] += down * line[at]


@kernel
def _gather_cells(cells: np.ndarray, colours: np.ndarray, step: int, level: np.ndarray) -> None:
    """Normalise each block of cells as Lowe does, then take the roots of its shares."""
    run = CELLS * ORIENTATIONS
    # One sum for each item of a run: a single running sum would not vectorise.
    sums = np.empty(run, np.float32)
    for row in range(level.shape[0]):
        for column in range(level.shape[1]):
            descriptor = level[row, column]
            y, x = row * step + 1, column * step + 1
            for down in range(CELLS):
                source = cells[y + down, x * ORIENTATIONS :]
                for at in range(run):
                    descriptor[down * run + at] = source[at]
            for at in range(run):
                sums[at] = 0
                for down in range(CELLS):
                    sums[at] += descriptor[down * run + at] * descriptor[down * run + at]
            norm = np.sqrt(_total(sums))
            for at in range(run):
                sums[at] = 0
                for down in range(CELLS):
                    descriptor[down * run + at] = min(descriptor[down * run + at], _LOWE_CLIP * norm)
                    sums[at] += descriptor[down * run + at]
            scale = min(norm / _FLAT_NORM, np.float32(1)) / max(_total(sums), np.float32(1e-6))
            for at in range(SIFT_LENGTH):
                descriptor[at] = np.sqrt(descriptor[at] * scale)
            for channel in range(3):
                upper = colours[y, x, channel] + colours[y, x + 1, channel]
                lower = colours[y + 1, x, channel] + colours[y + 1, x + 1, channel]
                descriptor[SIFT_LENGTH + channel] = (upper + lower) * np.float32(0.25)


@inlined
def _total(sums: np.ndarray) -> np.float32:
    total = np.float32(0)
    for at in range(0, CELLS * ORIENTATIONS, 4):
        total += (sums[at] + sums[at + 1]) + (sums[at + 2] + sums[at + 3])
    return total
