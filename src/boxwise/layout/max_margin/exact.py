"""Exact search, the judge of the others, and the max-marginals that it gives."""

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._support.errors import BoxwiseError
from boxwise.layout.max_margin.energy import Energy
from boxwise.layout.max_margin.relaxations import Labelling

# Enumeration is the quicker way until it has to try about this many partial labellings.
_MOST_BRANCHES = 2_000_000


def exact(energy: Energy) -> Labelling:
    """Return a best labelling: by enumeration where that ends soon, else by an integer programme."""
    chosen = np.empty(len(energy), bool)
    if not _enumerate(energy.local, energy.pair, _MOST_BRANCHES, chosen)[1]:
        promising, chosen = energy.promising(), np.zeros(len(energy), bool)
        chosen[promising] = integer_programme(energy.take(promising)).chosen
    return Labelling(chosen, energy.score(chosen))


def max_marginals(energy: Energy) -> tuple[np.ndarray, bool]:
    """Return each choice's log-odds: the best score with it on, less the best score with it off.

    Also return whether every search ran to its end. Where one did not, the best labelling that it met stands in.
    """
    log_odds = np.empty(len(energy))
    return log_odds, _flip_each(energy.local, energy.pair, _MOST_BRANCHES // max(len(energy), 1), log_odds)


def integer_programme(energy: Energy) -> Labelling:
    """Return a best labelling by SciPy's `milp`, with one more variable for the product of each linked pair."""
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import eye_array, vstack

    if not len(energy):
        return Labelling(np.zeros(0, bool), 0.0)
    first, second = np.nonzero(np.triu(energy.pair))
    gains = np.concatenate([energy.local, energy.pair[first, second]])
    variables = eye_array(len(gains), format="csr")
    one, other, both = variables[first], variables[second], variables[len(energy) :]
    # A reward needs both choices on; a penalty is due once both are.
    rewarded = energy.pair[first, second] > 0
    rows = vstack([(both - one)[rewarded], (both - other)[rewarded], (one + other - both)[~rewarded]])
    limits = np.repeat([0, 1], [2 * rewarded.sum(), (~rewarded).sum()])
    result = milp(
        -gains,
        integrality=np.arange(len(gains)) < len(energy),
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(rows, ub=limits),
        options={"mip_rel_gap": 0},
    )
    if not result.success:
        raise BoxwiseError(f"Exact search failed ({result.message}). Use fewer candidates.")
    chosen = result.x[: len(energy)] > 0.5
    return Labelling(chosen, energy.score(chosen))


@kernel
def _flip_each(local: np.ndarray, pair: np.ndarray, most_branches: int, log_odds: np.ndarray) -> bool:
    count = len(local)
    best, other, given = np.empty(count, np.bool_), np.empty(count, np.bool_), np.empty(count)
    top, finished = _enumerate(local, pair, most_branches * count + 1, best)
    for choice in range(count):
        for at in range(count):
            given[at] = local[at] if best[choice] else local[at] + pair[choice, at]
        given[choice] = -np.inf
        rest, done = _enumerate(given, pair, most_branches, other)
        log_odds[choice] = top - rest if best[choice] else local[choice] + rest - top
        finished &= done
    return finished


@kernel
def _enumerate(local: np.ndarray, pair: np.ndarray, most_branches: int, best: np.ndarray) -> tuple[float, bool]:
    """Write a best labelling to `best`, skipping the branches that cannot hold one.

    Return its score, and whether the search ran to its end.
    """
    count = len(local)
    # Row d describes the branch in which d choices are on: the open choices, what each would gain, and the score.
    opened, gains = np.empty((count + 1, count), np.int64), np.empty((count + 1, count))
    sizes, scores, path = np.empty(count + 1, np.int64), np.empty(count + 1), np.empty(count + 1, np.int64)
    for choice in range(count):
        opened[0, choice], gains[0, choice], best[choice] = choice, local[choice], False
    sizes[0], scores[0], depth, record = count, 0.0, 0, 0.0
    for _ in range(most_branches):
        size, ceiling, top, top_hope, at = sizes[depth], scores[depth], 0, -np.inf, 0
        while at < size:
            support, gain = 0.0, gains[depth, at]
            for other in range(size):
                support += max(pair[opened[depth, at], opened[depth, other]], 0.0)
            if gain + support <= 0:
                size -= 1
                opened[depth, at], gains[depth, at] = opened[depth, size], gains[depth, size]
                continue
            ceiling += max(gain + support / 2, 0.0)
            if gain + support / 2 > top_hope:
                top, top_hope = at, gain + support / 2
            at += 1
        if ceiling <= record or not size:
            depth -= 1
            if depth < 0:
                return record, True
            continue
        # This row goes on to the branch with the top choice off, after the next row has tried it on.
        path[depth], scores[depth + 1] = opened[depth, top], scores[depth] + gains[depth, top]
        sizes[depth] = sizes[depth + 1] = size = size - 1
        opened[depth, top], gains[depth, top] = opened[depth, size], gains[depth, size]
        for at in range(size):
            opened[depth + 1, at] = opened[depth, at]
            gains[depth + 1, at] = gains[depth, at] + pair[path[depth], opened[depth, at]]
        depth += 1
        if scores[depth] > record:
            record = scores[depth]
            for choice in range(count):
                best[choice] = False
            for at in range(depth):
                best[path[at]] = True
    return record, False
