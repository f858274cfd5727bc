"""Greedy forward search: take the box with the highest gain, add its pair terms to the others, repeat."""

import math
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import step
from boxwise._jit.lanes import WIDTH, bits, gather, lane, load, lowest_bit, multiply_add, splat, store, where
from boxwise._jit.values import LaneTable, Number, formula
from boxwise._jit.workspace import Workspace, empty
from boxwise.ops.geometry import iou
from boxwise.ops.spatial import (
    FAR_AWAY,
    GROUP,
    Index,
    box_in,
    boxes_from,
    enter,
    find_leaves,
    group_count,
    last_at_most,
    new_tournament,
    winner,
)
from boxwise.runtime.relations import (
    HALF,
    INSIDE_SHARE,
    NEAR,
    OVERLAP,
    OVERLAP_IOU,
    PAIR_TERMS,
    ROW,
    SHELTERS,
    Meeting,
    PairTable,
    meet,
    place,
    relation_bits,
)

# Rows of the search's `state`, which has a column for each slot of the index: the gains, then each box's own
# weights for the pair terms, then the sums of those terms. It may end after the last that `Search` asks for.
GAIN, FINAL, WEIGHTS = 0, 1, 2
SUMS = WEIGHTS + len(PAIR_TERMS)
STATE_ROWS = SUMS + len(PAIR_TERMS)

# Columns of `events`: one row each time that a chosen box acts on a waiting one.
TARGET, ACTOR, BITS, STRENGTH, EFFECT = range(5)
EVENT_COLUMNS = 5

# The table's weights are small, and slow to look up. A box that acts more weakly than this goes without them.
WEAKEST_IN_TABLE = 0.15


class Search(NamedTuple):
    """How to search."""

    # Stop at the first gain that is not above this.
    floor: float
    # A chosen box acts in proportion to its probability, the sigmoid of its gain. Otherwise it acts in full.
    proportional: bool
    # Only this many first boxes act at a distance. Later ones act on those they overlap, which keeps crowds cheap.
    reach: int
    # The second halves of the table hold weights or flags.
    mutual: bool
    # Choosing a box rules out the others with the same coordinates.
    one_label: bool
    # Add the pair terms that all classes share, by each box's own weights.
    weighs_terms: bool = False
    # Also add up each of those terms, for training.
    sums_terms: bool = False
    # Count each time that a box acts on another, and write it to `events` as far as they have room.
    logs_events: bool = False


@formula
def _weighed_terms(state: LaneTable, at: Number, pair: Meeting) -> Number:
    effect = pair.own * 0.0
    for row, term in enumerate(PAIR_TERMS.values()):
        effect = multiply_add(term(pair), state[WEIGHTS + row, at], effect)
    return effect


@formula
def _sum_terms(state: LaneTable, at: Number, pair: Meeting) -> None:
    for row, term in enumerate(PAIR_TERMS.values()):
        state[SUMS + row, at] += term(pair)


@formula
def _weigh(
    weights: LaneTable, first_pair: Number, half: Number, steps: Number, cell: Number, overlap: Number
) -> Number:
    """Return the table's term for eight boxes, whose rows are `steps` items past the first pair."""
    near = where(cell > NEAR, gather(weights, first_pair, half + NEAR, steps), 0.0)
    overlapping = where(overlap > OVERLAP_IOU, gather(weights, first_pair, half + OVERLAP, steps), 0.0)
    return gather(weights, first_pair, half, steps + cell) + near + overlapping


@formula
def _is_sheltered(weights: LaneTable, first_pair: Number, steps: Number, pair: Meeting) -> Number:
    inner, outer = (gather(weights, first_pair, half + SHELTERS, steps) > 0.0 for half in (0, HALF))
    return (inner & (pair.within >= INSIDE_SHARE)) | (outer & (pair.holding >= INSIDE_SHARE))


@step
def greedy_search(
    work: Workspace,
    index: Index,
    labels: np.ndarray,
    state: np.ndarray,
    table: PairTable,
    search: Search,
    events: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Choose an image's boxes. Returns the chosen slots in order, and the number of events.

    `labels` is the int32 class of each input row; one past the table has no pairs. `state[GAIN]` comes in
    as the local scores and is used up. `state[FINAL]` gets each box's gain at the moment it was
    chosen, or else when the search stopped (−∞ if it was ruled out). `events` is a float64 table.
    """
    cells, count, event_count = index.cells, len(index.rows), 0
    class_count, tournament = len(table.starts) - 1, new_tournament(work, index)
    chosen, group_labels = empty(work, count, np.int64), empty(work, group_count(index), np.int64)
    # For each class in this image, one place on: where its row lies among the acting class's pairs, or −1.
    group_steps = empty(work, (1, len(group_labels) + 1), np.float32)
    group_steps[0, 0] = -1
    for other in range(len(group_labels)):
        group_labels[other] = -1
    for slot in range(cells.shape[1]):
        if slot < count:
            group_labels[int(cells[GROUP, slot])] = labels[index.rows[slot]]
        else:
            state[GAIN, slot] = -np.inf
    for at in range(0, cells.shape[1], WIDTH):
        store(state, FINAL, at, -np.inf)
        enter(tournament, at, load(state, GAIN, at))

    taken = 0
    while taken < count:
        slot = winner(tournament, state, GAIN)
        if slot < 0 or state[GAIN, slot] <= search.floor:
            break
        gain, leaf = state[GAIN, slot], slot - slot % WIDTH
        chosen[taken], state[FINAL, slot], state[GAIN, slot] = slot, gain, -np.inf
        enter(tournament, leaf, load(state, GAIN, leaf))
        taken += 1

        box, group = box_in(cells, slot), cells[GROUP, slot]
        strength = 1 / (1 + math.exp(-gain)) if search.proportional else 1.0
        label, first_pair, last_pair = group_labels[int(group)], 0, 0
        if 0 <= label < class_count and (strength >= WEAKEST_IN_TABLE or search.mutual):
            first_pair, last_pair = table.starts[label], table.starts[label + 1]
        for other in range(len(group_labels) if first_pair < last_pair else 0):
            pair = last_at_most(table.others, first_pair, last_pair, group_labels[other])
            group_steps[0, other + 1] = (pair - first_pair) * ROW if table.others[pair] == group_labels[other] else -1

        distant = taken <= search.reach
        region = (-FAR_AWAY, -FAR_AWAY, FAR_AWAY, FAR_AWAY) if distant else box
        first, stop = find_leaves(index, region, -FAR_AWAY, FAR_AWAY)
        for found in range(first, stop):
            at = index.queue[found]
            others = boxes_from(cells, at)
            overlap = iou(box, others)
            if not (distant or bits(overlap > 0.0)):
                continue
            gains, groups = load(state, GAIN, at), load(cells, GROUP, at)
            acted_on = (gains > -np.inf) & ((overlap > 0.0) | distant)
            force, effect = where(acted_on, strength, 0.0), splat(0.0)
            meeting = meet(box, others, groups == group, force)
            if search.weighs_terms:
                effect = _weighed_terms(state, at, meeting)
            if search.sums_terms:
                _sum_terms(state, at, meeting)

            if first_pair < last_pair:
                steps = gather(group_steps, 0, 1, groups)
                listed, steps = steps >= 0.0, max(steps, 0.0)
                paired = _weigh(table.weights, first_pair, 0, steps, meeting.cell, overlap)
                if search.mutual:
                    paired += _weigh(table.weights, first_pair, HALF, steps, place(others, box), overlap)
                effect += where(listed & (strength >= WEAKEST_IN_TABLE), force * paired, 0.0)
                if search.mutual:
                    sheltered = listed & _is_sheltered(table.weights, first_pair, steps, meeting)
                    effect = where(sheltered, max(effect, 0.0), effect)

            if search.one_label:
                twin = (others[0] == box[0]) & (others[1] == box[1]) & (others[2] == box[2]) & (others[3] == box[3])
                effect = where(twin, -np.inf, effect)
            store(state, GAIN, at, gains + effect)
            enter(tournament, at, gains + effect)

            targets = bits(acted_on) if search.logs_events else 0
            while targets:
                target = lowest_bit(targets)
                targets &= targets - 1
                if event_count < len(events):
                    events[event_count, TARGET], events[event_count, ACTOR] = at + target, slot
                    events[event_count, BITS] = relation_bits(lane(meeting.cell, target), lane(overlap, target))
                    events[event_count, STRENGTH], events[event_count, EFFECT] = strength, lane(effect, target)
                event_count += 1

    for at in range(0, cells.shape[1], WIDTH):
        store(state, FINAL, at, max(load(state, FINAL, at), load(state, GAIN, at)))
    return chosen[:taken], event_count
