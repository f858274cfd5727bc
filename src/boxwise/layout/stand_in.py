"""The tuned NMS in the place of a model, for input that the model does not suit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.spelling import setting
from boxwise.baselines.hand_made import Chosen, HandMade
from boxwise.data.batch import Batch
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, Detections
from boxwise.data.source_map import SourceMap
from boxwise.layout.links.stage import Links
from boxwise.pairing.conventions import in_pixels


@dataclass(frozen=True)
class StandIn:
    """Takes a model's options, and gives the detector's scores. `max_boxes` is the model's own limit.

    With `links`, `apply` answers in the model's classes, by the best plain map.
    """

    method: HandMade
    sources: SourceMap
    max_boxes: int
    links: Links | None

    @classmethod
    def of(cls, model: Any) -> "StandIn":
        # Sources are settled here, since links must come between that and the method.
        method = replace(model.summary.tuned_nms, sources=model.sources.unscaled())
        return cls(method, model.sources, model.max_boxes, model.links)

    def one_image(self, batch: Batch, sources: Any, windows: Any, **options: Any) -> Chosen:
        floor, limit = self._keeping(**options)
        rows, boxes, scores = self.method.run(self.sources.one_image(batch, sources, windows), limit)
        kept = scores >= floor
        return rows[kept], boxes[kept], scores[kept]

    def apply(self, found: Detections, **options: Any) -> Detections:
        floor, limit = self._keeping(**options)
        found = replace(self.sources.settled(in_pixels(found)), extras=found.extras)
        kept = self.method.apply(self.links.mapped(found) if self.links else found, limit)
        return kept.take(kept.scores >= floor)

    def _keeping(
        self,
        min_score: float | None = None,
        max_boxes: int | None = None,
        operating_point: str | None = None,
        **unused: Any,
    ) -> tuple[float, int]:
        """Return the lowest score to keep, and the most boxes in an image."""
        if operating_point is not None:
            raise BoxwiseError(
                f"An operating point holds for the model's scores, not for NMS's. Give {setting('min_score')}."
            )
        limit = max_boxes or (self.max_boxes if min_score is None else MAX_BOXES_PER_IMAGE)
        return -np.inf if min_score is None else min_score, int(min(limit, MAX_BOXES_PER_IMAGE))
