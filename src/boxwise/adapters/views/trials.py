"""Which views are worth their time: each useful set's held-out AP beside its cost."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxwise._support.errors import warn
from boxwise._support.progress import remark
from boxwise._support.text import table
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.footage import Footage
from boxwise.adapters.views.finder import ViewFinder
from boxwise.data.detections import Detections
from boxwise.data.origin import WHOLE, Views
from boxwise.data.sources import sources_of
from boxwise.training.choosing import overturns

USEFUL_SETS = ((), ("flip",), ("larger",), ("tiles",), ("flip", "larger"), ("flip", "larger", "tiles"))
_IMAGES_TIMED = 5


@dataclass(frozen=True)
class Trial:
    """A model fitted on a set of views, its held-out AP, and the milliseconds from an image's pixels to its boxes."""

    views: Views
    model: Any
    ap: float
    milliseconds: float


class Trials(list[Trial]):
    """The sets of views that were tried, quickest first, and the one `chosen`. The list prints as a table."""

    def __init__(self, trials: Sequence[Trial], budget: float | None) -> None:
        super().__init__(trials)
        self.chosen, self.budget = best_within(trials, budget), budget

    def __repr__(self) -> str:
        plain = next(trial for trial in self if not trial.views.names)
        rows = (
            (
                f"{trial.views}{'  (chosen)' * (trial is self.chosen)}",
                f"{100 * trial.ap:.2f}",
                f"{100 * (trial.ap - plain.ap):+.2f}",
                f"{trial.milliseconds:.0f}",
            )
            for trial in self
        )
        text = table(("views", "held-out AP", "over one pass", "ms an image"), rows)
        if any(trial.ap > self.chosen.ap for trial in self if self.budget is None or trial.milliseconds <= self.budget):
            text += "\nSlower views scored more, but by too little to tell from chance on these images."
        return text


def view_costs(finder: BoxFinder, footage: Footage, views: Views) -> dict[str, float]:
    """Return the seconds that the plain pass ("") and each view take, as medians over a few of the images."""
    finders = {name: ViewFinder(finder, replace(views, names=(name,) if name else ())) for name in ("", *views.names)}
    seconds, count = [], len(footage.images)
    loads = [load for _, load in footage.read(range(0, count, -(-count // _IMAGES_TIMED)), quiet=True)]
    for load in (loads[0], *loads):
        image = load()
        seconds.append([_timed(each, image) for each in finders.values()])
    # The first image only warms up.
    plain, *others = np.median(seconds[1:], axis=0).tolist()
    return {"": plain} | {name: max(both - plain, 0) for name, both in zip(views.names, others, strict=True)}


def _timed(call: Callable[[Any], object], argument: Any) -> float:
    start = time.perf_counter()
    call(argument)
    return time.perf_counter() - start


def _through(found: Detections, views: Views) -> Detections:
    names, index = sources_of(found)
    return found.take(np.isin(names, views.sources)[index], origin=replace(found.origin, views=views))


def fit_views(found: Detections, fit: Callable[[Detections], Any]) -> Any:
    """Fit on all the boxes. If one pass alone is best, return a model of that, which also exports with its detector."""
    model, views = fit(found), found.origin.views
    if views and views.names and set(model.fitted.left_out) == set(model.sources.names) - {WHOLE}:
        remark(f"The views {views} added nothing on these images, so the model is for one pass.")
        return fit(_through(found, replace(views, names=())))
    return model


def try_views(
    found: Detections, views: Views, costs: dict[str, float], fit: Callable[[Detections], Any]
) -> list[Trial]:
    """Fit on each useful set of the views that `found` holds, and return the trials, quickest first."""
    names, trials = sources_of(found).names, []
    for chosen in (replace(views, names=each) for each in USEFUL_SETS):
        if not set(chosen.sources) <= set(names):
            continue
        remark(f"Trying the views: {chosen}.")
        model = fit(part := _through(found, chosen))
        # Its figures are then those of fewer views, which have their own trial.
        if model.fitted.left_out:
            continue
        # The first run may load kernels.
        merging = min(_timed(model.apply, part) for _ in range(2)) / len(part.images)
        seconds = sum(costs[name] for name in ("", *chosen.names)) + merging
        trials.append(Trial(chosen, model, model.summary.model_figures.ap, 1000 * seconds))
    return sorted(trials, key=lambda trial: trial.milliseconds)


def best_within(trials: Sequence[Trial], budget: float | None) -> Trial:
    """Return the best trial within `budget` milliseconds. They come quickest first, and a slower one must pay."""
    allowed = [trial for trial in trials if budget is None or trial.milliseconds <= budget]
    if not allowed:
        warn(f"Even one pass takes {trials[0].milliseconds:.0f} ms an image, which is over the budget of {budget:g}.")
        return trials[0]
    best = allowed[0]
    for trial in allowed[1:]:
        best = trial if overturns(trial.ap - best.ap, trial.model.summary.steady_objects) else best
    return best
