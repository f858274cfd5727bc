"""What an image's raw boxes say about each candidate: the declared features, for eight candidates at once.

`sums` has a row for each eight, in which every reduction has eight columns. Other tables have a column for each slot.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from boxwise._jit.compiling import if_given, inlined, step
from boxwise._jit.lanes import WIDTH, bits, highest, if_any, lane, load, lowest_bit, multiply_add, splat, store, where
from boxwise._jit.values import Number, Table, formula
from boxwise.layout.learned.features import ONE_SOURCE, Declarations
from boxwise.layout.learned.source_features import SEVERAL_SOURCES
from boxwise.layout.learned.subjects import LOOKED_AT, Candidate, Item, Origin, Pair, Reduction, Scene, Standing
from boxwise.layout.learned.views import ORIGIN_ROWS, Views
from boxwise.ops.geometry import Box, intersection
from boxwise.ops.spatial import (
    FAR_AWAY,
    GROUP,
    RANK,
    SCORE,
    X1,
    X2,
    Y1,
    Y2,
    Index,
    bound_leaves,
    box_in,
    boxes_from,
    build_index,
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


class Origins(NamedTuple):
    """One image's `Origin` tables, with a column for each slot of the raw boxes and of the candidates."""

    raw: np.ndarray
    candidates: np.ndarray


def _declared(origins: Origins | None) -> Declarations:
    return ONE_SOURCE if origins is None else SEVERAL_SOURCES


def _item(read: Callable[[Any, int], Number], cells: Table, origins: Table | None) -> Item:
    origin = origins and Origin(*(read(origins, row) for row in range(ORIGIN_ROWS)))
    left, top, right, bottom, score, group, rank = (read(cells, row) for row in (X1, Y1, X2, Y2, SCORE, GROUP, RANK))
    return Item((left, top, right, bottom), score, group, rank, origin)


def _own_items(cells: Table, origins: Any, block: Number) -> Item:
    return _item(lambda table, row: table[row, block * WIDTH], cells, origins and origins.candidates)


def _candidates_from(cells: Table, origins: Any, sums: Table, block: Number, scene: Scene) -> Candidate:
    columns = {reduction: WIDTH * place for place, reduction in enumerate(_declared(origins).reductions)}
    return Candidate(_own_items(cells, origins, block), scene, lambda reduction: sums[block, columns[reduction]])


def _adding(among: str, field: str) -> Callable[..., None]:
    """Return the formula that adds one of these boxes to the sums of eight candidates."""

    @formula
    def add(sums: Table, block: Number, own_cells: Table, origins: Any, cells: Table, slot: Number) -> None:
        own, reductions = _own_items(own_cells, origins, block), _declared(origins).reductions
        other = _item(lambda table, row: table.item(row, slot), cells, getattr(origins, field, None))
        for neighbours in dict.fromkeys(reduction.over for reduction in reductions if reduction.over.among == among):
            pair, terms = Pair(own, other), {}
            with if_any(belongs := pair[neighbours.condition]):
                for place, reduction in enumerate(reductions):
                    if reduction.over is neighbours:
                        if reduction.term not in terms:
                            terms[reduction.term] = np.where(belongs, pair[reduction.term], 0.0)
                        at = block, WIDTH * place
                        sums[at] = _reduced(reduction, pair, terms[reduction.term], sums[at])

    return add


def _reduced(reduction: Reduction, pair: Pair, term: Number, so_far: Number) -> Number:
    if reduction.times:
        return multiply_add(term, pair[reduction.times], so_far)
    return so_far + term if reduction.kind == "sum" else np.maximum(so_far, term)


_add_raw_box, _add_candidate = _adding("raw boxes", "raw"), _adding("candidates", "candidates")
_add_view = _adding("views", "")


@formula
def _heights(origins: Any) -> tuple[int, ...]:
    """Return the count of reductions, edge inputs, items of evidence and local terms."""
    declared = _declared(origins)
    return tuple(map(len, (declared.reductions, declared.edge_inputs, declared.evidence, declared.local_terms)))


@formula
def _around(cells: Table, block: Number) -> Box:
    """Return the box around those of eight boxes that are real."""
    own = _own_items(cells, None, block)
    outwards = -own.box[0], -own.box[1], own.box[2], own.box[3]
    left, top, right, bottom = (highest(where(own.group >= 0.0, edge, -FAR_AWAY)) for edge in outwards)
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
def _walk_neighbours(sums: np.ndarray, candidates: Index, raw: Index, origins: Any, slots: np.ndarray) -> None:
    cells = candidates.cells
    for block in range(len(sums)):
        for column in range(0, sums.shape[1], WIDTH):
            store(sums, block, column, 0.0)
        region, groups = _around(cells, block), load(cells, GROUP, block * WIDTH)
        for at in range(_list_touching(raw, region, lane(groups, 0), highest(groups), slots)):
            _add_raw_box(sums, block, cells, origins, raw.cells, slots[at])
        for at in range(_list_touching(candidates, region, -FAR_AWAY, FAR_AWAY, slots)):
            _add_candidate(sums, block, cells, origins, cells, slots[at])


@step
def reduce_neighbours(candidates: Index, raw: Index, origins: Origins | None) -> np.ndarray:
    """Return the `sums`."""
    sums = np.empty((candidates.cells.shape[1] // WIDTH, WIDTH * _heights(origins)[0]), np.float32)
    _walk_neighbours(sums, candidates, raw, origins, np.empty(raw.cells.shape[1], np.int64))
    return sums


@inlined
def _by_slot(table: np.ndarray, origins: np.ndarray, rows: np.ndarray, start: int) -> None:
    for field in range(len(table)):
        store(table, field, table.shape[1] - WIDTH, 0.0)
        for slot in range(len(rows)):
            table[field, slot] = origins[field, np.uint64(start + rows[slot])]


@if_given
def origins_of(views: Views, raw: Index, candidates: Index, start: int) -> Origins:
    origins = Origins(
        np.empty((ORIGIN_ROWS, raw.cells.shape[1]), np.float32),
        np.empty((ORIGIN_ROWS, candidates.cells.shape[1]), np.float32),
    )
    _by_slot(origins.raw, views.origins, raw.rows, start)
    _by_slot(origins.candidates, views.origins, candidates.rows, start)
    return origins


@if_given
def reduce_views(views: Views, image: int, sums: np.ndarray, cells: np.ndarray, origins: Origins) -> None:
    """Add to the `sums` the reductions over views."""
    first, stop = views.offsets[image], views.offsets[image + 1]
    index = build_index(views.windows[first:stop], views.channels[first:stop], np.zeros(stop - first, np.int32))
    slots = np.empty(index.cells.shape[1], np.int64)
    for block in range(len(sums)):
        for at in range(_list_touching(index, _around(cells, block), -FAR_AWAY, FAR_AWAY, slots)):
            _add_view(sums, block, cells, origins, index.cells, slots[at])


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
def _store_edge_inputs(inputs: Table, cells: Table, origins: Any, sums: Table, block: Number, scene: Scene) -> None:
    it = _candidates_from(cells, origins, sums, block, scene)
    for edge, values in enumerate(_declared(origins).describe_edges(it)):
        for row, value in enumerate(values):
            inputs[row, cells.columns * edge + block * WIDTH] = value


@formula
def _store_evidence(tables: tuple, cells: Table, origins: Any, given: tuple, block: Number, scene: Scene) -> None:
    (sums, standings, moves), at, declared = given, block * WIDTH, _declared(origins)
    it = _candidates_from(cells, origins, sums, block, scene)
    it.standing = Standing(*(standings[row, at] for row in range(_STANDING_ROWS)))
    it.moves = tuple(moves[edge, at] for edge in range(4))
    for table, features in zip(tables, (declared.evidence, declared.local_terms), strict=True):
        for row, feature in enumerate(features.values()):
            table[row, at] = it[feature]
    for edge in range(4):
        cells[edge, at] = it.refined[edge]


@step
def describe_edges(cells: np.ndarray, origins: Any, sums: np.ndarray, scene: Scene) -> np.ndarray:
    """Return the refiner's inputs: all candidates' left edges, then the top, right and bottom ones."""
    inputs = np.empty((_heights(origins)[1], 4 * cells.shape[1]), np.float32)
    for block in range(len(sums)):
        _store_edge_inputs(inputs, cells, origins, sums, block, scene)
    return inputs


@step
def move_and_describe(candidates: Index, origins: Any, sums: np.ndarray, moves: np.ndarray, scene: Scene) -> tuple:
    """Move the candidates' edges, and return their evidence and their local terms."""
    slots, heights = candidates.cells.shape[1], _heights(origins)
    tables = np.empty((heights[2], slots), np.float32), np.empty((heights[3], slots), np.float32)
    standings = np.empty((_STANDING_ROWS, slots), np.float32)
    _rank(standings, candidates, np.empty(2 * group_count(candidates) + slots, np.int64))
    for block in range(len(sums)):
        _store_evidence(tables, candidates.cells, origins, (sums, standings, moves), block, scene)
    bound_leaves(candidates.cells, candidates.nodes)
    return tables
