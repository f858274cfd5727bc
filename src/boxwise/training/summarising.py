"""Measuring a fit on its held-out images, and putting that in words."""

from dataclasses import replace
from shlex import quote

import numpy as np

from boxwise._jit.workspace import HEAP
from boxwise._support.settings import either, setting
from boxwise._support.text import some
from boxwise.data.detections import Detections, Truth
from boxwise.metrics.matching import Matches, match
from boxwise.runtime.applying import share_kept
from boxwise.runtime.calibration import calibrated
from boxwise.runtime.hand_made import CUSTOMARY_NMS
from boxwise.runtime.links import Links
from boxwise.runtime.operating import THRESHOLDS, HeldOutCounts
from boxwise.runtime.summary import Figures, Gain, Summary
from boxwise.training.calibration import fit_calibration
from boxwise.training.lesson import Lesson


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
        share_kept_by_nms=share_kept(tuner.best("nms"), found),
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
            f"Most confident first: {some(dropped, 10)}\n"
            f"To keep one, {one}, or map it to a class of yours. {setting('keep_other_classes', True)} keeps them all."
        )
    return "\n".join(lines)


def _usual_size(sizes: np.ndarray) -> tuple[float, float] | None:
    known = sorted(sizes[sizes.all(axis=1)].tolist(), key=max)
    return tuple(known[len(known) // 2]) if known else None


def unmeasured(found: Detections, choice: str) -> Summary:
    """Return the summary of a model without labels. It has no images, and all its figures are 0."""
    nothing = Figures(0, 0)
    figures = nothing, nothing, nothing, Gain(0, 0, 0, 0, 0, 0)
    return Summary(
        0, 0, 0, 0, 0, 0, CUSTOMARY_NMS, CUSTOMARY_NMS, *figures, choice, usual_size=_usual_size(found.sizes)
    )


def calibration_and_counts(held_out: Detections, truth: Truth) -> tuple[np.ndarray, HeldOutCounts]:
    """Fit the map from gains to probabilities, and count the hits behind the operating points."""
    matches = match(held_out, truth)
    has_truth = np.bincount(truth.labels, minlength=len(truth.classes)) > 0
    judged = (matches.ignored & 1 == 0) & has_truth[held_out.labels]
    knots = fit_calibration(held_out.scores[judged], matches.hits[judged] & 1 == 1)
    return knots, _held_out_counts(replace(held_out, scores=calibrated(HEAP, held_out.scores, knots)), truth, matches)


def _held_out_counts(kept: Detections, truth: Truth, matches: Matches) -> HeldOutCounts:
    class_count, step_count = len(truth.classes), len(THRESHOLDS)
    steps = np.searchsorted(THRESHOLDS.astype(np.float32), kept.scores, side="right") - 1
    cells, counted = kept.labels.astype(np.int64) * step_count + steps, matches.ignored & 1 == 0

    def reaching(chosen: np.ndarray) -> np.ndarray:
        counts = np.bincount(cells[chosen], minlength=class_count * step_count).reshape(class_count, step_count)
        return counts[:, ::-1].cumsum(axis=1)[:, ::-1].astype(np.int32)

    objects = np.bincount(truth.labels[~truth.ignored], minlength=class_count)
    return HeldOutCounts(reaching(counted), reaching(counted & (matches.hits & 1 == 1)), objects)
