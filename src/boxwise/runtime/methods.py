"""The hand-made methods as a stage, in the place of the learned weights."""

from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import stage, step
from boxwise._jit.workspace import Workspace, empty
from boxwise.data.batch import ImageBoxes, picked, with_boxes
from boxwise.ops.fusion import fused_rows
from boxwise.ops.geometry import box_at
from boxwise.ops.seams import seam_factor, size_seen
from boxwise.ops.suppress import nms_rows, soft_nms_rows, voted
from boxwise.runtime.calibration import gain_of


class Merging(NamedTuple):
    """`HandMade`'s settings for sources and windows. Each source has a weight."""

    weights: np.ndarray
    seam: float
    tiles: float
    fuse: float


class Suppression(NamedTuple):
    """`HandMade` in numbers. `ious` holds NMS's one IoU. A `sigma` or `vote` of 0 is none."""

    ious: np.ndarray
    agnostic: bool
    sigma: float
    vote: float
    fuses: bool
    merge: Merging | None


class Methods(NamedTuple):
    """`tuned` serves the labels that `serves` marks, whose last item is for all past it. `plain` serves the others."""

    tuned: Suppression
    plain: Suppression
    serves: np.ndarray
    gives_gains: bool


@stage
def _weighed(merge: Merging, work: Workspace, found: ImageBoxes) -> ImageBoxes:
    """Return the boxes that take part, with the factors in their scores."""
    count, heard, size = 0, False, size_seen(found.windows, found.size)
    places, scores = empty(work, len(found.scores), np.int64), empty(work, len(found.scores), np.float32)
    for source in found.sources:
        heard |= merge.weights[source] > 0
    for at in range(len(scores)):
        factor = merge.weights[found.sources[at]] if heard else np.float32(1)
        if len(found.windows):
            box, window = box_at(found.boxes, at), box_at(found.windows, at)
            factor *= np.float32(seam_factor(box, window, size, merge.seam, merge.tiles))
        places[count], scores[at] = at, found.scores[at] * factor
        count += int(factor > 0)
    return picked(work, with_boxes(found, found.boxes, scores), places[:count])


@stage
def _fused(merge: Merging, work: Workspace, ious: np.ndarray, limit: int, found: ImageBoxes) -> ImageBoxes:
    """Fuse what NMS keeps within each source. One without a box counts as missing, as when it is not run."""
    groups, present = empty(work, len(found.labels), np.int32), 0
    for at in range(len(groups)):
        source = found.sources[at] if len(found.sources) else 0
        groups[at], present = found.labels[at] * len(merge.weights) + source, present | 1 << source
    count = weight = np.float32(0)
    for source in range(len(merge.weights)):
        if present >> source & 1:
            count, weight = count + np.float32(1), weight + (merge.weights[source] or np.float32(1))
    kept = picked(work, found, nms_rows(work, found.boxes, found.scores, groups, ious, len(groups)))
    places, boxes, scores, _ = fused_rows(
        work, kept.boxes, kept.scores, kept.labels, (count, weight), merge.fuse, limit
    )
    for at in range(len(scores)):
        scores[at] = min(scores[at], np.float32(1))
    return with_boxes(picked(work, kept, places), boxes, scores)


@step
def _suppressed(work: Workspace, method: Suppression, limit: int, found: ImageBoxes) -> ImageBoxes:
    found = _weighed(method.merge, work, found)
    if method.fuses:
        return _fused(method.merge, work, method.ious, limit, found)
    boxes, scores, groups = found.boxes, found.scores, found.labels
    if method.sigma:
        places, lowered = soft_nms_rows(work, boxes, scores, groups, method.sigma, 0.0, limit)
        kept = picked(work, found, places)
        kept = with_boxes(kept, kept.boxes, lowered)
    else:
        if method.agnostic:
            groups = empty(work, len(groups), np.int32)
            groups[:] = 0
        places = nms_rows(work, boxes, scores, groups, method.ious, limit)
        kept = picked(work, found, places)
    if method.vote:
        return with_boxes(kept, voted(work, boxes, scores, found.labels, places, method.vote), kept.scores)
    return kept


@step
def _joined(work: Workspace, serves: np.ndarray, found: ImageBoxes, both: tuple[ImageBoxes, ImageBoxes]) -> ImageBoxes:
    """Return the served classes' boxes from the first of `both`, and the others' from the second."""
    most, count = len(both[0].scores) + len(both[1].scores), 0
    boxes, scores = empty(work, (most, 4), np.float32), empty(work, most, np.float32)
    labels, rows = empty(work, most, np.int32), empty(work, most, np.int64)
    for side in range(2):
        part = both[side]
        for at in range(len(part.scores)):
            scores[count], labels[count], rows[count] = part.scores[at], part.labels[at], part.rows[at]
            for edge in range(4):
                boxes[count, edge] = part.boxes[at, edge]
            count += serves[min(part.labels[at], len(serves) - 1)] != side
    none = found.sources[:0], found.windows[:0]
    return ImageBoxes(boxes[:count], scores[:count], labels[:count], rows[:count], none[0], none[1], found.size)


@stage
def by_methods(methods: Methods, work: Workspace, depth: int, found: ImageBoxes) -> ImageBoxes:
    """Return each method's best `depth` boxes."""
    kept, all_served = _suppressed(work, methods.tuned, depth, found), True
    for label in found.labels:
        all_served &= methods.serves[min(label, len(methods.serves) - 1)]
    if not all_served:
        kept = _joined(work, methods.serves, found, (kept, _suppressed(work, methods.plain, depth, found)))
    for at in range(len(kept.scores) if methods.gives_gains else 0):
        kept.scores[at] = gain_of(np.float64(kept.scores[at]))
    return kept
