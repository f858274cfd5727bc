"""Multiple-kernel learning: an SVM whose kernel is a weighted sum of given kernels, and those weights.

The SVM's optimum is a convex function J of the weights β (Zien and Ong). Each solved SVM, with duals α and
signed duals c, gives a plane that lies under J everywhere: Σα − ½ Σ βⱼ cᵀKⱼc. The planes bound the optimum
from below, the primal objective bounds it from above, and the solver stops when the two meet.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, optimize
from sklearn import config_context
from sklearn.svm import SVC

from boxwise._support.errors import BoxwiseError, warn
from boxwise.joint.kernels import Kernels, WholeKernels

_MAX_STEPS = 100
# The first SVM sees at most so many rows of each label. The rest join once they fall inside its margin.
_FIRST_ROWS = 400
# Rows this far from the boundary stay out of the next solve, since they would hardly become support vectors.
_SAFE_MARGIN = 1.1
_NEGLIGIBLE_WEIGHT = 1e-7
# libsvm's own default, and about the finest that its float32 kernel cache can reach.
_TOLERANCE, _FINEST_TOLERANCE = 1e-3, 1e-6
# Keeps a Newton step finite where J has no curvature.
_DAMPING = 1e-3


@dataclass(frozen=True)
class Machine:
    """An SVM on the kernel Σ weights[j] Kⱼ.

    Attributes:
        weights: one for each kernel, 0 or more, summing to 1.
        support: the support vectors' rows, and `coefficients` their signed duals.
        margins: the decision value of every row of the kernels, whether trained on or not.
        objective: the primal objective.
        gap: the share by which `objective` can at most exceed the optimum.
    """

    weights: np.ndarray
    support: np.ndarray
    coefficients: np.ndarray
    bias: float
    margins: np.ndarray
    objective: float
    gap: float

    def decide(self, kernels: Sequence[Any]) -> np.ndarray:
        """Return decision values from each kernel's (new rows, training rows) matrix."""
        parts = [np.asarray(kernel)[:, self.support] @ self.coefficients for kernel in kernels]
        return self.weights @ np.array(parts) + self.bias


def learn_kernel_weights(kernels: Sequence[Any], labels: Any, cost: Any = 1.0, gap: float = 1e-3) -> Machine:
    """Learn an SVM together with the weights of its kernels.

    Args:
        kernels: square, positive semi-definite matrices over the same rows, on about the same scale.
        labels: one of two values for each row. Decision values above 0 mean the greater.
        cost: the SVM's C, or one for each row.
        gap: stop once the relative duality gap is this small.
    """
    whole = WholeKernels.checked(kernels)
    kinds, costs = np.unique(labels), np.asarray(cost, float)
    if np.shape(labels) != (whole.rows,) or len(kinds) != 2:
        raise BoxwiseError(f"Give one label for each of the kernels' {whole.rows} rows, with two distinct values.")
    positive = np.asarray(labels) == kinds[1]
    if costs.shape not in ((), positive.shape) or not np.all((costs > 0) & (costs < np.inf)) or not gap > 0:
        raise BoxwiseError("Give a gap above 0, and one finite cost above 0, or one for each row.")
    return KernelLearner(whole, positive, np.broadcast_to(costs, positive.shape), gap).learn()


class KernelLearner:
    """One two-class problem. A row whose cost is 0 takes no part, and so is held out.

    With only one label to learn from, the machine has no support vectors and answers 0.
    """

    def __init__(self, kernels: Kernels, positive: np.ndarray, costs: np.ndarray, gap: float) -> None:
        self.kernels, self.costs, self.gap = kernels, costs, gap
        self.signs = np.where(positive, 1.0, -1.0)
        self.sides = [np.flatnonzero((costs > 0) & (positive == side)) for side in (True, False)]
        self.tolerance = _TOLERANCE

    def solve(self, weights: np.ndarray, guess: np.ndarray | None = None) -> Machine:
        """Return the SVM for fixed weights. `guess`, the margins of a similar SVM, saves time."""
        if not all(map(len, self.sides)):
            return Machine(weights, np.empty(0, int), np.empty(0), 0.0, np.zeros(len(self.signs)), 0.0, 0.0)
        working = self._first_rows(guess)
        while True:
            machine = self._solve_on(np.flatnonzero(working), weights)
            room = np.where(self.costs > 0, self.signs * machine.margins, np.inf)
            if np.any(room[~working] < 1 - self.tolerance):
                working |= room < _SAFE_MARGIN
            elif machine.gap > self.gap / 2 and self.tolerance > 2 * _FINEST_TOLERANCE:
                self.tolerance /= 10
            else:
                return machine

    def learn(self, weights: np.ndarray | None = None, guess: np.ndarray | None = None) -> Machine:
        """Return the SVM with the best weights, by Newton steps from `weights` over all planes found so far."""
        count = len(self.kernels)
        best = trial = self.solve(np.full(count, 1 / count) if weights is None else weights, guess)
        if not len(best.support):
            return best
        planes, lowest = np.empty((0, count)), np.inf
        for _ in range(_MAX_STEPS):
            parts = self.kernels.times(trial.support, trial.coefficients, np.arange(count))[:, trial.support]
            planes = np.vstack([planes, np.abs(trial.coefficients).sum() - parts @ trial.coefficients / 2])
            # The dual value measures J more exactly than the primal does.
            if improved := (value := planes[-1] @ trial.weights) < lowest:
                best, lowest = trial, value
            if (gap := 1 - _lowest_point(planes / best.objective)) <= self.gap:
                break
            if improved:
                metric = self._curvature(best, parts) / lowest + _DAMPING * np.eye(count)
            elif (planes[:-1] @ trial.weights).max() > lowest * (1 - self.gap / 4):
                # Near the optimum, only planes from further off can raise the lower bound.
                metric /= 10
            trial = self.solve(_next_weights(planes / lowest, best.weights, metric), best.margins)
        else:
            warn(f"The kernel weights stopped at a duality gap of {gap:.2g}. Lower the cost, or allow a wider gap.")
        return replace(best, gap=max(gap, 0))

    def _first_rows(self, guess: np.ndarray | None) -> np.ndarray:
        working = np.zeros(len(self.signs), bool)
        for side in self.sides:
            if guess is None:
                working[side[:: -(-len(side) // _FIRST_ROWS)]] = True
            else:
                room = self.signs[side] * guess[side]
                working[side[room <= max(_SAFE_MARGIN, room.min())]] = True
        return working

    def _solve_on(self, rows: np.ndarray, weights: np.ndarray) -> Machine:
        with config_context(assume_finite=True, skip_parameter_validation=True):
            svm = SVC(kernel="precomputed", tol=self.tolerance, shrinking=False, random_state=0)
            svm.fit(self.kernels.mixed(weights, rows), self.signs[rows], self.costs[rows])
        order = np.argsort(svm.support_)
        support, coefficients, bias = rows[svm.support_[order]], svm.dual_coef_[0, order], float(svm.intercept_[0])
        used = np.flatnonzero(weights)
        sums = weights[used] @ self.kernels.times(support, coefficients, used)
        half_norm = sums[support] @ coefficients / 2
        primal = half_norm + self.costs @ (1 - self.signs * (sums + bias)).clip(0)
        dual = np.abs(coefficients).sum() - half_norm
        return Machine(weights, support, coefficients, bias, sums + bias, float(primal), float(1 - dual / primal))

    def _curvature(self, machine: Machine, parts: np.ndarray) -> np.ndarray:
        """Return J's Hessian: the vectors on the margin must stay there, and their duals must keep their sum."""
        free = np.abs(machine.coefficients) < self.costs[machine.support] * (1 - 1e-9)
        if not free.any():
            return np.zeros((len(parts), len(parts)))
        mixed = self.kernels.mixed(machine.weights, machine.support[free])
        mixed.flat[:: len(mixed) + 1] += 1e-5 * mixed.diagonal().max() + 1e-12
        try:
            factor = linalg.cholesky(mixed.T, lower=True, overwrite_a=True, check_finite=False)
        except linalg.LinAlgError:
            # Rounding can leave a kernel of low rank slightly indefinite. The planes alone still converge.
            return np.zeros((len(parts), len(parts)))
        sides = np.vstack([parts[:, free], np.ones(len(mixed))])
        whitened = linalg.solve_triangular(factor, sides.T, lower=True, check_finite=False)
        products = whitened.T @ whitened
        return products[:-1, :-1] - np.outer(products[-1, :-1], products[-1, :-1]) / products[-1, -1]


def _lowest_point(planes: np.ndarray) -> float:
    """Return the least height of the highest plane over the simplex."""
    count = planes.shape[1]
    height = np.append(np.zeros(count), 1)
    above = np.column_stack([planes, -np.ones(len(planes))])
    bounds = [(0, None)] * count + [(None, None)]
    return float(optimize.linprog(height, above, np.zeros(len(planes)), [1 - height], [1], bounds).fun)


def _next_weights(planes: np.ndarray, centre: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """Minimise the highest plane plus half the squared step in `metric`, over the simplex."""
    height = np.append(np.zeros(len(centre)), 1)
    above = np.column_stack([-planes, np.ones(len(planes))])

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        step = point[:-1] - centre
        return point[-1] + step @ metric @ step / 2, np.append(metric @ step, 1)

    weights = optimize.minimize(
        cost,
        np.append(centre, (planes @ centre).max()),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(centre) + [(None, None)],
        constraints=[
            {"type": "ineq", "fun": lambda point: above @ point, "jac": lambda point: above},
            {"type": "eq", "fun": lambda point: point[:-1].sum() - 1, "jac": lambda point: 1 - height},
        ],
        options={"ftol": 1e-11, "maxiter": 200},
    ).x[:-1]
    weights[weights < _NEGLIGIBLE_WEIGHT] = 0
    return weights / weights.sum()
