"""What an image's raw boxes say about each candidate: the declared features, for eight candidates at once.

`sums` is as `neighbours.py` fills it. Other tables have a column for each slot.
"""

from typing import Any

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.lanes import WIDTH, highest, splat, store
from boxwise._jit.values import LaneTable, Number, formula
from boxwise._jit.workspace import Workspace, empty
from boxwise.ops.geometry import intersection
from boxwise.ops.spatial import (
    GROUP,
    SCORE,
    Index,
    bound_leaves,
    box_in,
    boxes_from,
    group_count,
)
from boxwise.runtime.learned.neighbours import candidates_from, declared_for
from boxwise.runtime.learned.subjects import LOOKED_AT, Scene, Standing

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


@formula
def _heights(origins: Any) -> tuple[int, ...]:
    """Return the count of edge inputs, items of evidence and local terms."""
    declared = declared_for(origins)
    return len(declared.edge_inputs), len(declared.evidence), len(declared.local_terms)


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
def _store_edge_inputs(
    inputs: LaneTable, cells: LaneTable, origins: Any, sums: LaneTable, block: Number, scene: Scene
) -> None:
    it = candidates_from(cells, origins, sums, block, scene)
    for edge, values in enumerate(declared_for(origins).describe_edges(it)):
        for row, value in enumerate(values):
            inputs[row, cells.columns * edge + block * WIDTH] = value


@formula
def _store_evidence(tables: tuple, cells: LaneTable, origins: Any, given: tuple, block: Number, scene: Scene) -> None:
    (sums, standings, moves), at, declared = given, block * WIDTH, declared_for(origins)
    it = candidates_from(cells, origins, sums, block, scene)
    it.standing = Standing(*(standings[row, at] for row in range(_STANDING_ROWS)))
    it.moves = tuple(moves[edge, at] for edge in range(4))
    for table, features in zip(tables, (declared.evidence, declared.local_terms), strict=True):
        for row, feature in enumerate(features.values()):
            table[row, at] = it[feature]
    for edge in range(4):
        cells[edge, at] = it.refined[edge]


@step
def describe_edges(work: Workspace, cells: np.ndarray, origins: Any, sums: np.ndarray, scene: Scene) -> np.ndarray:
    """Return the refiner's inputs: all candidates' left edges, then the top, right and bottom ones."""
    inputs = empty(work, (_heights(origins)[0], 4 * cells.shape[1]), np.float32)
    for block in range(len(sums)):
        _store_edge_inputs(inputs, cells, origins, sums, block, scene)
    return inputs


@step
def move_and_describe(
    work: Workspace, candidates: Index, origins: Any, sums: np.ndarray, moves: np.ndarray, scene: Scene
) -> tuple:
    """Move the candidates' edges, and return their evidence and their local terms."""
    slots, heights = candidates.cells.shape[1], _heights(origins)
    tables = empty(work, (heights[1], slots), np.float32), empty(work, (heights[2], slots), np.float32)
    standings = empty(work, (_STANDING_ROWS, slots), np.float32)
    _rank(standings, candidates, empty(work, 2 * group_count(candidates) + slots, np.int64))
    for block in range(len(sums)):
        _store_evidence(tables, candidates.cells, origins, (sums, standings, moves), block, scene)
    bound_leaves(candidates.cells, candidates.nodes)
    return tables
