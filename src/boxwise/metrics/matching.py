"""Which detections hit which objects, at ten IoU thresholds and four size ranges in one pass.

A mask has one bit for each of the ten thresholds, from bit 0 for the lowest. Inside the kernel, the masks
of the four size ranges lie 16 bits apart in one integer, so that one operation settles all forty.
"""

from dataclasses import dataclass

import numpy as np

from boxwise._jit.compiling import inlined, kernel
from boxwise._support.errors import BoxwiseError
from boxwise._support.threads import image_spans, in_threads
from boxwise.data.detections import Detections, Truth
from boxwise.metrics.criteria import COCO, IOU_THRESHOLDS, Criteria
from boxwise.metrics.ordering import best_first_in_images
from boxwise.metrics.truth_index import TruthIndex, enter_image, touching
from boxwise.ops.geometry import Box, inside, iou

ALL_THRESHOLDS = (1 << len(IOU_THRESHOLDS)) - 1
COCO_MAX_BOXES = 100
_SIZES = len(COCO.areas)
_EACH_SIZE = 0x0001_0001_0001_0001
_EVERYTHING = ALL_THRESHOLDS * _EACH_SIZE


@dataclass(frozen=True)
class Matches:
    """What became of each detection, in the order of the input.

    Attributes:
        hits_by_size: (boxes, 4) uint16 masks of the thresholds at which the box hit an object, for each size range.
        ignored_by_size: the same for where it counts neither way. It lies on a crowd, is past the cap or, as in
            pycocotools, is unmatched with a width times height outside the range, which a negative product always is.
        truth_rows: the row of the object hit at the lowest threshold, or -1.
        ranks: how many boxes of its image and class came before it.
        counted: (objects, 4) bool, whether each object is one to be found in each size range.
    """

    hits_by_size: np.ndarray
    ignored_by_size: np.ndarray
    truth_rows: np.ndarray
    ranks: np.ndarray
    counted: np.ndarray

    @property
    def hits(self) -> np.ndarray:
        """(boxes,) uint16 masks, for objects of any size."""
        return self.hits_by_size[:, 0]

    @property
    def ignored(self) -> np.ndarray:
        """(boxes,) uint16 masks, for objects of any size."""
        return self.ignored_by_size[:, 0]


def match(
    found: Detections,
    truth: Truth,
    *,
    max_boxes: int | None = None,
    in_order: bool = False,
    voc: bool = False,
    criteria: Criteria = COCO,
) -> Matches:
    """Match paired detections to the truth as pycocotools does.

    Args:
        max_boxes: ignore all but so many boxes of each class in each image.
        in_order: take each image's boxes in the order given, and not by falling score.
        voc: follow PASCAL VOC. A box has only its best object to try, and an ignored object is no region.
    """
    _check_paired(found, truth)
    order = np.arange(len(found)) if in_order else best_first_in_images(found)
    index = TruthIndex.of(truth, truth.labels)
    counted = counted_objects(truth, criteria)
    wanted = (counted * np.uint16(ALL_THRESHOLDS)).view(np.int64).ravel()
    taken = np.zeros(len(truth), np.int64)
    hits, ignored = np.zeros(len(found), np.int64), np.zeros(len(found), np.int64)
    truth_rows, ranks = np.full(len(found), -1), np.empty(len(found), np.int32)
    cap = len(found) if max_boxes is None else min(int(max_boxes), len(found))
    most = int(truth.counts.max(initial=0))

    def work(span: tuple[int, int]) -> None:
        _match_images(
            *span,
            (found.boxes, found.labels, found.offsets, order),
            index.for_one_thread(),
            (truth.boxes, wanted, truth.ignored, taken),
            cap,
            (bool(voc), criteria.thresholds, criteria.areas),
            (_class_runs(found), np.zeros(len(found.classes), np.int32), np.empty(most, np.int64), np.empty(most)),
            (hits, ignored, truth_rows, ranks),
        )

    in_threads(work, image_spans(found.offsets))
    return Matches(_by_size(hits), _by_size(ignored), truth_rows, ranks, counted)


def best_overlap(found: Detections, truth: Truth, *, any_class: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """For each box, return the row of the object of its class that it overlaps most, and their float32 IoU.

    Ignored objects are left out. A box that touches no object gets -1 and 0.
    """
    _check_paired(found, truth)
    labels = np.zeros_like(found.labels) if any_class else found.labels
    index = TruthIndex.of(truth, np.zeros_like(truth.labels) if any_class else truth.labels)
    rows, overlaps = np.full(len(found), -1), np.zeros(len(found), np.float32)
    given, objects = (found.boxes, labels, found.offsets), (truth.boxes, truth.ignored)

    def work(span: tuple[int, int]) -> None:
        scratch = _class_runs(found), np.empty(truth.counts.max(initial=0), np.int64)
        _overlap_images(*span, given, index.for_one_thread(), objects, scratch, rows, overlaps)

    in_threads(work, image_spans(found.offsets))
    return rows, overlaps


def counted_objects(truth: Truth, criteria: Criteria = COCO) -> np.ndarray:
    """Return (objects, 4) bool: whether each object is one to be found in each size range."""
    areas, (least, most) = truth.areas[:, None], criteria.areas.T
    return (areas >= least) & (areas <= most) & ~truth.ignored[:, None]


def _check_paired(found: Detections, truth: Truth) -> None:
    if len(found.images) != len(truth.images) or len(found.classes) != len(truth.classes):
        raise BoxwiseError(f"{found.source} and {truth.source} differ in images or classes. Call boxwise.pair first.")


def _class_runs(found: Detections) -> np.ndarray:
    return np.zeros((len(found.classes), 2), np.int64)


def _by_size(masks: np.ndarray) -> np.ndarray:
    return masks.view(np.uint16).reshape(-1, _SIZES)


@inlined
def _thresholds_reached(overlap: float, thresholds: np.ndarray) -> int:
    reached = 0
    for threshold in range(len(IOU_THRESHOLDS)):
        reached |= (overlap >= thresholds[threshold]) << threshold
    return reached * _EACH_SIZE


@inlined
def _sizes_outside(area: float, ranges: np.ndarray) -> int:
    outside = 0
    for size in range(_SIZES):
        outside |= ((area < ranges[size, 0]) | (area > ranges[size, 1])) << (16 * size)
    return outside * ALL_THRESHOLDS


@inlined
def _exact_box(boxes: np.ndarray, row: int) -> Box:
    """Read a box as float64, in which an IoU that lies on a threshold falls as it does in pycocotools."""
    return np.float64(boxes[row, 0]), np.float64(boxes[row, 1]), np.float64(boxes[row, 2]), np.float64(boxes[row, 3])


@inlined
def _within_reach(
    box: Box,
    objects: np.ndarray,
    crowds: np.ndarray,
    voc: bool,
    least: float,
    near: np.ndarray,
    touched: int,
    overlaps: np.ndarray,
) -> int:
    """Of the first `touched` rows in `near`, keep those that `box` could match, closest first. Return their count."""
    count = 0
    for place in range(touched):
        at = near[place]
        other = _exact_box(objects, at)
        overlap = inside(box, other) if crowds[at] and not voc else iou(box, other)
        if overlap >= least:
            slot = count
            while slot > 0:
                # COCO gives a tie to the later object, VOC to the earlier.
                wins_tie = (at > near[slot - 1]) != voc
                if overlap < overlaps[slot - 1] or (overlap == overlaps[slot - 1] and not wins_tie):
                    break
                near[slot], overlaps[slot] = near[slot - 1], overlaps[slot - 1]
                slot -= 1
            near[slot], overlaps[slot] = at, overlap
            count = 1 if voc else count + 1
    return count


@kernel
def _match_images(
    first: int,
    stop: int,
    found: tuple,
    index: TruthIndex,
    objects: tuple,
    cap: int,
    protocol: tuple,
    scratch: tuple,
    results: tuple,
) -> None:
    boxes, labels, offsets, order = found
    object_boxes, wanted, crowds, taken = objects
    voc, thresholds, ranges = protocol
    runs, seen, near, overlaps = scratch
    hits, ignored, truth_rows, ranks = results
    for image in range(first, stop):
        enter_image(index, image, runs)
        for place in range(offsets[image], offsets[image + 1]):
            row = order[place]
            label = labels[row]
            ranks[row] = seen[label]
            seen[label] += 1
            if ranks[row] >= cap:
                ignored[row] = _EVERYTHING
                continue

            box = _exact_box(boxes, row)
            touched = touching(index.slots, box, runs[label, 0], runs[label, 1], near)
            count = _within_reach(box, object_boxes, crowds, voc, thresholds[0], near, touched, overlaps)
            # Objects to be found come first; the others take what is left.
            hit = excused = 0
            for slot in range(count):
                at = near[slot]
                won = _thresholds_reached(overlaps[slot], thresholds) & wanted[at] & ~(taken[at] | hit)
                taken[at] |= won
                hit |= won
                if won & 1:
                    truth_rows[row] = at
            for slot in range(count):
                at = near[slot]
                won = _thresholds_reached(overlaps[slot], thresholds) & ~(wanted[at] | taken[at] | hit | excused)
                excused |= won
                if not crowds[at]:
                    taken[at] |= won
            outside = _sizes_outside((box[2] - box[0]) * (box[3] - box[1]), ranges)
            if voc:
                outside &= ~ALL_THRESHOLDS
            hits[row], ignored[row] = hit, excused | (outside & ~hit)
        for row in range(offsets[image], offsets[image + 1]):
            seen[labels[row]] = 0


@kernel
def _overlap_images(
    first: int,
    stop: int,
    found: tuple,
    index: TruthIndex,
    objects: tuple,
    scratch: tuple,
    rows: np.ndarray,
    overlaps: np.ndarray,
) -> None:
    boxes, labels, offsets = found
    object_boxes, ignored = objects
    runs, near = scratch
    for image in range(first, stop):
        enter_image(index, image, runs)
        for row in range(offsets[image], offsets[image + 1]):
            box, best = _exact_box(boxes, row), 0.0
            for place in range(touching(index.slots, box, runs[labels[row], 0], runs[labels[row], 1], near)):
                overlap = iou(box, _exact_box(object_boxes, near[place]))
                if overlap > best and not ignored[near[place]]:
                    best, rows[row] = overlap, near[place]
            overlaps[row] = best
