"""What an image's raw boxes say about each candidate: the declared features, for eight candidates at once.

`sums` has a row for each eight, in which every reduction has eight columns. Other tables have a column for each slot.
"""

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.lanes import WIDTH, bits, highest, if_any, lowest_bit, multiply_add, splat, store, where
from boxwise._jit.values import Number, Table, formula
from boxwise.layout.learned.features import LOCAL_TERMS, ONE_SOURCE
from boxwise.layout.learned.subjects import LOOKED_AT, Candidate, Item, Pair, Scene, Standing
from boxwise.ops.geometry import Box, intersection
from boxwise.ops.spatial import (
    FAR_AWAY,
    GROUP,
    RANK,
    SCORE,
    Index,
    bound_leaves,
    box_in,
    boxes_from,
    find_leaves,
    group_count,
)

_STANDING_ROWS = len(Standing._fields)
_CLASS_RANK, _IMAGE_RANK, _CLASS_BEST, _CLASS_ELSEWHERE, _OTHER_BEST = range(_STANDING_ROWS)


@inlined
def scene_of(raw: Index, width: float, height: float, nms_iou: float) -> Scene:
    known = np.float32(width > 0 and height > 0)
    if not known:
        right = bottom = splat(1.0)
        for at in range(0, raw.cells.shape[1], WIDTH):
            box = boxes_from(raw.cells, at)
            right, bottom = max(right, box[2]), max(bottom, box[3])
        width, height = highest(right), highest(bottom)
    return Scene(width, height, known, np.float64(raw.cells[SCORE, raw.by_score[-1]]), nms_iou)


def _items_from(cells: Table, at: Number) -> Item:
    return Item(
        (cells[0, at], cells[1, at], cells[2, at], cells[3, at]), cells[SCORE, at], cells[GROUP, at], cells[RANK, at]
    )


def _candidates_from(cells: Table, sums: Table, block: Number, scene: Scene) -> Candidate:
    columns = {reduction: WIDTH * place for place, reduction in enumerate(ONE_SOURCE.reductions)}
    return Candidate(_items_from(cells, block * WIDTH), scene, lambda reduction: sums[block, columns[reduction]])


def _add_neighbour(among: str, sums: Table, block: Number, own: Item, other: Item) -> None:
    reductions = ONE_SOURCE.reductions
    for neighbours in dict.fromkeys(reduction.over for reduction in reductions if reduction.over.among == among):
        pair = Pair(own, other)
        belongs = pair[neighbours.condition]
        with if_any(belongs):
            for place, reduction in enumerate(reductions):
                if reduction.over is neighbours:
                    term, so_far = np.where(belongs, pair[reduction.term], 0.0), sums[block, WIDTH * place]
                    if reduction.times:
                        sums[block, WIDTH * place] = multiply_add(term, pair[reduction.times], so_far)
                    else:
                        sums[block, WIDTH * place] = (np.add if reduction.kind == "sum" else np.maximum)(so_far, term)


_own_items = formula(lambda cells, at: _items_from(cells, at))
_add_raw_box = formula(lambda sums, block, own, other: _add_neighbour("raw boxes", sums, block, own, other))
_add_candidate = formula(lambda sums, block, own, other: _add_neighbour("candidates", sums, block, own, other))
_sum_columns = formula(lambda: WIDTH * len(ONE_SOURCE.reductions))


@formula
def _around(own: Item) -> Box:
    """Return the box around those of eight boxes that are real."""
    left, top, right, bottom = (
        highest(where(own.group >= 0.0, edge, -FAR_AWAY)) for edge in (-own.box[0], -own.box[1], *own.box[2:])
    )
    return -left, -top, right, bottom


@inlined
def _list_touching(index: Index, region: Box, first_group: float, last_group: float, slots: np.ndarray) -> int:
    """List the slots of these groups whose boxes overlap `region`, and return their count."""
    first, stop = find_leaves(index, region, first_group, last_group)
    count = 0
    for found in range(first, stop):
        leaf = index.queue[np.uint64(found)]
        touching = bits(intersection(region, boxes_from(index.cells, leaf)) > 0.0)
        while touching:
            slots[np.uint64(count)] = leaf + lowest_bit(touching)
            touching &= touching - 1
            count += 1
    return count


@inlined
def _item_in(cells: np.ndarray, slot: int) -> Item:
    return Item(box_in(cells, slot), cells[SCORE, slot], cells[GROUP, slot], cells[RANK, slot])


@inlined
def _walk_neighbours(sums: np.ndarray, candidates: Index, raw: Index, slots: np.ndarray) -> None:
    for block in range(len(sums)):
        for column in range(0, sums.shape[1], WIDTH):
            store(sums, block, column, 0.0)
        own = _own_items(candidates.cells, block * WIDTH)
        region = _around(own)
        for at in range(_list_touching(raw, region, candidates.cells[GROUP, block * WIDTH], highest(own.group), slots)):
            _add_raw_box(sums, block, own, _item_in(raw.cells, np.uint64(slots[at])))
        for at in range(_list_touching(candidates, region, -FAR_AWAY, FAR_AWAY, slots)):
            _add_candidate(sums, block, own, _item_in(candidates.cells, np.uint64(slots[at])))


@step
def reduce_neighbours(candidates: Index, raw: Index) -> np.ndarray:
    """Return the `sums`."""
    sums = np.empty((candidates.cells.shape[1] // WIDTH, _sum_columns()), np.float32)
    _walk_neighbours(sums, candidates, raw, np.empty(raw.cells.shape[1], np.int64))
    return sums


@inlined
def _rank(standings: np.ndarray, candidates: Index, chains: np.ndarray) -> None:
    """`chains` is room for each class's best slot and its count so far, and each slot's next best of its class."""
    cells, count, groups = candidates.cells, len(candidates.rows), group_count(candidates)
    best, seen, following = 0, groups, 2 * groups
    for row in range(_STANDING_ROWS):
        store(standings, row, cells.shape[1] - WIDTH, 0.0)
    for group in range(groups):
        chains[best + group], chains[seen + group] = -1, 0
    for rank in range(count - 1, -1, -1):
        slot = candidates.by_score[rank]
        group = int(cells[GROUP, slot])
        chains[following + slot], chains[best + group] = chains[best + group], slot
    top, runner_up = candidates.by_score[0], np.float32(0)
    for group in range(groups):
        if chains[best + group] >= 0 and chains[best + group] != top:
            runner_up = max(runner_up, cells[SCORE, chains[best + group]])
    for rank in range(count):
        slot = np.uint64(candidates.by_score[rank])
        group, box = int(cells[GROUP, slot]), box_in(cells, slot)
        chains[seen + group] += 1
        standings[_CLASS_RANK, slot], standings[_IMAGE_RANK, slot] = chains[seen + group], rank + 1
        other = chains[best + group]
        standings[_CLASS_BEST, slot], standings[_CLASS_ELSEWHERE, slot] = cells[SCORE, other], 0
        standings[_OTHER_BEST, slot] = runner_up if group == cells[GROUP, top] else cells[SCORE, top]
        for _ in range(LOOKED_AT):
            if other < 0:
                break
            if not intersection(box, box_in(cells, other)):
                standings[_CLASS_ELSEWHERE, slot] = cells[SCORE, other]
                break
            other = chains[following + other]


@formula
def _store_edge_inputs(inputs: Table, cells: Table, sums: Table, block: Number, scene: Scene) -> None:
    for edge, values in enumerate(ONE_SOURCE.describe_edges(_candidates_from(cells, sums, block, scene))):
        for row, value in enumerate(values):
            inputs[row, cells.columns * edge + block * WIDTH] = value


@formula
def _store_evidence(evidence: Table, terms: Table, cells: Table, given: tuple, block: Number, scene: Scene) -> None:
    (sums, standings, moves), at = given, block * WIDTH
    it = _candidates_from(cells, sums, block, scene)
    it.standing = Standing(*(standings[row, at] for row in range(_STANDING_ROWS)))
    it.moves = tuple(moves[edge, at] for edge in range(4))
    for table, features in ((evidence, ONE_SOURCE.evidence), (terms, LOCAL_TERMS)):
        for row, feature in enumerate(features.values()):
            table[row, at] = it[feature]
    for edge in range(4):
        cells[edge, at] = it.refined[edge]


_edge_input_rows = formula(lambda: len(ONE_SOURCE.edge_inputs))
_evidence_rows = formula(lambda: (len(ONE_SOURCE.evidence), len(LOCAL_TERMS)))


@step
def describe_edges(cells: np.ndarray, sums: np.ndarray, scene: Scene) -> np.ndarray:
    """Return the refiner's inputs: all candidates' left edges, then the top, right and bottom ones."""
    inputs = np.empty((_edge_input_rows(), 4 * cells.shape[1]), np.float32)
    for block in range(len(sums)):
        _store_edge_inputs(inputs, cells, sums, block, scene)
    return inputs


@step
def move_and_describe(candidates: Index, sums: np.ndarray, moves: np.ndarray, scene: Scene) -> tuple:
    """Move the candidates' edges, and return their evidence and their local terms."""
    slots, (evidence_rows, term_rows) = candidates.cells.shape[1], _evidence_rows()
    evidence, terms = np.empty((evidence_rows, slots), np.float32), np.empty((term_rows, slots), np.float32)
    standings = np.empty((_STANDING_ROWS, slots), np.float32)
    _rank(standings, candidates, np.empty(2 * group_count(candidates) + slots, np.int64))
    for block in range(len(sums)):
        _store_evidence(evidence, terms, candidates.cells, (sums, standings, moves), block, scene)
    bound_leaves(candidates.cells, candidates.nodes)
    return evidence, terms
