"""The stage before pruning, with several sources: each box's provenance and calibrated score, and joined pieces.

`source_scores` has two rows for each source: for its looks at the whole image, and at tiles. A row holds the weights of
`SOURCE_TERMS`, and then the channel.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import if_given, inlined, kernel, stage, step
from boxwise._jit.lanes import WIDTH, gather, store
from boxwise._jit.values import LaneTable, Number, formula
from boxwise._jit.workspace import HEAP, Workspace, empty
from boxwise.data.batch import Batch, ImageBoxes, with_boxes
from boxwise.data.sources import EVERYWHERE
from boxwise.ops.geometry import Box, area, clipped, iou
from boxwise.ops.seams import cut_edges, on_tile, seams, size_seen
from boxwise.ops.spatial import GROUP, SCORE, box_in, build_index, find_leaves
from boxwise.ops.suppress import nms_rows
from boxwise.runtime.learned.features import log_odds
from boxwise.runtime.learned.subjects import Item, Provenance, sides

# As usual before weighted boxes fusion.
LEADER_IOU = 0.55
# Two views' boxes are of one object if they agree this well, within the part of the image that both saw.
JOINING_IOU = 0.6
# Each round doubles how many pieces in a row can be joined.
JOINING_ROUNDS = 5

# A box's calibrated log-odds are a weighted sum of these.
SOURCE_TERMS: dict[str, Callable[[Item], Number]] = {
    "log-odds": lambda box: log_odds(box.score),
    "constant": lambda box: 1.0,
    "size": lambda box: np.log(area(box.box) + 1.0) * 0.5 - 4.0,
    "share of its tile": lambda box: box.origin.window_share,
    "cut": lambda box: box.origin.any_cut,
    "joined": lambda box: box.origin.joined,
}
_CHANNEL_COLUMN = len(SOURCE_TERMS)
NO_SOURCE_SCORES = np.empty((0, _CHANNEL_COLUMN + 1), np.float32)

# `ViewTable.origins` has a row for each field of `Provenance`, then these.
ORIGIN_ROWS = len(Provenance._fields)
SOURCE_ROW, CALIBRATED, _BOX, _WINDOW = ORIGIN_ROWS, ORIGIN_ROWS + 1, ORIGIN_ROWS + 2, ORIGIN_ROWS + 6
_CHANNEL, _LEADS, _JOINED, _ANY_CUT = map(Provenance._fields.index, ("channel", "leads", "joined", "any_cut"))


class ViewTable(NamedTuple):
    """One image's joined `boxes`, their `origins` in a column each, and the window and channel of each view."""

    boxes: np.ndarray
    origins: np.ndarray
    windows: np.ndarray
    channels: np.ndarray


def merged_batch(batch: Batch, source_scores: np.ndarray) -> tuple[Batch, Provenance, np.ndarray]:
    """Return the batch with joined boxes and calibrated scores, and each box's provenance and row of the weights."""
    # An image without rows gives the shapes, should there be no other.
    images = (*batch.images(), batch._replace(offsets=np.zeros(2, int), sizes=np.zeros((1, 2), np.float32)).image(0))
    tables = [view_table(HEAP, source_scores, image) for image in images]
    boxes = np.concatenate([table.boxes for table in tables])
    origins = np.hstack([table.origins[:, : len(table.boxes)] for table in tables])
    return Batch(boxes, origins[CALIBRATED], *batch[2:5]), Provenance(*origins[:ORIGIN_ROWS]), origins[SOURCE_ROW]


def placed(box: Box, window: Box, size: tuple[Number, Number]) -> Provenance:
    """Return what a box's window tells of its origin. It neither leads nor is joined, and has channel 0."""
    (width, height), cuts, tile = sides(box), cut_edges(box, window, size), on_tile(window, size)
    gap: Number = 1.0
    for edge, is_seam in enumerate(seams(window, size)):
        inwards = (box[edge] - window[edge]) * (1.0 if edge < 2 else -1.0) / (height if edge % 2 else width)
        gap = np.minimum(gap, np.where(is_seam, np.maximum(inwards, 0.0), 1.0))
    share = np.where(tile, np.sqrt(area(box) / area(window)), 0.0)
    any_cut = cuts[0] | cuts[1] | cuts[2] | cuts[3]
    return Provenance(
        0.0, 0.0, 0.0, np.where(tile, 1.0, 0.0), share, gap, *(np.where(cut, 1.0, 0.0) for cut in (any_cut, *cuts))
    )


@formula
def agreement(box: Box, window: Box, other: Box, other_window: Box) -> Number:
    """Return the IoU of two boxes, each cut to the other's window."""

    def within(box: Box, window: Box) -> Box:
        left, top, right, bottom = (clipped(box[edge], window[edge % 2], window[2 + edge % 2]) for edge in range(4))
        return left, top, right, bottom

    return iou(within(box, other_window), within(other, window))


def source_score(box: Item, weights: list[Number]) -> Number:
    log_odds = sum(weight * term(box) for weight, term in zip(weights, SOURCE_TERMS.values(), strict=True))
    return 1.0 / (1.0 + np.exp(-log_odds))


def _box_from(table: LaneTable, row: int, at: Number) -> Box:
    return table[row, at], table[row + 1, at], table[row + 2, at], table[row + 3, at]


@formula
def _place(table: LaneTable, at: Number, size: tuple[Number, Number]) -> None:
    origin = placed(_box_from(table, _BOX, at), _box_from(table, _WINDOW, at), size)
    for row, value in enumerate(origin):
        table[row, at] = value
    table[SOURCE_ROW, at] += origin.on_tile


@formula
def _calibrate(table: LaneTable, at: Number, source_scores: LaneTable) -> None:
    origin, steps = (
        Provenance(*(table[row, at] for row in range(ORIGIN_ROWS))),
        table[SOURCE_ROW, at] * source_scores.columns,
    )
    *weights, table[_CHANNEL, at] = (gather(source_scores, 0, column, steps) for column in range(_CHANNEL_COLUMN + 1))
    table[CALIBRATED, at] = source_score(Item(_box_from(table, _BOX, at), table[CALIBRATED, at], 0, 0, origin), weights)


@inlined
def _window_at(table: np.ndarray, row: int) -> Box:
    return table[_WINDOW, row], table[_WINDOW + 1, row], table[_WINDOW + 2, row], table[_WINDOW + 3, row]


@step
def _number_views(work: Workspace, table: np.ndarray, box_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each box's view, and each view's first row."""
    views, firsts, count = empty(work, box_count, np.int64), empty(work, box_count, np.int64), 0
    # A hash table, since an image may have thousands of views and its rows come in any order.
    buckets = empty(work, 2 * len(views) + 1, np.int64)
    for bucket in range(len(buckets)):
        buckets[bucket] = -1
    view, last = 0, (np.float32(-1), _window_at(table, 0))
    for row in range(box_count):
        key = table[SOURCE_ROW, row], _window_at(table, row)
        if key != last:
            bucket, last = (int(key[0]) + 64 * int(key[1][0]) + 1000003 * int(key[1][1])) % len(buckets), key
            while buckets[bucket] >= 0:
                first = firsts[buckets[bucket]]
                if key == (table[SOURCE_ROW, first], _window_at(table, first)):
                    break
                bucket = (bucket + 1) % len(buckets)
            if buckets[bucket] < 0:
                buckets[bucket], firsts[count] = count, row
                count += 1
            view = buckets[bucket]
        views[row] = view
    return views, firsts[:count]


@step
def _join_pieces(
    work: Workspace, table: np.ndarray, joined: np.ndarray, leaders: np.ndarray, labels: np.ndarray
) -> None:
    """Move each cut edge of a leader out to that of the leader which best continues it, and so on along a chain."""
    count = len(leaders)
    boxes, scores, own_labels = (
        empty(work, (count, 4), np.float32),
        empty(work, count, np.float32),
        empty(work, count, np.int32),
    )
    for at in range(count):
        scores[at], own_labels[at] = table[CALIBRATED, leaders[at]], labels[leaders[at]]
        for edge in range(4):
            boxes[at, edge] = joined[leaders[at], edge]
    index, partners = build_index(work, boxes, scores, own_labels), empty(work, (count, 4), np.int64)
    merits = empty(work, 4, np.float32)
    for slot in range(count):
        at, box, group = index.rows[slot], box_in(index.cells, slot), index.cells[GROUP, slot]
        row = leaders[at]
        for edge in range(4):
            partners[at, edge], merits[edge] = at, 0
        if not table[_ANY_CUT, row]:
            continue
        first, stop = find_leaves(index, box, group, group)
        for found in range(first, stop):
            for other in range(index.queue[found], min(index.queue[found] + WIDTH, count)):
                theirs = index.rows[other]
                window, other_window = _window_at(table, row), _window_at(table, leaders[theirs])
                merit = agreement(box, window, box_in(index.cells, other), other_window)
                if index.cells[GROUP, other] != group or merit <= JOINING_IOU:
                    continue
                merit *= index.cells[SCORE, other]
                for edge in range(4):
                    beyond = (boxes[theirs, edge] - window[edge]) * (1 if edge > 1 else -1)
                    if (
                        table[_ANY_CUT + 1 + edge, row]
                        and beyond > 0
                        and merit > merits[edge]
                        and window != other_window
                    ):
                        partners[at, edge], merits[edge], table[_JOINED, row] = theirs, merit, 1
    earlier = empty(work, (count, 4), np.int64)
    for _ in range(JOINING_ROUNDS):
        earlier, partners = partners, earlier
        for at in range(count):
            for edge in range(4):
                partners[at, edge] = earlier[earlier[at, edge], edge]
                joined[leaders[at], edge] = boxes[partners[at, edge], edge]


@kernel
def view_table(work: Workspace, source_scores: np.ndarray, found: ImageBoxes) -> ViewTable:
    count = len(found.scores)
    joined, table = empty(work, (count, 4), np.float32), empty(work, (_WINDOW + 4, count + WIDTH), np.float32)
    for field in range(SOURCE_ROW, len(table)):
        store(table, field, count, 0.0)
    for row in range(count):
        table[SOURCE_ROW, row] = 2 * found.sources[row] if len(found.sources) else 0
        table[CALIBRATED, row] = found.scores[row]
        for edge in range(4):
            joined[row, edge] = table[_BOX + edge, row] = found.boxes[row, edge]
            table[_WINDOW + edge, row] = found.windows[row, edge] if len(found.windows) else EVERYWHERE[edge]
    size = size_seen(found.windows, found.size)
    for at in range(0, count, WIDTH):
        _place(table, at, size)

    views, firsts = _number_views(work, table, count)
    groups, any_cut = empty(work, count, np.int32), False
    for at in range(count):
        groups[at] = found.labels[at] * len(firsts) + views[at]
    leader_ious = empty(work, 1, np.float32)
    leader_ious[0] = LEADER_IOU
    leaders = nms_rows(work, found.boxes, found.scores, groups, leader_ious, count)
    for row in leaders:
        table[_LEADS, row], any_cut = 1, any_cut or table[_ANY_CUT, row] > 0
    if any_cut:
        _join_pieces(work, table, joined, leaders, found.labels)

    for at in range(0, count, WIDTH):
        _calibrate(table, at, source_scores)
    windows, channels = empty(work, (len(firsts), 4), np.float32), empty(work, len(firsts), np.float32)
    for view in range(len(firsts)):
        channels[view] = table[_CHANNEL, firsts[view]]
        for edge in range(4):
            windows[view, edge] = table[_WINDOW + edge, firsts[view]]
    return ViewTable(joined, table, windows, channels)


@if_given
def views_of(source_scores: np.ndarray, work: Workspace, found: ImageBoxes) -> ViewTable:
    return view_table(work, source_scores, found)


@stage
def as_merged(views: ViewTable, work: Workspace, found: ImageBoxes) -> ImageBoxes:
    return with_boxes(found, views.boxes, views.origins[CALIBRATED, : len(views.boxes)])
