"""The tuned NMS in the place of a model, for input that the model does not suit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.spelling import setting
from boxwise.baselines.hand_made import HandMade
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, Detections


@dataclass(frozen=True)
class StandIn:
    """Takes a model's options. `max_boxes` is the model's own limit."""

    nms: HandMade
    max_boxes: int

    def apply(
        self,
        found: Detections,
        *,
        min_score: float | None = None,
        max_boxes: int | None = None,
        operating_point: str | None = None,
        **unused: Any,
    ) -> Detections:
        if operating_point is not None:
            raise BoxwiseError(
                f"An operating point holds for the model's scores, not for NMS's. Give {setting('min_score')}."
            )
        kept = replace(found, extras={"row": np.arange(len(found))})
        limit = max_boxes or (self.max_boxes if min_score is None else MAX_BOXES_PER_IMAGE)
        kept = HandMade("nms", self.nms.setting).apply(kept, limit)
        return found.take(kept.extras["row"][kept.scores >= (-np.inf if min_score is None else min_score)])
