"""The paper's second baseline. The first, per-class NMS, is `boxwise.nms`."""

from dataclasses import dataclass, replace

import numpy as np

from boxwise._jit.workspace import HEAP
from boxwise.data.classes import ClassMap
from boxwise.data.detections import Detections, Truth
from boxwise.metrics.matching import match
from boxwise.pairing import pair
from boxwise.runtime.calibration import calibrated
from boxwise.runtime.hand_made import HandMade
from boxwise.training.calibration import fit_calibration


@dataclass(frozen=True)
class MultiClassNMS:
    """NMS across classes, after making each class's scores the probability of a hit, so that they can be compared.

    `knots` has a calibration for each class, and a last one, from all boxes, for classes without a hit.
    """

    classes: ClassMap
    knots: list[np.ndarray]
    iou: float

    @classmethod
    def fit(cls, found: Detections, truth: Truth, iou: float = 0.5) -> "MultiClassNMS":
        found, truth = pair(found, truth)
        kept = HandMade("nms", iou).apply(found, len(found))
        matches = match(kept, truth)
        counted, hits = matches.ignored & 1 == 0, matches.hits & 1 == 1
        overall = fit_calibration(kept.scores[counted], hits[counted])
        of_class = (counted & (kept.labels == label) for label in range(len(found.classes)))
        knots = [fit_calibration(kept.scores[rows], hits[rows]) if hits[rows].any() else overall for rows in of_class]
        return cls(ClassMap(found.classes), [*knots, overall], iou)

    def calibrate(self, found: Detections) -> Detections:
        scores = np.empty_like(found.scores)
        for label, known in enumerate(self.classes.of_boxes(found)):
            rows = found.labels == label
            scores[rows] = calibrated(HEAP, found.scores[rows], self.knots[min(known, len(self.knots) - 1)])
        return replace(found, scores=scores)

    def apply(self, found: Detections, max_boxes: int = 100) -> Detections:
        return HandMade("agnostic", self.iou).apply(self.calibrate(found), max_boxes)
