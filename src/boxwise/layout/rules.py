"""Rules that users know about their classes, and that NMS cannot express."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._jit.lanes import WIDTH
from boxwise._support.errors import BoxwiseError
from boxwise.layout.classes import ClassMap
from boxwise.layout.relations import INSIDE_SHARE, OVERLAP_IOU
from boxwise.ops.geometry import box_at, inside, iou
from boxwise.ops.spatial import FAR_AWAY, build_index, find_leaves

ClassKey = str | int


@dataclass(frozen=True)
class Rules:
    """Rules by class name, or by id where the classes have no names.

    Attributes:
        exclusive: groups of classes that exclude each other on one object. Of two such boxes at an
            IoU above 0.5, only the better stays.
        nested: (inner, outer) pairs. When at least 80% of an inner box lies in an outer box, neither
            lowers the other in the search, or excludes it.
        at_most: (class, count) pairs. Only so many boxes of the class stay in an image.
    """

    exclusive: tuple[tuple[ClassKey, ...], ...] = ()
    nested: tuple[tuple[ClassKey, ClassKey], ...] = ()
    at_most: tuple[tuple[ClassKey, int], ...] = ()


class Enforcer:
    """`Rules` in a model's labels. Making one checks them."""

    def __init__(self, rules: Rules, classes: ClassMap) -> None:
        count = len(classes.catalog)
        groups = [{classes.label(key) for key in group} for group in rules.exclusive]
        if any(len(group) < 2 for group in groups):
            raise BoxwiseError("An exclusive rule names one class only. Give two or more that exclude each other.")
        self.nested = [(classes.label(inner), classes.label(outer)) for inner, outer in rules.nested]
        self.drops_boxes = bool(rules.exclusive or rules.at_most)
        self.excluded = [pair for group in groups for pair in permutations(group, 2)]
        self._excluded = np.unique([-1, *(a * count + b for a, b in self.excluded)])
        self._nested = np.unique([-1, *(inner * count + outer for inner, outer in self.nested)])
        self.quotas = np.full(count, np.iinfo(np.int64).max)
        for key, quota in rules.at_most:
            if quota < 0 or quota != int(quota):
                raise BoxwiseError(f"The rule allows at most {quota} of {key!r}. Give a whole number, 0 or more.")
            self.quotas[classes.label(key)] = min(quota, self.quotas[classes.label(key)])

    def blame(
        self, rows: np.ndarray, boxes: np.ndarray, gains: np.ndarray, labels: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        """For each box, return −1 if it stays, its own position if it is over its quota, or that of its excluder."""
        if not self.drops_boxes:
            return np.full(len(rows), -1)
        starts = np.searchsorted(rows, offsets)
        return _blame(boxes, gains, labels[rows], starts, self._excluded, self._nested, self.quotas)


@kernel
def _blame(
    boxes: np.ndarray,
    gains: np.ndarray,
    labels: np.ndarray,
    offsets: np.ndarray,
    excluded: np.ndarray,
    nested: np.ndarray,
    quotas: np.ndarray,
) -> np.ndarray:
    def listed(pairs: np.ndarray, a: int, b: int) -> bool:
        key = np.int64(labels[a]) * len(quotas) + labels[b]
        return labels[b] < len(quotas) and pairs[min(np.searchsorted(pairs, key), len(pairs) - 1)] == key

    blame, used = np.full(len(gains), -1), np.zeros(len(quotas), np.int64)
    for image in range(len(offsets) - 1):
        start, stop = offsets[image], offsets[image + 1]
        index = build_index(boxes[start:stop], gains[start:stop], labels[start:stop])
        settled = np.zeros(stop - start, np.int64)
        for slot in index.by_score:
            row, settled[slot] = start + index.rows[slot], 1
            if blame[row] >= 0 or labels[row] >= len(quotas):
                continue
            used[labels[row]] += 1
            if used[labels[row]] > quotas[labels[row]]:
                blame[row] = row
                continue
            box = box_at(boxes, row)
            first, last = find_leaves(index, box, -FAR_AWAY, FAR_AWAY)
            for leaf in index.queue[first:last]:
                for at in range(leaf, min(leaf + WIDTH, stop - start)):
                    rival = start + index.rows[at]
                    other = box_at(boxes, rival)
                    if settled[at] or blame[rival] >= 0 or iou(box, other) <= OVERLAP_IOU:
                        continue
                    inner = listed(nested, rival, row) and inside(other, box) >= INSIDE_SHARE
                    outer = listed(nested, row, rival) and inside(box, other) >= INSIDE_SHARE
                    if listed(excluded, row, rival) and not (inner or outer):
                        blame[rival] = row
        for label in labels[start:stop]:
            used[min(label, len(quotas) - 1)] = 0
    return blame
