"""Goals for precision and recall: how well each method can meet them, and whether the stored thresholds do."""

from typing import NamedTuple

from boxwise.report.study import Side, Study
from boxwise.runtime.operating import OperatingPoint, parse_goal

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
        before, after: the `merit` of each method at its best threshold on these images, if it can meet the goal.
        stored: the model's point from the fit.
        here: what the threshold of that gives on these images, unless it keeps no box.
    """

    goal: str
    measure: str
    merit: str
    before: float | None
    after: float | None
    stored: OperatingPoint
    here: OperatingPoint | None
    missed: bool


def goal_row(study: Study, goal: str) -> GoalRow:
    measure, level = parse_goal(goal)

    def best(side: Side) -> float | None:
        point = side.curve.meeting(measure, level)
        return getattr(point, _MERITS[measure]) if point else None

    stored = study.model.operating_point(goal)
    here = study.after.curve.at_threshold(stored.threshold)
    missed = here is None or (measure != "f1" and getattr(here, measure) < level)
    return GoalRow(goal, measure, _MERITS[measure], best(study.before), best(study.after), stored, here, missed)


def goal_rows(study: Study) -> list[GoalRow]:
    return [goal_row(study, goal) for goal in _GOALS if study.has_thresholds]
