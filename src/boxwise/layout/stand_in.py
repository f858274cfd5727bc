"""The tuned NMS in the place of a model, for input that the model does not suit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.spelling import setting
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, Detections
from boxwise.layout.links.stage import Links
from boxwise.ops.suppress import nms_images, one_iou


@dataclass(frozen=True)
class StandIn:
    """Takes a model's options, and leaves scores as they are. `max_boxes` is the model's own limit.

    With `links`, `apply` answers in the model's classes, by the best plain map.
    """

    iou: float
    max_boxes: int
    links: Links | None = None

    @classmethod
    def of(cls, model: Any) -> "StandIn":
        return cls(model.summary.tuned_nms.setting, model.max_boxes, model.links)

    def rows(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        labels: np.ndarray,
        offsets: np.ndarray,
        *,
        min_score: float | None = None,
        max_boxes: int | None = None,
        operating_point: str | None = None,
        **unused: Any,
    ) -> np.ndarray:
        if operating_point is not None:
            raise BoxwiseError(
                f"An operating point holds for the model's scores, not for NMS's. Give {setting('min_score')}."
            )
        limit = max_boxes or (self.max_boxes if min_score is None else MAX_BOXES_PER_IMAGE)
        rows = nms_images(boxes, scores, labels, offsets, one_iou(self.iou), int(min(limit, MAX_BOXES_PER_IMAGE)))
        return rows if min_score is None else rows[scores[rows] >= min_score]

    def apply(self, found: Detections, **options: Any) -> Detections:
        found = self.links.mapped(found) if self.links else found
        return found.take(self.rows(found.boxes, found.scores, found.labels, found.offsets, **options))
