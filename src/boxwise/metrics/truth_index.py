"""The truth's objects in the spatial index: those of one image and class are a run of its slots."""

from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, kernel
from boxwise._jit.lanes import WIDTH, bits, lowest_bit
from boxwise._jit.workspace import HEAP
from boxwise.data.detections import Truth
from boxwise.ops.geometry import Box
from boxwise.ops.spatial import GROUP, Index, boxes_from, build_index, find_leaves

# Up to this long, a run is quicker to read whole. Most data then needs no tree, nor waits for one to compile.
_SHORT_RUN = 256


@kernel
def _with_tree(boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> Index:
    return build_index(HEAP, boxes, scores, groups)


class TruthIndex(NamedTuple):
    """`labels` has each slot's class, and `offsets` each image's first slot."""

    slots: Index
    labels: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, truth: Truth, labels: np.ndarray) -> "TruthIndex":
        groups = truth.image_index * (int(labels.max(initial=0)) + 1) + labels
        rows = np.argsort(groups, kind="stable")
        if np.any(groups[rows[_SHORT_RUN:]] == groups[rows[:-_SHORT_RUN]]):
            numbered = np.unique(groups, return_inverse=True)[1].astype(np.int32)
            slots = _with_tree(truth.boxes, np.zeros(len(rows), np.float32), numbered)
        else:
            cells = np.zeros((4, len(rows) + WIDTH), np.float32)
            cells[:, : len(rows)] = truth.boxes.take(rows, axis=0).T
            slots = Index(cells, cells, rows, rows[:0], rows[:0])
        return cls(slots, labels[slots.rows], truth.offsets)

    def for_one_thread(self) -> "TruthIndex":
        return self._replace(slots=self.slots._replace(queue=self.slots.queue.copy()))


@inlined
def enter_image(index: TruthIndex, image: int, runs: np.ndarray) -> None:
    """Set `runs[label]` to the first and the stop slot of each class that the image has, and empty the last image's."""
    for at in range(index.offsets[max(image - 1, 0)], index.offsets[image]):
        runs[index.labels[at], 0] = runs[index.labels[at], 1] = 0
    for at in range(index.offsets[image], index.offsets[image + 1]):
        if not runs[index.labels[at], 1]:
            runs[index.labels[at], 0] = at
        runs[index.labels[at], 1] = at + 1


@inlined
def touching(slots: Index, box: Box, first: int, stop: int, rows: np.ndarray) -> int:
    """List in `rows` the objects of a run that touch `box`, and return their count."""
    head, tail, count, long = first // WIDTH, (stop + WIDTH - 1) // WIDTH, 0, stop - first > _SHORT_RUN
    if long:
        head, tail = find_leaves(slots, box, slots.cells[GROUP, first], slots.cells[GROUP, first])
    for at in range(head, tail):
        leaf = slots.queue[at] if long else at * WIDTH
        x1, y1, x2, y2 = boxes_from(slots.cells, leaf)
        lanes = bits((x1 < box[2]) & (y1 < box[3]) & (x2 > box[0]) & (y2 > box[1]))
        while lanes:
            slot = leaf + lowest_bit(lanes)
            lanes &= lanes - 1
            if first <= slot < stop:
                rows[count] = slots.rows[slot]
                count += 1
    return count
