"""Fitting the refiner, the scorer and the pair table to a set of images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boxwise._support.threads import in_threads
from boxwise.baselines.hand_made import HandMade
from boxwise.baselines.tuner import Tuner, best_boxes
from boxwise.data.detections import Detections, Truth
from boxwise.layout.batch import Batch
from boxwise.layout.learned.descent import Descent, Samples, Shrinkage
from boxwise.layout.learned.features import LOGIT_SCALE, ONE_SOURCE, Declarations
from boxwise.layout.learned.network import Network
from boxwise.layout.learned.pairs import PairExamples, fit_table, pair_examples
from boxwise.layout.learned.pipeline import Pipeline
from boxwise.layout.learned.source_features import CLOSE_VOTE, SEVERAL_SOURCES
from boxwise.layout.learned.trust import fit_trust
from boxwise.layout.learned.variation import Chunk, varied
from boxwise.layout.learned.views import NO_TRUST, by_views
from boxwise.layout.learned.weights import Weights
from boxwise.layout.relations import PairTable
from boxwise.metrics.matching import IOU_THRESHOLDS, best_overlap, match

# Looser pruning leaves more duplicates to weigh, and was no more accurate.
_PRUNE_IOU = 0.65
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


def _linear_scorer(declared: Declarations, weights: dict[str, float]) -> np.ndarray:
    """Return the detector's own log-odds, plus these weights on other terms."""
    weights = {"log-odds": 1 / LOGIT_SCALE} | weights
    return np.array([weights.get(term, 0) for term in declared.score_terms], np.float32)


# Where the scorer starts, and what it stays near without evidence: the tuned NMS, softened.
_PRIOR = {"beaten under the tuned NMS": -1.5, "squared IoU with a better candidate": -2, "own class: IoU squared": -2}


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
        nms_weights: the weights under which the model is the tuned NMS, with the mean score of any sources.
        start: the weights of the prior.
    """

    def __init__(self, tuner: Tuner, class_count: int, seed: int) -> None:
        found, truth, nms, limit = tuner.found, tuner.judge.truth, tuner.best("pooled"), tuner.judge.limit
        self._limit, self._seed, self._class_count = limit, seed, class_count
        rescored = bool(tuner.sources) or not tuner.scores_are_proven
        self._hit_share = _HIT_SHARE_IF_RESCORED if rescored else _HIT_SHARE
        trust = fit_trust(found, truth, len(tuner.sources.names) or 1) if tuner.sources else NO_TRUST
        self._declared = declared = SEVERAL_SOURCES if tuner.sources else ONE_SOURCE
        # With several sources, the refiner starts from box voting.
        self._edge_prior = (np.array(list(declared.edge_terms)) == CLOSE_VOTE).astype(np.float32)
        self._prior = _linear_scorer(declared, _PRIOR)
        self._chunks = varied(found, truth, tuner.groups.weights, nms, np.random.default_rng(seed))
        worth = tuner.groups.weights[truth.image_index] * ~truth.ignored
        objects = np.bincount(truth.labels, worth, len(truth.classes))[:class_count]
        learned = np.append((objects > 0) & (np.bincount(found.labels, minlength=class_count) > 0), False)
        self._kind_count = int(learned.sum())
        # AP counts every class alike, so a rare class's boxes count for more. Full balance would be too noisy.
        emphasis = (objects + 10.0) ** -0.3
        self._emphasis = (emphasis * objects.sum() / (emphasis * objects).sum()).astype(np.float32)
        plain = HandMade("nms", nms.setting).apply(replace(_as_seen(found, trust), extras={}), limit)
        floor = self._tail_floor(plain, truth, _TAIL_SHARE_IF_RESCORED if rescored else _TAIL_SHARE)
        self.nms_weights = Weights(
            np.full(class_count + 1, nms.setting, np.float32),
            np.where(learned, np.cumsum(learned) - 1, -1),
            np.array([floor, 0], np.float32),
            Network.linear(len(declared.edge_inputs), 4 * self._kind_count, self._edge_prior),
            Network.linear(len(self._declared.evidence), self._kind_count, _linear_scorer(declared, {})),
            PairTable.empty(class_count),
            trust,
        )
        self.start = self.nms_weights._replace(
            prune_ious=np.where(learned, max(_PRUNE_IOU, nms.setting), nms.setting).astype(np.float32),
            scorer=Network.linear(len(self._declared.evidence), self._kind_count, self._prior),
        )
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
        (rows, _, _), trace = Pipeline(self.start, self._limit).traced(Batch.of(chunk.found), edges=True)
        candidates = _as_seen(chunk.found, self.start.trust).take(rows)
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
        samples = Samples(
            inputs,
            inputs[:, : len(self._declared.edge_terms)],
            (4 * kinds[used, None] + np.arange(4)).ravel(),
            ((chunk.truth.boxes[objects[used]] - boxes) * outwards).ravel(),
            np.repeat(weights, 4).astype(np.float32),
        )
        return samples, np.repeat(chunk.origins[candidates.image_index[used]], 4)

    def refiner(self, fitted: np.ndarray, shrinkage: Shrinkage) -> Network:
        """Fit the refiner to a mask of images."""
        samples = self._edges.take(fitted[self._edge_origins])
        if not len(samples.targets):
            return self.start.refiner
        descent = Descent(samples, 4 * self._kind_count, self._edge_prior, shrinkage, self._seed)
        descent.train(samples, False, _REFINER_EPOCHS, _RATE)
        return descent.network()

    def _search(self, chunk: Chunk, weights: Weights, seed: Sequence[int], pairs: bool) -> _Searched:
        """Search a chunk, and label each candidate by what it hit in the order chosen."""
        (rows, boxes, gains), trace = Pipeline(weights, self._limit).traced(Batch.of(chunk.found), events=pairs)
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
        tail = judged & ~trace.searched
        return _Searched(
            Samples(trace.evidence[:, used].T, trace.terms[:, used].T, kinds[used], targets[used], emphasis),
            gains[used],
            pair_examples(trace.events, used, chosen.labels, weights.kinds),
            (targets[tail].sum(), (odds[tail] / (1 + odds[tail])).sum()),
        )

    def scorer(self, fitted: np.ndarray, refiner: Network, shrinkage: Shrinkage) -> tuple[Weights, np.ndarray]:
        """Fit the scorer, then the pair table, to a mask of images. Also returns the table's counts of examples.

        The search's order decides which box is an object's first, so searching and fitting take turns.
        """
        weights, descent = self.start._replace(refiner=refiner), None
        chunks = list(enumerate(chunk.only(fitted) for chunk in self._chunks))

        def search(turn: int, pairs: bool = False) -> list[_Searched]:
            return in_threads(lambda item: self._search(item[1], weights, (self._seed, turn, item[0]), pairs), chunks)

        for turn, epochs in enumerate(_SCORER_EPOCHS):
            samples = _joined([searched.samples for searched in search(turn)])
            if len(samples.targets):
                descent = descent or Descent(samples, self._kind_count, self._prior, shrinkage, self._seed)
                descent.train(samples, True, epochs, _RATE)
                weights = weights._replace(scorer=descent.network())
        parts, gains, examples, tails = zip(*search(len(_SCORER_EPOCHS), pairs=True), strict=True)
        table, counts = fit_table(parts, gains, examples, self._class_count, shrinkage.per_pair)
        hit, expected = np.sum(tails, axis=0) + 0.1
        return weights._replace(table=table, tail=np.array([weights.tail[0], np.log(hit / expected)], "f4")), counts

    def output(self, found: Detections, weights: Weights) -> Detections:
        """Return each image's best boxes under `weights`, with gains as scores."""
        rows, boxes, gains = Pipeline(weights, self._limit).gains(Batch.of(found))
        return best_boxes(found.take(rows, boxes=boxes, scores=gains), self._limit)


def _as_seen(found: Detections, trust: np.ndarray) -> Detections:
    """Return the boxes and scores that are pruned: with several sources, joined and calibrated."""
    if not len(trust):
        return found
    seen = by_views(Batch.of(found), trust)[0]
    return replace(found, boxes=seen.boxes, scores=seen.scores)


def _joined(parts: Sequence[Samples]) -> Samples:
    return Samples(*(np.ascontiguousarray(np.concatenate(column)) for column in zip(*parts, strict=True)))
