"""From detections and truth to the figures of the COCO and PASCAL VOC protocols."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath
from boxwise._support.threads import in_threads
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.metrics.matching import COCO_MAX_BOXES, IOU_THRESHOLDS, Matches, counted_objects, match
from boxwise.metrics.ordering import best_first_in_images, best_first_overall, grouped
from boxwise.metrics.ranking import RECALL_LEVELS, average_precisions, mean_over_classes

_WORTH_THREADS = 50_000


@dataclass(frozen=True)
class Evaluation:
    """Figures from 0 to 1. One that has no objects behind it is NaN.

    Attributes:
        figures: AP, AP50, AP75 and, for COCO, APs, APm, APl, AR1, AR10, AR100, ARs, ARm, ARl, in pycocotools' order.
            If asked for, also pooled_AP, pooled_AP50, image_AP and image_AP50. `evaluation["AP"]` reads one.
        class_ap, class_ap50, class_objects: by class name or id, for the classes that count and have objects.
        image_aps: if asked for, each image's AP, in the truth's order.
    """

    protocol: str
    figures: dict[str, float]
    class_ap: dict[str | int, float]
    class_ap50: dict[str | int, float]
    class_objects: dict[str | int, int]
    image_aps: np.ndarray | None = None

    def __getitem__(self, name: str) -> float:
        return self.figures[name]

    def __repr__(self) -> str:
        return f"Evaluation({', '.join(f'{name}={value:.4f}' for name, value in self.figures.items())})"

    @property
    def ap(self) -> float:
        return self["AP"]

    @property
    def ap50(self) -> float:
        return self["AP50"]

    @property
    def ap75(self) -> float:
        return self["AP75"]


class Outcomes(NamedTuple):
    """Columns of `Matches`, sorted by group and then best first. A row stands for `counts` boxes, or else for one."""

    offsets: np.ndarray
    hits: np.ndarray
    ignored: np.ndarray
    ranks: np.ndarray
    counts: np.ndarray | None = None

    @classmethod
    def of(cls, matches: Matches, order: np.ndarray, offsets: np.ndarray) -> "Outcomes":
        columns = matches.hits_by_size, matches.ignored_by_size, matches.ranks
        hits, ignored, ranks = (column.take(order, axis=0) for column in columns)
        return cls(offsets, hits, ignored, ranks)

    def precisions(self, objects: np.ndarray, protocol: str, size: int = 0) -> np.ndarray:
        """Return each group's AP at each threshold."""
        weights = None if self.counts is None else (np.arange(len(self.counts), dtype=np.int32), self.counts)
        return average_precisions(self.offsets, self.hits[:, size], self.ignored[:, size], objects, protocol, weights)

    def recalls(self, objects: np.ndarray, size: int, caps: Sequence[float]) -> list[float]:
        """For each cap, return the mean recall of that many boxes of each class in each image."""
        if not objects.any():
            return [np.nan] * len(caps)
        rows = np.flatnonzero(self.hits[:, size] != 0)
        groups = np.repeat(np.arange(len(objects)), np.diff(np.searchsorted(rows, self.offsets)))
        shares = np.bitwise_count(self.hits[rows, size]) / (len(IOU_THRESHOLDS) * np.maximum(objects[groups], 1))
        shares *= objects[groups] > 0
        return [shares[self.ranks[rows] < cap].sum() / np.count_nonzero(objects) for cap in caps]


@dataclass(frozen=True)
class Scoring:
    """The options of `evaluate`, and the steps that it shares with evaluation in parts."""

    protocol: str = "coco"
    max_boxes: int | None = None
    detected_only: bool = False
    pooled: bool = False
    per_image: bool = False

    def __post_init__(self) -> None:
        if self.protocol not in RECALL_LEVELS:
            raise BoxwiseError(f"There is no protocol {self.protocol!r}. Choose from {', '.join(RECALL_LEVELS)}.")
        if self.max_boxes is not None and not (isinstance(self.max_boxes, Integral) and self.max_boxes > 0):
            raise BoxwiseError(f"max_boxes is {self.max_boxes!r}. Give a whole number, 1 or more.")

    @property
    def is_coco(self) -> bool:
        return self.protocol == "coco"

    @property
    def cap(self) -> int | None:
        return self.max_boxes or (COCO_MAX_BOXES if self.is_coco else None)

    def match(self, found: Detections, truth: Truth) -> Matches:
        return match(found, truth, max_boxes=self.cap, voc=not self.is_coco)

    def objects_to_find(self, truth: Truth, detected: np.ndarray) -> np.ndarray:
        """Return (objects, 4) bool by size range, given which classes have a detection."""
        counted = counted_objects(truth)
        if self.detected_only:
            counted &= detected[truth.labels, None]
        return counted

    def check_objects(self, truth: Truth, counted: np.ndarray) -> None:
        """Refuse a truth with nothing to find, and warn of one in which the cap hides objects."""
        if not counted.any():
            among = " of a detected class" if self.detected_only else ""
            raise BoxwiseError(
                f"{truth.source} has no object{among} to find, so AP is undefined. Give labelled images."
            )
        if self.cap and truth.counts.max() > self.cap:
            groups = (truth.image_index * len(truth.classes) + truth.labels)[counted[:, 0]]
            if (most := np.unique(groups, return_counts=True)[1].max(initial=0)) > self.cap:
                warn(
                    f"Only the best {self.cap:,} boxes of a class in an image count, but an image of {truth.source} "
                    f"has {most:,} objects of one class. To count them all, give --max-boxes (max_boxes) above that."
                )

    def image_precisions(self, found: Detections, truth: Truth, matches: Matches, counted: np.ndarray) -> np.ndarray:
        """Return each image's AP at each threshold, from one ranking of its boxes of all classes."""
        objects = np.bincount(truth.image_index[counted[:, 0]], minlength=len(truth.images))
        return Outcomes.of(matches, best_first_in_images(found), found.offsets).precisions(objects, self.protocol)

    def summarise(
        self,
        truth: Truth,
        counted: np.ndarray,
        by_class: Outcomes,
        pooled: Outcomes | None,
        by_image: np.ndarray | None,
    ) -> Evaluation:
        objects = [np.bincount(truth.labels[within], minlength=len(truth.classes)) for within in counted.T]
        caps = 1, 10, self.cap or np.inf

        def of_size(size: int) -> tuple[np.ndarray, list[float]]:
            recalls = by_class.recalls(objects[size], size, caps[-1:] if size else caps)
            return by_class.precisions(objects[size], self.protocol, size), recalls

        sizes = range(len(objects) if self.is_coco else 1)
        (precisions, recalls), *by_size = (in_threads if len(by_class.ranks) > _WORTH_THREADS else map)(of_size, sizes)
        means = mean_over_classes(precisions)
        figures = {"AP": self._ap(means), "AP50": means[0], "AP75": means[5]}
        if self.is_coco:
            sized = dict(zip("sml", by_size, strict=True))
            figures |= {f"AP{name}": mean_over_classes(table).mean() for name, (table, _) in sized.items()}
            figures |= {f"AR{cap}": recall for cap, recall in zip(caps, recalls, strict=True)}
            figures |= {f"AR{name}": recall for name, (_, (recall,)) in sized.items()}
        if pooled is not None:
            means = pooled.precisions(objects[0].sum(keepdims=True), self.protocol)[0]
            figures |= {"pooled_AP": self._ap(means), "pooled_AP50": means[0]}
        if by_image is not None:
            means = mean_over_classes(by_image)
            figures |= {"image_AP": self._ap(means), "image_AP50": means[0]}
        present = np.flatnonzero(objects[0])
        keys = _distinct_keys(truth.classes.take(present))
        return Evaluation(
            self.protocol,
            {name: float(value) for name, value in figures.items()},
            dict(zip(keys, self._ap(precisions[present]).tolist(), strict=True)),
            dict(zip(keys, precisions[present, 0].tolist(), strict=True)),
            dict(zip(keys, objects[0][present].tolist(), strict=True)),
            None if by_image is None else self._ap(by_image),
        )

    def _ap(self, by_threshold: np.ndarray) -> np.ndarray:
        return by_threshold.mean(axis=-1) if self.is_coco else by_threshold[..., 0]

    def evaluate(self, found: Detections, truth: Truth) -> Evaluation:
        """Score paired detections."""
        order = best_first_overall(found)
        class_order, class_offsets = grouped(order, found.labels, len(found.classes))
        counted = self.objects_to_find(truth, np.diff(class_offsets) > 0)
        self.check_objects(truth, counted)
        matches = self.match(found, truth)
        return self.summarise(
            truth,
            counted,
            Outcomes.of(matches, class_order, class_offsets),
            Outcomes.of(matches, order, np.array([0, len(order)])) if self.pooled else None,
            self.image_precisions(found, truth, matches, counted) if self.per_image else None,
        )


def _distinct_keys(classes: Catalog) -> tuple[str | int, ...]:
    """Two COCO categories may share a name."""
    if len(set(classes.keys)) == len(classes):
        return classes.keys
    return tuple(
        f"{key} ({number})" for key, number in zip(classes.keys, classes.ids or range(len(classes)), strict=True)
    )


def evaluate(
    found: Detections | AnyPath,
    truth: Truth | AnyPath,
    protocol: str = "coco",
    *,
    max_boxes: int | None = None,
    detected_only: bool = False,
    pooled: bool = False,
    per_image: bool = False,
) -> Evaluation:
    """Score detections against the truth. Either may be a path.

    Args:
        protocol: "coco", as pycocotools; or "voc07" or "voc12", whose AP is at IoU 0.5.
        max_boxes: how many boxes of each class count in each image. 100 for COCO and all for VOC, unless given.
        detected_only: leave out the classes that have no detection at all, which otherwise score 0.
        pooled: add the AP of one ranking of all classes' boxes.
        per_image: add the mean over images of the AP of one ranking of each image's boxes.
    """
    from boxwise.formats import read_pair
    from boxwise.pairing import pair

    scoring = Scoring(protocol, max_boxes, detected_only, pooled, per_image)
    if isinstance(found, Detections) and isinstance(truth, Truth):
        return scoring.evaluate(*pair(found, truth))
    return scoring.evaluate(*read_pair(found, truth))
