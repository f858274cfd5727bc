"""The kernel's walk over each candidate's neighbours, for eight candidates at once.

It fills `sums`, which has a row for each eight, in which every declared reduction has eight columns.
"""

from collections import Counter
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from boxwise._jit.compiling import if_given, inlined, step
from boxwise._jit.lanes import (
    WIDTH,
    any_lane,
    bits,
    fold,
    highest,
    lane,
    load,
    lowest_bit,
    multiply_add,
    splat,
    store,
    where,
)
from boxwise._jit.values import LaneTable, Number, formula
from boxwise._jit.workspace import Workspace, empty, release, used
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
    boxes_from,
    build_index,
    find_leaves,
)
from boxwise.runtime.learned.features import ONE_SOURCE, Declarations
from boxwise.runtime.learned.merging import ORIGIN_ROWS, ViewTable
from boxwise.runtime.learned.source_features import SEVERAL_SOURCES
from boxwise.runtime.learned.subjects import Candidate, Item, Pair, Provenance, Reduction, Scene

# The processor has sixteen vector registers. A pass with more than the first count of sums spills some, which
# past the second count costs more than further passes over just the boxes that take part.
_SUMS_IN_A_PASS, _SUMS_WORTH_PASSES = 6, 20
# A row of the scratch table holds a box's IoUs with the eight, then whether it is among each of three `Neighbours`.
_SCRATCH_COLUMNS = 4 * WIDTH


class Provenances(NamedTuple):
    """One image's `Provenance` tables, with a column for each slot of the raw boxes and of the candidates."""

    raw: np.ndarray
    candidates: np.ndarray


def declared_for(origins: Provenances | None) -> Declarations:
    return ONE_SOURCE if origins is None else SEVERAL_SOURCES


def _item(read: Callable[[Any, int], Number], cells: LaneTable, origins: LaneTable | None) -> Item:
    origin = origins and Provenance(*(read(origins, row) for row in range(ORIGIN_ROWS)))
    left, top, right, bottom, score, group, rank = (read(cells, row) for row in (X1, Y1, X2, Y2, SCORE, GROUP, RANK))
    return Item((left, top, right, bottom), score, group, rank, origin)


def _own_items(cells: LaneTable, origins: Any, block: Number) -> Item:
    return _item(lambda table, row: table[row, block * WIDTH], cells, origins and origins.candidates)


def candidates_from(cells: LaneTable, origins: Any, sums: LaneTable, block: Number, scene: Scene) -> Candidate:
    columns = {reduction: WIDTH * place for place, reduction in enumerate(declared_for(origins).reductions)}
    return Candidate(_own_items(cells, origins, block), scene, lambda reduction: sums[block, columns[reduction]])


def _added(reductions: list[Reduction], pair: Pair, belongs: Callable[..., Number], sums: list[Number]) -> list[Number]:
    term_of = cache(lambda over, term: pair[term] * belongs(over))

    def add(reduction: Reduction, so_far: Number) -> Number:
        term = term_of(reduction.over, reduction.term)
        if reduction.times:
            return multiply_add(term, pair[reduction.times], so_far)
        return so_far + term if reduction.kind == "sum" else np.maximum(so_far, term)

    return list(map(add, reductions, sums))


def _passes(reductions: list[Reduction]) -> list[list[Reduction]]:
    """Deal reductions into passes, keeping those of one term together."""
    passes: list[list[Reduction]] = []
    for term in dict.fromkeys(reduction.term for reduction in reductions):
        alike = [reduction for reduction in reductions if reduction.term is term]
        if not passes or len(passes[-1]) + len(alike) > _SUMS_IN_A_PASS:
            passes.append([])
        passes[-1] += alike
    return passes


def _reducing(among: str, field: str) -> Callable[..., None]:
    """Return the formula that reduces over the first `count` of `slots`, which are slots of `cells`."""

    @formula
    def over_slots(
        sums: LaneTable, block: Number, own_cells: LaneTable, origins: Any, cells: LaneTable, listed: tuple
    ) -> None:
        (slots, count, scratch), own = listed, _own_items(own_cells, origins, block)
        declared, zero = declared_for(origins).reductions, splat(count * 0.0)
        counts = Counter(reduction.over for reduction in declared if reduction.over.among == among)
        large = [over for over, sum_count in counts.items() if sum_count > _SUMS_WORTH_PASSES]
        direct = [reduction for reduction in declared if reduction.over in counts and reduction.over not in large]

        def other_at(at: Number) -> Item:
            return _item(lambda table, row: table.item(row, slots[at]), cells, getattr(origins, field, None))

        def first_pass(at: Number, values: list[Number]) -> list[Number]:
            pair, (kept, *so_far) = Pair(own, other_at(at)), values
            so_far = _added(direct, pair, lambda over: pair[over.condition], so_far)
            if large:
                masks, slots[kept] = [pair[over.condition] for over in large], slots[at]
                for column, lanes in enumerate([pair.iou, *masks]):
                    scratch[kept, WIDTH * column] = lanes
                kept = kept + any_lane(reduce(np.bitwise_or, masks))
            return [kept, *so_far]

        def later_pass(reductions: list[Reduction], at: Number, so_far: list[Number]) -> list[Number]:
            pair = Pair(own, other_at(at), scratch[at, 0])
            return _added(reductions, pair, lambda over: scratch[at, WIDTH * (1 + large.index(over))], so_far)

        kept, *totals = fold(count, [count * 0, *[zero] * len(direct)], first_pass)
        results = dict(zip(direct, totals, strict=True))
        for reductions in _passes([reduction for reduction in declared if reduction.over in large]):
            totals = fold(kept, [zero] * len(reductions), partial(later_pass, reductions))
            results.update(zip(reductions, totals, strict=True))
        for reduction, result in results.items():
            sums[block, WIDTH * declared.index(reduction)] = result

    return over_slots


_over_raw_boxes, _over_candidates = _reducing("raw boxes", "raw"), _reducing("candidates", "candidates")
_over_views = _reducing("views", "")
_sum_columns = formula(lambda origins: WIDTH * len(declared_for(origins).reductions))


@formula
def _around(cells: LaneTable, block: Number) -> Box:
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
def _walk(
    sums: np.ndarray, candidates: Index, raw: Index, origins: Any, slots: np.ndarray, scratch: np.ndarray
) -> None:
    cells = candidates.cells
    for block in range(len(sums)):
        region, groups = _around(cells, block), load(cells, GROUP, block * WIDTH)
        count = _list_touching(raw, region, lane(groups, 0), highest(groups), slots)
        _over_raw_boxes(sums, block, cells, origins, raw.cells, (slots, count, scratch))
        count = _list_touching(candidates, region, -FAR_AWAY, FAR_AWAY, slots)
        _over_candidates(sums, block, cells, origins, cells, (slots, count, scratch))


@step
def reduce_neighbours(work: Workspace, candidates: Index, raw: Index, origins: Provenances | None) -> np.ndarray:
    """Return the `sums`."""
    sums = empty(work, (candidates.cells.shape[1] // WIDTH, _sum_columns(origins)), np.float32)
    most, mark = raw.cells.shape[1], used(work)
    _walk(
        sums, candidates, raw, origins, empty(work, most, np.int64), empty(work, (most, _SCRATCH_COLUMNS), np.float32)
    )
    release(work, mark)
    return sums


@step
def _by_slot(work: Workspace, origins: np.ndarray, index: Index) -> np.ndarray:
    table = empty(work, (ORIGIN_ROWS, index.cells.shape[1]), np.float32)
    for field in range(len(table)):
        store(table, field, table.shape[1] - WIDTH, 0.0)
        for slot in range(len(index.rows)):
            table[field, slot] = origins[field, np.uint64(index.rows[slot])]
    return table


@if_given
def origins_of(views: ViewTable, work: Workspace, raw: Index, candidates: Index) -> Provenances:
    return Provenances(_by_slot(work, views.origins, raw), _by_slot(work, views.origins, candidates))


@if_given
def reduce_views(views: ViewTable, work: Workspace, sums: np.ndarray, cells: np.ndarray, origins: Provenances) -> None:
    """Add to the `sums` the reductions over views."""
    one_class = empty(work, len(views.channels), np.int32)
    one_class[:] = 0
    index = build_index(work, views.windows, views.channels, one_class)
    most = index.cells.shape[1]
    slots, scratch = empty(work, most, np.int64), empty(work, (most, _SCRATCH_COLUMNS), np.float32)
    for block in range(len(sums)):
        count = _list_touching(index, _around(cells, block), -FAR_AWAY, FAR_AWAY, slots)
        _over_views(sums, block, cells, origins, index.cells, (slots, count, scratch))
