"""What one score threshold gives for each class, and which classes are taken for which."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from boxwise.data.detections import Detections, Truth
from boxwise.metrics.criteria import Criteria
from boxwise.metrics.matching import Matches, match


@dataclass(frozen=True)
class Confusion:
    """How often an object of one class got a box of another.

    Attributes:
        classes: the names or ids, in the order of `matrix`.
        cells: the count for each `(row, column)` of `matrix` that is not 0.
    """

    classes: tuple[str | int, ...]
    cells: dict[tuple[int, int], int]

    @property
    def matrix(self) -> np.ndarray:
        """A row for each labelled class, then for boxes on nothing; a column for each box's class, then for misses."""
        return self.among(list(range(len(self.classes))))

    def among(self, labels: list[int]) -> np.ndarray:
        """Return the rows and columns of `matrix` at these positions in `classes`, and its last ones."""
        places = {label: place for place, label in enumerate([*labels, len(self.classes)])}
        matrix = np.zeros((len(places), len(places)), np.int64)
        for (row, column), count in self.cells.items():
            if row in places and column in places:
                matrix[places[row], places[column]] = count
        return matrix

    def most_confused(self, count: int) -> list[int]:
        """Return the positions of up to `count` classes that occur, those most taken for others first, in order."""
        nothing, mixed, seen = len(self.classes), Counter[int](), Counter[int]()
        for (row, column), cell in self.cells.items():
            for label in {row, column} - {nothing}:
                seen[label] += cell
                mixed[label] += cell * (row != column and nothing not in (row, column))
        return sorted(sorted(seen, key=lambda label: (-mixed[label], -seen[label], label))[:count])

    def __repr__(self) -> str:
        return f"Confusion({len(self.classes)} classes, {sum(self.cells.values())} boxes and misses)"


@dataclass(frozen=True)
class ThresholdCounts:
    """Each class's boxes and hits at one threshold, and the cells of a `Confusion`. Those of other images add."""

    boxes: np.ndarray
    hits: np.ndarray
    cells: Counter[tuple[int, int]]

    @classmethod
    def of(
        cls, found: Detections, truth: Truth, matches: Matches, threshold: float, confused_at: float | None
    ) -> "ThresholdCounts":
        """Count paired boxes, and their confusions if an IoU is given for those."""
        rows = np.flatnonzero(found.scores >= np.float32(threshold))
        rows = rows[matches.ignored[rows] & 1 == 0]
        labels, classes = found.labels[rows], len(found.classes)
        boxes, hits = (np.bincount(some, minlength=classes) for some in (labels, labels[matches.truth_rows[rows] >= 0]))
        if confused_at is None:
            return cls(boxes, hits, Counter())
        return cls(boxes, hits, _confused(found.take(rows), truth.take(matches.counted[:, 0]), confused_at))

    def __add__(self, other: "ThresholdCounts") -> "ThresholdCounts":
        return ThresholdCounts(self.boxes + other.boxes, self.hits + other.hits, self.cells + other.cells)


def _confused(kept: Detections, objects: Truth, iou: float) -> Counter[tuple[int, int]]:
    """Let each box, best first, take the free object of any class that it overlaps most."""
    nothing = len(kept.classes)
    blind = replace(kept, labels=np.zeros_like(kept.labels)), replace(objects, labels=np.zeros_like(objects.labels))
    taken = match(*blind, criteria=Criteria((iou,), ())).truth_rows
    missed = np.delete(objects.labels, taken[taken >= 0])
    rows = np.concatenate([np.append(objects.labels, nothing)[taken], missed]).astype(np.int64)
    columns = np.append(kept.labels, np.full(len(missed), nothing))
    cells, counts = np.unique(rows * (nothing + 1) + columns, return_counts=True)
    return Counter({divmod(cell, nothing + 1): n for cell, n in zip(cells.tolist(), counts.tolist(), strict=True)})
