"""Fitting the refiner, the scorer and the pair table to a set of images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boxwise._support.threads import in_threads
from boxwise.data.batch import Batch
from boxwise.data.detections import Detections, Truth
from boxwise.metrics.criteria import IOU_THRESHOLDS
from boxwise.metrics.matching import best_overlap, match
from boxwise.runtime.hand_made import CUSTOMARY_NMS, HandMade
from boxwise.runtime.learned.merging import NO_SOURCE_SCORES, merged_batch
from boxwise.runtime.learned.network import Network
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.relations import PairTable
from boxwise.runtime.run import learned_runner, trace_of
from boxwise.training.learned.descent import Descent, Samples
from boxwise.training.learned.pairs import NO_PAIRS, PairExamples, fit_table, pair_examples
from boxwise.training.learned.source_scores import fit_source_scores
from boxwise.training.learned.start import leaning_scorer, starting_weights, suppressing, usual_evidence
from boxwise.training.learned.variation import Chunk, varied
from boxwise.training.recipe import Shrinkage
from boxwise.training.tuner import Tuner, best_boxes

# The share of NMS's hits that may lie among the boxes too weak to be candidates.
_TAIL_SHARE = 0.03
# Other sources or classes can lift a weak box. Where scores are learned from those, the tail is shorter.
_TAIL_SHARE_IF_RESCORED = 0.003
# A candidate this near an object teaches the refiner.
_REFINABLE_IOU = 0.45
# Of the target: a hit at IoU 0.5. The rest is the share of COCO's thresholds hit, which alone would cost AP50.
# Such scores settle most of what is a hit, which leaves more to the edges.
_HIT_SHARE, _HIT_SHARE_IF_RESCORED = 0.4, 0.2
_REFINER_EPOCHS, _SCORER_EPOCHS, _RATE = 12, (4, 8, 8), 0.006


class Change(NamedTuple):
    """What is learned on top of the starting rule."""

    refiner: Network
    scorer: Network
    table: PairTable
    # The examples behind the table's weights.
    pair_counts: np.ndarray
    # What the tail's log-odds are off by.
    tail: float

    def added_to(self, start: Weights, edges: np.ndarray, scores: np.ndarray) -> Weights:
        """Keep for each class its share of the change in `edges`, and in `scores`."""
        has_kind, table = start.kinds[:-1] >= 0, self.table
        return start._replace(
            tail=np.array([start.tail[0], self.tail * scores[has_kind].mean()], np.float32),
            refiner=start.refiner.plus(self.refiner, edges[has_kind].repeat(4)),
            scorer=start.scorer.plus(self.scorer, scores[has_kind]),
            table=table._replace(weights=table.weights * scores[table.others, None].astype(np.float32)),
        )


class _Searched(NamedTuple):
    """One chunk after a search, labelled for the scorer."""

    samples: Samples
    gains: np.ndarray
    examples: PairExamples
    # The sums of the targets and of the odds, over the boxes too weak to be candidates.
    tail: tuple[float, float]


class Trainer:
    """Fits the model's parts to any subset of one data set, whose scores are probabilities.

    Attributes:
        start: the starting rule, which is the prior.
    """

    def __init__(self, tuner: Tuner, link_shares: np.ndarray, plain_iou: float, seed: int) -> None:
        """`plain_iou` is that of the NMS for the classes that have no objects."""
        self._plain_iou = plain_iou
        found, truth = tuner.found, tuner.judge.truth
        self._tuner, self._limit, self._seed, self._class_count = tuner, tuner.judge.limit, seed, len(truth.classes)
        objects = np.bincount(truth.labels, tuner.groups.weights[truth.image_index] * ~truth.ignored, self._class_count)
        rescored = 1 if tuner.sources else link_shares @ objects / objects.sum()
        self._hit_share = _HIT_SHARE + rescored * (_HIT_SHARE_IF_RESCORED - _HIT_SHARE)
        # AP counts every class alike, so a rare class's boxes count for more. Full balance would be too noisy.
        emphasis = (objects + 10.0) ** -0.3
        self._emphasis = (emphasis * objects.sum() / (emphasis * objects).sum()).astype(np.float32)
        source_scores = (
            fit_source_scores(found, truth, len(tuner.sources.names) or 1) if tuner.sources else NO_SOURCE_SCORES
        )
        start = starting_weights((objects > 0) & (np.bincount(found.labels, minlength=len(objects)) > 0), source_scores)
        plain = CUSTOMARY_NMS.apply(replace(_as_seen(found, source_scores), extras={}), self._limit)
        floor = self._tail_floor(plain, truth, _TAIL_SHARE * (_TAIL_SHARE_IF_RESCORED / _TAIL_SHARE) ** rescored)
        self.start, self._declared = start._replace(tail=np.array([floor, 0], np.float32)), start.declared
        self._usual = usual_evidence(found, self.start, self._limit)

    def rule(self, iou: np.ndarray | float, suppression: float, leaning: float) -> Weights:
        """Return the starting rule with these settings of the recipe. The IoU may be one for each class."""
        learned = self.start.kinds[:-1] >= 0
        rule = starting_weights(learned, self.start.source_scores, suppressing(suppression))
        ious = np.append(np.where(learned, iou, self._plain_iou), self._plain_iou).astype(np.float32)
        return rule._replace(prune_ious=ious, tail=self.start.tail, scorer=leaning_scorer(rule, self._usual, leaning))

    def begin(self, start: Weights) -> None:
        """Settle on a rule to start from, and gather the samples."""
        tuner, self.start = self._tuner, start
        nms, rng = HandMade("nms", float(self.start.prune_ious[-1])), np.random.default_rng(self._seed)
        self._chunks = varied(tuner.found, tuner.judge.truth, tuner.groups.weights, nms, rng)
        edges, origins = zip(*in_threads(self._edge_samples, self._chunks), strict=True)
        self._edges, self._edge_origins = _joined(edges), np.concatenate(origins)

    def _tail_floor(self, kept: Detections, truth: Truth, share: float) -> float:
        """Return the score below which NMS finds too few objects for learning to matter."""
        hits = match(kept, truth).hits & 1 == 1
        if hits.sum() * share < 2:
            return 0.0
        weights = self._emphasis[kept.labels[hits]]
        return float(np.quantile(kept.scores[hits], share, weights=weights, method="inverted_cdf"))

    def _edge_samples(self, chunk: Chunk) -> tuple[Samples, np.ndarray]:
        """Return the edges of the candidates that lie near an object, and the images that they come from."""
        (rows, *_), trace = trace_of(learned_runner(self.start, self._limit), Batch.of(chunk.found), edges=True)
        candidates = _as_seen(chunk.found, self.start.source_scores).take(rows)
        objects, overlaps = best_overlap(candidates, chunk.truth)
        kinds, first = self.start.kinds[candidates.labels], match(candidates, chunk.truth).hits & 1 == 1
        # Only an object's first box counts towards AP, but any strong one may end up first.
        worth = np.where(first, 1, 0.4 * np.minimum(1, 3 * candidates.scores))
        chance = np.minimum(5 * worth, 1)
        drawn = np.random.default_rng(self._seed).random(len(rows)) < chance
        used = np.flatnonzero(drawn & trace.searched & (overlaps >= _REFINABLE_IOU) & (kinds >= 0))
        boxes = candidates.boxes[used]
        outwards = np.array([-10, -10, 10, 10], np.float32) / np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        inputs = trace.edges[:, used].T.reshape(-1, len(self._declared.edge_inputs))
        weights = (
            worth[used]
            / chance[used]
            * self._emphasis[candidates.labels[used]]
            * chunk.weights[candidates.image_index[used]]
        )
        terms = inputs[:, : len(self._declared.edge_terms)]
        samples = Samples(
            inputs,
            terms,
            (4 * kinds[used, None] + np.arange(4)).ravel(),
            ((chunk.truth.boxes[objects[used]] - boxes) * outwards).ravel(),
            np.repeat(weights, 4).astype(np.float32),
            self.start.refiner.predictions(inputs, terms),
        )
        return samples, np.repeat(chunk.origins[candidates.image_index[used]], 4)

    def refiner(self, fitted: np.ndarray, shrinkage: Shrinkage) -> Network:
        """Fit the change of the refiner to a mask of images."""
        samples = self._edges.take(fitted[self._edge_origins])
        if not len(samples.targets):
            return _no_change(self.start.refiner)
        descent = Descent(samples, len(self.start.refiner.shares), shrinkage, self._seed)
        descent.train(samples, False, _REFINER_EPOCHS, _RATE)
        return descent.network()

    def _search(self, chunk: Chunk, weights: Weights, seed: Sequence[int], pairs: bool) -> _Searched:
        """Search a chunk, and label each candidate by what it hit in the order chosen."""
        (rows, boxes, gains, _), trace = trace_of(
            learned_runner(weights, self._limit), Batch.of(chunk.found), events=pairs
        )
        chosen = chunk.found.take(rows, boxes=boxes, scores=gains)
        matches, kinds = match(chosen, chunk.truth), weights.kinds[chosen.labels]
        share_hit = np.bitwise_count(matches.hits) / len(IOU_THRESHOLDS)
        targets = (self._hit_share * (matches.hits & 1) + (1 - self._hit_share) * share_hit).astype(np.float32)
        # COCO ignores some inverted boxes, but no user wants them.
        sound = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        judged, odds = (kinds >= 0) & ~(sound & (matches.ignored & 1 == 1)), np.exp(np.minimum(gains, 30))
        # Plain negatives are thinned out, and the rest of them count for more.
        chance = np.where(targets > 0, 1, np.clip(20 * odds, 0.04, 1))
        used = np.flatnonzero(judged & trace.searched & (np.random.default_rng(seed).random(len(rows)) < chance))
        emphasis = self._emphasis[chosen.labels[used]] * chunk.weights[chosen.image_index[used]] / chance[used]
        tail, inputs = judged & ~trace.searched, (trace.evidence[:, used].T, trace.terms[:, used].T)
        return _Searched(
            Samples(*inputs, kinds[used], targets[used], emphasis, self.start.scorer.predictions(*inputs)),
            gains[used],
            pair_examples(trace.events, used, chosen.labels, weights.kinds),
            (targets[tail].sum(), (odds[tail] / (1 + odds[tail])).sum()),
        )

    def change(self, fitted: np.ndarray, refiner: Network, edges: np.ndarray, shrinkage: Shrinkage) -> Change:
        """Fit the scorer, then the pair table, to a mask of images whose edges move by these shares of `refiner`.

        The search's order decides which box is an object's first, so searching and fitting take turns.
        """
        change, descent = Change(refiner, _no_change(self.start.scorer), self.start.table, NO_PAIRS, 0), None
        chunks = list(enumerate(chunk.only(fitted) for chunk in self._chunks))

        def search(turn: int, pairs: bool = False) -> list[_Searched]:
            weights = change.added_to(self.start, edges, np.ones_like(edges))
            return in_threads(lambda item: self._search(item[1], weights, (self._seed, turn, item[0]), pairs), chunks)

        for turn, epochs in enumerate(_SCORER_EPOCHS):
            samples = _joined([searched.samples for searched in search(turn)])
            if len(samples.targets):
                descent = descent or Descent(samples, len(self.start.scorer.shares), shrinkage, self._seed)
                descent.train(samples, True, epochs, _RATE)
                change = change._replace(scorer=descent.network())
        parts, gains, examples, tails = zip(*search(len(_SCORER_EPOCHS), pairs=True), strict=True)
        table, counts = fit_table(parts, gains, examples, self._class_count, shrinkage.per_pair)
        hit, expected = np.sum(tails, axis=0) + 0.1
        return change._replace(table=table, pair_counts=counts, tail=float(np.log(hit / expected)))

    def output(self, found: Detections, weights: Weights) -> Detections:
        """Return each image's best boxes under `weights`, with gains as scores."""
        rows, boxes, gains, _ = learned_runner(weights, self._limit).ranked(Batch.of(found), 0)
        return best_boxes(found.take(rows, boxes=boxes, scores=gains), self._limit)


def _no_change(network: Network) -> Network:
    return Network.linear(len(network.hidden_weights), len(network.shares), np.zeros(network.output_weights.shape[1]))


def _as_seen(found: Detections, source_scores: np.ndarray) -> Detections:
    """Return the boxes and scores that are pruned: with several sources, joined and calibrated."""
    if not len(source_scores):
        return found
    seen = merged_batch(Batch.of(found), source_scores)[0]
    return replace(found, boxes=seen.boxes, scores=seen.scores)


def _joined(parts: Sequence[Samples]) -> Samples:
    return Samples(*(np.ascontiguousarray(np.concatenate(column)) for column in zip(*parts, strict=True)))
