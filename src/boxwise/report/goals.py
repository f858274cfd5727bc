"""Goals for precision and recall: how well each method can meet them, and whether the stored thresholds do."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boxwise.report.runs import LIVE
from boxwise.report.study import Study
from boxwise.runtime.operating import Curve, OperatingPoint, parse_goal

_GOALS = (
    "best F1",
    *(f"precision at least {level}" for level in (0.8, 0.9, 0.95)),
    *(f"recall at least {level}" for level in (0.5, 0.8, 0.9)),
)
# What is left to do well at, once the goal is met.
_MERITS = {"f1": "f1", "precision": "recall", "recall": "precision"}


class GoalRow(NamedTuple):
    """One goal on the study's images.

    Attributes:
        before, after: each method's best point for the goal on these images, if it can meet it.
        stored: the model's point from the fit.
        here: what the threshold of that gives on these images, unless it keeps no box.
        by_chance: the goal is missed, but lies within the 95% interval of what the threshold gives.
    """

    goal: str
    measure: str
    merit: str
    before: OperatingPoint | None
    after: OperatingPoint | None
    stored: OperatingPoint
    here: OperatingPoint | None
    missed: bool
    by_chance: bool


def goal_row(study: Study, goal: str) -> GoalRow:
    measure, level = parse_goal(goal)
    before, after = (_rounded(side.curve.meeting(measure, level), side.curve) for side in study.sides)
    stored = study.model.operating_point(goal, lookahead=LIVE if study.on_video else None)
    here = study.after.curve.at_threshold(stored.threshold)
    shortfall = math.inf if here is None else 0 if measure == "f1" else level - getattr(here, measure)
    by_chance = 0 < shortfall <= _margin(study, measure, stored.threshold)
    return GoalRow(goal, measure, _MERITS[measure], before, after, stored, here, shortfall > 0, by_chance)


def _rounded(point: OperatingPoint | None, curve: Curve) -> OperatingPoint | None:
    """Give a point the shortest threshold that keeps the same boxes, so that typing it in gives the same figures."""
    if point is None:
        return None
    for digits in range(2, 10):
        if curve.at_threshold(short := math.floor(point.threshold * 10**digits) / 10**digits) == point:
            return replace(point, threshold=short)
    return point


def _margin(study: Study, measure: str, threshold: float) -> float:
    """Return half the width of the 95% interval of precision or recall at a threshold, with groups as the units."""
    side, groups = study.after, study.groups
    shown = (side.kept.scores >= np.float32(threshold)) & (side.matches.ignored & 1 == 0)
    images = side.kept.image_index
    tried = images[shown] if measure == "precision" else side.truth.image_index[side.matches.counted[:, 0]]
    hits, totals = (
        np.bincount(groups.of_image[each], minlength=len(groups))
        for each in (images[shown & (side.matches.truth_rows >= 0)], tried)
    )
    count = max(totals.sum(), 1)
    return 1.96 * groups.widening(0.95) * float(np.linalg.norm(hits - totals * hits.sum() / count) / count)


def goal_rows(study: Study) -> list[GoalRow]:
    return [goal_row(study, goal) for goal in _GOALS if study.has_thresholds]
