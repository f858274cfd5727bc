"""The χ² distance and kernel between histograms."""

from typing import Any

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._support.errors import BoxwiseError
from boxwise._support.threads import in_threads

# The histograms of one tile stay in the processor's cache while every other histogram passes them.
_TILE = 128
_VECTOR = 32
# Stands for the reciprocal of an empty bin. The product of two such still fits float32.
_ENDLESS = np.float32(1e18)


def chi2_kernel(x: Any, y: Any = None, gamma: float = 1.0) -> np.ndarray:
    """Return exp(−gamma χ²) between the rows of `x` and `y` as float32, with scikit-learn's arguments."""
    return kernel_of(chi2_distances(x, y), gamma)


def kernel_of(distances: np.ndarray, gamma: float) -> np.ndarray:
    """Turn distances into kernel values, in place."""
    distances *= np.float32(-gamma)
    return np.exp(distances, out=distances)


def chi2_distances(x: Any, y: Any = None, out: np.ndarray | None = None) -> np.ndarray:
    """Return Σ (x − y)² / (x + y) between each row of `x` and each of `y`, or else of `x`.

    That is Σx + Σy − 4 Σ 1 / (1/x + 1/y), whose last sum needs only the bins that x fills. The error is
    about a millionth of Σx + Σy.
    """
    x = _histograms(x)
    symmetric = y is None
    y = x if symmetric else _histograms(y)
    if x.shape[1] != y.shape[1]:
        raise BoxwiseError(f"The histograms have {x.shape[1]} and {y.shape[1]} bins. Give the same number.")
    distances = np.empty((len(x), len(y)), np.float32) if out is None else out
    # The distance scales with the histograms, so any range of values can be brought to where float32 is safe.
    unit = np.float32(max(x.max(initial=0), y.max(initial=0)) or 1)
    filled = _filled_bins(x, unit)
    x_sums, y_sums = (h.sum(axis=1, dtype=np.float64).astype(np.float32) for h in (x, y))

    def fill(first: int) -> None:
        columns = slice(first, first + _TILE)
        width = len(y[columns])
        rows = first + width if symmetric else len(x)
        # Whole vectors only: a loop's scalar remainder would cost more than the padding.
        tile = np.full((y.shape[1], -(-width // _VECTOR) * _VECTOR), _ENDLESS)
        with np.errstate(divide="ignore", over="ignore"):
            tile[:, :width] = np.minimum(abs(unit / y[columns]), _ENDLESS).T
        block = np.empty((rows, width), np.float32)
        _measure_tile(filled, tile, x_sums, y_sums[columns], 4 * unit, block)
        if symmetric:
            upper = np.triu(block[first:], 1)
            block[first:] = upper + upper.T
            distances[columns, :rows] = block.T
        distances[:rows, columns] = block

    in_threads(fill, reversed(range(0, len(y), _TILE)))
    return distances


def _histograms(given: Any) -> np.ndarray:
    histograms = np.require(given, np.float32, ["C", "A", "W", "E"])
    if histograms.ndim != 2 or not 0 <= histograms.min(initial=0) <= histograms.max(initial=0) < np.inf:
        raise BoxwiseError("The χ² distance needs one histogram in each row, of finite numbers that are not negative.")
    return histograms


@kernel
def _filled_bins(x: np.ndarray, unit: np.float32) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List each row's filled bins and their reciprocals, padded with empty ones to a multiple of four."""
    starts = np.zeros(len(x) + 1, np.int64)
    bins = np.empty(x.size + 4 * len(x), np.uint32)
    reciprocals = np.empty(len(bins), np.float32)
    count = 0
    for row in range(len(x)):
        for at in range(x.shape[1]):
            bins[count], reciprocals[count] = at, unit / x[row, at]
            count += x[row, at] > unit / _ENDLESS
        while count % 4:
            bins[count], reciprocals[count] = 0, _ENDLESS
            count += 1
        starts[row + 1] = count
    return starts, bins, reciprocals


@kernel
def _measure_tile(
    filled: tuple, tile: np.ndarray, x_sums: np.ndarray, y_sums: np.ndarray, factor: np.float32, block: np.ndarray
) -> None:
    starts, bins, reciprocals = filled
    sums = np.empty(tile.shape[1], np.float32)
    for row in range(len(block)):
        for column in range(len(sums)):
            sums[column] = 0
        for at in range(starts[row], starts[row + 1], 4):
            xa, xb, xc, xd = reciprocals[at], reciprocals[at + 1], reciprocals[at + 2], reciprocals[at + 3]
            ya, yb, yc, yd = tile[bins[at]], tile[bins[at + 1]], tile[bins[at + 2]], tile[bins[at + 3]]
            for column in range(len(sums)):
                a, b, c, d = xa + ya[column], xb + yb[column], xc + yc[column], xd + yd[column]
                # Division is the slow step, and 1/a + 1/b needs only one.
                sums[column] += (a + b) / (a * b) + (c + d) / (c * d)
        for column in range(len(y_sums)):
            block[row, column] = max(x_sums[row] + y_sums[column] - factor * sums[column], np.float32(0))
