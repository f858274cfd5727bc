"""The hand-made methods over a whole data set."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from boxwise._support.threads import image_spans, in_threads
from boxwise.data.detections import Detections, Truth
from boxwise.ops.suppress import nms_images, one_iou, soft_nms_images, vote_images

Method = Literal["nms", "agnostic", "soft"]


@dataclass(frozen=True)
class Squash:
    """Turns a detector's scores into probabilities: sigmoid(slope × score + offset). Slope 0 means they are."""

    slope: float = 0.0
    offset: float = 0.0

    @classmethod
    def fit(cls, found: Detections, truth: Truth) -> "Squash":
        """Decide on paired data. Scores outside 0 to 1 are margins, logits or percentages."""
        if not len(found) or 0 <= found.scores.min() <= found.scores.max() <= 1:
            return cls()
        scores = found.scores.astype(np.float64)
        # Even odds where there are as many better boxes as objects; the best box stays short of saturation.
        middle = np.quantile(scores, 1 - np.clip(len(truth) / len(found), 1e-4, 0.5))
        slope = min(1.5 / (scores.std() or 1.0), 14 / max(scores.max() - middle, 1e-30))
        return cls(float(slope), float(-slope * middle))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if not self.slope:
            return scores
        return (1 / (1 + np.exp(-(self.slope * scores.astype(np.float64) + self.offset).clip(-80, 80)))).astype("f4")


@dataclass(frozen=True)
class HandMade:
    """One hand-made rule. `setting` is NMS's IoU or Soft-NMS's σ; `vote` is the IoU of box voting, if any."""

    method: Method = "nms"
    setting: float = 0.5
    vote: float | None = None

    def __str__(self) -> str:
        name = {"nms": "NMS at IoU", "agnostic": "class-agnostic NMS at IoU", "soft": "Soft-NMS with sigma"}
        return f"{name[self.method]} {self.setting:g}" + (f", then voting at IoU {self.vote:g}" if self.vote else "")

    def run(
        self, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, offsets: np.ndarray, limit: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the kept rows, boxes and scores of the images between `offsets`. Scores are probabilities."""
        if self.method == "soft":
            rows, kept_scores = soft_nms_images(boxes, scores, labels, offsets, float(self.setting), 0.0, limit)
        else:
            groups = labels if self.method == "nms" else np.zeros_like(labels)
            rows = nms_images(boxes, scores, groups, offsets, one_iou(self.setting), limit)
            kept_scores = scores[rows]
        if self.vote:
            return rows, vote_images(boxes, scores, labels, offsets, rows, float(self.vote)), kept_scores
        return rows, boxes.take(rows, axis=0), kept_scores

    def apply(self, found: Detections, max_boxes: int = 100) -> Detections:
        """Apply the rule to every image. Soft-NMS and voting need scores that are probabilities."""
        arrays = found.boxes, found.scores, found.labels
        parts = in_threads(
            lambda span: self.run(*arrays, found.offsets[span[0] : span[1] + 1], max_boxes), image_spans(found.offsets)
        )
        rows, boxes, scores = map(np.concatenate, zip(*parts, strict=True))
        return found.take(rows, boxes=boxes, scores=scores)
