"""What the graph does beyond arithmetic: sorting, looking up, reducing by owner, and looping."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import spox.opset.ai.onnx.v18 as op
from spox import Var

from boxwise.export.onnx.wires import FLOAT, INT, GraphArray, Wire, alike, node, take, var_of, vector

# Stands for the gain −∞, which does not survive being multiplied by 0.
RULED_OUT = -1e30
# Values are reduced so many at a time first, so that one owner with very many does not widen every row.
_PIECE = 16


def counting(stop: Wire) -> Wire:
    return node(op.range, np.int64(0), stop, np.int64(1))


def positions(of: Wire) -> Wire:
    """Return 0, 1, 2 … for the first axis."""
    return counting(of.side())


def spread(x: Any, *sides: Any) -> Wire:
    return node(op.expand, *alike([x]), vector(sides))


def sigmoid(x: Any) -> Any:
    # ONNX Runtime's own Sigmoid is an approximation, which gives 0 and ties for low gains.
    return 1.0 / (1.0 + np.exp(np.minimum(-x, 80.0)))


def highest(scores: Wire, most: Any = None) -> Wire:
    """Return the positions of the `most` highest scores, or of all, best first. Ties come in any order."""
    count = scores.side() if most is None else np.minimum(scores.side(), most)
    return node(op.top_k, scores, vector([count]), axis=0)[1]


def best_first(scores: Wire, most: Any = None) -> Wire:
    """As `highest`, with ties in order. ONNX promises that of TopK itself, but OpenVINO does not keep to it."""
    order = highest(scores, most)
    return order[highest(-(changes_in(scores[order]).cumsum().astype(INT) * scores.side() + order))]


def look_up(table: np.ndarray, labels: Wire) -> Wire:
    """Return each label's row of a table whose last row serves all labels past it."""
    return take(table, np.minimum(labels, len(table) - 1))


def scattered(start: Wire, places: Wire, values: Any, reduction: str = "none") -> Wire:
    """Return the vector `start` with each value set at its place, or with "add", added there.

    OpenCV takes no more places than `start` has items. Its threads also lose values that share a place: see `totals`.
    """
    return node(op.scatter_elements, start, *alike([places]), values.astype(start.dtype), reduction=reduction)


def in_rows(values: Wire, owners: Wire, count: Wire) -> Wire:
    """Return a row of values for each of `count` owners, whose values lie together. Short rows end in zeros."""
    columns = positions(owners) - run_starts(changes_in(owners))
    width = columns.max() + 1
    empty = spread(np.zeros((), values.dtype), count * width)
    return scattered(empty, owners * width + columns, values).reshape(count, -1)


def totals(values: Any, owners: Wire, count: Wire, reduction: str = "add") -> Wire:
    """Return the sum, or with "max" the highest, of each owner's values, starting from 0. They lie as for `in_rows`."""
    reduced, places = GraphArray.sum if reduction == "add" else GraphArray.max, positions(owners)
    begins = changes_in(owners) | changes_in(places // _PIECE)
    firsts: Wire = np.flatnonzero(begins | (places == 0))
    pieces = reduced(in_rows(values.astype(FLOAT), begins.cumsum().astype(INT), firsts.side()), 1)
    result = reduced(in_rows(pieces, owners[firsts], count), 1)
    return result if reduction == "add" else np.maximum(result, 0.0)


def numbered(keys: Wire) -> Wire:
    """Number the distinct keys from 0."""
    order = highest(keys)
    return unsorted(changes_in(keys[order]).cumsum().astype(INT), order)


def unsorted(values: Wire, order: Wire) -> Wire:
    """Undo the sorting of whole numbers by `order`."""
    return scattered(spread(0, order.side()), order, values)


def first_alike(*columns: Wire) -> Wire:
    """Return, for each row, the first row that equals it in all the columns."""
    count = columns[0].side()
    kinds = reduce(lambda so_far, column: numbered(so_far * count + column), map(numbered, columns))
    order = best_first(kinds)
    return unsorted(order[run_starts(changes_in(kinds[order]))], order)


def changes_in(keys: Wire) -> Wire:
    """Say which items differ from the one before."""
    return keys != keys[np.maximum(positions(keys) - 1, 0)]


def run_starts(changes: Wire) -> Wire:
    """Return, for each item, where its run starts."""
    return np.flatnonzero(changes | (positions(changes) == 0))[changes.cumsum().astype(INT)]


def either_of(
    condition: Wire, then: Callable[[], Sequence[Wire]], otherwise: Callable[[], Sequence[Wire]]
) -> list[Wire]:
    """Work out just one of two results."""
    results = op.if_(
        condition.var, then_branch=lambda: list(map(var_of, then())), else_branch=lambda: list(map(var_of, otherwise()))
    )
    return list(map(GraphArray, results))


def repeat(step: Callable[..., Sequence[Any]], state: Sequence[Any], most: Any, going: Any = True) -> list[Wire]:
    """Run `going, *state = step(turn, *state)` while `going`, at most `most` times. Return the last state."""

    def body(turn: Var, _: Var, *carried: Var) -> list[Var]:
        # OpenCV gives the turn two axes.
        still_going, *rest = step(GraphArray(turn).reshape(1), *map(GraphArray, carried))
        return [var_of(x) for x in (_flag(still_going), *rest)]

    results = op.loop(var_of(vector([most])), var_of(_flag(going)), list(map(var_of, state)), body=body)
    return list(map(GraphArray, results))


def _flag(going: Any) -> Any:
    return going.ravel() if isinstance(going, GraphArray) else np.array([going])
