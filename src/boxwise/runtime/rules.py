"""Rules that users know about their classes, and that NMS cannot express."""

from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, kernel, stage
from boxwise._jit.lanes import bits, load, lowest_bit
from boxwise._jit.workspace import Workspace, empty
from boxwise._support.errors import BoxwiseError
from boxwise.data.batch import ImageBoxes, with_boxes
from boxwise.data.classes import ClassMap
from boxwise.ops.geometry import inside, iou
from boxwise.ops.spatial import FAR_AWAY, GROUP, RANK, box_in, boxes_from, build_index, find_leaves, last_at_most
from boxwise.runtime.relations import INSIDE_SHARE, OVERLAP_IOU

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


class RuleTable(NamedTuple):
    """`Rules` in a model's labels. A pair of labels is the number `first × classes + second`, and pairs are sorted."""

    excluded: np.ndarray
    nested: np.ndarray
    quotas: np.ndarray
    drops_boxes: bool

    @classmethod
    def of(cls, rules: Rules, classes: ClassMap) -> "RuleTable":
        """Check the rules."""
        count = len(classes.catalog)
        groups = [{classes.label(key) for key in group} for group in rules.exclusive]
        if any(len(group) < 2 for group in groups):
            raise BoxwiseError("An exclusive rule names one class only. Give two or more that exclude each other.")
        excluded = [a * count + b for group in groups for a, b in permutations(group, 2)]
        nested = [classes.label(inner) * count + classes.label(outer) for inner, outer in rules.nested]
        quotas = np.full(count, np.iinfo(np.int64).max)
        for key, quota in rules.at_most:
            if quota < 0 or quota != int(quota):
                raise BoxwiseError(f"The rule allows at most {quota} of {key!r}. Give a whole number, 0 or more.")
            quotas[classes.label(key)] = min(quota, quotas[classes.label(key)])
        pairs = (np.array(sorted(set(each)), np.int64) for each in (excluded, nested))
        return cls(next(pairs), next(pairs), quotas, bool(rules.exclusive or rules.at_most))

    def pairs(self, numbers: np.ndarray) -> list[tuple[int, int]]:
        return [divmod(number, len(self.quotas)) for number in numbers.tolist()]


@inlined
def _listed(pairs: np.ndarray, first: int, second: int, class_count: int) -> bool:
    key = np.int64(first) * class_count + second
    return len(pairs) > 0 and second < class_count and pairs[last_at_most(pairs, 0, len(pairs), key)] == key


@kernel
def blamed(work: Workspace, rules: RuleTable, found: ImageBoxes) -> np.ndarray:
    """For each box, return −1 if it stays, its own place if it is over its quota, or that of its excluder."""
    labels, class_count = found.labels, len(rules.quotas)
    blame, index = empty(work, len(labels), np.int64), build_index(work, found.boxes, found.scores, labels)
    cells, taken = index.cells, empty(work, len(labels), np.int64)
    for at in range(len(labels)):
        blame[at], taken[at] = -1, 0
    for slot in index.by_score:
        own, group, box = index.rows[slot], int(cells[GROUP, slot]), box_in(cells, slot)
        if blame[own] >= 0 or labels[own] >= class_count:
            continue
        taken[group] += 1
        if taken[group] > rules.quotas[labels[own]]:
            blame[own] = own
            continue
        first, stop = find_leaves(index, box, -FAR_AWAY, FAR_AWAY)
        for leaf in index.queue[first:stop]:
            worse = load(cells, RANK, leaf) > cells[RANK, slot]
            rivals = bits(worse & (iou(box, boxes_from(cells, leaf)) > OVERLAP_IOU))
            while rivals:
                at = leaf + lowest_bit(rivals)
                rivals &= rivals - 1
                rival, other = index.rows[at], box_in(cells, at)
                mine, theirs = labels[own], labels[rival]
                inner = _listed(rules.nested, theirs, mine, class_count) and inside(other, box) >= INSIDE_SHARE
                outer = _listed(rules.nested, mine, theirs, class_count) and inside(box, other) >= INSIDE_SHARE
                if blame[rival] < 0 and _listed(rules.excluded, mine, theirs, class_count) and not (inner or outer):
                    blame[rival] = own
    return blame


@stage
def obeying(rules: RuleTable, work: Workspace, found: ImageBoxes) -> ImageBoxes:
    """Give the boxes that the rules drop a gain of −∞."""
    if not rules.drops_boxes:
        return found
    blame, gains = blamed(work, rules, found), empty(work, len(found.scores), np.float32)
    for at in range(len(gains)):
        gains[at] = found.scores[at] if blame[at] < 0 else -np.inf
    return with_boxes(found, found.boxes, gains)
