"""One table of the hand-made methods and any models on the same images, and whether a model is clearly worse."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise._support.text import printable, table
from boxwise.data.classes import in_classes, positions_in
from boxwise.data.detections import Detections, Truth
from boxwise.data.groups import Groups
from boxwise.grouping import Grouping, find_groups
from boxwise.layout.model import LayoutModel
from boxwise.metrics.ranking import gain_intervals, mean_over_classes
from boxwise.pairing import pair
from boxwise.training.links.fitting import link_classes
from boxwise.training.tuner import Tuner, best_boxes

_FAMILIES = {
    "tuned NMS": "nms",
    "class-agnostic NMS": "agnostic",
    "Soft-NMS": "soft",
    "box voting": "voting",
    "weighted boxes fusion": "fusion",
    "seam method": "seam",
}


@dataclass(frozen=True)
class Row:
    """One method's figures, from 0 to 1, over the classes that the detector has, or that links are sought for.

    `gain` is its AP less that of the row named `against`. The 95% interval of that runs from `low` to `high`.
    """

    method: str
    AP: float
    AP50: float
    AP75: float
    note: str
    against: str
    gain: float
    low: float
    high: float

    @property
    def clearly_worse(self) -> bool:
        return self.high < 0

    @property
    def verdict(self) -> str:
        how = "clearly worse than" if self.clearly_worse else "clearly better than"
        how = how if self.clearly_worse or self.low > 0 else "not clearly different from"
        figures = f"{100 * self.gain:+z.2f} AP (95% interval {self._interval})"
        return f"{self.method} is {how} {self.against}: {figures}."

    @property
    def _interval(self) -> str:
        return f"{100 * self.low:+z.2f} to {100 * self.high:+z.2f}"


class Comparison(list[Row]):
    """A list of rows, which prints as a table.

    Attributes:
        judged: the rows of the models, but for the one that they are compared against.
        remarks: how the images were grouped, and what limits the verdicts.
    """

    def __init__(self, rows: Iterable[Row], judged: list[Row], remarks: list[str]) -> None:
        super().__init__(rows)
        self.judged, self.remarks = judged, remarks

    @property
    def passed(self) -> bool:
        """Whether no model is clearly worse than what it is compared against."""
        return not any(row.clearly_worse for row in self.judged)

    def __repr__(self) -> str:
        def cells(row: Row) -> list[str]:
            gain = ["", ""] if row.method == row.against else [f"{100 * row.gain:+z.2f}", row._interval]
            return [row.method, row.note, *(f"{100 * ap:.2f}" for ap in (row.AP, row.AP50, row.AP75)), *gain]

        header = "method", "", "AP", "AP50", "AP75", "gain", "95% interval"
        lines = [f"Gains are in AP, over {self[0].against}.", *self.remarks, *(row.verdict for row in self.judged)]
        return table(header, map(cells, self), text_columns=2) + "\n\n" + printable("\n".join(lines))


def _tuner(found: Detections, truth: Truth, groups: Groups, seed: int) -> Tuner:
    if not np.isin(truth.labels[~truth.ignored], found.labels).any():
        raise BoxwiseError(
            f"There is nothing to compare: {truth.source} has no object of a class that {found.source} has boxes of. "
            "Give labelled images with detections."
        )
    return Tuner(found, truth, groups, seed)


def compare(
    found: Detections,
    truth: Truth,
    models: Mapping[str, LayoutModel] | None = None,
    seed: int = 0,
    *,
    against: str = "tuned NMS",
    groups: Grouping = "auto",
    same_scenes: bool = False,
) -> Comparison:
    """Score the input as given, each hand-made method, and each model.

    A method is scored on each quarter of the images with the setting that did best on the other three.
    Its note gives the setting that does best on all. Quarters and intervals keep groups of images whole.

    Args:
        models: each model by the name for its row.
        against: the name of the row that gains are measured from: a model's, or a method's.
        groups: what tells which images belong together, as for `fit`. So is `same_scenes`.
    """
    models = {} if models is None else models
    if not (isinstance(models, Mapping) and all(isinstance(model, LayoutModel) for model in models.values())):
        raise BoxwiseError('Give the models to compare by name, as in {"new": boxwise.load("new.boxwise")}.')
    found, truth = pair(found, truth, linking=True)
    if len(truth.images) < 2:
        raise BoxwiseError(f"{truth.source} has too few images to tune on some and score on others. Give more.")
    grouped = find_groups(found, truth, groups, same_scenes)
    remarks = [str(grouped)] * bool(grouped.basis)
    if linked := link_classes(found, truth, grouped, seed):
        given, tuner = linked.mapped, linked.tuner(linked.mapped, grouped, seed)
        remarks.append("The hand-made methods get the detector's classes under the best map to the labelled ones.")
    else:
        given, tuner = found, _tuner(*pair(found, truth), grouped, seed)
    judge = tuner.judge

    entries = [("input as given", judge.rank(best_boxes(given, judge.limit)), "")]
    entries += [
        (name, judge.rank(tuner.held_out(kind)), str(tuner.best(kind)))
        for name, kind in _FAMILIES.items()
        if tuner.has(kind)
    ]
    for name, model in models.items():
        seen = model.share_fitted_on(truth)
        note = f"fitted on {seen:.0%} of these images or their scenes" if seen > 0.01 else ""
        remarks += [f"{name} was {note}, so its figures are too good to expect elsewhere."] * bool(note)
        kept = model.apply(found, max_boxes=judge.limit, if_unlike="model")
        if model.links is None:
            # Pairing has settled which of the detector's classes are which of the truth's.
            places = merger.places if linked and (merger := truth.classes.merger) else range(len(truth.classes))
            labels = positions_in(range(len(truth.classes)), places)[kept.labels]
            kept = kept.take(labels >= 0, labels=labels[labels >= 0], classes=judge.truth.classes)
        entries.append((name, judge.rank(in_classes(kept, judge.truth.classes)), note))
    rankings = {name: ranking for name, ranking, _ in entries}
    if not isinstance(against, str) or against not in rankings:
        raise BoxwiseError(f"{setting('against')} takes the name of a row. Choose from {', '.join(rankings)}.")
    every = [ranking for _, ranking, _ in entries]
    gains = gain_intervals(every, rankings[against], judge.classes, groups=tuner.groups, seed=seed)
    rows = []
    for (name, ranking, note), gain in zip(entries, gains, strict=True):
        aps = mean_over_classes(ranking.class_ap(), judge.classes)
        figures = float(aps.mean()), float(aps[0]), float(aps[5])
        rows.append(Row(name, *figures, note, against, gain.ap, gain.low, gain.high))
    return Comparison(rows, [row for row in rows[len(rows) - len(models) :] if row.method != against], remarks)
