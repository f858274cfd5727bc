"""Moving each edge of each candidate by a learned mix of its neighbours' votes.

One network serves all four edges, whose offsets are signed outwards and measured in tenths of the side.
"""

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.lanes import WIDTH, load, log, splat, store, where
from boxwise.layout.learned import features as named
from boxwise.layout.learned.network import Network, forward, keep_in_range
from boxwise.layout.learned.votes import MAIN_VOTE, OTHER_CLASS_VOTE, VOTE_ROWS, VOTES, sides
from boxwise.ops.geometry import area
from boxwise.ops.spatial import Index, bound_leaves, boxes_from

# The rows of an edge's inputs. The first sixteen are also the terms that the network mixes into a move: the
# edge's votes, a constant, one pixel, the way to a near border, and some votes on the other edges.
_CONSTANT, _PIXEL, _TO_BORDER, _SLENDERNESS, _SIDEWAYS_VOTE, _OPPOSITE = range(VOTES, VOTES + 6)
_OPPOSITE_VOTES = (1, MAIN_VOTE)
EDGE_TERMS = _OPPOSITE + len(_OPPOSITE_VOTES)
_SPREAD, _GAP, _ALONG, _ACROSS, _IS_TOP, _IS_BOTTOM, _COPIES = range(EDGE_TERMS, EDGE_TERMS + 7)
_COPIED = (
    named.LOGIT,
    named.SIZE_KNOWN,
    named.FLOOR,
    named.MASS,
    named.MASS + 1,
    named.MASS + 2,
    named.BETTER_IOU,
    named.MASS_AROUND,
    named.MASS_INSIDE,
    named.OTHER_OVERLAPPING,
)
EDGE_INPUTS = _COPIES + len(_COPIED)
# Under half a side, so that no box turns inside out.
_LONGEST_MOVE = 4.0


@inlined
def _fill_edge_inputs(
    inputs: np.ndarray, cells: np.ndarray, evidence: np.ndarray, votes: np.ndarray, frame: tuple
) -> None:
    slots = cells.shape[1]
    for at in range(0, slots, WIDTH):
        box = boxes_from(cells, at)
        width, height = sides(box)
        gaps = box[0] / width, box[1] / height, (frame[0] - box[2]) / width, (frame[1] - box[3]) / height
        vote_size, other_size, widest = splat(0.0), splat(0.0), splat(-np.inf)
        for edge in range(4):
            column, upright = edge * slots + at, edge % 2
            for vote in range(VOTES):
                store(inputs, vote, column, load(votes, edge * VOTE_ROWS + vote, at))
            for row in range(len(_OPPOSITE_VOTES)):
                store(inputs, _OPPOSITE + row, column, load(votes, (edge ^ 2) * VOTE_ROWS + _OPPOSITE_VOTES[row], at))
            store(inputs, _SPREAD, column, load(votes, edge * VOTE_ROWS + VOTES, at))
            store(inputs, _SLENDERNESS, column, load(evidence, named.ASPECT, at) * (-0.5 if upright else 0.5))
            store(inputs, _CONSTANT, column, 1.0)
            # Conventions for pixels differ by a shift, which is inwards on one side and outwards on the other.
            store(inputs, _PIXEL, column, min(10.0 / (height if upright else width), 1.0) * (1 if edge > 1 else -1))
            store(inputs, _TO_BORDER, column, 10.0 * gaps[edge] * min(max(1.5 - 10.0 * abs(gaps[edge]), 0.0), 1.0))
            store(inputs, _GAP, column, log(min(max(gaps[edge], -0.005), 0.5) + 0.01))
            store(inputs, _ALONG, column, load(evidence, named.LOG_WIDTH + upright, at))
            store(inputs, _ACROSS, column, load(evidence, named.LOG_HEIGHT - upright, at))
            store(inputs, _IS_TOP, column, np.float32(edge == 1))
            store(inputs, _IS_BOTTOM, column, np.float32(edge == 3))
            sideways = (1 - upright) * VOTE_ROWS + MAIN_VOTE
            store(inputs, _SIDEWAYS_VOTE, column, load(votes, sideways, at) + load(votes, sideways + 2 * VOTE_ROWS, at))
            for row in range(len(_COPIED)):
                store(inputs, _COPIES + row, column, load(evidence, _COPIED[row], at))
            vote_size += abs(load(votes, edge * VOTE_ROWS + MAIN_VOTE, at))
            other_size += abs(load(votes, edge * VOTE_ROWS + OTHER_CLASS_VOTE, at))
            widest = max(widest, load(votes, edge * VOTE_ROWS + VOTES, at))
        store(evidence, named.OTHER_VOTE_SIZE, at, log(other_size + 0.1))
        store(evidence, named.WIDEST_SPREAD, at, widest)
        store(evidence, named.VOTE_SIZE, at, log(vote_size + 0.1))


@inlined
def _move_edges(cells: np.ndarray, evidence: np.ndarray, moves: np.ndarray, frame: tuple) -> None:
    right, bottom, known = frame[:3]
    for at in range(0, cells.shape[1], WIDTH):
        box = boxes_from(cells, at)
        width, height = sides(box)
        sound, size, growth = area(box) > 0.0, splat(0.0), splat(0.0)
        for edge in range(4):
            move = where(sound, min(max(load(moves, edge, at), -_LONGEST_MOVE), _LONGEST_MOVE), 0.0)
            size, growth = size + abs(move), growth + move
            moved = box[edge] + move * (height if edge % 2 else width) * (0.1 if edge > 1 else -0.1)
            # No edge moves out of the image, or further out than it was.
            if edge < 2:
                moved = max(moved, min(box[edge], 0.0))
            elif known:
                moved = min(moved, max(box[edge], bottom if edge % 2 else right))
            store(cells, edge, at, moved)
        width, height = sides(boxes_from(cells, at))
        store(evidence, named.REFINED_ASPECT, at, abs(min(max(log(width / height), -3.0), 3.0)))
        store(evidence, named.REFINEMENT, at, log(size + 0.2))
        store(evidence, named.GROWTH, at, growth)


@step
def edge_inputs(candidates: Index, evidence: np.ndarray, votes: np.ndarray, frame: tuple) -> np.ndarray:
    """Return the refiner's inputs: all candidates' left edges, then the top, right and bottom ones."""
    inputs = np.empty((EDGE_INPUTS, 4 * candidates.cells.shape[1]), np.float32)
    _fill_edge_inputs(inputs, candidates.cells, evidence, votes, frame)
    return inputs


@step
def refine(
    candidates: Index,
    kinds: np.ndarray,
    evidence: np.ndarray,
    inputs: np.ndarray,
    frame: tuple,
    refiner: Network,
) -> None:
    """Move the candidates' edges, and complete their evidence. A candidate of kind −1 stays as it is."""
    slots = candidates.cells.shape[1]
    edge_kinds = np.empty(4 * slots, np.int64)
    for edge in range(4):
        for slot in range(slots):
            edge_kinds[edge * slots + slot] = 4 * max(kinds[slot], 0) + edge
    hidden = np.empty((4 * slots, refiner.hidden_weights.shape[1]), np.float32)
    mix, moves = np.empty((4 * slots, EDGE_TERMS), np.float32), np.empty((4, slots), np.float32)
    keep_in_range(refiner, inputs)
    forward(refiner, inputs, edge_kinds, hidden, mix)
    for edge in range(4):
        for slot in range(slots):
            column = np.uint64(edge * slots + slot)
            move = np.float32(0)
            for term in range(EDGE_TERMS):
                move += mix[column, term] * inputs[term, column]
            moves[edge, slot] = move if kinds[slot] >= 0 else 0
    _move_edges(candidates.cells, evidence, moves, frame)
    bound_leaves(candidates.cells, candidates.nodes)
