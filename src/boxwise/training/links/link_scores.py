"""Learning the links' scores: a logistic regression for each labelled class, which starts from its leads."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from boxwise._jit.workspace import HEAP
from boxwise.data.batch import Batch, ImageBoxes
from boxwise.data.detections import Detections, Truth
from boxwise.metrics.matching import best_overlap
from boxwise.runtime import link_table as named
from boxwise.runtime.link_table import INFORMS, LEADS, PROPOSES, LinkTable, first_twins, measure_boxes
from boxwise.training.links.mapping import Finds
from boxwise.training.links.sides import HIT_IOU
from boxwise.training.logistic import logistic_weights

# Beside those that lead, a class proposes if it hits so many objects.
_OBJECTS_TO_PROPOSE = 3
_MOST_INFORMANTS = 100
# The boxes of one object are many and alike, so weights need a far stronger prior than their count suggests.
_RIDGE = 400.0
_RIDGES_OF_TERMS = (0.01, 1.0, 1.0, 1.0, 1.0)
# Duplicates count as hits here, which flattens the odds. Votes on edges are better with a detector's contrast.
_CONTRAST = 1.5
# Less likely proposals cost time, and gained nothing.
_LEAST_CHANCE = 0.003
_LEAST_WEIGHT = 0.01
# Only large boxes are lowered. A weight on size as such skewed the votes of an object's boxes towards one size.
_USUAL_SIZES, _OBJECTS_TO_SIZE = 0.9, 50
_SAMPLES = 20_000


class LinkScoreFit:
    """Fits a table to any subset of the images. `found` and `truth` are those of `Sides`."""

    def __init__(self, found: Detections, truth: Truth, seed: int) -> None:
        from scipy.sparse import csr_array

        self._truth, images = truth, list(Batch.of(found).images())
        firsts = np.concatenate([image.rows[first_twins(HEAP, image)] for image in images])
        heads = firsts == np.arange(len(found))
        measured = _measured(images)
        cells, shape = ((np.cumsum(heads) - 1)[firsts], found.labels), (heads.sum(), len(found.classes))
        self._odds, self._strengths = (csr_array((measured[row], cells), shape) for row in (named.ODDS, named.STRENGTH))
        self._aspects, self._areas = measured[named.LOG_ASPECT, heads], measured[named.LOG_AREA, heads]
        self._boxes = replace(found, extras={}).take(heads, classes=truth.classes, labels=np.zeros(heads.sum()))
        self._images, self._draws = self._boxes.image_index, np.random.default_rng(seed).random(len(self._boxes))
        objects = Batch(truth.boxes, np.zeros(len(truth), np.float32), truth.labels, truth.offsets, truth.sizes)
        self._object_areas = _measured(objects.images())[named.LOG_AREA]
        self._hits: dict[int, np.ndarray] = {}

    def table(self, images: np.ndarray, finds: Finds, leads: LinkTable, labels: np.ndarray) -> LinkTable:
        """Fit a mask of the labels to a mask of the images. The other labels keep their links in `leads`."""
        terms, count = leads.terms.copy(), len(leads.starts) - 1
        parts: list[tuple[Any, ...]] = [leads.links(~labels[leads.targets])]
        for label in np.unique(leads.targets[labels[leads.targets]]).tolist():
            roles = np.full(count, INFORMS)
            roles[finds.detected[(finds.labelled == label) & (finds.objects >= _OBJECTS_TO_PROPOSE)]] = PROPOSES
            roles[leads.detected[leads.targets == label]] = LEADS
            terms[label], weights = self._fit(images, label, roles)
            used = np.flatnonzero((roles != INFORMS) | (np.abs(weights) >= _LEAST_WEIGHT))
            parts.append((used, label, roles[used], weights[used]))
        return LinkTable.of(count, terms, *parts)

    def _hits_of(self, label: int) -> np.ndarray:
        """Say which boxes lie on an object of a class, ignored or not."""
        if label not in self._hits:
            objects = self._truth.take(self._truth.labels == label, ignored=np.empty(0))
            self._hits[label] = best_overlap(self._boxes, objects, any_class=True)[1] >= HIT_IOU
        return self._hits[label]

    def _largest(self, images: np.ndarray, label: int) -> float:
        truth = self._truth
        own = np.flatnonzero((truth.labels == label) & (images & truth.sizes.all(axis=1))[truth.image_index])
        return float(np.quantile(self._object_areas[own], _USUAL_SIZES)) if len(own) >= _OBJECTS_TO_SIZE else 0.0

    def _fit(self, images: np.ndarray, label: int, roles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a labelled class's terms, and each detected class's weight."""
        from scipy.sparse import csr_array, hstack

        proposed, hits = self._odds @ (roles != INFORMS).astype("f4"), self._hits_of(label)
        rows = np.flatnonzero((proposed > 0) & images[self._images])
        # Weak misses and the many hits are thinned out, and the rest of them count for more.
        worth = np.where(hits[rows], 0.3, np.clip(5 * proposed[rows], 0.04, 1))
        chances = np.minimum(worth * (_SAMPLES / max(worth.sum(), 1)), 1)
        drawn = self._draws[rows] < chances
        rows, largest = rows[drawn], self._largest(images, label)
        strengths, aspects = self._strengths[rows], self._aspects[rows]
        counts = np.bincount(strengths.indices, minlength=len(roles))
        informants = np.argsort(-counts, kind="stable")[: min(_MOST_INFORMANTS, np.count_nonzero(counts))]
        led = np.log(named.FAINT + self._odds[rows] @ (roles == LEADS).astype("f4"))
        own = np.column_stack(
            [np.ones(len(rows)), led, aspects, aspects**2, named.oversize(self._areas[rows], largest)]
        )
        design = hstack([csr_array(own), strengths[:, informants]], format="csr")
        prior, ridges = np.zeros(design.shape[1]), np.append(_RIDGES_OF_TERMS, np.full(len(informants), _RIDGE))
        prior[named.SLOPE] = 1 / _CONTRAST
        fitted = _CONTRAST * logistic_weights(design, hits[rows], prior, ridges, emphasis=1 / chances[drawn])
        weights = np.zeros(len(roles))
        weights[informants] = fitted[own.shape[1] :]
        return np.append(fitted[: own.shape[1]], [largest, _LEAST_CHANCE**_CONTRAST]), weights


def _measured(images: Iterable[ImageBoxes]) -> np.ndarray:
    return np.hstack([measure_boxes(HEAP, image, 0.0)[:, : len(image.rows)] for image in images])


def between(leads: LinkTable, learned: LinkTable, shares: np.ndarray) -> LinkTable:
    """Go each label's share of the way from the detector's own scores to the learned ones. At 0, links only rename."""
    terms, moved = learned.terms.copy(), (shares > 0) & (learned.terms[:, named.FLOOR] > 0)
    terms[:, : named.LARGEST] *= shares[:, None]
    terms[:, named.SLOPE] += 1 - shares
    # At the start, a box that no leading class has is faint, and is dropped.
    terms[:, named.FLOOR] = terms[:, named.FLOOR] ** shares * (1.5 * named.FAINT) ** (1 - shares)
    detected, targets, roles, weights = learned.links(moved[learned.targets])
    rescoring = detected, targets, roles, weights * shares[targets]
    return LinkTable.of(len(leads.starts) - 1, terms * moved[:, None], leads.links(~moved[leads.targets]), rescoring)
