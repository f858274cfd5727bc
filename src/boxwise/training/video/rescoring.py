"""Learning, from what a track shows around a box, where its edges belong and how likely it is."""

from dataclasses import replace

import numpy as np

from boxwise.data.detections import Truth
from boxwise.metrics.criteria import IOU_THRESHOLDS
from boxwise.metrics.matching import match
from boxwise.runtime.learned.features import LOGIT_SCALE
from boxwise.runtime.learned.network import Network
from boxwise.runtime.video.features import EDGE_INPUTS, EDGE_TERMS, EVIDENCE, SCORE_TERMS, Sighting
from boxwise.runtime.video.film import Film
from boxwise.runtime.video.linking import MOST_CARRIED
from boxwise.runtime.video.stage import Tracker
from boxwise.runtime.video.state import LABEL, MISSED, SCENE, STEADINESS
from boxwise.training.learned.descent import Descent, Samples
from boxwise.training.logistic import logistic_weights
from boxwise.training.recipe import RECIPE, Shrinkage
from boxwise.training.video.sightings import as_detections, in_image_order, table_of, traced

# Neighbouring frames repeat each other, so more than this teaches nothing new.
_MOST_COLUMNS, _MOST_SAMPLES = 100_000, 40_000
# Edges are fitted in twentieths of a side, the size of error for which the descent's loss is made.
_EDGE_SCALE = 20.0
# Of a side, so that no box turns inside out.
_MOST_MOVE = 0.45
# Most sightings are weak and wrong. This share of those below these log-odds stands for them all.
_WEAK_GAIN, _SHARE_OF_WEAK = -4.0, 0.2
# Of the target: a hit at IoU 0.5. The rest is the share of COCO's thresholds hit.
_HIT_SHARE = 0.15
# How many samples' worth of belief that a sequence is like the others.
_SEQUENCES_ALIKE = 10.0
_EPOCHS, _RATE = 4, 0.01


class Tutor:
    """Fits the two networks for one lookahead, to any subset of the labelled frames.

    Each sequence's own habits, such as wide labels or low scores, are taken out of the targets first. The networks
    would otherwise learn to tell the sequences apart.

    Attributes:
        most_carried: the most frames that any of their tracks had missed.
        most_move: the share of a side that nearly all their edges are off by at most.
        steadiness: the usual one of the labelled frames.
    """

    def __init__(self, film: Film, truth: Truth, tracker: Tracker, lookahead: int, clips: bool, seed: int) -> None:
        self._truth, self._clips, self._seed = truth, clips, seed
        has_objects = np.bincount(truth.labels[~truth.ignored], minlength=len(truth.classes)) > 0
        wanted = film.own_images & (
            np.random.default_rng(seed).random(len(film.own_images)) * len(film.found) < _MOST_COLUMNS
        )

        def shown(columns: np.ndarray, images: np.ndarray) -> np.ndarray:
            return wanted[images] & (columns[MISSED] <= MOST_CARRIED) & has_objects[columns[LABEL].astype(np.int64)]

        columns, self._images = in_image_order(traced(film.reels(), tracker, lookahead), shown)
        it, count = Sighting(columns.__getitem__), len(self._images)
        self._found = as_detections(columns, self._images, it.gain / LOGIT_SCALE, truth)
        self._sequences, self._sides = film.timeline.sequences[self._images], np.stack(it.sides, axis=1)
        self._evidence, self._terms = (table_of(each.values(), count, it) for each in (EVIDENCE, SCORE_TERMS))
        self._edge_inputs, self._edge_terms = (
            np.stack([table_of(each.values(), count, it, edge) for edge in range(4)], axis=1)
            for each in (EDGE_INPUTS, EDGE_TERMS)
        )
        matches = match(self._found, truth)
        self._objects = np.where(matches.ignored & 1 == 0, matches.truth_rows, -1)
        self.most_carried = float(columns[MISSED].max(initial=0))
        errors = abs(self._errors(np.flatnonzero(self._objects >= 0)))
        self.most_move = min(float(np.quantile(errors, 0.999)) if errors.size else 0.0, _MOST_MOVE)
        steadiness = columns[SCENE + STEADINESS, self._objects >= 0]
        self.steadiness = float(np.median(steadiness)) if len(steadiness) else 0.0

    def networks(self, images: np.ndarray) -> tuple[Network, Network]:
        """Return the refiner and the scorer for a mask of the labelled frames."""
        rows, rng = np.flatnonzero(images[self._images]), np.random.default_rng(self._seed)
        hits = rng.permutation(rows[self._objects[rows] >= 0])[: _MOST_SAMPLES // 4]
        if not len(hits):
            none = np.zeros(len(EDGE_TERMS), np.float32), np.zeros(len(SCORE_TERMS), np.float32)
            return Network.linear(len(EDGE_INPUTS), 4, none[0]), Network.linear(len(EVIDENCE), 1, none[1])
        refiner = self._trained(self._edge_samples(hits), 4, RECIPE.video_refiner, logistic=False)
        return refiner, self._trained(self._score_samples(rows, refiner, rng), 1, RECIPE.video_scorer, logistic=True)

    def _trained(self, samples: Samples, kinds: int, shrinkage: Shrinkage, logistic: bool) -> Network:
        descent = Descent(samples, kinds, shrinkage, self._seed)
        descent.train(samples, logistic, _EPOCHS, _RATE)
        return descent.network()

    def _errors(self, hits: np.ndarray) -> np.ndarray:
        return (self._truth.boxes[self._objects[hits]] - self._found.boxes[hits]) / self._sides[hits]

    def _edge_samples(self, hits: np.ndarray) -> Samples:
        errors = self._errors(hits)
        habits = np.zeros_like(errors)
        for sequence in np.unique(self._sequences[hits]):
            own = self._sequences[hits] == sequence
            habits[own] = np.median(errors[own], axis=0) * own.sum() / (own.sum() + _SEQUENCES_ALIKE)
        inputs, terms = (each[hits].reshape(errors.size, -1) for each in (self._edge_inputs, self._edge_terms))
        kinds, weights = np.tile(np.arange(4, dtype=np.int32), len(hits)), np.ones(errors.size, np.float32)
        return Samples(
            inputs, _EDGE_SCALE * terms, kinds, _EDGE_SCALE * errors.ravel(), weights, _EDGE_SCALE * habits.ravel()
        )

    def _score_samples(self, rows: np.ndarray, refiner: Network, rng: np.random.Generator) -> Samples:
        from scipy.sparse import csr_array, hstack

        found = self._found.take(rows)
        moves = [
            refiner.predictions(self._edge_inputs[rows, edge], self._edge_terms[rows, edge], edge) for edge in range(4)
        ]
        boxes = found.boxes + np.stack(moves, axis=1).clip(-self.most_move, self.most_move) * self._sides[rows]
        if self._clips:
            boxes = boxes.clip(0, np.tile(np.where(found.sizes > 0, found.sizes, np.inf)[found.image_index], 2))
        matches = match(replace(found, boxes=boxes), self._truth)
        worth = _HIT_SHARE * (matches.hits & 1) + (1 - _HIT_SHARE) * np.bitwise_count(matches.hits) / len(
            IOU_THRESHOLDS
        )
        chances = np.where((worth == 0) & (found.scores < _WEAK_GAIN), _SHARE_OF_WEAK, 1)
        used = rng.permutation(np.flatnonzero((matches.ignored & 1 == 0) & (rng.random(len(rows)) < chances)))[
            :_MOST_SAMPLES
        ]
        rows, worth, weights, gains = rows[used], worth[used], 1 / chances[used], found.scores[used]

        # A line in the log-odds for all, which calibration will supply, and each sequence's difference from it.
        line = np.column_stack([np.ones(len(rows)), LOGIT_SCALE * gains])
        members = csr_array((np.ones(len(rows)), (np.arange(len(rows)), self._sequences[rows])))
        habits = hstack([members, members.multiply(line[:, 1:])])
        precision = np.append([0.1, 0.1], np.full(habits.shape[1], _SEQUENCES_ALIKE))
        design, prior = hstack([line, habits]), np.zeros(len(precision))
        fitted = logistic_weights(design, worth, prior, precision, emphasis=weights, offsets=gains)
        floats = (each.astype(np.float32) for each in (worth, weights, gains + design @ fitted))
        return Samples(self._evidence[rows], self._terms[rows], np.zeros(len(rows), np.int32), *floats)
