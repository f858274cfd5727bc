"""Fitting a `Network` with Adam, to what a given prediction leaves over, under a prior that pulls it to zero."""

import math
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, kernel, step
from boxwise._jit.lanes import WIDTH, load, splat, sqrt, store, total, where
from boxwise.runtime.learned.network import Network, add_product, add_transposed_product, forward, in_blocks
from boxwise.training.recipe import Shrinkage

_BATCH = 256
_FEWEST_STEPS, _MOST_STEPS = 300, 6000
_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.99
# The robust loss is quadratic within the first of these errors, linear beyond, and flattens past the second.
_EXACT_ERROR, _GROSS_ERROR = 0.03, 3.0
# The slabs of a parameter's array.
_VALUE, _GRADIENT, _MEAN, _SQUARE, _PRIOR, _PULL = range(6)


class Samples(NamedTuple):
    """Training data, with a row for each sample."""

    inputs: np.ndarray
    terms: np.ndarray
    kinds: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    # What is predicted without the network.
    offsets: np.ndarray

    def take(self, rows: np.ndarray) -> "Samples":
        return Samples(*(column[rows] for column in self))


class Descent:
    """A network in training. It can go on with new samples, which the first ones' scaling then serves."""

    def __init__(self, first: Samples, kind_count: int, shrinkage: Shrinkage, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        inputs, units = first.inputs.shape[1], shrinkage.units
        some = first.inputs[:: len(first.inputs) // 20_000 + 1]
        self._ranges = np.array([some.mean(axis=0, dtype=np.float64), first.inputs.min(0), first.inputs.max(0)], "f4")
        # A small floor keeps an input that barely varies from being blown up into noise.
        self._scales = 1 / np.maximum(some.std(axis=0), 0.02)
        # One more input, always 1, carries the hidden units' biases.
        self._rows, terms = inputs + WIDTH - inputs % WIDTH, in_blocks(first.terms[:1]).size
        shapes = (self._rows, units), (kind_count, units), (units, terms), (kind_count, terms)
        self._parameters = tuple(np.zeros((6, *shape), np.float32) for shape in shapes)
        hidden, hidden_offsets, output, output_offsets = self._parameters
        # The first unit stays 0, to leave room for `Network.plus`.
        hidden[_VALUE, : inputs + 1, 1:-1] = self._rng.normal(0, 0.7 / math.sqrt(inputs), (inputs + 1, units - 2))
        hidden[[_VALUE, _PRIOR], inputs, -1] = 1
        hidden[_PULL], output[_PULL], output[_PULL, -1] = shrinkage.hidden, shrinkage.hidden, shrinkage.linear
        hidden[_PULL, inputs] = shrinkage.linear
        hidden_offsets[_PULL] = output_offsets[_PULL] = shrinkage.per_kind

    def train(self, samples: Samples, logistic: bool, epochs: int, rate: float) -> None:
        """Lower the logistic loss, or else a robust absolute error. The rate falls to zero on the way."""
        count, width = len(samples.targets), samples.inputs.shape[1]
        batches = -(-count // _BATCH)
        order = np.resize(self._rng.permutation(count), batches * _BATCH)
        shuffled = samples.take(order)
        shuffled.weights[count:] = 0
        inputs = np.zeros((batches, self._rows, _BATCH), np.float32)
        inputs[:, :width] = shuffled.inputs.reshape(batches, _BATCH, width).transpose(0, 2, 1)
        inputs[:, :width] -= self._ranges[0, :, None]
        inputs[:, :width] *= self._scales[:, None]
        inputs[:, width] = 1
        steps = min(max(epochs * batches, _FEWEST_STEPS), _MOST_STEPS)
        schedule = np.concatenate([self._rng.permutation(batches) for _ in range(-(-steps // batches))])[:steps]
        _descend(
            self._parameters,
            np.ones_like(self._parameters[1][_VALUE]),
            shuffled._replace(inputs=inputs, terms=in_blocks(shuffled.terms)),
            schedule,
            logistic,
            rate,
        )

    def network(self) -> Network:
        """Return the network as it stands, for unscaled inputs."""
        hidden, hidden_offsets, output, output_offsets = (part[_VALUE].copy() for part in self._parameters)
        inputs = len(self._scales)
        weights = hidden[:inputs] * self._scales[:, None]
        offsets = hidden_offsets + hidden[inputs] - (self._ranges[0, :, None] * weights).sum(axis=0)
        return Network(self._ranges, weights, offsets, output, output_offsets, np.ones_like(offsets))


@step
def _adam_step(parameter: np.ndarray, rate: float, prior_share: float) -> None:
    slabs = parameter.reshape(len(parameter), -1)
    for at in range(0, slabs.shape[1], WIDTH):
        value = load(slabs, _VALUE, at)
        pull = load(slabs, _PULL, at) * prior_share
        gradient = load(slabs, _GRADIENT, at) + pull * (value - load(slabs, _PRIOR, at))
        mean = _MOMENTUM * load(slabs, _MEAN, at) + (1 - _MOMENTUM) * gradient
        square = _SQUARE_MOMENTUM * load(slabs, _SQUARE, at) + (1 - _SQUARE_MOMENTUM) * gradient * gradient + 1e-20
        value -= rate * mean / (sqrt(square) + 1e-4)
        # Numbers that decay into the subnormal range would slow every later step.
        store(slabs, _VALUE, at, where(abs(value) < 1e-8, 0.0, value))
        store(slabs, _MEAN, at, where(abs(mean) < 1e-15, 0.0, mean))
        store(slabs, _SQUARE, at, square)
        store(slabs, _GRADIENT, at, 0.0)


@inlined
def _slope(prediction: float, target: float, logistic: bool) -> float:
    """Return the derivative of the loss by the prediction."""
    if logistic:
        return 1 / (1 + math.exp(-min(max(prediction, -20.0), 20.0))) - target
    error = prediction - target
    return error / (max(abs(error), _EXACT_ERROR) * (1 + abs(error) / _GROSS_ERROR))


@kernel
def _descend(
    parameters: tuple, shares: np.ndarray, samples: Samples, schedule: np.ndarray, logistic: bool, rate: float
) -> None:
    """Take one step for each batch in `schedule`. `samples.inputs` has the shape (batches, inputs, batch size)."""
    first, first_offsets, second, second_offsets = parameters
    values = first[_VALUE]
    network = Network(values, values, first_offsets[_VALUE], second[_VALUE], second_offsets[_VALUE], shares)
    first_gradient, second_gradient = first[_GRADIENT], second[_GRADIENT]
    first_offset_gradient, second_offset_gradient = first_offsets[_GRADIENT], second_offsets[_GRADIENT]
    units, terms = second.shape[1:]
    hidden, hidden_slopes = np.empty((_BATCH, units), np.float32), np.empty((_BATCH, units), np.float32)
    outputs, back = np.empty((_BATCH, terms), np.float32), np.empty((terms, units), np.float32)
    for number, batch in enumerate(schedule):
        start, inputs = batch * _BATCH, samples.inputs[batch]
        kinds = samples.kinds[start : start + _BATCH]
        forward(network, inputs, kinds, hidden, outputs)
        for sample in range(_BATCH):
            row, products = start + sample, splat(0.0)
            for at in range(0, terms, WIDTH):
                products += load(outputs, sample, at) * load(samples.terms, row, at)
            slope = samples.weights[row] * _slope(
                samples.offsets[row] + total(products), samples.targets[row], logistic
            )
            for at in range(0, terms, WIDTH):
                slopes = slope * load(samples.terms, row, at)
                store(outputs, sample, at, slopes)
                store(
                    second_offset_gradient, kinds[sample], at, load(second_offset_gradient, kinds[sample], at) + slopes
                )
            for at in range(0, units, WIDTH):
                store(hidden_slopes, sample, at, 0.0)
        add_transposed_product(second_gradient, hidden, outputs)
        for term in range(terms):
            for unit in range(units):
                # The last unit stays 1.
                back[term, unit] = second[_VALUE, unit, term] * (unit < units - 1)
        add_product(hidden_slopes, outputs, back)
        for sample in range(_BATCH):
            for at in range(0, units, WIDTH):
                slopes = where(load(hidden, sample, at) > 0.0, load(hidden_slopes, sample, at), 0.0)
                store(hidden_slopes, sample, at, slopes)
                store(first_offset_gradient, kinds[sample], at, load(first_offset_gradient, kinds[sample], at) + slopes)
        add_product(first_gradient, inputs, hidden_slopes)
        now = rate * min((number + 1) / 30, 1.0) * (1 - number / len(schedule))
        for parameter in parameters:
            _adam_step(parameter, now, 1 / len(samples.inputs))
