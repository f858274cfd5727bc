"""What one score threshold gives for each class, and which classes are taken for which."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxwise.data.detections import Detections, Truth
from boxwise.metrics.criteria import Criteria
from boxwise.metrics.matching import match
from boxwise.metrics.tracks import FrameOverlaps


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
    """Each class's boxes and hits at one threshold, a `Confusion`'s cells, and tables of mistakes. Batches add up."""

    boxes: np.ndarray
    hits: np.ndarray
    cells: Counter[tuple[int, int]]
    mistakes: tuple[Any, ...]
    frames: tuple[FrameOverlaps, ...]

    def __add__(self, other: "ThresholdCounts") -> "ThresholdCounts":
        return ThresholdCounts(**{name: ours + getattr(other, name) for name, ours in vars(self).items()})


def confused(hits: np.ndarray, wrong: Detections, missed: Truth, iou: float) -> Counter[tuple[int, int]]:
    """Put each class's hits on the diagonal. Each wrong box, best first, then takes the nearest missed object."""
    nothing = len(wrong.classes)
    blind = replace(wrong, labels=np.zeros_like(wrong.labels)), replace(missed, labels=np.zeros_like(missed.labels))
    taken, labels = match(*blind, criteria=Criteria((iou,), ())).truth_rows, np.append(missed.labels, nothing)
    # Under VOC's rules a wrong box can lie on a missed object of its own class, and it is still no hit.
    taken[labels[taken] == wrong.labels] = -1
    left = np.delete(missed.labels, taken[taken >= 0])
    rows = np.concatenate([labels[taken], left]).astype(np.int64)
    columns = np.append(wrong.labels, np.full(len(left), nothing))
    cells, counts = np.unique(rows * (nothing + 1) + columns, return_counts=True)
    diagonal = Counter({(label, label): n for label, n in enumerate(hits.tolist())})
    return diagonal + Counter(
        {divmod(cell, nothing + 1): n for cell, n in zip(cells.tolist(), counts.tolist(), strict=True)}
    )
