"""From detections and truth to a `Fitted`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boxwise._jit.workspace import HEAP
from boxwise._support.progress import progress
from boxwise.data.batch import Batch
from boxwise.data.classes import ClassMap
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.grouping import Grouping, find_groups
from boxwise.grouping.fitted import fitted_images
from boxwise.pairing.coco_classes import COCO_NAMES
from boxwise.runtime.calibration import UNCALIBRATED, as_gains
from boxwise.runtime.checks import Fingerprint
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.learned.merging import NO_SOURCE_SCORES
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.linear import Linear
from boxwise.runtime.links import Links, NoLinks
from boxwise.runtime.operating import HeldOutCounts
from boxwise.runtime.rules import Rules, RuleTable, blamed
from boxwise.runtime.summary import FittedImages
from boxwise.runtime.video.footage import is_video
from boxwise.training.fit_input import fit_input, unlabelled_input
from boxwise.training.learned.pairs import NO_PAIRS
from boxwise.training.learned.selection import select, stronger_hand_made
from boxwise.training.learned.source_scores import as_given
from boxwise.training.learned.start import starting_weights
from boxwise.training.lesson import Lesson
from boxwise.training.links.fitting import renaming_links
from boxwise.training.summarising import calibration_and_counts, summarise, unmeasured
from boxwise.training.tuner import usual_limit

_NO_LABELS = (
    "No labels were given, so nothing was learned or measured. The model is the starting rule: NMS with box "
    "voting, which also lowers boxes that overlap a better one. Its scores are the detector's, not "
    "probabilities. Twenty labelled images already let it learn more."
)


class Learning(NamedTuple):
    """What a model made of a lesson. `held_out` is each fold as a model fitted without it scores it, in gains.

    `without_folds` are those models' scorers. Without them, nothing is learned of video.
    """

    links: Links | None
    scorer: Weights | HandMade | Linear
    pair_counts: np.ndarray
    held_out: Detections
    words: str
    without_folds: Sequence[Weights | HandMade] = ()


def learn(lesson: Lesson, seed: int) -> Learning:
    """Fit the default model, or take the hand-made method where that does clearly better."""
    selected, baseline = select(lesson, seed), lesson.baseline
    rival, words = stronger_hand_made(selected.held_out, lesson, seed)
    if rival is None:
        words = f"{selected.words}\n{words}".strip()
        return Learning(
            lesson.links, selected.weights, selected.pair_counts, selected.held_out, words, selected.without_folds
        )
    kept = baseline.held_out(rival)
    kept, by_fold = replace(kept, scores=as_gains(kept.scores)), range(len(selected.without_folds))
    without_folds = [baseline.best(rival, fold) for fold in by_fold]
    return Learning(lesson.plain_links, baseline.best(rival), NO_PAIRS, kept, words, without_folds)


def fit(
    found: Detections,
    truth: Truth,
    learner: Callable[[Lesson], Learning],
    rules: Rules,
    seed: int,
    *,
    groups: Grouping,
    same_scenes: bool,
    empty_images: str | None,
    keep_other_classes: bool,
) -> Fitted:
    found, truth = fit_input(found, truth, empty_images, seed)
    lesson = Lesson.of(
        replace(found, context=()), truth, find_groups(found, truth, groups, same_scenes), seed, keep_other_classes
    )
    catalog, raw = Catalog(lesson.truth.classes.ids, lesson.truth.classes.names), lesson.sources.settled(found)
    rule_table, fingerprint = RuleTable.of(rules, ClassMap(catalog)), Fingerprint.of(raw, lesson.squash)
    links, scorer, pair_counts, held_out, words, without_folds = learner(lesson)
    if rule_table.drops_boxes:
        held_out = held_out.take(
            np.hstack([blamed(HEAP, rule_table, image) < 0 for image in Batch.of(held_out).images()])
        )
    with progress("Measuring on held-out images", None):
        knots, counts = calibration_and_counts(held_out, lesson.truth)
        summary = summarise(raw, lesson, links, held_out, words, seed)
    # Without links, an unknown class is one that the images lacked, unless a stock detector's were filtered out.
    filtered = set(found.classes.keys) <= set(COCO_NAMES)
    fitted = Fitted(
        links=links or NoLinks(catalog, fingerprint.bare_ids, found.read_with.class_names),
        sources=lesson.sources,
        squash=lesson.squash,
        scorer=scorer,
        rules=rules,
        knots=knots,
        max_boxes=lesson.tuner.judge.limit,
        keep_other_classes=links.others if links else bool(keep_other_classes) or not filtered,
        summary=summary,
        counts=counts,
        pair_counts=pair_counts,
        fingerprint=fingerprint,
        images=fitted_images(lesson.truth, lesson.tuner.groups),
        read_with=found.read_with,
        seed=seed,
    )
    if not (without_folds and is_video(found)):
        return fitted
    from boxwise.training.video.fitting import with_video_stage

    return with_video_stage(fitted, without_folds, found, lesson)


def starting_rule(found: Detections, rules: Rules, seed: int) -> Fitted:
    """Return the model for detections without labels."""
    found, truth = unlabelled_input(found)
    sources, catalog = SourceMap.fit(found, truth), Catalog(found.classes.ids, found.classes.names)
    links, found = renaming_links(found, truth), sources.settled(found)
    fingerprint = Fingerprint.of(found, Squash()) if len(found) else Fingerprint(found.origin)
    source_scores = as_given(len(sources.names) or 1) if sources else NO_SOURCE_SCORES
    return Fitted(
        links=links or NoLinks(catalog, fingerprint.bare_ids, found.read_with.class_names),
        sources=sources,
        squash=Squash(),
        scorer=starting_weights(np.ones(len(catalog), bool), source_scores),
        rules=rules,
        knots=UNCALIBRATED,
        max_boxes=usual_limit(truth),
        keep_other_classes=True,
        summary=unmeasured(found, _NO_LABELS),
        counts=HeldOutCounts.none(len(catalog)),
        pair_counts=NO_PAIRS,
        fingerprint=fingerprint,
        images=FittedImages(),
        read_with=found.read_with,
        seed=seed,
    )
