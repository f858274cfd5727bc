"""How a candidate's neighbours vote on its edges, for eight candidates at once."""

import numpy as np

from boxwise._jit.compiling import inlined
from boxwise._jit.lanes import WIDTH, Lanes, load, log, multiply_add, splat, store, where
from boxwise.layout.learned.features import BANDS, COUNT, MASS, SPREAD
from boxwise.ops.geometry import Box

# For each edge: a vote from each band, from the better boxes, from the near and sure ones, from the near
# ones alike, from the candidates of other classes, and from boxes that nearly share the edge. Then its spread.
BETTER_VOTE, MAIN_VOTE, EVEN_VOTE, OTHER_CLASS_VOTE, EDGEWISE_VOTE, VOTES = range(4, 10)
VOTE_ROWS = VOTES + 1
# A voter's row: its IoUs with the eight, the same where it is the better box, its edges and its score.
_IOUS, _IOUS_IF_BETTER, _EDGES, _SCORE = 0, WIDTH, 2 * WIDTH, 2 * WIDTH + 4
VOTER_COLUMNS = 3 * WIDTH
_SMALLEST_SIDE = 1e-6


@inlined
def sides(box: Box) -> tuple[Lanes, Lanes]:
    return max(box[2] - box[0], _SMALLEST_SIDE), max(box[3] - box[1], _SMALLEST_SIDE)


@inlined
def list_voter(voters: np.ndarray, row: int, overlap: Lanes, overlap_if_better: Lanes, box: Box, score: float) -> None:
    store(voters, row, _IOUS, overlap)
    store(voters, row, _IOUS_IF_BETTER, overlap_if_better)
    for edge in range(4):
        voters[np.uint64(row), _EDGES + edge] = box[edge]
    voters[np.uint64(row), _SCORE] = score


@inlined
def _vote_weight(vote: int, voters: np.ndarray, row: int) -> Lanes:
    overlap, score = load(voters, row, _IOUS), voters[np.uint64(row), _SCORE]
    if vote < 4:
        return where((overlap > BANDS[vote]) & (overlap <= BANDS[vote + 1]), score, 0.0)
    if vote == BETTER_VOTE:
        return where(load(voters, row, _IOUS_IF_BETTER) > BANDS[1], score, 0.0)
    closeness = max(overlap - BANDS[0], 0.0)
    if vote == MAIN_VOTE:
        return closeness * closeness * (score * score * score)
    return closeness * closeness


@inlined
def _tally(
    vote: int, evidence: np.ndarray, votes: np.ndarray, at: int, own: tuple, voters: np.ndarray, count: int
) -> None:
    box, score = own
    mass = number = x1 = y1 = x2 = y2 = splat(0.0)
    for row in range(count):
        weight, voter = _vote_weight(vote, voters, row), np.uint64(row)
        mass += weight
        number += where(weight > 0.0, 1.0, 0.0)
        x1, y1 = multiply_add(weight, voters[voter, _EDGES], x1), multiply_add(weight, voters[voter, _EDGES + 1], y1)
        x2, y2 = (
            multiply_add(weight, voters[voter, _EDGES + 2], x2),
            multiply_add(weight, voters[voter, _EDGES + 3], y2),
        )
    if vote < 4:
        store(evidence, MASS + vote, at, log(mass / (score + 1e-12) + 0.1))
        store(evidence, COUNT + vote, at, log(number + 1.0))
    # The candidate votes too, for staying where it is.
    itself = score if vote < MAIN_VOTE else score * score * score * 0.49 if vote == MAIN_VOTE else splat(0.49)
    store_vote(votes, vote, at, box, (x1, y1, x2, y2), mass, itself)


@inlined
def store_vote(votes: np.ndarray, vote: int, at: int, box: Box, sums: Box, mass: Lanes, own_mass: Lanes) -> None:
    """Store how far outwards the voters' weighted mean lies from each edge, in tenths of the box's side."""
    (width, height), (x1, y1, x2, y2) = sides(box), sums
    across, down = 10.0 / ((mass + own_mass + 1e-20) * width), 10.0 / ((mass + own_mass + 1e-20) * height)
    store(votes, vote, at, (mass * box[0] - x1) * across)
    store(votes, VOTE_ROWS + vote, at, (mass * box[1] - y1) * down)
    store(votes, 2 * VOTE_ROWS + vote, at, (x2 - mass * box[2]) * across)
    store(votes, 3 * VOTE_ROWS + vote, at, (y2 - mass * box[3]) * down)


@inlined
def _edgewise(edge: int, votes: np.ndarray, at: int, own: tuple, voters: np.ndarray, count: int) -> Lanes:
    """Store the vote of the boxes that nearly share an edge. Returns how far the close voters lie from it."""
    box, score = own
    mine, scale = box[edge], (10.0 if edge > 1 else -10.0) / sides(box)[edge % 2]
    mass = distances = sharing = pull = splat(0.0)
    for row in range(count):
        overlap, voter = load(voters, row, _IOUS), np.uint64(row)
        offset, weight = (voters[voter, np.uint64(_EDGES + edge)] - mine) * scale, voters[voter, _SCORE]
        close = where(overlap > BANDS[1], weight, 0.0)
        mass, distances = mass + close, multiply_add(close, abs(offset), distances)
        shares = where(overlap > BANDS[0], weight, 0.0) * max(1.0 - abs(offset) * 0.6, 0.0)
        sharing, pull = sharing + shares, multiply_add(shares, offset, pull)
    store(votes, edge * VOTE_ROWS + EDGEWISE_VOTE, at, 2.0 * pull / (sharing + score + 1e-20))
    # A candidate with no voters gets a middling spread.
    prior = score * 0.05 + 1e-12
    spread = (distances + prior) / (mass + prior)
    store(votes, edge * VOTE_ROWS + VOTES, at, log(spread + 0.03))
    return spread


@inlined
def cast_votes(evidence: np.ndarray, votes: np.ndarray, at: int, own: tuple, voters: np.ndarray, count: int) -> None:
    """Store the votes of the candidates' own classes. `own` is their boxes and scores."""
    for vote in range(OTHER_CLASS_VOTE):
        _tally(vote, evidence, votes, at, own, voters, count)
    spread = splat(0.1)
    for edge in range(4):
        spread += _edgewise(edge, votes, at, own, voters, count)
    store(evidence, SPREAD, at, log(spread))
