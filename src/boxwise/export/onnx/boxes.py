"""One image's boxes in the graph."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from boxwise.export.onnx.operators import best_first, positions
from boxwise.export.onnx.wires import Wire, concatenate
from boxwise.ops.geometry import Box


@dataclass(frozen=True)
class BoxWires:
    """Columns with an item for each box.

    There is always a box, since runtimes differ on empty tensors. One that stands in for none has the row −1.

    Attributes:
        rows: where each box is in the graph's input.
        labels: positions in the model's catalog, or past its end.
        classes: the ids to answer with.
        origin: the fields of `Provenance`, in a learned model of several sources.
    """

    box: Box
    scores: Wire
    labels: Wire
    classes: Wire
    rows: Wire
    sources: Wire | None = None
    window: Box | None = None
    origin: tuple[Wire, ...] | None = None

    @classmethod
    def of(cls, boxes: Any, scores: Any, classes: Any, sources: Any, windows: Any) -> Self:
        """Take the graph's inputs, which may be empty. The labels are the classes as given."""
        count = np.maximum(scores.side(), 1)

        def filled(column: Any, stand_in: Any = 0) -> Any:
            return None if column is None else concatenate([column, [stand_in]])[:count]

        def edges(table: Wire | None) -> Any:
            return None if table is None else four_rows(filled(table, [0] * 4).T)

        rows = filled(positions(scores), -1)
        return cls(
            edges(boxes), filled(scores), filled(classes), filled(classes), rows, filled(sources), edges(windows)
        )

    @property
    def count(self) -> Wire:
        return self.rows.side()

    @property
    def places(self) -> Wire:
        return positions(self.rows)

    def __getitem__(self, key: Any) -> Self:
        def indexed(column: Any) -> Any:
            return tuple(map(indexed, column)) if isinstance(column, tuple) else None if column is None else column[key]

        return replace(self, **{field.name: indexed(getattr(self, field.name)) for field in fields(self)})

    def sorted(self) -> Self:
        """Return the boxes best first, ties in order."""
        return self[best_first(self.scores)]

    def only(self, wanted: Wire) -> Self:
        return replace(self, rows=np.where(wanted, self.rows, -1))[at_least_one(wanted)]

    def joined(self, other: Self) -> Self:
        def both(mine: Any, theirs: Any) -> Any:
            if isinstance(mine, tuple):
                return tuple(map(both, mine, theirs))
            return None if mine is None else concatenate([mine, theirs])

        return replace(self, **{f.name: both(getattr(self, f.name), getattr(other, f.name)) for f in fields(self)})


def four_rows(table: Wire) -> Box:
    return table[0], table[1], table[2], table[3]


def at_least_one(wanted: Wire) -> Wire:
    """Return the true places of a vector, or just its first if there are none."""
    return np.flatnonzero(wanted | (positions(wanted) == wanted.argmax()))
