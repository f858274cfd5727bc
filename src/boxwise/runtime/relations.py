"""How one box stands to another, and the table that weighs this for each pair of classes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined
from boxwise._jit.values import Number, formula
from boxwise._support.archive import Archive
from boxwise.ops.geometry import Box, clipped, inside, iou

# The seven relations of Desai, Ramanan and Fowlkes. The four places are also near.
RELATIONS = ("far", "near", "above", "on top", "below", "next to", "overlap")
FAR, NEAR, ABOVE, ON_TOP, BELOW, NEXT_TO, OVERLAP = range(7)
OVERLAP_IOU = 0.5

# A row of the table has two halves. The first weighs where the other box lies in the chosen box's frame;
# the second, where the chosen box lies in the other's. Each ends in a flag: when the box that is looked at
# lies inside the frame's box, the pair does no harm.
SHELTERS = 7
HALF = 8
ROW = 2 * HALF
INSIDE_SHARE = 0.8


@formula
def place(frame: Box, box: Box) -> Number:
    """Return where the centre of `box` lies on a 3 × 3 grid of cells, whose middle cell is `frame`.

    Outside the grid is FAR, and a corner cell is just NEAR. An edge belongs to the inner cell.
    """
    width, height = abs(frame[2] - frame[0]), abs(frame[3] - frame[1])
    # Twice the offset between the centres.
    across, down = abs(box[0] + box[2] - (frame[0] + frame[2])), box[1] + box[3] - (frame[1] + frame[3])
    in_row = abs(down) <= height
    in_column = np.where(in_row, ON_TOP, np.where(down < 0.0, ABOVE, BELOW))
    cell = np.where(across <= width, in_column, np.where(in_row, NEXT_TO, NEAR))
    return np.where((across <= width * 3) & (abs(down) <= height * 3), cell, FAR)


@inlined
def relation_bits(where_it_lies: float, overlap: float) -> int:
    """Return one pair's seven relations as bits, from its `place` and its IoU."""
    cell = int(where_it_lies)
    return 1 << cell | (cell != FAR) << NEAR | (overlap > OVERLAP_IOU) << OVERLAP


class Meeting(NamedTuple):
    """A chosen box, and a box that it acts on.

    `within` is the share of the box that lies in the chosen one, and `holding` the reverse. `own` is the
    strength of the chosen box if they are of one class, and `other` if they are not.
    """

    iou: Number
    within: Number
    holding: Number
    cell: Number
    own: Number
    other: Number


@formula
def meet(chosen: Box, box: Box, same_class: Number, strength: Number) -> Meeting:
    own = np.where(same_class, strength, 0.0)
    return Meeting(iou(chosen, box), inside(box, chosen), inside(chosen, box), place(chosen, box), own, strength - own)


def _ramp(value: Number, low: float, high: float) -> Number:
    return clipped((value - low) * (1 / (high - low)), 0.0, 1.0)


# The finer relations that all classes share. Terms that apply to many boxes are scaled down, so that one prior
# suits all their weights.
PAIR_TERMS: dict[str, Callable[[Meeting], Number]] = {
    "own class: IoU squared": lambda pair: pair.own * pair.iou * pair.iou,
    "own class: IoU 0.2 to 0.45": lambda pair: pair.own * _ramp(pair.iou, 0.2, 0.45),
    "own class: IoU 0.45 to 0.6": lambda pair: pair.own * _ramp(pair.iou, 0.45, 0.6),
    "own class: IoU 0.6 to 0.8": lambda pair: pair.own * _ramp(pair.iou, 0.6, 0.8),
    "own class: lies inside": lambda pair: pair.own * _ramp(pair.within, 0.5, 1.0),
    "own class: holds": lambda pair: pair.own * _ramp(pair.holding, 0.5, 1.0),
    "own class: near": lambda pair: np.where(pair.cell != FAR, pair.own, 0.0),
    "own class: anywhere": lambda pair: pair.own * 0.25,
    "other class: IoU 0.4 to 0.9": lambda pair: pair.other * _ramp(pair.iou, 0.4, 0.9),
    "other class: lies inside": lambda pair: pair.other * _ramp(pair.within, 0.5, 1.0),
    "other class: near": lambda pair: np.where(pair.cell != FAR, pair.other * 0.5, 0.0),
    "other class: anywhere": lambda pair: pair.other * 0.25,
}


class PairTable(NamedTuple):
    """Weights for the class pairs that have any, so that size grows with the pairs that meet.

    A chosen box of class `a` has the pairs `starts[a]:starts[a + 1]`. Pair `p` acts on the class
    `others[p]` with the row `weights[p]`.
    """

    starts: np.ndarray  # (classes + 1,) int64
    others: np.ndarray  # (pairs,) int64
    weights: np.ndarray  # (pairs, 16) float32

    @classmethod
    def of(cls, class_count: int, chosen: np.ndarray, others: np.ndarray, weights: np.ndarray) -> "PairTable":
        """Build from rows in any order, of up to 16 columns. Rows of one pair are added up."""
        keys = np.asarray(chosen, np.int64) * class_count + np.asarray(others, np.int64)
        pairs, position = np.unique(keys, return_inverse=True)
        rows = np.zeros((len(pairs), ROW), np.float32)
        np.add.at(rows[:, : weights.shape[1]], position, weights)
        starts = np.searchsorted(pairs, np.arange(class_count + 1) * class_count)
        return cls(starts, pairs % class_count, rows)

    @classmethod
    def empty(cls, class_count: int) -> "PairTable":
        return cls(np.zeros(class_count + 1, np.int64), np.empty(0, np.int64), np.empty((0, ROW), np.float32))

    @property
    def chosen(self) -> np.ndarray:
        """The acting class of each pair."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def sheltering(self, nested: list[tuple[int, int]]) -> "PairTable":
        """Return the table in which an (inner, outer) pair of classes never harms each other when so nested."""
        if not nested:
            return self
        inner, outer = np.array(nested).T
        flags = np.repeat(np.eye(ROW, dtype=np.float32)[[SHELTERS, HALF + SHELTERS]], len(nested), axis=0)
        chosen, others = np.concatenate([self.chosen, outer, inner]), np.concatenate([self.others, inner, outer])
        return self.of(len(self.starts) - 1, chosen, others, np.vstack([self.weights, flags]))

    def arrays(self) -> dict[str, np.ndarray]:
        return {"pair_classes": np.column_stack([self.chosen, self.others]), "pair_weights": self.weights}

    @classmethod
    def from_archive(cls, archive: Archive, class_count: int) -> "PairTable":
        pairs = archive.array("pair_classes", np.int64, None, 2)
        if np.any((pairs < 0) | (pairs >= class_count)):
            raise ValueError("a pair names a class that the model lacks")
        return cls.of(class_count, pairs[:, 0], pairs[:, 1], archive.array("pair_weights", np.float32, len(pairs), ROW))
