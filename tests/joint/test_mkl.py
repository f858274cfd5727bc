import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from boxwise import BoxwiseError
from boxwise.joint.kernels import NystromKernels, WholeKernels
from boxwise.joint.mkl import KernelLearner, learn_kernel_weights


def problem(rows, seed, linear=False):
    """Two kernels on features that tell the label, and a third on noise."""
    rng = np.random.default_rng(seed)
    signs = np.where(rng.random(rows) < 0.4, 1, -1)
    views = [rng.normal(shift * signs[:, None], 1, (rows, 2)) for shift in (0.8, 0.6, 0)]
    return [view @ view.T / 2 if linear else rbf_kernel(view, gamma=0.25) for view in views], signs


def optimum(kernels, signs, cost):
    """Solve the dual, a quadratically constrained program, with a general solver."""
    forms = [kernel * np.outer(signs, signs) for kernel in kernels]
    constraints = [{"type": "eq", "fun": lambda x: x[:-1] @ signs}] + [
        {"type": "ineq", "fun": lambda x, q=q: x[-1] - x[:-1] @ q @ x[:-1] / 2, "jac": lambda x, q=q: [*-q @ x[:-1], 1]}
        for q in forms
    ]
    bounds = [(0, cost)] * len(signs) + [(0, None)]
    start, options = np.zeros(len(bounds)), {"ftol": 1e-9, "maxiter": 1000}
    return -minimize(lambda x: x[-1] - x[:-1].sum(), start, bounds=bounds, constraints=constraints, options=options).fun


@pytest.mark.filterwarnings("error::boxwise.BoxwiseWarning")
@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("cost", [0.05, 1, 20])
@pytest.mark.parametrize("seed", range(3))
def test_the_solver_reaches_a_general_solvers_objective(seed, cost, linear):
    kernels, signs = problem(30, seed, linear)
    machine, best = learn_kernel_weights(kernels, signs, cost, gap=1e-4), optimum(kernels, signs, cost)
    assert machine.gap <= 1e-4
    assert machine.objective == pytest.approx(best, rel=1.2e-4)
    assert machine.weights.min() >= 0 and machine.weights.sum() == pytest.approx(1)


def test_the_gap_bounds_the_distance_from_the_optimum():
    kernels, signs = problem(30, 0)
    machine = learn_kernel_weights(kernels, signs, gap=0.3)
    assert 1e-3 < 1 - optimum(kernels, signs, 1) / machine.objective <= machine.gap <= 0.3


def test_a_noise_kernel_gets_a_weight_near_zero():
    weights = learn_kernel_weights(*problem(300, 0), cost=0.3).weights
    assert weights[2] < 0.01 and weights[:2].min() > 0.2


def test_the_working_set_gives_the_svm_of_all_rows():
    kernels, signs = problem(1300, 1)
    weights, costs = np.array([0.7, 0.3, 0]), np.where(np.arange(1300) % 10, 0.5, 0)
    machine = KernelLearner(WholeKernels.checked(kernels), signs > 0, costs, 1e-3).solve(weights)
    mixed, used = np.tensordot(weights, kernels, 1), costs > 0
    expected = SVC(C=0.5, kernel="precomputed").fit(mixed[used][:, used], signs[used]).decision_function(mixed[:, used])
    np.testing.assert_allclose(machine.margins, expected, atol=0.01)
    np.testing.assert_allclose(machine.decide(kernels), machine.margins, atol=1e-4)


def test_nystrom_features_come_close_to_whole_kernels():
    kernels, signs = problem(200, 2)
    landmarks = np.arange(0, 200, 3)
    columns = np.float32(kernels)[:, :, landmarks]
    near = NystromKernels.in_place_of(np.ascontiguousarray(columns).copy(), landmarks)
    machine, whole = KernelLearner(near, signs > 0, np.ones(200), 1e-3).learn(), learn_kernel_weights(kernels, signs)
    np.testing.assert_allclose(machine.weights, whole.weights, atol=0.05)
    parts = [columns[at] @ near.expansion(at, machine.support, machine.coefficients) for at in range(3)]
    np.testing.assert_allclose(machine.weights @ parts + machine.bias, machine.margins, atol=0.01)


@pytest.mark.parametrize(
    ("kernels", "labels", "cost"),
    [
        ([], [], 1),
        ([np.eye(2), np.eye(3)], [0, 1], 1),
        ([np.ones((2, 3))], [0, 1], 1),
        ([[[1, 0], [1, 1]]], [0, 1], 1),
        ([np.eye(2) * np.nan], [0, 1], 1),
        ([np.eye(2)], [1, 1], 1),
        ([np.eye(2)], [0, 1, 1], 1),
        ([np.eye(3)], [0, 1, 2], 1),
        ([np.eye(2)], [0, 1], 0),
    ],
)
def test_a_malformed_problem_is_refused(kernels, labels, cost):
    with pytest.raises(BoxwiseError):
        learn_kernel_weights(kernels, labels, cost)
