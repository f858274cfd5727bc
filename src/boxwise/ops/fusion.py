"""Weighted boxes fusion (Solovyev, Wang and Gabruseva, 2021)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._jit.lanes import WIDTH, bits, highest, load, lowest_bit, store, where
from boxwise._jit.values import Number, formula
from boxwise._jit.workspace import HEAP, Workspace, empty
from boxwise._support.errors import BoxwiseError
from boxwise.data.arrays import Kept, as_array, as_labels, checked
from boxwise.ops.geometry import area, iou
from boxwise.ops.spatial import GROUP, SCORE, box_in, boxes_from, build_index, find_leaves, ranked_in
from boxwise.ops.suppress import one_iou


def fuse(
    boxes: Any,
    scores: Any,
    classes: Any,
    sources: Any,
    weights: Mapping[Any, float] | Sequence[float] | None = None,
    iou: float = 0.55,
    min_score: float = 0.0,
) -> Kept:
    """Weighted boxes fusion of one image's boxes from several sources, each of them past NMS.

    Best first, a box joins the cluster of its class whose mean box it overlaps most, if above `iou`. A cluster gives
    the mean of its boxes, weighted by score × weight. Its score is lower where fewer sources found it. `index` is
    each cluster's best row. This is `weighted_boxes_fusion` of ensemble-boxes with its default `conf_type`, but
    boxes may be in pixels, and are not clipped.

    Args:
        scores: probabilities. Boxes below `min_score`, and empty boxes, are left out.
        sources: a name or a number for each box.
        weights: a list for sources that are numbered from 0, or a map. Give it where a source may have found nothing:
            by default, only the sources in `sources` count, each with the weight 1.
    """
    boxes, scores, classes = checked(boxes, scores, classes, 0.0, 1.0)
    each, listed = _weights_of(as_array(sources, "sources"), weights, len(scores))
    weighted = np.where(scores >= min_score, scores * each, np.float32(0))
    totals, threshold = (np.float32(len(listed)), np.float32(sum(listed))), float(one_iou(float(iou))[0])
    rows, fused, merged, _ = fused_rows(HEAP, boxes, weighted, as_labels(classes), totals, threshold, len(scores))
    return Kept(fused, merged, classes[rows], rows)


def _weights_of(sources: np.ndarray, weights: Any, count: int) -> tuple[np.ndarray, list[float]]:
    """Return each box's weight, and each source's."""
    if sources.shape != (count,):
        raise BoxwiseError(f"There are {count} boxes, but sources has the shape {sources.shape}. Give one per box.")
    keys = sources.tolist()
    if weights is None:
        return np.ones(count, np.float32), [1.0] * len(set(keys))
    known: Mapping[Any, Any] = (
        weights if isinstance(weights, Mapping) else dict(enumerate(weights if np.ndim(weights) else [None]))
    )
    if not all(isinstance(weight, int | float | np.number) and 0 < weight < np.inf for weight in known.values()):
        raise BoxwiseError(f"The weights are {weights}. Give numbers above 0.")
    try:
        return np.fromiter(map(known.__getitem__, keys), np.float32, count), list(known.values())
    except KeyError as error:
        raise BoxwiseError(f"The source {error} has no weight. Give a map from each source to its weight.") from None


@formula
def fused_score(summed: Number, members: Number, sources: Number, weight: Number) -> Number:
    """Return a cluster's score, from its boxes' sum of weighted scores and count, and the sources' count and weight."""
    return summed / members * np.minimum(members, sources) / weight


@kernel
def fused_rows(
    work: Workspace,
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    totals: tuple[np.float32, np.float32],
    threshold: float,
    limit: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return one image's best clusters: their best rows, boxes and scores. Then, for every row, its cluster's best.

    `scores` are weighted already; a box with 0 is left out. `totals` are the count and the weight of the sources.
    """
    index, leaders = build_index(work, boxes, scores, labels), empty(work, len(scores), np.int64)
    cells, slots, made = index.cells, empty(work, len(scores), np.int64), 0
    # A cluster lives in the slot of its best box: its mean box, its sum of scores and its count of boxes.
    clusters = empty(work, (6, cells.shape[1]), np.float32)
    for row in range(6):
        for at in range(0, cells.shape[1], WIDTH):
            store(clusters, row, at, 0.0)
    # The farthest that an edge has moved from where the index has it.
    drift = np.float32(0)
    for slot in index.by_score:
        box, group, score = box_in(cells, slot), cells[GROUP, slot], cells[SCORE, slot]
        home, best = slot, np.float32(threshold)
        leaders[index.rows[slot]] = -1
        if not (score > 0 and area(box) > 0):
            continue
        reach = box[0] - drift, box[1] - drift, box[2] + drift, box[3] + drift
        first, last = find_leaves(index, reach, group, group)
        for found in range(first, last):
            at = index.queue[found]
            overlaps = where(load(cells, GROUP, at) == group, iou(box, boxes_from(clusters, at)), 0.0)
            if bits(overlaps > best):
                best = highest(overlaps)
                home = at + lowest_bit(bits(overlaps == best))
        slots[made] = slot
        made += home == slot
        leaders[index.rows[slot]] = index.rows[home]
        clusters[4, home] += score
        clusters[5, home] += 1
        for edge in range(4):
            clusters[edge, home] += (cells[edge, slot] - clusters[edge, home]) * (score / clusters[4, home])
            drift = max(drift, abs(clusters[edge, home] - cells[edge, home]))
    final = empty(work, made, np.float32)
    for at in range(made):
        final[at] = fused_score(clusters[4, slots[at]], clusters[5, slots[at]], totals[0], totals[1])
    rows = ranked_in(work, final)[:limit]
    fused, merged = empty(work, (len(rows), 4), np.float32), empty(work, len(rows), np.float32)
    for place in range(len(rows)):
        slot = slots[rows[place]]
        rows[place], merged[place] = index.rows[slot], final[rows[place]]
        for edge in range(4):
            fused[place, edge] = clusters[edge, slot]
    return rows, fused, merged, leaders
