"""The user's exclusive and at-most rules in the graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boxwise.export.onnx.boxes import BoxWires
from boxwise.export.onnx.operators import look_up, repeat, spread, totals
from boxwise.export.onnx.pairs import touching
from boxwise.export.onnx.wires import FLOAT, Wire, take
from boxwise.ops.geometry import inside, iou
from boxwise.runtime.relations import INSIDE_SHARE, OVERLAP_IOU
from boxwise.runtime.rules import RuleTable


def obeying(kept: BoxWires, rules: RuleTable) -> Wire:
    """Say which boxes the rules let stay. They come best first.

    A box's fate depends on better boxes alone. So judging all at once, until nothing changes, gives what judging them
    in turn would, and takes few rounds.
    """
    limited = np.flatnonzero(rules.quotas < 2**24)

    def within_quota(counted: Wire) -> Any:
        if not len(limited):
            return counted
        members = (kept.labels == limited[:, None]) * counted
        return counted * ((members * members.cumsum(axis=1) > rules.quotas[limited, None]).sum(axis=0) <= 0)

    stays = within_quota(spread(1.0, kept.count))
    if not len(rules.excluded):
        return stays > 0
    targets, actors, excludes = _exclusions(kept, rules)

    def step(_: Wire, stays: Wire) -> tuple[Wire, Wire]:
        judged = within_quota(1.0 - totals(stays[actors] * excludes, targets, kept.count, "max"))
        return (judged != stays).sum() > 0, judged

    return repeat(step, [stays], kept.count)[0] > 0


def _exclusions(kept: BoxWires, rules: RuleTable) -> tuple[Wire, Wire, Wire]:
    """Return the places of touching pairs, and 1 where the second box would exclude the first."""
    targets, actors = touching(kept, kept, same_class=False)
    target, actor = kept[targets], kept[actors]
    clash = (
        _listed(rules.pairs(rules.excluded))(actor, target)
        & (actors < targets)
        & (iou(actor.box, target.box) > OVERLAP_IOU)
    )
    for inner, outer in ((target, actor), (actor, target)) if len(rules.nested) else ():
        clash &= ~(_listed(rules.pairs(rules.nested))(inner, outer) & (inside(inner.box, outer.box) >= INSIDE_SHARE))
    return targets, actors, clash.astype(FLOAT)


def _listed(pairs: list[tuple[int, int]]) -> Callable[[BoxWires, BoxWires], Wire]:
    """Return a test of whether two boxes' labels are among the pairs."""
    named, places = np.unique(pairs, return_inverse=True)
    numbers, table = np.full(named[-1] + 2, len(named)), np.zeros((len(named) + 1,) * 2, bool)
    numbers[named], table[tuple(places.reshape(-1, 2).T)] = np.arange(len(named)), True
    return lambda a, b: take(table.ravel(), look_up(numbers, a.labels) * len(table) + look_up(numbers, b.labels))
