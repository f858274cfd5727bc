"""Fitting the weights, and choosing C on held-out images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.progress import progress
from boxwise._support.threads import in_threads
from boxwise.data.batch import Batch
from boxwise.data.detections import Detections, Truth
from boxwise.layout.max_margin.bundle import Bundle
from boxwise.layout.max_margin.cutting_planes import Solution, minimise
from boxwise.layout.max_margin.losses import loss_changes, true_windows
from boxwise.layout.max_margin.problem import Examples, LayoutProblem, count_relations
from boxwise.layout.max_margin.scorer import MaxMargin, Trained, local_features
from boxwise.layout.max_margin.weights import WeightSpace
from boxwise.ops.suppress import nms_images
from boxwise.runtime.linear import SCORE, given_features, pruning_ious
from boxwise.training.tuner import Tuner, join_folds

C_VALUES = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
# Past this, each value costs more than all before it, and is tried only if one of the last two was the best.
_COSTLY_C = 0.1
# Tight, because objects that no weights can recover make up most of the objective.
TOLERANCE = 0.001
# Every pair of boxes in an image counts, so the work grows with the square of this.
MAX_OBJECTS_PER_IMAGE = 1000
# How much work a fold's run of the trainer may do, in pairs of boxes searched. The final run may do four times as much.
_MOST_WORK = 2e9
_FEWEST_PASSES, _MOST_PASSES = 30, 500
# Keeps the detector's order in the classes that were not learned.
_LEAST_SLOPE = 0.01


class Training:
    """Paired data, prepared once for all folds and values of C. Labels that are `left_out` go through NMS."""

    def __init__(
        self, found: Detections, truth: Truth, tuner: Tuner, settings: Trained, left_out: Sequence[int] = ()
    ) -> None:
        if truth.counts.max() > MAX_OBJECTS_PER_IMAGE:
            raise BoxwiseError(
                f"{truth.source}: image {truth.images.keys[truth.counts.argmax()]} has {truth.counts.max():,} objects; "
                f"the max-margin model's limit is {MAX_OBJECTS_PER_IMAGE:,}. Use the default model."
            )
        self._tuner, self._settings = tuner, settings
        self._nms_iou = tuner.best("nms").setting
        self._given = given_features(found.extras.get("features"), len(found))
        self._learned = np.bincount(truth.labels[~truth.ignored], minlength=len(found.classes) + 1) > 0
        self._learned[list(left_out)] = False

        ious = pruning_ious(self._learned, self._nms_iou)
        rows = nms_images(found.boxes, found.scores, found.labels, found.offsets, ious, tuner.judge.limit)
        self._found = replace(found, extras={})
        is_true, counted = true_windows(self._found.take(rows), truth, settings.one_label)
        counted &= self._learned[found.labels[rows]]
        rows, is_true = rows[counted], is_true[counted]
        candidates, features = self._found.take(rows), local_features(found.scores, tuner.squash, self._given, rows)
        changes = loss_changes(candidates, is_true, settings.loss, settings.one_label)
        self._examples = Examples.of(candidates, features, is_true, changes)
        self.space = WeightSpace(candidates, features, is_true)
        # Setting up a candidate, or summing a chosen pair's features, costs about as much as searching twenty pairs.
        objects = np.diff(self._examples.true_offsets)
        work = candidates.counts @ (objects + 20 + features.shape[1] // 4) + 20 * objects @ objects + 1
        self._most_passes = int(np.clip(_MOST_WORK / work, _FEWEST_PASSES, _MOST_PASSES))

    def problem(self, without_fold: int = -1) -> LayoutProblem:
        images = np.flatnonzero(self._tuner.folds != without_fold)
        return LayoutProblem(self._examples, self.space, images, self._settings.one_label)

    def solve(self, c: float, start: np.ndarray, without_fold: int = -1, bundle: Bundle | None = None) -> Solution:
        return minimise(
            self.problem(without_fold),
            c,
            online=self._settings.trainer == "online",
            tolerance=TOLERANCE,
            most_passes=self._most_passes * (4 if without_fold < 0 else 1),
            start=start,
            bundle=bundle,
        )

    def scorer(self, vector: np.ndarray) -> MaxMargin:
        local, pair = self.space.expand(vector)
        local[~self._learned, SCORE] = max(local[-1, SCORE], _LEAST_SLOPE)
        settings = self._nms_iou, self._tuner.squash, self._settings.ranking, self._tuner.judge.limit, self._settings
        return MaxMargin(local, self.space.table(pair), self._learned, *settings)

    def pair_counts(self) -> np.ndarray:
        counts = np.zeros(self.space.pair_shape, np.int64)
        count_relations(self._examples, self.space.pairs, counts)
        return counts

    def cross_validate(self, c_values: tuple[float, ...]) -> tuple[float, np.ndarray, Detections]:
        """Return the C with the best held-out AP plus AP50, its folds' mean weights, and their held-out output."""
        tuner, folds = self._tuner, range(self._tuner.folds.max() + 1)
        # Each C starts from the planes and the weights of the one before.
        bundles, vectors = [Bundle(self.space.dimension) for _ in folds], [self.space.start() for _ in folds]
        results = []
        with progress("Training on each fold", len(c_values) * len(folds)) as advance:

            def train(job: tuple[float, int]) -> Solution:
                c, fold = job
                solution = self.solve(c, vectors[fold], fold, bundles[fold])
                advance(1)
                return solution

            for c in c_values:
                solutions = in_threads(train, [(c, fold) for fold in folds])
                vectors = [solution.weights for solution in solutions]
                held_out = self._held_out(vectors, "greedy")
                results.append((sum(tuner.judge.ap(tuner.judge.rank(held_out))), c, vectors))
                _, best_c, best_vectors = max(results, key=lambda result: result[0])
                costly = c >= _COSTLY_C or not all(solution.converged for solution in solutions)
                if costly and c_values.index(c) - c_values.index(best_c) >= 2:
                    break
        return best_c, np.mean(best_vectors, axis=0), self._held_out(best_vectors, self._settings.ranking)

    def _held_out(self, vectors: list[np.ndarray], ranking: str) -> Detections:
        def apply(fold: int) -> Detections:
            inside = self._tuner.folds == fold
            found = self._found.take_images(np.flatnonzero(inside))
            given = self._given[np.repeat(inside, self._found.counts)]
            batch = Batch.of(found)._replace(features=given)
            rows, _, gains = replace(self.scorer(vectors[fold]), ranking=ranking).gains(batch, self._tuner.judge.limit)
            return found.take(rows[gains > -np.inf], scores=gains[gains > -np.inf])

        return join_folds(self._tuner.folds, in_threads(apply, range(len(vectors))), self._found)
