"""How far to move each edge: a learned mix of its terms. One network serves all four edges."""

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise.layout.learned.network import Network, outputs_of


@inlined
def _mix(moves: np.ndarray, mix: np.ndarray, inputs: np.ndarray, kinds: np.ndarray) -> None:
    for edge in range(4):
        for slot in range(len(kinds)):
            column, move = np.uint64(edge * len(kinds) + slot), np.float32(0)
            # The terms are the first inputs. Outputs past them are padding, and 0.
            for term in range(min(mix.shape[1], len(inputs))):
                move += mix[column, np.uint64(term)] * inputs[np.uint64(term), column]
            moves[edge, slot] = move if kinds[slot] >= 0 else 0


@step
def edge_moves(refiner: Network, inputs: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Return a row of moves for each edge. A candidate of kind −1 stays as it is."""
    edge_kinds, moves = np.empty(4 * len(kinds), np.int64), np.empty((4, len(kinds)), np.float32)
    for edge in range(4):
        for slot in range(len(kinds)):
            edge_kinds[edge * len(kinds) + slot] = 4 * kinds[slot] + edge
    _mix(moves, outputs_of(refiner, inputs, edge_kinds), inputs, kinds)
    return moves
