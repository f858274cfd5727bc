"""One table of the hand-made methods and any models on the same images, and whether each model passes the gate."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise._support.text import printable, some, table
from boxwise.data.classes import in_classes
from boxwise.data.detections import Detections, Truth
from boxwise.data.groups import Groups
from boxwise.grouping import Grouping, find_groups
from boxwise.layout.model import LayoutModel
from boxwise.metrics.gate import ClassChange, Failure, Gate
from boxwise.metrics.ranking import Ranking, gain_intervals, mean_over_classes
from boxwise.pairing import pair
from boxwise.runtime.applying import uses_time
from boxwise.training.links.fitting import link_classes
from boxwise.training.tuner import Judge, Tuner, best_boxes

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
    """One method's figures, from 0 to 1, over the classes that count.

    `gain` is its AP less that of the row named `against`. The 95% interval of that runs from `low` to `high`.
    `failures` are the tests of the gate that a model fails.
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
    failures: tuple[Failure, ...] = ()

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
        """Whether every model passes the gate."""
        return not any(row.failures for row in self.judged)

    @property
    def outcome(self) -> str:
        """A line for each model that passes the gate, and for each test that one fails."""
        lines = []
        for row in self.judged:
            failed = [f"FAILED {row.method}: {failure.test}: {failure.message}" for failure in row.failures]
            lines += failed or [f"PASSED {row.method}"]
        return printable("\n".join(lines))

    def __repr__(self) -> str:
        def cells(row: Row) -> list[str]:
            gain = ["", ""] if row.method == row.against else [f"{100 * row.gain:+z.2f}", row._interval]
            return [row.method, row.note, *(f"{100 * ap:.2f}" for ap in (row.AP, row.AP50, row.AP75)), *gain]

        header = "method", "", "AP", "AP50", "AP75", "gain", "95% interval"
        lines = [f"Gains are in AP, over {self[0].against}.", *self.remarks, *(row.verdict for row in self.judged)]
        return table(header, map(cells, self), text_columns=2) + "\n\n" + printable("\n".join(lines))


class _Entry(NamedTuple):
    """What a method kept, judged. `finds` marks the classes that it has boxes of."""

    ranking: Ranking
    finds: np.ndarray
    note: str
    refusal: str = ""

    @classmethod
    def of(cls, kept: Detections, judge: Judge, note: str, refusal: str = "") -> "_Entry":
        return cls(judge.rank(kept), np.bincount(kept.labels, minlength=len(judge.classes)) > 0, note, refusal)


def _run(model: LayoutModel, found: Detections, truth: Truth, judge: Judge, is_reference: bool) -> _Entry:
    """Run a model on paired boxes, also where `apply` refuses them. The judge has the same objects as `truth`."""
    seen, refusal = model.share_fitted_on(truth), ""
    note = f"fitted on {seen:.0%} of these images or their scenes" if seen > 0.01 else ""
    try:
        kept = model.apply(found, max_boxes=judge.limit)
    except BoxwiseError as error:
        refusal = str(error)
        try:
            kept = model.apply(found, max_boxes=judge.limit, if_unlike="model")
        except BoxwiseError:
            # Anything would pass against a model with no boxes.
            if is_reference:
                raise BoxwiseError(f"The model to compare against cannot run. {error} {_own_boxes()}") from error
            kept = found.take([])
    return _Entry.of(_as_judged(kept, model, truth, judge), judge, note, refusal)


def _as_judged(kept: Detections, model: LayoutModel, truth: Truth, judge: Judge) -> Detections:
    if model.links is None:
        # Pairing has settled which of the detector's classes are which of the truth's.
        places = np.full(len(truth.classes), -1)
        places[truth.labels] = judge.truth.labels
        labels = places[kept.labels]
        kept = kept.take(labels >= 0, labels=labels[labels >= 0], classes=judge.truth.classes)
    return in_classes(kept, judge.truth.classes)


def _own_boxes() -> str:
    return f"If the detector has changed, give the old one's boxes with {setting('against_boxes')}."


def _found_in_fit(model: LayoutModel, key: str | int) -> bool:
    try:
        return model.operating_point("best F1", key).met
    except BoxwiseError:
        return False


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
    against_boxes: Detections | None = None,
    gate: Gate | None = None,
    groups: Grouping = "auto",
    same_scenes: bool = False,
) -> Comparison:
    """Score the input as given, each hand-made method, and each model.

    A method is scored on each quarter of the images with the setting that did best on the other three.
    Its note gives the setting that does best on all. Quarters and intervals keep groups of images whole.
    On video, a model's row is live, as `apply` gives it. One that has learned of video also gets a row frame by frame,
    which the gate does not judge.

    Args:
        models: each model by the name for its row.
        against: the name of the row that gains are measured from: a model's, or a method's.
        against_boxes: the boxes of that model's own detector, on the same images.
        gate: how much a model may lose, in place of the defaults of `Gate`.
        groups: what tells which images belong together, as for `fit`. So is `same_scenes`.
    """
    models = {} if models is None else models
    if not (isinstance(models, Mapping) and all(isinstance(model, LayoutModel) for model in models.values())):
        raise BoxwiseError('Give the models to compare by name, as in {"new": boxwise.load("new.boxwise")}.')
    if not isinstance(gate := Gate() if gate is None else gate, Gate):
        raise BoxwiseError(f"gate= is {gate!r}. Give a boxwise.Gate, such as Gate(max_loss=0.01).")
    if against_boxes is not None and str(against) not in models:
        raise BoxwiseError(f"{setting('against_boxes')} is for a model. Name one with {setting('against')}.")
    found, truth = pair(found, truth, linking=True)
    if len(truth.images) < 2:
        raise BoxwiseError(f"{truth.source} has too few images to tune on some and score on others. Give more.")
    grouped = find_groups(found, truth, groups, same_scenes)
    remarks = [str(grouped)] * bool(grouped.basis)
    if linked := link_classes(found, truth, grouped, seed):
        given, tuner = linked.mapped, linked.tuner(linked.mapped, grouped, seed)
        remarks.append("The classical methods get the best map from the detector's classes to the labelled ones.")
    else:
        given, tuner = found, _tuner(*pair(found, truth), grouped, seed)
    judge = tuner.judge

    entries = {"input as given": _Entry.of(best_boxes(given, judge.limit), judge, "")}
    for name, kind in _FAMILIES.items():
        if tuner.has(kind):
            entries[name] = _Entry.of(tuner.held_out(kind), judge, str(tuner.best(kind)))
    if taken := entries.keys() & models.keys():
        raise BoxwiseError(f"{min(taken)!r} is the name of a classical method. Give the model another.")
    if not isinstance(against, str) or against not in [*entries, *models]:
        raise BoxwiseError(f"{setting('against')} takes a row's name. Choose from {', '.join([*entries, *models])}.")
    for name, model in models.items():
        own = against_boxes is not None and name == against
        boxes, labelled = pair(against_boxes, truth, linking=True) if own else (found, truth)  # type: ignore[arg-type]
        entry = _run(model, boxes, labelled, judge, name == against)
        if uses_time(model.fitted, boxes) and not entry.refusal:
            kept = model.apply(boxes, max_boxes=judge.limit, if_unlike="model", video=False)
            per_frame = _Entry.of(_as_judged(kept, model, labelled, judge), judge, entry.note)
            entries.setdefault(f"{name}, frame by frame", per_frame)
            remarks.append(f"{name} is measured live, as apply runs it on video. The gate judges that row.")
        entries[name] = entry
        remarks += [f"{name} was {entry.note}, so its figures are too good to expect elsewhere."] * bool(entry.note)
        if entry.refusal:
            advice = f" {_own_boxes()}" * (name == against and not own)
            remarks.append(f"{name} would stop on these boxes in use. {entry.refusal}{advice}")

    reference, keys = entries[against], judge.truth.classes.keys
    objects = np.bincount(judge.truth.labels[~judge.truth.ignored], minlength=len(keys))
    # A class that the detector has lost must not drop out of the mean, so the old model says which it had.
    known = reference.finds.copy()
    for label in np.flatnonzero((objects > 0) & ~known) if against in models and against_boxes is None else ():
        known[label] = _found_in_fit(models[against], keys[label])
    counted = judge.classes | known
    if len(left_out := np.flatnonzero((objects > 0) & ~counted)):
        remarks.append(f"The figures leave out the classes that nothing finds: {some([keys[at] for at in left_out])}.")
    # Only an old model can vouch that a class was never found.
    expected = known | (against not in models)

    rankings = [entry.ranking for entry in entries.values()]
    gains = gain_intervals(rankings, reference.ranking, counted, groups=tuner.groups, seed=seed)
    before, rows = reference.ranking.class_ap().mean(axis=1), []
    for (name, entry), gain in zip(entries.items(), gains, strict=True):
        aps = mean_over_classes(by_class := entry.ranking.class_ap(), counted)
        columns = keys, objects.tolist(), before, by_class.mean(axis=1), expected & ~entry.finds
        failures = gate.failures(aps.mean(), gain, map(ClassChange._make, zip(*columns, strict=True)), entry.refusal)
        failed = tuple(failures) if name in models and name != against else ()
        figures = float(aps.mean()), float(aps[0]), float(aps[5])
        rows.append(Row(name, *figures, entry.note, against, gain.ap, gain.low, gain.high, failed))
    return Comparison(rows, [row for row in rows if row.method in models and row.method != against], remarks)
