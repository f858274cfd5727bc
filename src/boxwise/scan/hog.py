"""Histograms of oriented gradients (HOG), after Dalal and Triggs."""

import numpy as np

from boxwise._jit.compiling import kernel

CELL = 4
# Over the full circle, so that dark on light differs from light on dark.
ORIENTATIONS = 8
# Added to the energy around a cell, so that normalising does not blow up a blank region's noise.
_NOISE_ENERGY = 9 * (CELL * CELL * 4.0) ** 2
# Keeps one strong edge from outweighing the rest of a window.
_LARGEST_VALUE = 0.3


def hog(pixels: np.ndarray) -> np.ndarray:
    """Describe a grey image, with values from 0 to 255, as (rows, columns, ORIENTATIONS) float32 cells.

    Each cell is normalised by the energy of the 3 × 3 cells around it. Pixels past the last whole cell are left out.
    """
    pixels = np.require(pixels, np.float32, ["C", "A", "W"])
    height, width = pixels.shape
    across, down = np.zeros((2, height, width), np.float32)
    across[:, 1:-1], down[1:-1] = pixels[:, 2:] - pixels[:, :-2], pixels[2:] - pixels[:-2]
    # A border of cells takes the votes that fall outside.
    cells = np.zeros((height // CELL + 2, width // CELL + 2, ORIENTATIONS), np.float32)
    _vote(np.sqrt(across * across + down * down), np.arctan2(down, across), cells)
    energy = np.einsum("ijk,ijk->ij", cells, cells)
    energy = energy[:-2] + energy[1:-1] + energy[2:]
    energy = energy[:, :-2] + energy[:, 1:-1] + energy[:, 2:]
    return np.minimum(cells[1:-1, 1:-1] / np.sqrt(energy + _NOISE_ENERGY)[:, :, None], _LARGEST_VALUE)


@kernel
def _vote(strengths: np.ndarray, angles: np.ndarray, cells: np.ndarray) -> None:
    """Share each pixel's gradient between its two nearest orientations, in its four nearest cells."""
    for y in range((cells.shape[0] - 2) * CELL):
        row, lower = (y + CELL // 2) // CELL, ((y + CELL // 2) % CELL + 0.5) / CELL
        for x in range((cells.shape[1] - 2) * CELL):
            column, right = (x + CELL // 2) // CELL, ((x + CELL // 2) % CELL + 0.5) / CELL
            turn = angles[y, x] * (ORIENTATIONS / (2 * np.pi)) + ORIENTATIONS
            nearest = int(turn)
            for side in range(2):
                orientation = (nearest + side) % ORIENTATIONS
                vote = strengths[y, x] * (turn - nearest if side else 1 - turn + nearest)
                cells[row, column, orientation] += vote * (1 - lower) * (1 - right)
                cells[row, column + 1, orientation] += vote * (1 - lower) * right
                cells[row + 1, column, orientation] += vote * lower * (1 - right)
                cells[row + 1, column + 1, orientation] += vote * lower * right
