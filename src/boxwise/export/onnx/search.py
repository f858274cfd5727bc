"""The greedy search in the graph: what boxes would do to the others, as rows of a matrix, and a loop over those."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from boxwise.export.onnx.boxes import BoxWires
from boxwise.export.onnx.operators import (
    RULED_OUT,
    either_of,
    highest,
    in_rows,
    numbered,
    positions,
    repeat,
    scattered,
    sigmoid,
    spread,
)
from boxwise.export.onnx.pairs import touching
from boxwise.export.onnx.wires import FLOAT, INT, Wire, floats, take
from boxwise.ops.geometry import Box, iou
from boxwise.runtime import relations
from boxwise.runtime.relations import HALF, INSIDE_SHARE, OVERLAP_IOU, PAIR_TERMS, SHELTERS, PairTable, meet, place
from boxwise.runtime.search import WEAKEST_IN_TABLE, Search

# The boxes whose effects on all others are worked out together. It covers the search of most images at once.
_BLOCK = 40
_EVERY_BOX = 2**30


class Effects(NamedTuple):
    """What chosen boxes do to others at full strength, or None for nothing. All is in proportion to the strength."""

    shared: Any
    paired: Any
    sheltered: Any


def greedy_search(boxes: BoxWires, gains: Wire, weights: Sequence[Wire], table: PairTable, search: Search) -> Wire:
    """Return each box's gain when it was chosen, or else when the search stopped.

    `weights` has each box's own weight for each of the pair terms, if the search weighs those. Throughout, `barred`
    is 0 for a box that waits, and `RULED_OUT` for one that was chosen.
    """

    def left(barred: Wire) -> Wire:
        return np.minimum(boxes.count, min(search.reach, _EVERY_BOX)) - (barred < 0.0).sum().astype(INT)

    def at_any_distance(_: Wire, gains: Wire, barred: Wire) -> tuple[Wire, ...]:
        """Choose for as long as the best box is among those that were the best at the start."""
        # However many are tied, the block must hold the next one.
        block = highest(scattered(gains + barred, (gains + barred).argmax()[None], floats([-RULED_OUT])), _BLOCK)
        effects = _effects(boxes, block[:, None], slice(None), weights, table, search)
        rows = scattered(spread(-1, boxes.count), block, positions(block))

        def act(best: Wire, gains: Wire, barred: Wire) -> Wire:
            return gains + _effect(effects, rows[best], gains[best], search) * (barred == 0.0)

        gains, barred = _choose(gains, barred, act, left(barred), search.floor, lambda best: rows[best] >= 0)
        return ((gains + barred).max() > search.floor) & (left(barred) > 0), gains, barred

    # In OpenCV, a loop that takes no turn spoils the next call.
    start = gains, gains * 0.0
    gains, barred = either_of(
        gains.max() > search.floor,
        lambda: [x.reshape(-1) for x in repeat(at_any_distance, start, boxes.count)],
        lambda: [x.reshape(-1) for x in start],
    )
    if search.reach >= _EVERY_BOX:
        return gains

    def in_a_crowd() -> list[Wire]:
        targets, effects = _on_overlapped(boxes, weights, table, search)

        def act(best: Wire, gains: Wire, barred: Wire) -> Wire:
            effect = _effect(effects, best, gains[best], search) * (barred[targets[best]] == 0.0)
            return scattered(gains, targets[best], effect, "add")

        return [_choose(gains, barred, act, boxes.count, search.floor)[0].reshape(-1)]

    return either_of((gains + barred).max() > search.floor, in_a_crowd, lambda: [gains.reshape(-1)])[0]


def _choose(
    gains: Wire, barred: Wire, act: Callable[..., Wire], most: Wire, floor: float, ready: Any = None
) -> list[Wire]:
    """Choose up to `most` boxes, while the best is above the floor and `ready`. `act` gives the gains after each."""

    def next_up(gains: Wire, barred: Wire) -> tuple[Wire, ...]:
        best = (gains + barred).argmax()
        going = (gains + barred)[best] > floor
        return going & ready(best) if ready else going, gains, barred, best

    def step(_: Wire, gains: Wire, barred: Wire, best: Wire) -> tuple[Wire, ...]:
        barred = scattered(barred, best[None], floats([RULED_OUT]))
        return next_up(act(best, gains, barred), barred)

    going, *state = next_up(gains, barred)
    return repeat(step, state, most, going)[:2]


def _effect(effects: Effects, row: Wire, gain: Wire, search: Search) -> Any:
    strength = sigmoid(gain) if search.proportional else 1.0
    effect = 0.0 if effects.shared is None else effects.shared[row] * strength
    if effects.paired is not None:
        effect += effects.paired[row] * np.where(strength >= WEAKEST_IN_TABLE, strength, 0.0)
    return effect if effects.sheltered is None else effect - effects.sheltered[row] * np.minimum(effect, 0.0)


def _on_overlapped(boxes: BoxWires, weights: Sequence[Wire], table: PairTable, search: Search) -> tuple[Wire, Effects]:
    """Return a row for each box of those that it overlaps, and of its effects on them. Short rows end in zeros."""
    actors, targets = touching(boxes, boxes, same_class=False)
    overlaps = iou(boxes[actors].box, boxes[targets].box) > 0.0
    rows = partial(in_rows, owners=actors, count=boxes.count)
    effects = _effects(boxes, actors, targets, weights, table, search)
    return rows(targets), Effects(*(x if x is None else rows(x * overlaps) for x in effects))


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
    group_of = scattered(spread(absent, class_count + boxes.count), np.minimum(boxes.labels, class_count), groups)
    cells = group_of[table.chosen] * (absent + 1) + group_of[table.others]
    rows = scattered(
        spread(0, (absent + 1) * (absent + 1) + len(table.others)), cells, np.arange(len(table.others)) + 1
    )
    return rows[groups[actors] * (absent + 1) + groups[targets]]


def _weighed(weights: np.ndarray, pairs: Wire, cell: Any, overlap: Wire) -> Wire:
    """Return one half of the table's term, from its sum for every place with and without overlap."""
    cases = [relations.relation_bits(cell, iou) for cell in range(relations.OVERLAP) for iou in (0.0, 1.0)]
    holding = np.unpackbits(np.array(cases, np.uint8)[:, None], axis=1, bitorder="little")
    sums = np.vstack([np.zeros(HALF), weights[:, :HALF]]) @ holding.T
    return take(sums.ravel(), pairs * len(cases) + cell * 2 + (overlap > OVERLAP_IOU).astype(INT))
