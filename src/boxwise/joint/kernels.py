"""A list of kernels over the same rows, held whole or as Nyström features. The solver needs two products of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._support.errors import BoxwiseError


@dataclass(frozen=True)
class WholeKernels:
    """`matrices` is (kernels, rows, rows) float32."""

    matrices: np.ndarray

    @classmethod
    def checked(cls, given: Sequence[Any]) -> "WholeKernels":
        """Take a user's matrices."""
        shapes = {np.shape(matrix) for matrix in given}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 2 or shape[0] != shape[1] or not shape[0]:
            raise BoxwiseError("Give one or more square kernel matrices, all of the same size.")
        matrices = np.require(given, np.float32, ["C", "W", "E"])
        for number, matrix in enumerate(matrices, 1):
            if not np.isfinite(matrix).all() or abs(matrix - matrix.T).max() > 1e-4 * abs(matrix).max():
                raise BoxwiseError(f"Kernel {number} is not finite and symmetric. Give each row against each row.")
        return cls(matrices)

    def __len__(self) -> int:
        return len(self.matrices)

    @property
    def rows(self) -> int:
        return self.matrices.shape[1]

    def mixed(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return Σ weights[j] Kⱼ among some rows, in rising order, as the float64 that libsvm takes."""
        mixed = np.empty((len(rows), len(rows)))
        _mix(self.matrices, weights.astype(np.float32), rows.astype(np.uint32), mixed)
        return mixed

    def times(self, rows: np.ndarray, coefficients: np.ndarray, which: np.ndarray) -> np.ndarray:
        """Return Kⱼ[:, rows] @ coefficients for each kernel in `which`."""
        products = np.zeros((len(which), self.rows))
        for product, at in zip(products, which, strict=True):
            _add_rows(self.matrices[at], rows, coefficients, product)
        return products

    def expansion(self, which: int, rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return the factors by which a new row's kernel values, against all rows, give its share of a decision."""
        return np.bincount(rows, coefficients, self.rows)


@dataclass(frozen=True)
class NystromKernels:
    """Kⱼ is close to features[j] @ features[j].T, where the features are the kernel against some landmark rows,
    times the symmetric `whiteners[j]`. The methods are those of `WholeKernels`, with landmarks for `expansion`."""

    features: np.ndarray
    whiteners: np.ndarray

    @classmethod
    def in_place_of(cls, columns: np.ndarray, landmarks: np.ndarray) -> "NystromKernels":
        """Overwrite (kernels, rows, landmarks) kernel values with their features."""
        whiteners = np.empty((len(columns), len(landmarks), len(landmarks)), np.float32)
        for values, whitener in zip(columns, whiteners, strict=True):
            strengths, axes = np.linalg.eigh(values[landmarks].astype(np.float64))
            # Weaker axes hold only float32's rounding, as when two landmarks are the same.
            kept = strengths > 1e-6 * strengths[-1]
            whitener[:] = axes[:, kept] / np.sqrt(strengths[kept]) @ axes[:, kept].T
            values[:] = values @ whitener
        return cls(columns, whiteners)

    def __len__(self) -> int:
        return len(self.features)

    def mixed(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        mixed = np.zeros((len(rows), len(rows)))
        for at in np.flatnonzero(weights):
            features = self.features[at, rows] * np.float32(np.sqrt(weights[at]))
            mixed += features @ features.T
        return mixed

    def times(self, rows: np.ndarray, coefficients: np.ndarray, which: np.ndarray) -> np.ndarray:
        return np.array([self.features[at] @ self._direction(at, rows, coefficients) for at in which], np.float64)

    def expansion(self, which: int, rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return self.whiteners[which] @ self._direction(which, rows, coefficients)

    def _direction(self, which: int, rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        direction = np.zeros(self.features.shape[2])
        _add_rows(self.features[which], rows, coefficients, direction)
        return direction.astype(np.float32)


Kernels = WholeKernels | NystromKernels


@kernel
def _mix(matrices: np.ndarray, weights: np.ndarray, rows: np.ndarray, mixed: np.ndarray) -> None:
    # Summing whole runs vectorises, and reads no more cache lines than picking the wanted columns would.
    line = np.empty(matrices.shape[2], np.float32)
    for at in range(len(rows)):
        stop = rows[at] + 1
        for column in range(stop):
            line[column] = 0
        for which in range(len(weights)):
            weight, source = weights[which], matrices[which, rows[at]]
            if weight > 0:
                for column in range(stop):
                    line[column] += weight * source[column]
        for other in range(at + 1):
            mixed[at, other] = mixed[other, at] = line[rows[other]]


@kernel
def _add_rows(matrix: np.ndarray, rows: np.ndarray, coefficients: np.ndarray, total: np.ndarray) -> None:
    for at in range(len(rows)):
        coefficient, source = coefficients[at], matrix[rows[at]]
        for column in range(len(total)):
            total[column] += coefficient * source[column]
