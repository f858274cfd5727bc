"""What the joint detector says about some images: where each class is, and whether it is there at all."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.data.classes import ClassMap
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.joint.decision import BOX, PRESENCE
from boxwise.joint.held_out import image_ap, presence_in
from boxwise.pairing.images import usual_lookup


@dataclass(frozen=True, repr=False)
class Findings:
    """Arrays are by `images` and `classes`.

    Attributes:
        candidates: the boxes that were chosen from, and `rows` each one's row there, or -1.
        probabilities: (images, classes, 2) that the box is right at IoU 0.5, and that the class is present.
        margins: the two SVMs' own decision values, before the candidate's score or its rivals count.
    """

    images: Catalog
    classes: Catalog
    candidates: Detections
    rows: np.ndarray
    probabilities: np.ndarray
    margins: np.ndarray

    @property
    def detections(self) -> Detections:
        """One box for each class with a candidate, best first in each image. Extra columns follow their boxes."""
        return self.ranked_by(self.probabilities[..., BOX])

    @property
    def presence(self) -> np.ndarray:
        """(images, classes) the probability that the image holds the class."""
        return self.probabilities[..., PRESENCE]

    def present(self, threshold: float = 0.5) -> dict[Any, dict[Any, float]]:
        """Return each image's classes that are at least this probable, surest first."""
        names = self.classes.keys
        return {
            image: {names[at]: float(row[at]) for at in np.argsort(-row, kind="stable") if row[at] >= threshold}
            for image, row in zip(self.images.keys, self.presence, strict=True)
        }

    def image_ap(self, truth: Truth, scores: np.ndarray | None = None) -> np.ndarray:
        """Return each class's AP in ranking the truth's images by `presence` or `scores`; NaN if none holds it."""
        where = usual_lookup(truth.images, self.images, truth.source, "the images given").places(truth.images)
        if not len(where) or where.min() < 0:
            raise BoxwiseError(f"Not all images of {truth.source} were given to the model. Give it all of them.")
        labels = ClassMap(self.classes).of_catalog(truth.classes)[truth.labels]
        present, counted = presence_in(truth, labels, len(self.classes))
        figures = image_ap((self.presence if scores is None else scores)[where], present, counted)
        return np.where(present.any(axis=0), figures, np.nan)

    def ranked_by(self, scores: np.ndarray) -> Detections:
        """Return the boxes with these (images, classes) scores."""
        rows, scores = self.rows[self.rows >= 0], scores[self.rows >= 0]
        order = np.lexsort((-scores, self.candidates.image_index[rows]))
        return self.candidates.take(rows[order], scores=scores[order])
