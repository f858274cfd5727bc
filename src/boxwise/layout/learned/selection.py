"""Choosing how much to learn, by cross-validation over groups of images."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from boxwise._support.progress import progress
from boxwise._support.threads import in_threads
from boxwise.baselines.hand_made import HandMade
from boxwise.baselines.tuner import Tuner, join_folds
from boxwise.data.detections import Detections
from boxwise.layout.learned.descent import Shrinkage
from boxwise.layout.learned.tempering import Temper
from boxwise.layout.learned.training import Trainer
from boxwise.layout.learned.weights import Weights
from boxwise.layout.relations import RELATIONS
from boxwise.metrics.ranking import Ranking, gain_interval

# In each pair, the first keeps the classes much alike, which suits a network detector. The second lets
# them differ, as they do when each has a detector of its own, or its own habits of labelling.
_REFINERS = Shrinkage(16, linear=40, hidden=85, per_kind=300), Shrinkage(16, linear=20, hidden=30, per_kind=25)
# A detector of other classes has more to mend in its edges.
_REFINERS_IF_LINKED = Shrinkage(32, linear=10, hidden=25, per_kind=100), _REFINERS[1]
_SCORERS = (
    Shrinkage(32, linear=2, hidden=38, per_kind=130, per_pair=100),
    Shrinkage(32, linear=1, hidden=30, per_kind=7, per_pair=15),
)
_CLASSES = "one way of scoring that all classes share", "a way of scoring for each class"
_OTHER_TEMPERS = Temper(scores=1.0, edges=1.0), Temper(scores=0.25, edges=0.7)
# With few groups a gain must outlast their resampling, unless every fold shows this much of it.
_CLEAR_GAIN = 0.01
# A method's merit is its AP plus this much of its AP50, which users watch too.
_WORTH_OF_AP50 = 0.4
# Divided by the root of the count of objects, this is about the noise in a difference of merit.
_NOISE = 0.05
# A rarer class counts for less in a merit. The AP of a dozen objects swings by points, and would decide alone.
_OBJECTS_TO_COUNT_IN_FULL = 50
_NO_PAIRS = np.empty((0, len(RELATIONS)), np.int64)

Learned = tuple[Weights, np.ndarray]
Fitted = tuple[HandMade | Weights, np.ndarray]


@dataclass(frozen=True)
class Rung:
    """One level of capacity. `fit` gives a model and its pair counts without one fold, or with all for −1."""

    words: str
    fit: Callable[[int], Fitted]
    held_out: Detections
    ranking: Ranking
    ap: float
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
    noise = _NOISE / math.sqrt(tuner.groups.weights @ tuner.judge.truth.counts)
    rungs = len(_REFINERS) + len(_SCORERS) + len(_OTHER_TEMPERS)
    with progress("Learning", rungs * (tuner.folds.max() + 1) + 1) as advance:
        ladder = _Ladder(tuner, Trainer(tuner, class_count, seed), advance)
        refiners = _REFINERS if tuner.scores_are_proven else _REFINERS_IF_LINKED
        edges = _best(*map(ladder.refining, refiners), margin=2 * noise)
        scorers = [ladder.scorer(edges, shrinkage) for shrinkage in _SCORERS]
        temper = Temper.usual(float(tuner.groups.weights.sum()), bool(tuner.sources))
        # Tempering leans on the scores as given. Where those are learned too, it must clearly win.
        temper, *rivals = (temper, *_OTHER_TEMPERS) if tuner.scores_are_proven else (_OTHER_TEMPERS[0], temper)
        usual = [ladder.scoring(scorer, temper, words) for scorer, words in zip(scorers, _CLASSES, strict=True)]
        at = int(_best(*usual, margin=noise) is usual[1])
        others = (ladder.scoring(scorers[at], other, _CLASSES[at]) for other in rivals)
        full = _best(usual[at], *others, margin=noise / 2 if tuner.scores_are_proven else 2 * noise)
        hand_made = ladder.hand_made("any", "learning did no better on these images.")
        winner = _best(full, edges, hand_made, margin=4 * noise)
        # AP50 may add to a gain in AP, but not make up for a loss.
        if winner.ap < hand_made.ap - noise:
            winner = hand_made
        nms = ladder.hand_made("nms", "nothing did clearly better on these images.")
        winner = next((rung for rung in (winner, hand_made) if _holds_across_groups(rung, nms, tuner, seed)), nms)
        winner = _best(nms, winner, margin=noise / 4)
        return winner.fit(-1), winner.held_out, winner.words


def _best(incumbent: Rung, *rivals: Rung, margin: float) -> Rung:
    return max((incumbent, *rivals), key=lambda rung: rung.merit + margin * (rung is incumbent))


def _holds_across_groups(rung: Rung, nms: Rung, tuner: Tuner, seed: int) -> bool:
    """A few scenes differ by more than their many objects suggest."""
    if not tuner.groups.are_few:
        return True
    judge, folds = tuner.judge, [tuner.folds == fold for fold in range(tuner.folds.max() + 1)]
    if min(judge.ap(rung.ranking, fold)[0] - judge.ap(nms.ranking, fold)[0] for fold in folds) > _CLEAR_GAIN:
        return True
    classes, groups = judge.classes, tuner.groups
    return gain_interval(rung.ranking, nms.ranking, classes, groups=groups, draws=60, level=0.8, seed=seed).low > 0


@dataclass(frozen=True)
class _Ladder:
    """Builds rungs, and measures each on the held-out folds."""

    tuner: Tuner
    trainer: Trainer
    advance: Callable[[int], None]

    def hand_made(self, family: str, why: str) -> Rung:
        kept, method = self.tuner.held_out(family), self.tuner.best(family)
        gains = replace(kept, scores=as_gains(kept.scores))
        return self._rung(f"Chose {method}: {why}", lambda _: (method, _NO_PAIRS), gains)

    def refining(self, shrinkage: Shrinkage) -> Rung:
        @cache
        def fit(fold: int) -> Learned:
            refiner = self.trainer.refiner(self.tuner.folds != fold, shrinkage)
            return self.trainer.nms_weights._replace(refiner=refiner), _NO_PAIRS

        scores = "the sources' mean score and " * bool(self.tuner.sources) + str(self.tuner.best("pooled"))
        return self._learned(f"Chose {scores}, then learned edges: learned scores did not help.", fit)

    def scorer(self, edges: Rung, shrinkage: Shrinkage) -> Callable[[int], Learned]:
        @cache
        def fit(fold: int) -> Learned:
            return self.trainer.scorer(self.tuner.folds != fold, edges.fit(fold)[0].refiner, shrinkage)  # type: ignore[union-attr]

        return fit

    def scoring(self, scorer: Callable[[int], Learned], temper: Temper, classes: str) -> Rung:
        def fit(fold: int) -> Learned:
            weights, pair_counts = scorer(fold)
            return temper.tempered(weights, self.trainer.start), pair_counts

        return self._learned(f"Chose the full model (learned edges, scores and pair relations), with {classes}.", fit)

    def _learned(self, words: str, fit: Callable[[int], Learned]) -> Rung:
        found, folds = self.tuner.found, self.tuner.folds

        def output(fold: int) -> Detections:
            kept = self.trainer.output(found.take_images(np.flatnonzero(folds == fold)), fit(fold)[0])
            self.advance(1)
            return kept

        return self._rung(words, fit, join_folds(folds, in_threads(output, range(folds.max() + 1)), found))

    def _rung(self, words: str, fit: Callable[[int], Fitted], held_out: Detections) -> Rung:
        judge = self.tuner.judge
        ranking, truth = judge.rank(held_out), judge.truth
        objects = np.bincount(truth.labels[~truth.ignored], minlength=len(judge.classes))
        weights = np.minimum(objects, _OBJECTS_TO_COUNT_IN_FULL) * judge.classes
        aps = weights @ np.nan_to_num(ranking.class_ap()) / weights.sum()
        return Rung(words, fit, held_out, ranking, aps.mean(), aps.mean() + _WORTH_OF_AP50 * aps[0])
