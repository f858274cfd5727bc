"""Approximate searches to set beside the greedy one: belief propagation, TRW-S and QPBO.

With yes-or-no choices, a message is one number: how much more the sender can gain if the receiver is on than if it
is off. `inbox[i, j]` is the message from j to i.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, kernel
from boxwise.layout.max_margin.energy import Energy

_SETTLED = 1e-7
_DAMPING = 0.5
# SciPy's maximum flow takes 32-bit integers.
_TOTAL_CAPACITY = 2**30


class Labelling(NamedTuple):
    """A mask of choices, and a score that no labelling exceeds. Where the mask reaches it, the mask is optimal."""

    chosen: np.ndarray
    bound: float = inf


def belief_propagation(energy: Energy, sweeps: int = 100) -> Labelling:
    """Search by damped max-product loopy belief propagation, which is exact on trees and proves nothing."""
    inbox = np.zeros_like(energy.pair)
    _pass_messages(energy.local, energy.pair, np.ones(len(energy)), _DAMPING, sweeps, inbox)
    return Labelling(_decode(energy, inbox))


def trw_s(energy: Energy, sweeps: int = 100) -> Labelling:
    """Search by Kolmogorov's sequential tree-reweighted message passing."""
    linked, inbox = energy.pair != 0, np.zeros_like(energy.pair)
    # The trees are chains that run through the choices in order.
    earlier, later = np.tril(linked).sum(axis=1), np.triu(linked).sum(axis=1)
    shares = 1 / np.maximum(np.maximum(earlier, later), 1)
    _pass_messages(energy.local, energy.pair, shares, 0.0, sweeps, inbox)
    # Any split of the score into terms bounds it by the sum of their maxima. Here each link takes a share of the
    # belief of its later choice, from which the last, backward, half-sweep sent its message.
    beliefs = energy.local + inbox.sum(axis=1)
    sender, receiver = (shares * beliefs)[:, None] - inbox, -inbox.T
    links = np.maximum(np.maximum(sender, receiver), sender + receiver + energy.pair).clip(0)
    bound = links[np.tril(linked)].sum() + ((1 - shares * earlier) * beliefs).clip(0).sum()
    return Labelling(_decode(energy, inbox), float(bound))


def qpbo(energy: Energy) -> Labelling:
    """Search by roof duality: one minimum cut in a graph with a node for each choice and one for its opposite.

    The cut settles some choices as a best labelling has them. The others are then taken in turn, where they gain.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    count = len(energy)
    source, sink, on, off = 2 * count, 2 * count + 1, slice(count), slice(count, 2 * count)
    # On the source's side lie the nodes that are true. A reward for a pair is paid to each of its choices by
    # half, and taken back from one that is on alone.
    reward, penalty = energy.pair.clip(0), (-energy.pair).clip(0)
    local = energy.local + reward.sum(axis=1) / 2
    costs = np.zeros((sink + 1, sink + 1))
    costs[on, on] = costs[off, off] = reward / 2
    costs[on, off] = penalty
    costs[source, on] = costs[off, sink] = local.clip(0)
    costs[on, sink] = costs[source, off] = (-local).clip(0)
    unit = max(costs[source].sum(), costs.max(), 1e-30) / _TOTAL_CAPACITY
    # Rounding down can only lower the cut, so the bound stays true.
    capacities = csr_array((costs / unit).astype(np.int32))
    flow = maximum_flow(capacities, source, sink)
    reached = np.zeros(sink + 1, bool)
    reached[breadth_first_order(capacities - flow.flow > 0, source, return_predecessors=False)] = True
    chosen, unsettled = reached[on] & ~reached[off], np.flatnonzero(reached[on] == reached[off])
    rest = Energy(energy.local + energy.pair @ chosen, energy.pair).take(unsettled)
    chosen[unsettled] = _decode(rest, np.zeros_like(rest.pair))
    return Labelling(chosen, float(local.clip(0).sum() - flow.flow_value * unit / 2))


def _decode(energy: Energy, inbox: np.ndarray) -> np.ndarray:
    """Fix the choices in order of belief, each given those fixed before it and the messages of the others."""
    beliefs, chosen = energy.local + inbox.sum(axis=1), np.zeros(len(energy), bool)
    _fix_in_turn(energy.pair, inbox, np.argsort(-beliefs, kind="stable"), beliefs, chosen)
    return chosen


@kernel
def _fix_in_turn(
    pair: np.ndarray, inbox: np.ndarray, order: np.ndarray, beliefs: np.ndarray, chosen: np.ndarray
) -> None:
    for choice in order:
        chosen[choice] = beliefs[choice] > 0
        for other in range(len(order)):
            beliefs[other] += chosen[choice] * pair[choice, other] - inbox[other, choice]


@kernel
def _pass_messages(
    local: np.ndarray, pair: np.ndarray, shares: np.ndarray, damping: float, sweeps: int, inbox: np.ndarray
) -> None:
    """Send messages to later choices on the way forward, and to earlier ones on the way back, until they settle."""
    count = len(local)
    for _ in range(sweeps):
        change = 0.0
        for sender in range(count):
            change = max(change, _send(local, pair, shares, damping, inbox, sender, sender + 1, count))
        for sender in range(count - 1, -1, -1):
            change = max(change, _send(local, pair, shares, damping, inbox, sender, 0, sender))
        if change < _SETTLED:
            return


@inlined
def _send(
    local: np.ndarray,
    pair: np.ndarray,
    shares: np.ndarray,
    damping: float,
    inbox: np.ndarray,
    sender: int,
    first: int,
    stop: int,
) -> float:
    belief, change = local[sender], 0.0
    for other in range(len(local)):
        belief += inbox[sender, other]
    for receiver in range(first, stop):
        own = shares[sender] * belief - inbox[sender, receiver]
        shift = max(own + pair[sender, receiver], 0.0) - max(own, 0.0) - inbox[receiver, sender]
        inbox[receiver, sender] += (1 - damping) * shift
        change = max(change, abs(shift))
    return change
