"""The first stage: checking one image's arrays, and turning its ids into labels and its scores into probabilities."""

from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import bare_kernel, step
from boxwise._jit.workspace import Workspace, empty, give_up_if
from boxwise.data.arrays import MAX_SCORE, all_within, first_bad_row
from boxwise.data.batch import ImageBoxes
from boxwise.data.scales import squashed, without_overshoot
from boxwise.data.source_map import count_astray
from boxwise.data.sources import fill_windows
from boxwise.ops.spatial import last_at_most, sorted_by

# The errors that bad input gives.
BAD_NUMBER, BAD_SOURCE, BAD_WINDOW, INVERTED, NORMALISED = range(-3, -8, -1)
# Normalised boxes that are not clipped reach a little past 1.
LARGEST_UNCLIPPED = 2
# Detectors invert a box now and then. Widths read as corners invert most.
_MOST_INVERTED = 0.25
_UNIT, _SLOPE, _OFFSET = range(3)


class Intake(NamedTuple):
    """How to read an image. The default takes checked boxes, whose classes are labels, as they are.

    Attributes:
        ids: an `id_table`. Other ids get labels of their own, from `class_count` on.
        scales: each source's `Scale`, as a row with its unit, slope and offset. One row serves a model of one source.
        checks: whether to check the numbers, the sources and the windows.
        doubts: whether to refuse boxes that cannot be corners in pixels, too.
    """

    ids: np.ndarray = np.empty((2, 0), np.int64)
    class_count: int = 0
    scales: np.ndarray = np.empty((0, 3))
    checks: bool = False
    doubts: bool = False


@bare_kernel
def misreading(boxes: np.ndarray, image_side: np.float32) -> tuple[int, float]:
    """Return `INVERTED`, `NORMALISED` or 0, and the share of inverted boxes, from 64 rows at most."""
    rows, inverted, fractions = range(0, len(boxes), len(boxes) // 64 + 1), 0, False
    width = height = np.float32(0)
    for row in rows:
        width, height = max(width, boxes[row, 2]), max(height, boxes[row, 3])
    for row in rows:
        # A box outside the image is inverted once its end is clipped to the border, and that is no misreading.
        right, bottom = boxes[row, 2], boxes[row, 3]
        inverted += (0 < right < min(boxes[row, 0], width)) | (0 < bottom < min(boxes[row, 1], height))
    share = inverted / max(len(rows), 1)
    if share > _MOST_INVERTED and len(boxes) > 1:
        return INVERTED, share
    if max(width, height) <= LARGEST_UNCLIPPED and image_side > 8 * LARGEST_UNCLIPPED:
        for row in range(len(boxes)):
            for edge in range(4):
                fractions |= boxes[row, edge] != int(boxes[row, edge])
    return NORMALISED if fractions else 0, share


@step
def _labels(work: Workspace, intake: Intake, ids: np.ndarray) -> np.ndarray:
    labels, known, strangers = empty(work, len(ids), np.int32), intake.ids, 0
    if not known.shape[1]:
        for at in range(len(ids)):
            labels[at] = ids[at]
        return labels
    first, last = known[0, 0], np.uint64(known.shape[1] - 1)
    for at in range(len(ids)):
        # Ids mostly count up without gaps, which makes this first guess right.
        place = min(np.uint64(ids[at] - first), last)
        if known[0, place] != ids[at]:
            place = np.uint64(last_at_most(known[0], 0, known.shape[1], ids[at]))
        labels[at] = known[1, place] if known[0, place] == ids[at] else -1
        strangers += labels[at] < 0
    if strangers:
        keys, order, strangers = empty(work, len(ids), np.int64), empty(work, len(ids), np.int64), 0
        for at in range(len(ids)):
            keys[at], order[strangers] = (ids[at] ^ (ids[at] >> 32) * 0x9E3779B1) & 0xFFFFFFFF, at
            strangers += labels[at] < 0
        order, label = sorted_by(work, keys, order[:strangers]), intake.class_count
        for at in range(strangers):
            label += at > 0 and ids[order[at]] != ids[order[at - 1]]
            labels[order[at]] = label
    return labels


@step
def _probabilities(work: Workspace, scales: np.ndarray, given: np.ndarray, sources: np.ndarray) -> np.ndarray:
    if len(scales) == 1 and not len(sources) and not scales[0, _SLOPE] and all_within(given, 0.0, 1.0):
        return given
    scores, sound = empty(work, len(given), np.float32), True
    for at in range(len(given)):
        score, source = given[at], np.uint64(sources[at] if len(sources) else 0)
        if len(scales):
            give_up_if(source >= np.uint64(len(scales)), BAD_SOURCE)
            if scales[source, _UNIT] != 1:
                score /= np.float32(scales[source, _UNIT])
            if scales[source, _SLOPE]:
                score = np.float32(squashed(np.float64(score), scales[source, _SLOPE], scales[source, _OFFSET]))
            if not 0 <= score <= 1:
                score = without_overshoot(score)
                sound &= 0 <= score <= 1
        scores[at] = score
    give_up_if(not sound, BAD_NUMBER)
    return scores


@step
def taken_in(work: Workspace, intake: Intake, given: ImageBoxes) -> ImageBoxes:
    """`given` has int64 ids in place of labels, and no rows. Its arrays stay as they are."""
    boxes, windows, rows = given.boxes, given.windows, empty(work, len(given.scores), np.int64)
    if intake.checks:
        give_up_if(first_bad_row(boxes, given.scores, -MAX_SCORE, MAX_SCORE) >= 0, BAD_NUMBER)
        windows = empty(work, (len(windows), 4), np.float32)
        for row in range(len(windows)):
            for edge in range(4):
                windows[row, edge] = given.windows[row, edge]
        give_up_if(fill_windows(windows) >= 0 or count_astray(boxes, windows) > 0, BAD_WINDOW)
    scores = _probabilities(work, intake.scales, given.scores, given.sources)
    if intake.doubts:
        error = misreading(boxes, given.size[0])[0]
        give_up_if(error != 0, error)
    for row in range(len(rows)):
        rows[row] = row
    return ImageBoxes(boxes, scores, _labels(work, intake, given.labels), rows, given.sources, windows, given.size)
