"""A network with one hidden layer, whose outputs are the weights of a linear model.

The prediction for a sample is Σ outputs × terms. The last hidden unit is always 1, so its row of the
output weights is a plain linear model, which the other units correct. Each kind of sample (a class,
or one edge of a class) adds its own offsets to both layers, and takes its own share of each hidden unit.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.lanes import WIDTH, fold, load, multiply_add, store
from boxwise._jit.values import LaneTable, Number, formula
from boxwise._jit.workspace import Workspace, empty, release, used
from boxwise._support.archive import Archive

BLOCK = 2 * WIDTH
_NO_LIMIT = 1e30
# With this offset a unit stays above zero, where it is linear.
_ALWAYS_ON = 8.0


class Network(NamedTuple):
    """All arrays are float32, and units and terms are padded to multiples of 16."""

    # The mean of each input, then its lowest and highest value in training. Nothing is learned past those.
    ranges: np.ndarray  # (3, inputs)
    hidden_weights: np.ndarray  # (inputs, units)
    hidden_offsets: np.ndarray  # (kinds, units)
    output_weights: np.ndarray  # (units, terms)
    output_offsets: np.ndarray  # (kinds, terms)
    shares: np.ndarray  # (kinds, units)

    @classmethod
    def linear(cls, inputs: int, kinds: int, weights: np.ndarray) -> "Network":
        """Return the network whose outputs are always `weights`."""
        weights = in_blocks(weights)
        shapes = (3, inputs), (inputs, BLOCK), (kinds, BLOCK), (BLOCK, len(weights)), (kinds, len(weights))
        network = cls._make([*(np.zeros(shape, np.float32) for shape in shapes), np.ones((kinds, BLOCK), np.float32)])
        network.hidden_offsets[:, -1], network.output_weights[-1] = 1, weights
        network.ranges[1:] = [[-_NO_LIMIT], [_NO_LIMIT]]
        return network

    def leaning(self, weights: np.ndarray, centre: np.ndarray) -> "Network":
        """Add to a linear network's first output a weighted sum of the inputs less `centre`, in the first unit."""
        network = deepcopy(self)
        network.hidden_weights[:, 0], network.hidden_offsets[:, 0] = weights, _ALWAYS_ON - weights @ centre
        network.output_weights[0, 0] = 1
        network.output_weights[-1, 0] -= _ALWAYS_ON
        return network

    def plus(self, change: "Network", shares: np.ndarray) -> "Network":
        """Add to a linear or leaning network each kind's share of another, whose first unit is unused."""
        shares = shares.astype(np.float32)[:, None]
        total = deepcopy(change)
        total.hidden_weights[:, 0], total.hidden_offsets[:, 0] = self.hidden_weights[:, 0], self.hidden_offsets[:, 0]
        total.output_weights[0], total.shares[:, 1:] = self.output_weights[0], shares
        return total._replace(output_offsets=shares * change.output_offsets + self.output_weights[-1])

    def predictions(self, inputs: np.ndarray, terms: np.ndarray, kind: int = 0) -> np.ndarray:
        """Return one for each row, in a network whose kinds have equal shares."""
        hidden = np.maximum(inputs @ self.hidden_weights + self.hidden_offsets[kind], 0)
        outputs = hidden @ self.output_weights + self.output_offsets[kind]
        return np.einsum("ij,ij->i", outputs[:, : terms.shape[1]], terms)

    def scaled(self, share: float) -> "Network":
        factor = np.float32(share)
        return self._replace(output_weights=factor * self.output_weights, output_offsets=factor * self.output_offsets)

    def arrays(self, name: str, terms: int) -> dict[str, np.ndarray]:
        unpadded = *self[:3], self.output_weights[:, :terms], self.output_offsets[:, :terms], self.shares
        return {f"{name}_{field}": array for field, array in zip(self._fields, unpadded, strict=True)}

    @classmethod
    def from_archive(cls, archive: Archive, name: str, kinds: int, saved: Sequence, wanted: Sequence) -> "Network":
        """`saved` and `wanted` name the inputs and the terms. Those that the file lacks get no weight."""
        inputs, terms = map(len, saved)
        units = archive.array(f"{name}_hidden_weights", np.float32, inputs, None).shape[1]
        if units % BLOCK:
            raise ValueError(f"the {name} has {units} hidden units")
        shapes = (3, inputs), (inputs, units), (kinds, units), (units, terms), (kinds, terms), (kinds, units)
        # Formats 1 and 2 have one share for all kinds, in the weights.
        archive = replace(archive, arrays={f"{name}_shares": np.ones((kinds, units), np.float32), **archive.arrays})
        fields = zip(cls._fields, shapes, strict=True)
        network = cls(*(archive.array(f"{name}_{field}", np.float32, *shape) for field, shape in fields))
        ranges, hidden = (_gathered(part, saved[0], wanted[0]) for part in (network.ranges, network.hidden_weights.T))
        outputs = (in_blocks(_gathered(part, saved[1], wanted[1])) for part in network[3:5])
        return cls._make([ranges, hidden.T.copy(), network.hidden_offsets, *outputs, network.shares])


def _gathered(columns: np.ndarray, saved: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    if unknown := set(saved) - set(wanted):
        raise ValueError(f"it weighs {min(unknown)!r}, which needs a newer boxwise")
    result = np.zeros((len(columns), len(wanted)), np.float32)
    result[:, [wanted.index(name) for name in saved]] = columns
    return result


def in_blocks(terms: np.ndarray) -> np.ndarray:
    """Pad the last axis with zeros to a multiple of 16."""
    return np.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % BLOCK)])


def _adding_product(transposed: bool) -> Callable[..., None]:
    @formula
    def add_tile(out: LaneTable, a: LaneTable, b: LaneTable, row: Number, left: Number, depth: Number) -> None:
        def update(inner: Number, sums: list[Number]) -> list[Number]:
            weights = [a.item(inner, row + down) if transposed else a.item(row + down, inner) for down in range(4)]
            halves = [b[inner, left + across] for across in (0, WIDTH)]
            return [
                multiply_add(*factors, so_far) for factors, so_far in zip(product(weights, halves), sums, strict=True)
            ]

        places = [(row + down, left + across) for down in range(4) for across in (0, WIDTH)]
        for place, result in zip(places, fold(depth, [out[place] for place in places], update), strict=True):
            out[place] = result

    @inlined
    def add(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
        for row in range(0, out.shape[0], 4):
            for left in range(0, out.shape[1], BLOCK):
                add_tile(out, a, b, row, left, len(b))

    return add


# These add `a @ b` and `a.T @ b` to `out`, in tiles of 4 × 16. At these sizes BLAS costs more to call.
add_product, add_transposed_product = _adding_product(False), _adding_product(True)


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
    add_transposed_product(hidden, inputs, network.hidden_weights)
    for sample in range(len(hidden)):
        kind = max(kinds[sample], 0)
        for at in range(0, hidden.shape[1], WIDTH):
            store(hidden, sample, at, max(load(hidden, sample, at), 0.0) * load(network.shares, kind, at))
    add_product(outputs, hidden, network.output_weights)


@step
def outputs_of(work: Workspace, network: Network, inputs: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Bring `inputs` into the range of training, and return a row of outputs for each of their columns."""
    units, terms = network.output_weights.shape
    outputs = empty(work, (len(kinds), terms), np.float32)
    mark = used(work)
    _keep_in_range(network, inputs)
    forward(network, inputs, kinds, empty(work, (len(kinds), units), np.float32), outputs)
    release(work, mark)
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
    worth = network.shares[kind] * (network.output_weights @ terms)
    return float(usual.clip(0) @ worth + network.output_offsets[kind] @ terms), pushes @ (passed * worth)
