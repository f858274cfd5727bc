"""What a model was fitted on, and how it did on images held out from the fit."""

from dataclasses import astuple, dataclass, replace
from shlex import quote

import numpy as np

from boxwise._support.errors import warn
from boxwise._support.spelling import either, setting
from boxwise._support.text import printable, table
from boxwise.baselines.hand_made import CUSTOMARY_NMS, HandMade
from boxwise.data.batch import Batch
from boxwise.data.detections import Detections, Truth
from boxwise.layout.lesson import Lesson
from boxwise.layout.links.stage import Links
from boxwise.metrics.ranking import Gain
from boxwise.pairing.names import some

_IMAGES_TO_JUDGE_BY = 20


@dataclass(frozen=True)
class Figures:
    ap: float
    ap50: float


@dataclass(frozen=True, repr=False)
class Summary:
    """All figures are cross-validated, from 0 to 1, over the classes that the detector has or, with links, over all."""

    images: int
    objects: int
    boxes: int
    lowest_score: float
    # The share of boxes that the tuned NMS keeps: near 1 for input that is already suppressed.
    share_kept_by_nms: float
    folds: int
    tuned_nms: HandMade
    best_hand_made: HandMade
    nms_figures: Figures
    hand_made_figures: Figures
    model_figures: Figures
    # The model against the tuned NMS, with 95% intervals.
    gain: Gain
    choice: str
    # How many groups the images form, and which, in words. Older files have neither.
    groups: int = 0
    grouping: str = ""
    same_scenes: bool = False
    # That of the image with the median longer side, if any size is known.
    usual_size: tuple[float, float] | None = None
    # The links, and the classes that are dropped, not learned or not found, in words.
    linking: str = ""
    # As `Referee` counts them. They say how far a difference in AP can be trusted.
    steady_objects: float = 0.0

    @classmethod
    def unmeasured(cls, found: Detections, choice: str) -> "Summary":
        """Return that of a model without labels. It has no images, and all its figures are 0."""
        nothing = Figures(0, 0)
        figures = nothing, nothing, nothing, Gain(0, 0, 0, 0, 0, 0)
        return cls(
            0, 0, 0, 0, 0, 0, CUSTOMARY_NMS, CUSTOMARY_NMS, *figures, choice, usual_size=_usual_size(found.sizes)
        )

    @property
    def verdict(self) -> str:
        """What the gain's interval means for the user."""
        if self.gain.low > 0:
            return "The gain is clear."
        if self.gain.high < 0:
            return "The model is clearly worse than tuned NMS on these images."
        return "That is within chance: these images are too few to show a difference from tuned NMS."

    def __repr__(self) -> str:
        if not self.images:
            return self.choice
        rows = (
            ("tuned NMS", self.tuned_nms, self.nms_figures),
            ("best hand-made", self.best_hand_made, self.hand_made_figures),
            ("boxwise", "", self.model_figures),
        )
        cells = ((name, method, f"{100 * both.ap:.2f}", f"{100 * both.ap50:.2f}") for name, method, both in rows)
        ap, low, high, ap50, low50, high50 = (f"{100 * figure:+.2f}" for figure in astuple(self.gain))
        lines = (
            self.linking and f"{self.linking}\n",
            f"Held-out figures, from {self.folds}-fold cross-validation over {self.images:,} images "
            f"with {self.objects:,} objects:\n",
            table(("method", "setting", "AP", "AP50"), cells, text_columns=2),
            f"\nGain over tuned NMS: {ap} AP (95% interval {low} to {high}) and {ap50} AP50 ({low50} to {high50}).",
            self.verdict,
            self.grouping,
            self.choice,
        )
        return printable("\n".join(filter(None, lines)))


def summarise(
    found: Detections, lesson: Lesson, links: Links | None, held_out: Detections, choice: str, seed: int
) -> Summary:
    tuner, judge, truth = lesson.baseline, lesson.baseline.judge, lesson.truth
    rankings = [judge.rank(kept) for kept in (tuner.held_out("nms"), tuner.held_out("any"), held_out)]
    nms, hand_made, model = (Figures(*judge.ap(ranking)) for ranking in rankings)
    return Summary(
        images=len(truth.images),
        objects=int(judge.classes[truth.labels[~truth.ignored]].sum()),
        boxes=len(found),
        lowest_score=float(found.scores.min()),
        share_kept_by_nms=_share_kept(tuner.best("nms"), found),
        folds=int(tuner.folds.max()) + 1,
        tuned_nms=replace(tuner.best("nms"), sources=tuner.sources),
        best_hand_made=replace(tuner.best("any"), sources=tuner.sources),
        nms_figures=nms,
        hand_made_figures=hand_made,
        model_figures=model,
        gain=lesson.gain(rankings[2], rankings[0], seed),
        choice=choice,
        groups=len(tuner.groups),
        grouping=str(tuner.groups),
        same_scenes=tuner.groups.same_scenes,
        usual_size=_usual_size(found.sizes),
        linking=_classes_in_words(links, lesson.found, truth),
        steady_objects=lesson.referee.steady_objects,
    )


def _classes_in_words(links: Links | None, found: Detections, truth: Truth) -> str:
    """Say what becomes of each class that is not simply learned. `found` is the model's input."""
    labelled, given = truth.labels[~truth.ignored], found.labels if links is None else links.table.targets
    lines = [] if links is None else [repr(links)]
    if len(missing := np.setdiff1d(labelled, given)):
        lines.append(f"Nothing finds these labelled classes: {some(truth.classes.take(missing).keys, 30)}.")
    if len(unlearned := np.setdiff1d(given, labelled)):
        lines.append(f"Kept through NMS, with no labelled object: {some(truth.classes.take(unlearned).keys, 10)}")
    if dropped := links and links.header.dropped:
        first = dropped[0]
        one = either(
            f"read it with class_map={{{first!r}: {first!r}}}", f"give --class-map {quote(f'{first}={first}')}"
        )
        lines.append(
            f"Dropped {len(dropped):,} of the detector's classes, but for what they add to these links. "
            f"Surest first: {some(dropped, 10)}\n"
            f"To keep one, {one}, or map it to a class of yours. {setting('keep_other_classes', True)} keeps them all."
        )
    return "\n".join(lines)


def _usual_size(sizes: np.ndarray) -> tuple[float, float] | None:
    known = sorted(sizes[sizes.all(axis=1)].tolist(), key=max)
    return tuple(known[len(known) // 2]) if known else None


def warn_of_lesser_input(fitted: Summary, found: Detections, probabilities: bool) -> None:
    """Warn of detections that hold less than the fitted ones did, or more. Warnings hold no figure of one batch."""
    if len(found.images) < _IMAGES_TO_JUDGE_BY or not len(found) or not fitted.images:
        return
    if probabilities and found.scores.min() > max(2 * fitted.lowest_score, fitted.lowest_score + 0.03):
        warn(
            f"The scores of {found.source} are cut off higher than the fitted ones, which went down to "
            f"{fitted.lowest_score:.3g}. The model allows for that, but gains more from all the boxes."
        )
    elif fitted.share_kept_by_nms < 0.7 and _share_kept(fitted.tuned_nms, found) > 0.97:
        warn(f"{found.source} seems to be past NMS already. The model was fitted on raw boxes, and gains more there.")
    elif fitted.share_kept_by_nms > 0.97 and _share_kept(fitted.tuned_nms, found) < 0.7:
        warn(f"{found.source} seems to be raw, but the model was fitted on boxes past NMS. Fit one on raw boxes.")


def _share_kept(rule: HandMade, found: Detections) -> float:
    """Return the share of boxes that an NMS rule keeps, on a few hundred images at most."""
    offsets = found.offsets[:201]
    batch = Batch(found.boxes, found.scores, found.labels, offsets, found.sizes[:200])
    rows = HandMade("nms", rule.setting).run(batch, len(found))[0]
    return len(rows) / max(int(offsets[-1]), 1)
