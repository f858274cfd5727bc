"""One image's boxes, laid out so that a box's neighbours are found without looking at the rest.

Boxes sit in slots, class by class, and near ones side by side. Eight slots are a leaf, and a tree
with eight children to a node bounds the leaves in x, y and class. Node `k` has the children
`8k + 1` to `8k + 8`; the leaves are numbered after the nodes.

An image with few boxes needs no tree. Its classes are in score order, and `nodes` holds only each
leaf's first and last class.
"""

from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, kernel, step
from boxwise._jit.lanes import WIDTH, bits, count_true, highest, lane, load, lowest_bit, padded, splat, store, where
from boxwise._jit.workspace import HEAP, Workspace, empty, release, used
from boxwise.ops.geometry import Box, box_at

# Rows of `Index.cells`. GROUP numbers the image's classes from 0; RANK is 0 for the best score.
X1, Y1, X2, Y2, GROUP, SCORE, RANK = range(7)
_CELL_ROWS = 7
# Rows of `Index.nodes` after the four edges.
_FIRST_GROUP, _LAST_GROUP = 4, 5
_NODE_ROWS = 6

FAR_AWAY = np.float32(1e30)
# Up to here, looking at a whole class is quicker than ordering it in space.
_FEW_BOXES = 512
# Up to here, comparing every pair of scores is quicker than sorting them.
_FEW_SCORES = 128
_ROW_BITS = 30


class Index(NamedTuple):
    """Slots past the last box hold an empty box of group −1."""

    cells: np.ndarray  # (7, slots) float32
    nodes: np.ndarray  # (6, 8 × nodes) float32: the bounds of each node's children
    rows: np.ndarray  # (boxes,) the input row in each slot
    by_score: np.ndarray  # (boxes,) slots, best first; ties in input order
    queue: np.ndarray  # where `find_leaves` puts its answer


@step
def sorted_by(work: Workspace, keys: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return `order` stably sorted by `keys[order]`, which have 32 bits. It reuses `order`.

    A radix sort over the bits that vary. Each key travels with its row, so that every pass reads in order.
    """
    varying = 0
    for at in range(len(keys)):
        varying |= (keys[at] ^ keys[0]) << _ROW_BITS
    for at in range(len(order)):
        order[at] |= keys[np.uint64(order[at])] << _ROW_BITS
    spare, starts = empty(work, len(order), np.int64), empty(work, 257, np.int64)
    while varying:
        shift = lowest_bit(varying)
        digits = (varying >> shift) & 255
        varying ^= digits << shift
        for digit in range(digits + 2):
            starts[digit] = 0
        for at in range(len(order)):
            starts[np.uint64(((order[at] >> shift) & digits) + 1)] += 1
        running = 0
        for digit in range(digits + 1):
            running += starts[digit]
            starts[digit] = running
        for at in range(len(order)):
            bucket = np.uint64((order[at] >> shift) & digits)
            spare[np.uint64(starts[bucket])] = order[at]
            starts[bucket] += 1
        order, spare = spare, order
    for at in range(len(order)):
        order[at] &= (1 << _ROW_BITS) - 1
    return order


@inlined
def _order_by_counting(scores: np.ndarray, order: np.ndarray, table: np.ndarray) -> None:
    """Rank each score by counting those that come before it, which takes no branches."""
    count = len(scores)
    for at in range(table.shape[1]):
        # A score that is not a number would share a rank, and leave a hole in the order.
        table[0, at], table[1, at] = scores[at] if at < count and scores[at] > -np.inf else -np.inf, at
    for first in range(0, count, WIDTH):
        mine, ranks = load(table, 0, first), splat(0.0)
        for others in range(0, table.shape[1], WIDTH):
            before = splat(0.0)
            for other in range(others, others + WIDTH):
                score, place = table[0, np.uint64(other)], table[1, np.uint64(other)]
                before += where((mine < score) | ((mine == score) & (load(table, 1, first) > place)), 1.0, 0.0)
            ranks += before
        for at in range(first, min(first + WIDTH, count)):
            order[int(lane(ranks, at - first))] = at


def best_first(scores: np.ndarray) -> np.ndarray:
    """Return the positions of float32 scores, highest first, ties in order."""
    return ranked_in(HEAP, scores)


@kernel
def ranked_in(work: Workspace, scores: np.ndarray) -> np.ndarray:
    """As `best_first`."""
    order, ordered = empty(work, len(scores), np.int64), True
    for at in range(len(scores) - 1):
        ordered &= scores[at] >= scores[at + 1]
    if not ordered and len(scores) <= _FEW_SCORES:
        _order_by_counting(scores, order, empty(work, (2, padded(len(scores))), np.float32))
        return order
    keys = empty(work, len(scores), np.int64)
    for at in range(len(scores)):
        # Adding zero turns −0 into 0. A float's bits sort as its size does.
        pattern = np.int64(np.float32(scores[at] + np.float32(0)).view(np.int32))
        keys[at] = pattern & 0xFFFFFFFF if pattern < 0 else 0x7FFFFFFF - pattern
        order[at] = at
    return order if ordered else sorted_by(work, keys, order)


def _hilbert_steps() -> np.ndarray:
    """For each way that the curve may lie and four bits of x and of y: eight bits of the place, and the next way."""
    mirrored, transposed, x, y = np.indices((2, 2, 16, 16)).reshape(4, -1)
    place = 0
    for level in (3, 2, 1, 0):
        right, down = (np.where(transposed, b, a) >> level & 1 ^ mirrored for a, b in ((x, y), (y, x)))
        place = place << 2 | (3 * right) ^ down
        # The upper quadrants are transposed, and the right one of them is mirrored too.
        transposed, mirrored = transposed ^ 1 ^ down, mirrored ^ right & ~down
    return (mirrored << 9 | transposed << 8 | place).astype(np.int16)


_HILBERT_STEPS = _hilbert_steps()


@inlined
def _along_hilbert_curve(x: int, y: int) -> int:
    """Return a 16-bit point's place on the curve. Unlike a Z-shaped one it never jumps, so leaves stay small."""
    place = entry = 0
    for shift in range(12, -1, -4):
        entry = _HILBERT_STEPS[np.uint64(entry & 0x300 | (x >> shift & 15) << 4 | y >> shift & 15)]
        place = place << 8 | entry & 255
    return place


@inlined
def _order_in_space(boxes: np.ndarray, keys: np.ndarray) -> None:
    """Fill `keys` with each box's place on a curve through the image."""
    low, high = FAR_AWAY, -FAR_AWAY
    for row in range(len(boxes)):
        x, y = boxes[row, 0] + boxes[row, 2], boxes[row, 1] + boxes[row, 3]
        low, high = min(low, min(x, y)), max(high, max(x, y))
    scale = 65535 / (high - low + 1e-30)
    for row in range(len(boxes)):
        x, y = boxes[row, 0] + boxes[row, 2], boxes[row, 1] + boxes[row, 3]
        keys[row] = _along_hilbert_curve(int((x - low) * scale), int((y - low) * scale))


@inlined
def bound_leaves(cells: np.ndarray, nodes: np.ndarray) -> None:
    """Fill the tree from the boxes. Call it again after moving any."""
    node_count, leaves = nodes.shape[1] // WIDTH, cells.shape[1] // WIDTH
    if cells.shape[1] <= _FEW_BOXES:
        for row in (_FIRST_GROUP, _LAST_GROUP):
            store(nodes, row, padded(leaves) - WIDTH, FAR_AWAY * 2)
        for leaf in range(leaves):
            nodes[_FIRST_GROUP, leaf] = cells[GROUP, leaf * WIDTH]
            nodes[_LAST_GROUP, leaf] = highest(load(cells, GROUP, leaf * WIDTH))
        return
    for row in range(_NODE_ROWS):
        sign = np.float32(1 if row == X2 or row == Y2 or row == _LAST_GROUP else -1)  # noqa: SIM109
        for node in range(node_count):
            store(nodes, row, node * WIDTH, -sign * FAR_AWAY)
        for leaf in range(leaves):
            nodes[row, node_count + leaf - 1] = sign * highest(sign * load(cells, min(row, GROUP), leaf * WIDTH))
        for node in range(node_count - 1, 0, -1):
            nodes[row, node - 1] = sign * highest(sign * load(nodes, row, node * WIDTH))


@step
def empty_index(work: Workspace, count: int) -> Index:
    """Return an index with room for `count` boxes, to be filled and then bounded."""
    slots, node_count = max(padded(count), WIDTH), 1
    while (node_count * (WIDTH - 1) + 1) * WIDTH < slots:
        node_count = node_count * WIDTH + 1
    cells = empty(work, (_CELL_ROWS, slots), np.float32)
    for row in range(_CELL_ROWS):
        store(cells, row, slots - WIDTH, -1.0 if row == GROUP else 0.0)
    nodes = empty(work, (_NODE_ROWS, node_count * WIDTH), np.float32)
    queue = empty(work, node_count + slots // WIDTH, np.int64)
    for leaf in range(slots // WIDTH):
        queue[leaf] = leaf * WIDTH
    return Index(cells, nodes, empty(work, count, np.int64), empty(work, count, np.int64), queue)


@step
def build_index(work: Workspace, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Index:
    """Index one image: float32 boxes and scores, and int32 labels of any value."""
    count = len(scores)
    index = empty_index(work, count)
    mark, ranked = used(work), ranked_in(work, scores)
    keys, ranks = empty(work, count, np.int64), empty(work, count, np.int64)
    for rank in range(count):
        ranks[np.uint64(ranked[rank])] = rank
    if count > _FEW_BOXES:
        _order_in_space(boxes, keys)
        ranked = sorted_by(work, keys, ranked)
    for at in range(count):
        keys[at] = labels[at] & 0xFFFFFFFF
    order, cells, group, last_key = sorted_by(work, keys, ranked), index.cells, np.float32(-1), -1
    for slot in range(count):
        row = np.uint64(order[slot])
        group, last_key = group + np.float32(keys[row] != last_key), keys[row]
        cells[X1, slot], cells[Y1, slot], cells[X2, slot], cells[Y2, slot] = box_at(boxes, row)
        cells[GROUP, slot], cells[SCORE, slot], cells[RANK, slot] = group, scores[row], ranks[row]
        index.rows[slot] = row
    for slot in range(count):
        index.by_score[np.uint64(np.int32(cells[RANK, slot]))] = slot
    bound_leaves(cells, index.nodes)
    release(work, mark)
    return index


@inlined
def group_count(index: Index) -> int:
    """Return one more than the last group. An index of some of an image's boxes may lack groups before it."""
    return int(index.cells[GROUP, len(index.rows) - 1]) + 1 if len(index.rows) else 0


@inlined
def box_in(cells: np.ndarray, slot: int) -> Box:
    return cells[X1, slot], cells[Y1, slot], cells[X2, slot], cells[Y2, slot]


@inlined
def boxes_from(cells: np.ndarray, slot: int) -> Box:
    """Return the eight boxes from `slot` on, as lanes."""
    return load(cells, X1, slot), load(cells, Y1, slot), load(cells, X2, slot), load(cells, Y2, slot)


@inlined
def find_leaves(index: Index, box: Box, first_group: float, last_group: float) -> tuple[int, int]:
    """Find each leaf that may hold a box of these groups that touches `box`.

    Returns a range of `index.queue`, whose items are the leaves' first slots, in order.
    """
    nodes, queue = index.nodes, index.queue
    if index.cells.shape[1] <= _FEW_BOXES:
        head = tail = 0
        for at in range(0, index.cells.shape[1] // WIDTH, WIDTH):
            head += count_true(load(nodes, _LAST_GROUP, at) < first_group)
            tail += count_true(load(nodes, _FIRST_GROUP, at) <= last_group)
        return head, tail
    node_count = nodes.shape[1] // WIDTH
    queue[0], head, tail = 0, 0, 1
    while head < tail and queue[head] < node_count:
        at = queue[head] * WIDTH
        head += 1
        x1, y1, x2, y2 = boxes_from(nodes, at)
        grouped = (load(nodes, _FIRST_GROUP, at) <= last_group) & (load(nodes, _LAST_GROUP, at) >= first_group)
        children = bits(grouped & (x1 <= box[2]) & (y1 <= box[3]) & (x2 >= box[0]) & (y2 >= box[1]) & (x1 < FAR_AWAY))
        while children:
            queue[tail] = at + 1 + lowest_bit(children)
            tail += 1
            children &= children - 1
    for at in range(head, tail):
        queue[at] = (queue[at] - node_count) * WIDTH
    return head, tail


@inlined
def find_worse_of_class(index: Index, slot: int) -> tuple[int, int]:
    """As `find_leaves`, for the boxes of a slot's class that touch it. It may leave out better ones."""
    group = index.cells[GROUP, slot]
    first, stop = find_leaves(index, box_in(index.cells, slot), group, group)
    return (slot + 1) >> 3 if index.cells.shape[1] <= _FEW_BOXES else first, stop


@step
def new_tournament(work: Workspace, index: Index) -> np.ndarray:
    """Return a tree, shaped as the index's, that finds the highest of one value per slot.

    Every value starts at −∞. `enter` sets a leaf's values and `winner` finds the highest.
    """
    tournament = empty(work, (1, index.nodes.shape[1]), np.float32)
    for at in range(0, tournament.shape[1], WIDTH):
        store(tournament, 0, at, -np.inf)
    return tournament


@inlined
def enter(tournament: np.ndarray, slot: int, values: np.ndarray) -> None:
    """Tell the tournament the eight values of the leaf that starts at `slot`."""
    child, best = (tournament.shape[1] + slot) // WIDTH, highest(values)
    while tournament[0, child - 1] != best:
        tournament[0, child - 1] = best
        child = (child - 1) // WIDTH
        if child == 0:
            break
        best = highest(load(tournament, 0, child * WIDTH))


@inlined
def winner(tournament: np.ndarray, table: np.ndarray, row: int) -> int:
    """Return the first slot with the highest value in `table[row]`, or −1 when all are −∞."""
    best = highest(load(tournament, 0, 0))
    node, node_count = 0, tournament.shape[1] // WIDTH
    while node < node_count:
        holders = bits(load(tournament, 0, node * WIDTH) == best)
        # No holder means that a value was not a number.
        if not holders or best == -np.inf:
            return -1
        node = node * WIDTH + 1 + lowest_bit(holders)
    slot = (node - node_count) * WIDTH
    holders = bits(load(table, row, slot) == best)
    return slot + lowest_bit(holders) if holders else -1


@inlined
def last_at_most(ordered: np.ndarray, first: int, stop: int, key: int) -> int:
    """Return the last position from `first` to before `stop` whose item is at most `key`, or else `first`."""
    remaining = stop - first
    while remaining > 1:
        half = remaining >> 1
        first += half * (ordered[np.uint64(first + half)] <= key)
        remaining -= half
    return first
