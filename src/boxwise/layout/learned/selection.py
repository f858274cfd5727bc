"""Choosing how much to learn, by cross-validation over groups of images."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from boxwise._support.progress import progress
from boxwise._support.threads import in_threads
from boxwise.baselines.hand_made import HandMade
from boxwise.baselines.tuner import Tuner, join_folds
from boxwise.data.detections import Detections
from boxwise.layout.learned.descent import Shrinkage
from boxwise.layout.learned.training import Trainer
from boxwise.layout.learned.weights import Weights
from boxwise.layout.relations import RELATIONS

# In each pair, the first keeps the classes much alike, which suits a network detector. The second lets
# them differ, as they do when each has a detector of its own, or its own habits of labelling.
_REFINERS = Shrinkage(16, linear=40, hidden=85, per_kind=300), Shrinkage(16, linear=20, hidden=30, per_kind=25)
_SCORERS = (
    Shrinkage(32, linear=2, hidden=38, per_kind=130, per_pair=100),
    Shrinkage(32, linear=1, hidden=30, per_kind=7, per_pair=15),
)
# A method's merit is its AP plus this much of its AP50, which users watch too.
_WORTH_OF_AP50 = 0.4
# Divided by the root of the count of objects, this is about the noise in a difference of merit.
_NOISE = 0.05
_NO_PAIRS = np.empty((0, len(RELATIONS)), np.int64)

Fitted = tuple[HandMade | Weights, np.ndarray]


@dataclass(frozen=True)
class Rung:
    """One level of capacity. `fit` gives a model and its pair counts without one fold, or with all for −1."""

    words: str
    fit: Callable[[int], Fitted]
    held_out: Detections
    merit: float


def as_gains(probabilities: np.ndarray) -> np.ndarray:
    """Return the float32 log-odds, kept finite as the evidence keeps them."""
    exact = probabilities.astype(np.float64)
    return np.log((exact + 1e-12) / (1 + 1e-7 - exact)).astype(np.float32)


def choose(tuner: Tuner, class_count: int, seed: int) -> tuple[Fitted, Detections, str]:
    """Return the model fitted to all images, its rung's held-out output as gains, and the choice in words.

    The full model's prior is the tuned NMS, which makes it the best bet even for a hundred images, where
    cross-validation is mostly noise. So another rung needs a wide margin over it, and it needs only a
    narrow one over the tuned NMS. The margins did best on many small samples of the fit sets.
    """
    found, judge, folds = tuner.found, tuner.judge, tuner.folds
    fold_numbers = range(folds.max() + 1)
    noise = _NOISE / math.sqrt(tuner.groups.weights @ judge.truth.counts)

    def rung(words: str, fit: Callable[[int], Fitted], held_out: Detections) -> Rung:
        ap, ap50 = judge.ap(judge.rank(held_out))
        return Rung(words, fit, held_out, ap + _WORTH_OF_AP50 * ap50)

    def hand_made(family: str, why: str) -> Rung:
        kept, rule = tuner.held_out(family), tuner.best(family)
        return rung(f"Chose {rule}: {why}", lambda _: (rule, _NO_PAIRS), replace(kept, scores=as_gains(kept.scores)))

    def best(incumbent: Rung, *rivals: Rung, margin: float) -> Rung:
        return max((incumbent, *rivals), key=lambda rung: rung.merit + margin * (rung is incumbent))

    with progress("Learning", (len(_REFINERS) + len(_SCORERS)) * len(fold_numbers) + 1) as advance:
        trainer = Trainer(tuner, class_count, seed)
        refiners: dict[tuple[Shrinkage, int], Weights] = {}

        def learned(words: str, fit: Callable[[int], tuple[Weights, np.ndarray]]) -> Rung:
            def output(fold: int) -> Detections:
                kept = trainer.output(found.take_images(np.flatnonzero(folds == fold)), fit(fold)[0])
                advance(1)
                return kept

            return rung(words, fit, join_folds(folds, in_threads(output, fold_numbers), found))

        def refining(shrinkage: Shrinkage) -> Rung:
            def fit(fold: int) -> tuple[Weights, np.ndarray]:
                if (shrinkage, fold) not in refiners:
                    refiner = trainer.refiner(folds != fold, shrinkage)
                    refiners[shrinkage, fold] = trainer.nms_weights._replace(refiner=refiner)
                return refiners[shrinkage, fold], _NO_PAIRS

            return learned(f"Chose {tuner.best('pooled')}, then learned edges: learned scores did not help.", fit)

        edges = best(*map(refining, _REFINERS), margin=2 * noise)

        def scoring(shrinkage: Shrinkage, classes: str) -> Rung:
            def fit(fold: int) -> tuple[Weights, np.ndarray]:
                return trainer.scorer(folds != fold, edges.fit(fold)[0].refiner, shrinkage)  # type: ignore[union-attr]

            return learned(f"Chose the full model (learned edges, scores and pair relations), with {classes}.", fit)

        full = best(
            *map(scoring, _SCORERS, ("classes scored much alike", "each class scored its own way")), margin=noise
        )
        winner = best(full, edges, hand_made("any", "learning did no better on these images."), margin=4 * noise)
        winner = best(hand_made("nms", "nothing did clearly better on these images."), winner, margin=noise / 4)
        return winner.fit(-1), winner.held_out, winner.words
