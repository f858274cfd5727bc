"""A hand-made method's settings, and its use on a data set."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec
import numpy as np

from boxwise.data.batch import Batch
from boxwise.data.detections import Detections
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.data.sources import MAX_SOURCES
from boxwise.ops.suppress import one_iou
from boxwise.runtime.methods import Merging, Methods, Suppression
from boxwise.runtime.run import Chosen, Runner, Stages, in_spans

Method = Literal["nms", "agnostic", "soft"]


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

    def stage(self, plain: "HandMade", serves: np.ndarray, *, gives_gains: bool = True) -> Methods:
        """Return the method for the labels that `serves` marks, with `plain` for the others."""
        merges = self.merges or plain.merges
        return Methods(self._numbers(merges), plain._numbers(merges), serves | (self == plain), gives_gains)

    def _numbers(self, merges: bool) -> Suppression:
        weights = np.array(self.weights or [1] * MAX_SOURCES, np.float32)
        merge = Merging(weights, float(self.seam), float(self.tiles), float(self.fuse or 0)) if merges else None
        soft = self.method == "soft"
        numbers = float(self.setting * soft), float(self.vote or 0), bool(self.fuse)
        return Suppression(
            one_iou(min(self.setting, 1) if soft else self.setting), self.method == "agnostic", *numbers, merge
        )

    def run(self, batch: Batch, limit: int) -> Chosen:
        """Return at most `limit` boxes of each image, best first. Scores are probabilities."""
        runner = Runner(Stages(methods=self.stage(self, np.ones(1, bool), gives_gains=False)))
        return in_spans(lambda span: runner.ranked(span, limit), batch)

    def apply(self, found: Detections, max_boxes: int = 100) -> Detections:
        """Apply the method to every image. Soft-NMS and voting need probabilities, unless `tune` gave the method."""
        settled = self.sources.settled(found) if self.sources else replace(found, extras={})
        whole = Batch.of(settled)._replace(scores=self.squash(settled.scores))
        rows, boxes, scores, _ = self.run(whole, max_boxes)
        return replace(settled, extras=found.extras).take(rows, boxes=boxes, scores=scores)

    def sheltering(self, nested: list[tuple[int, int]]) -> "HandMade":
        return self

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"rule": msgspec.to_builtins(self)}, {}


CUSTOMARY_NMS = HandMade("nms", 0.6)
