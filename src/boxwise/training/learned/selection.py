"""Choosing how far the model moves from the starting rule, by cross-validation over groups of images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxwise._support.progress import progress
from boxwise._support.threads import in_threads
from boxwise.data.detections import Detections
from boxwise.runtime.hand_made import CUSTOMARY_NMS
from boxwise.runtime.learned.weights import Weights
from boxwise.training.choosing import Referee, overturns
from boxwise.training.learned.training import Change, Trainer
from boxwise.training.lesson import Lesson
from boxwise.training.recipe import RECIPE, Shrinkage
from boxwise.training.tuner import Tuner, join_folds

# The positions of a setting that are measured.
_TRIED = (0.0, 0.5, 1.0)


@dataclass(frozen=True)
class Selected:
    """The model of all images, and what the same procedure gave on each fold without its labels."""

    weights: Weights
    pair_counts: np.ndarray
    held_out: Detections
    words: str
    without_folds: list[Weights]


def _plain_iou(baseline: Tuner, referee: Referee) -> float:
    """Return the IoU for classes without objects: the tuned one, if the other classes can vouch for it."""
    tuned = baseline.best("pooled")
    return (tuned if overturns(baseline.lead(tuned, CUSTOMARY_NMS), referee.steady_objects) else CUSTOMARY_NMS).setting


def _tuned_rule(trainer: Trainer, tuner: Tuner, referee: Referee) -> Weights:
    """Choose the starting rule's settings, one after the other. Nothing is fitted, so no fold is held out."""
    spans = {"iou": RECIPE.iou, "suppression": RECIPE.suppression, "leaning": RECIPE.leaning}
    settings: dict[str, Any] = {name: span.expected for name, span in spans.items()}
    for name, span in spans.items():
        rules = [trainer.rule(**settings | {name: span.at(position)}) for position in _TRIED]
        rankings = in_threads(lambda rule: tuner.judge.rank(trainer.output(tuner.found, rule)), rules)
        by_class = name == "iou"
        settings[name] = span.at(
            referee.by_class(rankings, span.start)[-1] if by_class else referee.for_all(rankings, span.start)
        )
    return trainer.rule(**settings)


def select(lesson: Lesson, seed: int) -> Selected:
    tuner, referee, link_shares = lesson.tuner, lesson.referee, lesson.link_shares
    found, folds, rank = tuner.found, tuner.folds, tuner.judge.rank
    parts = [found.take_images(folds == fold) for fold in range(folds.max() + 1)]
    trainer = Trainer(tuner, link_shares, _plain_iou(lesson.baseline, referee), seed)
    trainer.begin(_tuned_rule(trainer, tuner, referee))

    by_class = np.ones_like(referee.objects)
    edges = by_class * (RECIPE.merged_edges if tuner.sources else RECIPE.edges).at(referee.all_objects)
    # The starting rule leans on the scores as given, which is no safer where the links have learned those too.
    scores = 1 - (1 - RECIPE.scores.at(referee.groups)) * (1 - link_shares)

    with progress("Learning", 2 * len(parts) + 1) as advance:

        def fitted(subset: int, refiner: Shrinkage, scorer: Shrinkage) -> Change:
            images = referee.subsets[subset]
            change = trainer.change(images, trainer.refiner(images, refiner), edges[subset], scorer)
            advance(1)
            return change

        def without_each_fold(refiner: Shrinkage, scorer: Shrinkage) -> list[Change]:
            return in_threads(lambda fold: fitted(fold, refiner, scorer), range(len(parts)))

        def held_out(models: Sequence[Change], edges: np.ndarray, scores: np.ndarray) -> Detections:
            def output(fold: int) -> Detections:
                return trainer.output(parts[fold], models[fold].added_to(trainer.start, edges[fold], scores[fold]))

            return join_folds(folds, in_threads(output, range(len(parts))), found)

        def carried(output: Callable[[np.ndarray], Detections], expected: np.ndarray) -> np.ndarray:
            rankings = [rank(output(share * by_class)) for share in _TRIED]
            return referee.by_class(rankings, expected, RECIPE.weight_of_folds)

        capacities = list(zip(RECIPE.refiners, RECIPE.scorers, strict=True))
        rivals = [without_each_fold(*capacity) for capacity in capacities]
        at = int(referee.for_all([rank(held_out(models, edges, scores)) for models in rivals], 0))
        change, models = fitted(-1, *capacities[at]), rivals[at]

    edges = carried(lambda shares: held_out(models, shares, scores), edges)
    scores = carried(lambda shares: held_out(models, edges, shares), scores)
    by_objects = referee.objects[-1] / referee.objects[-1].sum()
    words = (
        f"The model goes {by_objects @ edges[-1]:.0%} of the way from the starting rule to the edges that it learned, "
        f"and {by_objects @ scores[-1]:.0%} of the way to the scores."
    )
    weights = change.added_to(trainer.start, edges[-1], scores[-1])
    by_fold = [model.added_to(trainer.start, edges[fold], scores[fold]) for fold, model in enumerate(models)]
    return Selected(weights, change.pair_counts, held_out(models, edges, scores), words, by_fold)


def stronger_hand_made(held_out: Detections, lesson: Lesson, seed: int) -> tuple[str | None, str]:
    """Return the family of the hand-made method that replaces the model, if any, and words on whichever is ahead."""
    baseline, judge = lesson.baseline, lesson.baseline.judge
    ours = judge.rank(held_out)
    rivals = {family: judge.rank(baseline.held_out(family)) for family in ("nms", "any")}
    leads = {family: judge.ap(ranking)[0] - judge.ap(ours)[0] for family, ranking in rivals.items()}
    family = max(leads, key=leads.__getitem__)
    if (lead := leads[family]) <= 0:
        return None, ""
    ahead = f"{baseline.best(family)} scored {100 * lead:.2f} AP more than the learned model"
    # A model is never kept with an interval that says that it loses.
    if overturns(lead, lesson.referee.steady_objects) or lesson.gain(ours, rivals["nms"], seed).high < 0:
        return family, f"Chose a classical method: {ahead}."
    return None, f"{ahead}. On so few objects such a lead is mostly chance, so the model is kept."
