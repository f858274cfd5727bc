"""The networks and their training."""

import numba
import numpy as np
import pytest

from boxwise.runtime.learned.network import Network, contributions, forward
from boxwise.training.learned.descent import Descent, Samples
from boxwise.training.recipe import Shrinkage


@numba.njit
def outputs_of(network, inputs, kinds):
    hidden = np.empty((len(kinds), network.hidden_weights.shape[1]), np.float32)
    outputs = np.empty((len(kinds), network.output_weights.shape[1]), np.float32)
    forward(network, inputs, kinds, hidden, outputs)
    return outputs


def test_the_network_is_two_matrix_products_and_its_shares_add_up():
    rng = np.random.default_rng(0)
    network = Network(
        *(rng.normal(size=shape).astype("f4") for shape in [(3, 24), (24, 16), (5, 16), (16, 16), (5, 16), (5, 16)])
    )
    inputs, kinds, terms = rng.normal(size=(24, 40)).astype("f4"), rng.integers(0, 5, 40), rng.normal(size=16)
    hidden = (inputs.T @ network.hidden_weights + network.hidden_offsets[kinds]).clip(0) * network.shares[kinds]
    expected = hidden @ network.output_weights + network.output_offsets[kinds]
    np.testing.assert_allclose(outputs_of(network, inputs, kinds), expected, atol=1e-4)
    usual, shares = contributions(network, inputs[:, 0], kinds[0], terms)
    assert usual + shares.sum() == pytest.approx(expected[0] @ terms, abs=1e-3)


@pytest.mark.parametrize("logistic", [False, True])
def test_descent_learns_a_bent_function_with_offsets_by_kind(logistic):
    rng = np.random.default_rng(0)
    inputs, terms = rng.normal(3, 2, (8192, 8)).astype("f4"), rng.normal(size=(8192, 16)).astype("f4")
    kinds = rng.integers(0, 2, 8192)
    truth = abs(inputs[:, 0] - 3) / 2 * terms[:, 0] + kinds * terms[:, 1]
    given = rng.normal(size=8192).astype("f4")
    targets = (1 / (1 + np.exp(-truth - given)) if logistic else truth + given).astype("f4")
    samples = Samples(inputs, terms, kinds, targets, np.ones(8192, np.float32), given)
    descent = Descent(samples, 2, Shrinkage(16, 0.1, 0.1, 0.1), seed=0)
    descent.train(samples, logistic, 60, 0.01)
    predictions = (outputs_of(descent.network(), inputs.T.copy(), kinds) * terms).sum(1)
    assert abs(predictions - truth).mean() < 0.03


def test_each_kind_gets_the_start_and_its_own_share_of_a_change():
    rng = np.random.default_rng(0)
    inputs, kinds = rng.normal(size=(8, 40)).astype("f4"), np.arange(40) % 3
    linear, leanings, centre = rng.normal(size=16).astype("f4"), rng.normal(0, 0.2, 8), rng.normal(size=8)
    start = Network.linear(8, 3, linear).leaning(leanings, centre)
    shapes = (3, 8), (8, 32), (3, 32), (32, 16), (3, 16)
    change = Network(*(rng.normal(size=shape).astype("f4") for shape in shapes), np.ones((3, 32), "f4"))
    change.output_weights[0], shares = 0, np.array([0, 0.3, 1])
    expected = np.tile(linear, (40, 1))
    expected[:, 0] += (inputs.T - centre) @ leanings
    np.testing.assert_allclose(start.predictions(inputs.T, np.ones((40, 16))), expected.sum(axis=1), atol=1e-4)
    expected += shares[kinds, None] * outputs_of(change, inputs, kinds)
    np.testing.assert_allclose(outputs_of(start.plus(change, shares), inputs, kinds), expected, atol=1e-4)
