"""The greedy search in the graph: what boxes would do to the others, as rows of a matrix, and a loop over those."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from boxwise.export.boxes import BoxWires, touching
from boxwise.export.operators import RULED_OUT, best_first, numbered, positions, repeat, scattered, sigmoid, spread
from boxwise.export.wires import FLOAT, INT, Wire, take
from boxwise.layout import relations
from boxwise.layout.relations import HALF, INSIDE_SHARE, OVERLAP_IOU, PAIR_TERMS, SHELTERS, PairTable, meet, place
from boxwise.layout.search import WEAKEST_IN_TABLE, Search
from boxwise.ops.geometry import Box, iou

# The boxes whose effects on all others are worked out together. It covers the search of most images at once.
_BLOCK = 40


class Effects(NamedTuple):
    """What chosen boxes do to others at full strength, or None for nothing. All is in proportion to the strength."""

    shared: Any
    paired: Any
    sheltered: Any


def greedy_search(boxes: BoxWires, gains: Wire, weights: Sequence[Wire], table: PairTable, search: Search) -> Wire:
    """Return each box's gain when it was chosen, or else when the search stopped.

    `weights` has each box's own weight for each of the pair terms, if the search weighs those.
    """
    reach = np.minimum(boxes.count, min(search.reach, 2**30))

    def at_any_distance(_: Wire, gains: Wire, waiting: Wire) -> tuple[Wire, ...]:
        """Choose for as long as the best box is among those that were the best at the start."""
        block = best_first(_ranked(gains, waiting), _BLOCK)
        effects = _effects(boxes, block[:, None], slice(None), weights, table, search)
        rows = scattered(spread(-1, boxes.count), block, positions(block))
        gains, waiting = _choose(gains, waiting, effects, rows, reach - _taken(waiting), search)
        return (_ranked(gains, waiting).max() > search.floor) & (_taken(waiting) < reach), gains, waiting

    gains, waiting = repeat(at_any_distance, (gains, spread(1.0, boxes.count)), boxes.count)
    if search.reach >= 2**30:
        return gains
    actors, targets = touching(boxes, boxes, same_class=False)
    overlap = iou(boxes[actors].box, boxes[targets].box) > 0.0

    def matrix(values: Any) -> Any:
        cells = scattered(spread(0.0, boxes.count * boxes.count), actors * boxes.count + targets, values * overlap)
        return cells.reshape(boxes.count, -1)

    effects = Effects(
        *(x if x is None else matrix(x) for x in _effects(boxes, actors, targets, weights, table, search))
    )
    return _choose(gains, waiting, effects, None, boxes.count, search)[0]


def _ranked(gains: Wire, waiting: Wire) -> Wire:
    return gains + (1.0 - waiting) * RULED_OUT


def _taken(waiting: Wire) -> Wire:
    return (1.0 - waiting).sum().astype(INT)


def _choose(gains: Wire, waiting: Wire, effects: Effects, rows: Any, most: Wire, search: Search) -> list[Wire]:
    """Choose up to `most` boxes. `rows` has each box's row in the effects, or −1; None stands for its own place."""

    def next_up(gains: Wire, waiting: Wire) -> tuple[Wire, ...]:
        ranked = _ranked(gains, waiting)
        best = ranked.argmax()
        going = ranked[best] > search.floor
        return going if rows is None else going & (rows[best] >= 0), gains, waiting, best

    def step(_: Wire, gains: Wire, waiting: Wire, best: Wire) -> tuple[Wire, ...]:
        row, strength = best if rows is None else rows[best], sigmoid(gains[best]) if search.proportional else 1.0
        effect = 0.0 if effects.shared is None else effects.shared[row] * strength
        if effects.paired is not None:
            effect += effects.paired[row] * np.where(strength >= WEAKEST_IN_TABLE, strength, 0.0)
        if effects.sheltered is not None:
            effect -= effects.sheltered[row] * np.minimum(effect, 0.0)
        waiting = scattered(waiting, best[None], np.float32([0]))
        return next_up(gains + effect * waiting, waiting)

    going, *state = next_up(gains, waiting)
    return repeat(step, state, most, going)[:2]


def _effects(
    boxes: BoxWires, actors: Wire, targets: Any, weights: Sequence[Wire], table: PairTable, search: Search
) -> Effects:
    chosen, other = boxes[actors], boxes[targets]
    meeting = meet(chosen.box, other.box, chosen.labels == other.labels, 1.0)
    terms = [term(meeting) * weight[targets] for term, weight in zip(PAIR_TERMS.values(), weights, strict=False)]
    shared, paired, sheltered = sum(terms) if terms else None, None, None
    if len(table.others):
        pairs = _pair_rows(boxes, actors, targets, table)
        paired = _weighed(table.weights[:, :HALF], pairs, meeting.cell, meeting.iou)
        if table.weights[:, HALF : HALF + SHELTERS].any():
            paired += _weighed(table.weights[:, HALF:], pairs, place(other.box, chosen.box), meeting.iou)
        if table.weights[:, SHELTERS].any():
            inner, outer = (take(np.append(False, table.weights[:, at + SHELTERS] > 0), pairs) for at in (0, HALF))
            sheltered = (inner & (meeting.within >= INSIDE_SHARE)) | (outer & (meeting.holding >= INSIDE_SHARE))
    if search.one_label:
        twins = same_box(chosen.box, other.box)
        shared = twins * RULED_OUT + (0.0 if shared is None else shared)
        sheltered = None if sheltered is None else sheltered & ~twins
    return Effects(shared, paired, None if sheltered is None else sheltered.astype(FLOAT))


def same_box(a: Box, b: Box) -> Wire:
    return reduce(np.bitwise_and, map(np.equal, a, b))


def _pair_rows(boxes: BoxWires, actors: Wire, targets: Any, table: PairTable) -> Wire:
    """Return the row of each pair's classes in the table, counted from 1, or else 0.

    It is looked up among this image's classes, so that neither the file nor the work grows with the square of all.
    """
    groups, class_count = numbered(boxes.labels), len(table.starts) - 1
    absent = groups.max() + 1
    group_of = scattered(spread(absent, class_count + 1), np.minimum(boxes.labels, class_count), groups)
    cells = group_of[table.chosen] * (absent + 1) + group_of[table.others]
    rows = scattered(spread(0, (absent + 1) * (absent + 1)), cells, np.arange(len(table.others)) + 1)
    return rows[groups[actors] * (absent + 1) + groups[targets]]


def _weighed(weights: np.ndarray, pairs: Wire, cell: Any, overlap: Wire) -> Wire:
    """Return one half of the table's term, from its sum for every place with and without overlap."""
    cases = [relations.relation_bits(cell, iou) for cell in range(relations.OVERLAP) for iou in (0.0, 1.0)]
    holding = np.unpackbits(np.uint8(cases)[:, None], axis=1, bitorder="little")
    sums = np.vstack([np.zeros(HALF), weights[:, :HALF]]) @ holding.T
    return take(sums.ravel(), pairs * len(cases) + cell * 2 + (overlap > OVERLAP_IOU).astype(INT))
