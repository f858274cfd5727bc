"""The hand-made methods over a whole data set."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from boxwise._jit.values import Number
from boxwise._support.threads import image_spans, in_threads
from boxwise.data.batch import Batch
from boxwise.data.detections import Detections
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.ops.fusion import fuse_images
from boxwise.ops.seams import CUT, ON_TILE, seam_bits
from boxwise.ops.suppress import nms_images, one_iou, soft_nms_images, vote_images

Method = Literal["nms", "agnostic", "soft"]
# Rows, boxes and scores, image by image and best first.
Chosen = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class HandMade:
    """One hand-made method.

    Attributes:
        setting: NMS's IoU, or Soft-NMS's σ.
        vote: the IoU of box voting, if any.
        fuse: the IoU of weighted boxes fusion, if any. It follows NMS within each source, in place of voting.
        weights: a factor for the scores of each of `sources`, at most 1. A source with 0 is left out, but for images
            where no other has a box.
        seam: a factor for the score of a box that a window cut.
        tiles: a factor for the score of a box from a tile.
        sources, squash: how `apply` reads detections.
    """

    method: Method = "nms"
    setting: float = 0.5
    vote: float | None = None
    fuse: float | None = None
    weights: tuple[float, ...] = ()
    seam: float = 1.0
    tiles: float = 1.0
    sources: SourceMap = field(default_factory=SourceMap, compare=False)
    squash: Squash = field(default_factory=Squash, compare=False)

    def __post_init__(self) -> None:
        factors = (*self.weights, self.seam, self.tiles)
        if len(self.weights) not in (0, len(self.sources.names)) or not 0 <= min(factors) <= max(factors) <= 1:
            raise ValueError("its method needs a weight from 0 to 1 for each source")

    def __str__(self) -> str:
        name = {"nms": "NMS at IoU", "agnostic": "class-agnostic NMS at IoU", "soft": "Soft-NMS with sigma"}
        words = f"{name[self.method]} {self.setting:g}"
        words += f", then voting at IoU {self.vote:g}" if self.vote else ""
        words += f", then fusion at IoU {self.fuse:g}" if self.fuse else ""
        used = {name: weight for name, weight in zip(self.sources.names, self.weights, strict=False) if weight}
        if len(used) == 1:
            return f"{words}, on {next(iter(used))} alone"
        factors = used | {"cut boxes": self.seam, "tiles": self.tiles}
        lowered = ", ".join(f"{name} × {factor:g}" for name, factor in factors.items() if factor != 1)
        return f"{words} ({lowered})" if lowered else words

    @property
    def merges(self) -> bool:
        """Whether it uses sources or windows."""
        return bool(self.weights or self.fuse or min(self.seam, self.tiles) < 1)

    @property
    def left_out(self) -> list[str]:
        """The sources that it does without."""
        return [name for name, weight in zip(self.sources.names, self.weights, strict=False) if not weight]

    def run(self, batch: Batch, limit: int) -> Chosen:
        """Return at most `limit` boxes of each image. Scores are probabilities."""
        if not self.merges:
            return self._suppress(batch, limit)
        rows, weighed = self.weighed(batch)
        kept, boxes, scores = self.fused(weighed, limit)[:3] if self.fuse else self._suppress(weighed, limit)
        return rows[kept], boxes, scores

    def _suppress(self, batch: Batch, limit: int) -> Chosen:
        boxes, scores, labels, offsets = batch[:4]
        if self.method == "soft":
            rows, kept_scores = soft_nms_images(boxes, scores, labels, offsets, float(self.setting), 0.0, limit)
        else:
            groups = labels if self.method == "nms" else np.zeros_like(labels)
            rows = nms_images(boxes, scores, groups, offsets, one_iou(self.setting), limit)
            kept_scores = scores[rows]
        if self.vote:
            return rows, vote_images(boxes, scores, labels, offsets, rows, float(self.vote)), kept_scores
        return rows, boxes.take(rows, axis=0), kept_scores

    def weighed(self, batch: Batch) -> tuple[np.ndarray, Batch]:
        """Return the rows that take part, and their batch, with the factors in its scores."""
        start, stop = batch.offsets[0], batch.offsets[-1]
        factors = np.ones(stop - start, np.float32)
        if self.weights and batch.sources is not None:
            factors = np.array(self.weights, np.float32)[batch.sources[start:stop]]
            if 0 in self.weights:
                heard = np.diff(np.searchsorted(np.flatnonzero(factors), batch.offsets - start)) > 0
                factors[np.repeat(~heard, np.diff(batch.offsets))] = 1
        if batch.windows is not None and min(self.seam, self.tiles) < 1:
            flags = seam_bits(batch.boxes, batch.windows, batch.offsets, batch.sizes)[start:stop]
            factors *= self.seam_factor(flags & CUT, flags & ON_TILE).astype(np.float32)
        rows = np.flatnonzero(factors)
        taken = batch._replace(windows=None).take(start + rows)
        return start + rows, taken._replace(scores=taken.scores * factors[rows])

    def seam_factor(self, cut: Number, on_tile: Number) -> Number:
        return np.where(cut, self.seam, 1.0) * np.where(on_tile, self.tiles, 1.0)

    def past_nms(self, batch: Batch) -> np.ndarray:
        """Return the rows that NMS keeps within each source."""
        groups = batch.labels if batch.sources is None else batch.labels * len(self.sources.names) + batch.sources
        return nms_images(batch.boxes, batch.scores, groups, batch.offsets, one_iou(self.setting), len(groups))

    def fused(self, weighed: Batch, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the clusters as `run` does, and then each row's cluster by its best row, or −1 if it has none.

        A source without a box in an image counts as missing there, so that scores hold when one is not run.
        """
        rows = self.past_nms(weighed)
        kept, images = weighed.take(rows), np.arange(len(weighed.sizes))
        weights = np.array(self.weights or [1] * max(len(self.sources.names), 1), np.float32)
        present = np.zeros((len(images), len(weights)), np.float32)
        present[images.repeat(np.diff(kept.offsets)), 0 if kept.sources is None else kept.sources] = 1
        totals = np.column_stack([present.sum(axis=1), present @ np.where(weights, weights, np.float32(1))])
        best, boxes, scores, leaders = fuse_images(*kept[:4], totals, float(self.fuse or 0), limit)
        clusters = np.full(len(weighed.scores), -1)
        clusters[rows] = np.where(leaders < 0, -1, rows[leaders])
        return rows[best], boxes, np.minimum(scores, np.float32(1)), clusters

    def apply(self, found: Detections, max_boxes: int = 100) -> Detections:
        """Apply the method to every image. Soft-NMS and voting need probabilities, unless `tune` gave the method."""
        settled = self.sources.settled(found) if self.sources else replace(found, extras={})
        whole = Batch.of(settled)._replace(scores=self.squash(settled.scores))
        rows, boxes, scores = self.run_all(whole, max_boxes)
        return replace(settled, extras=found.extras).take(rows, boxes=boxes, scores=scores)

    def run_all(self, whole: Batch, limit: int) -> Chosen:
        """As `run`, in threads."""
        parts = in_threads(lambda span: self.run(whole.span(*span), limit), image_spans(whole.offsets))
        rows, boxes, scores = map(np.concatenate, zip(*parts, strict=True))
        return rows, boxes, scores


CUSTOMARY_NMS = HandMade("nms", 0.6)
