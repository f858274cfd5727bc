"""The hand-made methods: NMS, Soft-NMS and box voting.

Boxes are `x1 y1 x2 y2`; all arithmetic is float32. One of zero or negative size overlaps nothing.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from boxwise._jit.compiling import inlined, kernel, step
from boxwise._jit.lanes import WIDTH, bits, load, lowest_bit, splat, store, total, where
from boxwise._jit.values import Number, formula
from boxwise._jit.workspace import HEAP, Workspace, empty
from boxwise._support.errors import BoxwiseError
from boxwise.data.arrays import Kept, as_array, as_labels, checked, offsets_for
from boxwise.ops.geometry import iou
from boxwise.ops.spatial import (
    GROUP,
    SCORE,
    Index,
    box_in,
    boxes_from,
    build_index,
    enter,
    find_leaves,
    find_worse_of_class,
    new_tournament,
    sorted_by,
    winner,
)

_BOXES_IN_CACHE = 20_000


def nms(boxes: Any, scores: Any, classes: Any = None, iou: float = 0.5) -> np.ndarray:
    """Return the indices that non-maximum suppression keeps, best first, ties in input order.

    A box is dropped when its IoU with a better, kept box of its class is above `iou`. Without
    `classes`, suppression is class-agnostic.
    """
    boxes, scores, classes = checked(boxes, scores, classes)
    return nms_images(boxes, scores, as_labels(classes), offsets_for(len(scores)), one_iou(float(iou)), len(scores))


def soft_nms(boxes: Any, scores: Any, classes: Any = None, sigma: float = 0.5, min_score: float = 0.001) -> Kept:
    """Gaussian Soft-NMS: each kept box multiplies the scores of its class by exp(−IoU² / sigma).

    Scores are probabilities. Boxes that end below `min_score` are dropped.
    """
    boxes, scores, classes = checked(boxes, scores, classes, 0.0, 1.0)
    if not sigma > 0 or math.isnan(min_score):
        raise BoxwiseError(f"sigma is {sigma} and min_score is {min_score}. Give numbers, with sigma above 0.")
    rows, lowered = soft_nms_rows(HEAP, boxes, scores, as_labels(classes), float(sigma), float(min_score), len(scores))
    return Kept(boxes.take(rows, axis=0), lowered, classes[rows], rows)


def box_vote(boxes: Any, scores: Any, classes: Any, kept: Any, iou: float = 0.75) -> np.ndarray:
    """Move each box of the indices `kept` to the score-weighted mean of its class's boxes at `iou` or more.

    Scores are probabilities. Returns an array of shape (len(kept), 4).
    """
    boxes, scores, classes = checked(boxes, scores, classes, 0.0, 1.0)
    threshold = float(one_iou(float(iou))[0])
    kept = as_array(kept, "kept indices")
    if kept.ndim != 1 or (kept.size and not (kept.dtype.kind in "iu" and 0 <= kept.min() <= kept.max() < len(scores))):
        raise BoxwiseError(f"kept must list indices into the {len(scores)} boxes, as nms returns them.")
    return voted(HEAP, boxes, scores, as_labels(classes), kept.astype(np.int64), threshold)


@lru_cache
def one_iou(threshold: float) -> np.ndarray:
    """Check an IoU threshold, and return it as the thresholds of every class."""
    if not 0 <= threshold <= 1:
        raise BoxwiseError(f"The IoU threshold is {threshold}. Give one from 0 to 1.")
    return np.full(1, threshold, np.float32)


@step
def survivors(
    work: Workspace, index: Index, labels: np.ndarray, thresholds: np.ndarray, limit: int, exempt: float
) -> np.ndarray:
    """Return the slots of the best `limit` boxes that NMS keeps, and of any others that score `exempt`.

    `thresholds` has an IoU for each label. Its last item serves all other labels.
    """
    kept, dropped = empty(work, len(index.rows), np.int64), empty(work, index.cells.shape[1] // WIDTH, np.int64)
    for leaf in range(len(dropped)):
        dropped[leaf] = 0
    # Class by class, a large image stays in the processor's cache. But a low limit could then not end the work early.
    by_class = len(kept) > _BOXES_IN_CACHE and limit > len(kept) // 4
    order = index.by_score
    if by_class:
        copied = empty(work, len(order), np.int64)
        for slot in range(len(kept)):
            kept[slot], copied[slot] = index.cells[GROUP, slot], order[slot]
        order = sorted_by(work, kept, copied)
    count = _suppress(
        index, order, labels, thresholds, len(kept) if by_class else limit, np.float32(exempt), kept, dropped
    )
    if by_class:
        for leaf in range(len(dropped)):
            dropped[leaf] = 255
        for slot in kept[:count]:
            dropped[slot >> 3] ^= 1 << (slot & 7)
        count = 0
        for slot in index.by_score:
            kept[count] = slot
            count += ~dropped[slot >> 3] >> (slot & 7) & 1
    while count > limit and index.cells[SCORE, kept[count - 1]] < np.float32(exempt):
        count -= 1
    return kept[:count]


@inlined
def _suppress(
    index: Index,
    order: np.ndarray,
    labels: np.ndarray,
    thresholds: np.ndarray,
    limit: int,
    exempt: np.float32,
    kept: np.ndarray,
    dropped: np.ndarray,
) -> int:
    """Take the slots in `order`, list in `kept` those that no earlier one dropped, and return their count."""
    cells, count, last = index.cells, 0, np.uint64(len(thresholds) - 1)
    # Eight at a time, so that dropped boxes cost no unpredictable branch.
    for start in range(0, len(order), WIDTH):
        waiting = (1 << min(WIDTH, len(order) - start)) - 1
        while True:
            still_in = 0
            for place in range(WIDTH):
                slot = order[np.uint64(min(start + place, len(order) - 1))]
                still_in |= (~dropped[np.uint64(slot >> 3)] >> (slot & 7) & 1) << place
            waiting &= still_in
            if not waiting:
                break
            kept[count] = slot = order[start + lowest_bit(waiting)]
            if count >= limit and cells[SCORE, slot] < exempt:
                return count
            waiting &= waiting - 1
            count += 1
            box, group = box_in(cells, slot), cells[GROUP, slot]
            threshold = thresholds[min(np.uint64(labels[index.rows[slot]]), last) if last else last]
            first, stop = find_worse_of_class(index, slot)
            for found in range(first, stop):
                at = index.queue[np.uint64(found)]
                beaten = (iou(box, boxes_from(cells, at)) > threshold) & (load(cells, GROUP, at) == group)
                dropped[np.uint64(at >> 3)] |= bits(beaten)
    return count


@step
def nms_rows(
    work: Workspace, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, ious: np.ndarray, limit: int
) -> np.ndarray:
    """Return the best `limit` rows of one image that NMS keeps. `ious` is as `survivors` takes its thresholds."""
    index = build_index(work, boxes, scores, labels)
    rows = survivors(work, index, labels, ious, limit, np.inf)
    for at in range(len(rows)):
        rows[at] = index.rows[np.uint64(rows[at])]
    return rows


@kernel
def nms_images(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, offsets: np.ndarray, ious: np.ndarray, limit: int
) -> np.ndarray:
    """As `nms_rows`, for each image between `offsets`."""
    rows, count = np.empty(offsets[-1] - offsets[0], np.int64), 0
    for image in range(len(offsets) - 1):
        start, stop = offsets[image], offsets[image + 1]
        for row in nms_rows(HEAP, boxes[start:stop], scores[start:stop], labels[start:stop], ious, limit):
            rows[count] = start + row
            count += 1
    return rows[:count]


@formula
def decay(overlap: Number, sigma: Number) -> Number:
    """Return what Soft-NMS multiplies a score by."""
    return np.exp(-overlap * overlap / sigma)


@kernel
def soft_nms_rows(
    work: Workspace, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, sigma: float, floor: float, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of one image that Soft-NMS keeps, and their lowered scores."""
    rows, lowered, count = empty(work, len(scores), np.int64), empty(work, len(scores), np.float32), 0
    index = build_index(work, boxes, scores, labels)
    cells, tournament = index.cells, new_tournament(work, index)
    for at in range(0, cells.shape[1], WIDTH):
        store(cells, SCORE, at, where(load(cells, GROUP, at) >= 0.0, load(cells, SCORE, at), -np.inf))
        enter(tournament, at, load(cells, SCORE, at))
    for _ in range(min(limit, len(scores))):
        slot = winner(tournament, cells, SCORE)
        if slot < 0 or cells[SCORE, slot] < np.float32(floor):
            break
        rows[count], lowered[count] = index.rows[slot], cells[SCORE, slot]
        count += 1
        box, group = box_in(cells, slot), cells[GROUP, slot]
        cells[SCORE, slot] = -np.inf
        enter(tournament, slot - slot % WIDTH, load(cells, SCORE, slot - slot % WIDTH))
        first, last = find_leaves(index, box, group, group)
        for found in range(first, last):
            at = index.queue[found]
            overlap = where(load(cells, GROUP, at) == group, iou(box, boxes_from(cells, at)), 0.0)
            store(cells, SCORE, at, load(cells, SCORE, at) * decay(overlap, sigma))
            enter(tournament, at, load(cells, SCORE, at))
    return rows[:count], lowered[:count]


@kernel
def voted(
    work: Workspace, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, rows: np.ndarray, threshold: float
) -> np.ndarray:
    """Return the voted box for each of one image's `rows`."""
    moved, index = empty(work, (len(rows), 4), np.float32), build_index(work, boxes, scores, labels)
    cells, slots = index.cells, empty(work, len(scores), np.int64)
    for slot in range(len(slots)):
        slots[index.rows[slot]] = slot
    for place in range(len(rows)):
        slot = slots[rows[place]]
        box, group = box_in(cells, slot), cells[GROUP, slot]
        mass = x1 = y1 = x2 = y2 = splat(0.0)
        first, last = find_leaves(index, box, group, group)
        for found in range(first, last):
            at = index.queue[found]
            others = boxes_from(cells, at)
            voting = (iou(box, others) >= max(threshold, 1e-30)) & (load(cells, GROUP, at) == group)
            weight = where(voting, load(cells, SCORE, at), 0.0)
            mass += weight
            x1, y1 = x1 + weight * (others[0] - box[0]), y1 + weight * (others[1] - box[1])
            x2, y2 = x2 + weight * (others[2] - box[2]), y2 + weight * (others[3] - box[3])
        for edge, pull in enumerate((total(x1), total(y1), total(x2), total(y2))):
            moved[place, edge] = box[edge] + pull / max(total(mass), 1e-30)
    return moved
