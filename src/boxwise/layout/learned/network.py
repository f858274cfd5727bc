"""A network with one hidden layer, whose outputs are the weights of a linear model.

The prediction for a sample is Σ outputs × terms. The last hidden unit is always 1, so its row of the
output weights is a plain linear model, which the other units correct. Each kind of sample (a class,
or one edge of a class) adds its own offsets to both layers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.lanes import WIDTH, load, multiply_add, store
from boxwise._support.archive import Archive

BLOCK = 2 * WIDTH
_NO_LIMIT = 1e30


class Network(NamedTuple):
    """All arrays are float32, and units and terms are padded to multiples of 16."""

    # The mean of each input, then its lowest and highest value in training. Nothing is learned past those.
    ranges: np.ndarray  # (3, inputs)
    hidden_weights: np.ndarray  # (inputs, units)
    hidden_offsets: np.ndarray  # (kinds, units)
    output_weights: np.ndarray  # (units, terms)
    output_offsets: np.ndarray  # (kinds, terms)

    @classmethod
    def linear(cls, inputs: int, kinds: int, weights: np.ndarray) -> "Network":
        """Return the network whose outputs are always `weights`."""
        weights = in_blocks(weights)
        shapes = (3, inputs), (inputs, BLOCK), (kinds, BLOCK), (BLOCK, len(weights)), (kinds, len(weights))
        network = cls(*(np.zeros(shape, np.float32) for shape in shapes))
        network.hidden_offsets[:, -1], network.output_weights[-1] = 1, weights
        network.ranges[1:] = [[-_NO_LIMIT], [_NO_LIMIT]]
        return network

    def arrays(self, name: str, terms: int) -> dict[str, np.ndarray]:
        unpadded = *self[:3], self.output_weights[:, :terms], self.output_offsets[:, :terms]
        return {f"{name}_{field}": array for field, array in zip(self._fields, unpadded, strict=True)}

    @classmethod
    def from_archive(cls, archive: Archive, name: str, kinds: int, saved: Sequence, wanted: Sequence) -> "Network":
        """`saved` and `wanted` name the inputs and the terms. Those that the file lacks get no weight."""
        inputs, terms = map(len, saved)
        units = archive.array(f"{name}_hidden_weights", np.float32, inputs, None).shape[1]
        if units % BLOCK:
            raise ValueError(f"the {name} has {units} hidden units")
        shapes = (3, inputs), (inputs, units), (kinds, units), (units, terms), (kinds, terms)
        fields = zip(cls._fields, shapes, strict=True)
        network = cls(*(archive.array(f"{name}_{field}", np.float32, *shape) for field, shape in fields))
        ranges, hidden = (_gathered(part, saved[0], wanted[0]) for part in (network.ranges, network.hidden_weights.T))
        outputs = (in_blocks(_gathered(part, saved[1], wanted[1])) for part in network[3:])
        return cls(ranges, hidden.T.copy(), network.hidden_offsets, *outputs)


def _gathered(columns: np.ndarray, saved: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    if unknown := set(saved) - set(wanted):
        raise ValueError(f"it weighs {min(unknown)!r}, which needs a newer boxwise")
    result = np.zeros((len(columns), len(wanted)), np.float32)
    result[:, [wanted.index(name) for name in saved]] = columns
    return result


def in_blocks(terms: np.ndarray) -> np.ndarray:
    """Pad the last axis with zeros to a multiple of 16."""
    return np.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % BLOCK)])


@inlined
def add_product(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """Add `a @ b` to `out`, four rows by sixteen columns at a time. At these sizes BLAS costs more to call."""
    for row in range(0, out.shape[0], 4):
        for left in range(0, out.shape[1], BLOCK):
            right = left + WIDTH
            s0, s1 = load(out, row, left), load(out, row, right)
            s2, s3 = load(out, row + 1, left), load(out, row + 1, right)
            s4, s5 = load(out, row + 2, left), load(out, row + 2, right)
            s6, s7 = load(out, row + 3, left), load(out, row + 3, right)
            for inner in range(b.shape[0]):
                # Unsigned indices spare the checks for negative ones.
                k, first, second = np.uint64(inner), load(b, inner, left), load(b, inner, right)
                a0, a1 = a[np.uint64(row), k], a[np.uint64(row + 1), k]
                a2, a3 = a[np.uint64(row + 2), k], a[np.uint64(row + 3), k]
                s0, s1 = multiply_add(a0, first, s0), multiply_add(a0, second, s1)
                s2, s3 = multiply_add(a1, first, s2), multiply_add(a1, second, s3)
                s4, s5 = multiply_add(a2, first, s4), multiply_add(a2, second, s5)
                s6, s7 = multiply_add(a3, first, s6), multiply_add(a3, second, s7)
            sums = s0, s1, s2, s3, s4, s5, s6, s7
            for at in range(8):
                store(out, row + at // 2, left + at % 2 * WIDTH, sums[at])


@inlined
def _keep_in_range(network: Network, inputs: np.ndarray) -> None:
    for row in range(inputs.shape[0]):
        low, high = network.ranges[1, row], network.ranges[2, row]
        for at in range(0, inputs.shape[1], WIDTH):
            store(inputs, row, at, min(max(load(inputs, row, at), low), high))


@inlined
def forward(network: Network, inputs: np.ndarray, kinds: np.ndarray, hidden: np.ndarray, outputs: np.ndarray) -> None:
    """Fill `hidden` and `outputs`, a row for each sample, from `inputs`, which has a column for each."""
    for sample in range(len(hidden)):
        kind = max(kinds[sample], 0)
        for at in range(0, hidden.shape[1], WIDTH):
            store(hidden, sample, at, load(network.hidden_offsets, kind, at))
        for at in range(0, outputs.shape[1], WIDTH):
            store(outputs, sample, at, load(network.output_offsets, kind, at))
    add_product(hidden, inputs.T, network.hidden_weights)
    for sample in range(len(hidden)):
        for at in range(0, hidden.shape[1], WIDTH):
            store(hidden, sample, at, max(load(hidden, sample, at), 0.0))
    add_product(outputs, hidden, network.output_weights)


@step
def outputs_of(network: Network, inputs: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Bring `inputs` into the range of training, and return a row of outputs for each of their columns."""
    units, terms = network.output_weights.shape
    outputs = np.empty((len(kinds), terms), np.float32)
    _keep_in_range(network, inputs)
    forward(network, inputs, kinds, np.empty((len(kinds), units), np.float32), outputs)
    return outputs


def contributions(network: Network, inputs: np.ndarray, kind: int, terms: np.ndarray) -> tuple[float, np.ndarray]:
    """Split one prediction into that for mean inputs, and a share for each input.

    Each hidden unit's change from the mean is shared out as its weighted inputs changed.
    """
    pushes = (inputs - network.ranges[0])[:, None] * network.hidden_weights.astype(np.float64)
    usual = network.ranges[0] @ network.hidden_weights.astype(np.float64) + network.hidden_offsets[kind]
    push = pushes.sum(axis=0)
    passed = np.divide((usual + push).clip(0) - usual.clip(0), push, out=np.zeros_like(push), where=push != 0)
    terms = in_blocks(terms)
    worth = network.output_weights @ terms
    return float(usual.clip(0) @ worth + network.output_offsets[kind] @ terms), pushes @ (passed * worth)
