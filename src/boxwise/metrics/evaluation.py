"""From detections and truth to the figures of the COCO and PASCAL VOC protocols."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath
from boxwise._support.settings import setting
from boxwise._support.threads import in_threads
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.metrics.confusion import Confusion, ThresholdCounts, confused
from boxwise.metrics.criteria import COCO, Criteria, Sizes
from boxwise.metrics.error_kinds import errors_by_kind
from boxwise.metrics.matching import COCO_MAX_BOXES, Matches, counted_objects, match
from boxwise.metrics.ordering import best_first_in_images, best_first_overall, grouped
from boxwise.metrics.ranking import RECALL_LEVELS, average_precisions, mean_over_classes
from boxwise.metrics.result import Evaluation
from boxwise.metrics.tracks import can_score_tracks, frame_overlaps, has_ids, track_figures
from boxwise.runtime.operating import Curve, OperatingPoint

_WORTH_THREADS = 50_000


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

    def recalls(self, objects: np.ndarray, size: int, caps: Sequence[float], thresholds: int) -> list[float]:
        """For each cap, return the mean recall of that many boxes of each class in each image."""
        if not objects.any():
            return [np.nan] * len(caps)
        rows = np.flatnonzero(self.hits[:, size] != 0)
        groups = np.repeat(np.arange(len(objects)), np.diff(np.searchsorted(rows, self.offsets)))
        shares = np.bitwise_count(self.hits[rows, size]) / (thresholds * np.maximum(objects[groups], 1))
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
    f1: bool = False
    threshold: float | None = None
    confusion: bool = False
    mistakes: bool = False
    criteria: Criteria = COCO
    tracks: bool = False

    @classmethod
    def of(cls, *, iou: float | Sequence[float] | None = None, sizes: Sizes | None = None, **options: Any) -> "Scoring":
        """Build from the keywords of `evaluate`."""
        return cls(**options, criteria=Criteria.chosen(iou, sizes))

    def __post_init__(self) -> None:
        if self.protocol not in RECALL_LEVELS:
            raise BoxwiseError(f"There is no protocol {self.protocol!r}. Choose from {', '.join(RECALL_LEVELS)}.")
        if self.max_boxes is not None and not (isinstance(self.max_boxes, Integral) and self.max_boxes > 0):
            raise BoxwiseError(f"{setting('max_boxes')} has {self.max_boxes!r}. Give a whole number, 1 or more.")
        if self.threshold is not None and not (isinstance(self.threshold, Real) and abs(self.threshold) < 1e38):
            raise BoxwiseError(f"{setting('threshold')} has {self.threshold!r}. Give a score, such as 0.25.")

    @property
    def is_coco(self) -> bool:
        return self.protocol == "coco"

    @property
    def cap(self) -> int | None:
        return self.max_boxes or (COCO_MAX_BOXES if self.is_coco else None)

    @property
    def wants_curve(self) -> bool:
        return self.f1 or self.confusion or self.mistakes or self.tracks or self.threshold is not None

    def for_ids(self, boxes_have_ids: bool, truth: Truth) -> "Scoring":
        """Add the figures of tracking, where both sides have track ids."""
        return replace(self, tracks=boxes_have_ids and can_score_tracks(truth))

    def match(self, found: Detections, truth: Truth) -> Matches:
        return match(found, truth, max_boxes=self.cap, voc=not self.is_coco, criteria=self.criteria)

    def objects_to_find(self, truth: Truth, detected: np.ndarray) -> np.ndarray:
        """Return (objects, 4) bool by size range, given which classes have a detection."""
        counted = counted_objects(truth, self.criteria)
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
                    f"has {most:,} objects of one class. To count them all, give {setting('max_boxes')} above that."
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

        ious, named = self.criteria.ious, self._named_thresholds()

        def of_size(size: int) -> tuple[np.ndarray, list[float]]:
            recalls = by_class.recalls(objects[size], size, caps[-1:] if size else caps, len(ious))
            return by_class.precisions(objects[size], self.protocol, size), recalls

        names = [name for name, _, _ in self.criteria.sizes if self.is_coco or self.criteria.sizes != COCO.sizes]
        run = in_threads if len(by_class.ranks) > _WORTH_THREADS else map
        (precisions, recalls), *by_size = run(of_size, range(1 + len(names)))
        means, sized = mean_over_classes(precisions), dict(zip(names, by_size, strict=True))
        figures = {"AP": self._ap(means)} | {f"AP{name}": means[at] for name, at in named.items()}
        figures |= {f"AP{name}": self._ap(mean_over_classes(table)) for name, (table, _) in sized.items()}
        if self.is_coco:
            figures |= {f"AR{cap}": recall for cap, recall in zip(caps, recalls, strict=True)}
            figures |= {f"AR{name}": recall for name, (_, (recall,)) in sized.items()}
        together = None if pooled is None else pooled.precisions(objects[0].sum(keepdims=True), self.protocol)
        for kind, table in {"pooled": together, "image": by_image}.items():
            if table is not None:
                mean = mean_over_classes(table)
                figures |= {f"{kind}_AP": self._ap(mean), f"{kind}_AP{next(iter(named))}": mean[0]}
        present = np.flatnonzero(objects[0])
        keys = _distinct_keys(truth.classes.take(present))
        at_half = precisions[present, named["50"]] if "50" in named else np.full(len(present), np.nan)
        return Evaluation(
            self.protocol,
            {name: float(value) for name, value in figures.items()},
            dict(zip(keys, self._ap(precisions[present]).tolist(), strict=True)),
            dict(zip(keys, at_half.tolist(), strict=True)),
            dict(zip(keys, objects[0][present].tolist(), strict=True)),
            None if by_image is None else self._ap(by_image),
            {round(iou, 9): float(ap) for iou, ap in zip(ious[: self._averaged], means, strict=False)},
        )

    def _named_thresholds(self) -> dict[str, int]:
        """Return the thresholds that get a figure of their own, in hundredths, with their positions."""
        if self.criteria.ious == COCO.ious:
            return {"50": 0, "75": 5}
        return {f"{100 * iou:g}": at for at, iou in enumerate(self.criteria.ious)}

    @property
    def _averaged(self) -> int:
        return len(self.criteria.ious) if self.is_coco or self.criteria.ious != COCO.ious else 1

    def _ap(self, by_threshold: np.ndarray) -> np.ndarray:
        return by_threshold[..., : self._averaged].mean(axis=-1)

    def count(
        self, found: Detections, truth: Truth, matches: Matches, counted: np.ndarray, threshold: float
    ) -> ThresholdCounts:
        """Count paired boxes. The confusion matrix and the mistakes come from the same hits as precision and recall."""
        shown, iou = (found.scores >= np.float32(threshold)) & (matches.ignored & 1 == 0), self.criteria.ious[0]
        hit, missed = shown & (matches.truth_rows >= 0), counted[:, 0].copy()
        missed[matches.truth_rows[hit]] = False
        boxes, hits = (np.bincount(found.labels[rows], minlength=len(found.classes)) for rows in (shown, hit))
        cells = confused(hits, found.take(shown & ~hit), truth.take(missed), iou) if self.confusion else Counter()
        frames = tuple(frame_overlaps(found, truth, counted[:, 0], threshold)) if self.tracks else ()
        if not self.mistakes:
            return ThresholdCounts(boxes, hits, cells, (), frames)
        from boxwise.metrics.mistakes import mistake_rows

        errors = replace(errors_by_kind(found, truth, matches, min_score=threshold, iou=iou), missed=missed)
        return ThresholdCounts(boxes, hits, cells, (mistake_rows(found, truth, errors),), frames)

    def with_curve(
        self,
        result: Evaluation,
        truth: Truth,
        counted: np.ndarray,
        curve: Curve,
        count: Callable[[float], ThresholdCounts],
    ) -> Evaluation:
        """Add the figures at the best threshold and at the given one. `count` counts all boxes at a threshold."""
        best = curve.best_f1()
        # With no hit, no threshold is better than another, and all boxes count.
        threshold = self.threshold if self.threshold is not None else best.threshold if best else -np.inf
        counts, keys = count(threshold), _distinct_keys(truth.classes)
        objects = np.bincount(truth.labels[counted[:, 0]], minlength=len(keys))
        columns = zip(keys, counts.boxes.tolist(), counts.hits.tolist(), objects.tolist(), strict=True)
        if self.mistakes:
            from boxwise.metrics.mistakes import Mistakes

            result = replace(result, mistakes=Mistakes.joined(counts.mistakes, truth))
        boxes, hits = int(counts.boxes.sum()), int(counts.hits.sum())
        return replace(
            result,
            figures=result.figures | (track_figures(counts.frames) if self.tracks else {}),
            curve=curve,
            best=best,
            point=OperatingPoint.of(threshold, boxes, hits, curve.objects),
            counts={"TP": hits, "FP": boxes - hits, "FN": curve.objects - hits},
            class_points={key: OperatingPoint.of(threshold, *row) for key, *row in columns if any(row)},
            confusion=Confusion(keys, dict(sorted(counts.cells.items()))) if self.confusion else None,
        )

    def in_passes(self, run: Callable[["Scoring"], Evaluation]) -> Evaluation:
        """Call `run` once, and again for any size ranges that one matching cannot hold."""
        first, *others = self.criteria.passes()
        result = run(replace(self, criteria=first))
        for criteria in others:
            more = run(Scoring(self.protocol, self.max_boxes, self.detected_only, criteria=criteria))
            result = replace(result, figures=result.figures | more.figures)
        return result

    def evaluate(self, found: Detections, truth: Truth) -> Evaluation:
        """Score paired detections."""
        return self.for_ids(has_ids(found), truth).in_passes(lambda scoring: scoring._evaluate_once(found, truth))

    def _evaluate_once(self, found: Detections, truth: Truth) -> Evaluation:
        order = best_first_overall(found)
        class_order, class_offsets = grouped(order, found.labels, len(found.classes))
        counted = self.objects_to_find(truth, np.diff(class_offsets) > 0)
        self.check_objects(truth, counted)
        matches = self.match(found, truth)
        result = self.summarise(
            truth,
            counted,
            Outcomes.of(matches, class_order, class_offsets),
            Outcomes.of(matches, order, np.array([0, len(order)])) if self.pooled else None,
            self.image_precisions(found, truth, matches, counted) if self.per_image else None,
        )
        if not self.wants_curve:
            return result
        judged = order[(matches.ignored & 1 == 0).take(order)]
        curve = Curve.of_sorted(found.scores.take(judged), (matches.truth_rows >= 0).take(judged), counted[:, 0].sum())
        return self.with_curve(result, truth, counted, curve, partial(self.count, found, truth, matches, counted))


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
    f1: bool = False,
    threshold: float | None = None,
    confusion: bool = False,
    mistakes: bool = False,
    iou: float | Sequence[float] | None = None,
    sizes: Sizes | None = None,
) -> Evaluation:
    """Score detections against the truth. Either may be a path.

    Where both have track ids, it adds HOTA, IDF1 and MOTA, of the boxes from `threshold` or else from the best one.

    Args:
        protocol: "coco", as pycocotools; or "voc07" or "voc12", whose AP is at IoU 0.5.
        max_boxes: how many boxes of each class count in each image. 100 for COCO and all for VOC, unless given.
        detected_only: leave out the classes that have no detection at all, which otherwise score 0.
        pooled: add the AP of one ranking of all classes' boxes.
        per_image: add the mean over images of the AP of one ranking of each image's boxes.
        f1: add precision, recall and F1 at the score threshold with the best F1, overall and for each class.
        threshold: add them at this threshold too.
        confusion: add the confusion matrix, at `threshold` or else at the best one.
        mistakes: add the list of false positives and missed objects, at that same threshold.
        iou: up to ten IoU thresholds, in place of the protocol's. F1 and the confusion matrix use the lowest.
        sizes: ranges of the root of an object's area, in place of COCO's, as in `{"tiny": (0, 16)}`.
    """
    from boxwise.formats import read_pair
    from boxwise.pairing import pair

    criteria = Criteria.chosen(iou, sizes)
    extras = pooled, per_image, f1, threshold, confusion, mistakes
    scoring = Scoring(protocol, max_boxes, detected_only, *extras, criteria)
    if isinstance(found, Detections) and isinstance(truth, Truth):
        return scoring.evaluate(*pair(found, truth))
    return scoring.evaluate(*pair(*read_pair(found, truth)))
