"""A model against its baseline on labelled images: every figure that the page and the plots show."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.text import some
from boxwise.data.classes import ClassMap
from boxwise.data.detections import Detections, Truth
from boxwise.data.sources import sources_of
from boxwise.grouping import Grouping, find_groups
from boxwise.layout.model import LayoutModel
from boxwise.metrics.curves import Reliability, class_curves, pooled_curve, reliability
from boxwise.metrics.error_kinds import Errors, Kind, errors_by_kind
from boxwise.metrics.matching import Matches, match
from boxwise.metrics.ranking import Ranking, gain_interval, mean_over_classes
from boxwise.report.influences import Influences, measured_influences, weighed_influences
from boxwise.report.photos import split_holding
from boxwise.report.runs import LIVE, ROW, run_joint, run_layout
from boxwise.runtime.links import Links
from boxwise.runtime.operating import Curve, OperatingPoint
from boxwise.runtime.rules import ClassKey
from boxwise.runtime.summary import Gain

# Where no box is a hit, and so no threshold is better than another.
_NO_POINT = OperatingPoint(0.5, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Side:
    """One method's boxes, judged. Figures are from 0 to 1; curves and errors are at IoU 0.5."""

    name: str
    kept: Detections
    truth: Truth
    matches: Matches

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.kept, self.truth, self.matches)

    @cached_property
    def class_ap(self) -> np.ndarray:
        """(classes, 10) AP at each IoU threshold; NaN for a class that is not judged."""
        return self.ranking.class_ap()

    @property
    def ap(self) -> np.ndarray:
        """(10,) the mean over classes at each IoU threshold."""
        return mean_over_classes(self.class_ap)

    @cached_property
    def curve(self) -> Curve:
        return pooled_curve(self.kept, self.truth, self.matches)

    @cached_property
    def class_curves(self) -> list[Curve]:
        return class_curves(self.kept, self.truth, self.matches)

    @cached_property
    def reliability(self) -> Reliability:
        return reliability(self.kept, self.truth, self.matches)

    @cached_property
    def best_point(self) -> OperatingPoint:
        """The one threshold for all classes with the best F1 on these images."""
        return self.curve.best_f1() or _NO_POINT

    @cached_property
    def errors(self) -> Errors:
        """The errors at `best_point`."""
        return errors_by_kind(self.kept, self.truth, self.matches, min_score=self.best_point.threshold)

    @cached_property
    def image_errors(self) -> np.ndarray:
        """How many wrong boxes and missed objects each image has."""
        wrong, missed = self.kept.image_index[self.errors.kinds > Kind.HIT], self.truth.image_index[self.errors.missed]
        return np.bincount(np.concatenate([wrong, missed]), minlength=len(self.truth.images))


class Study:
    """Runs a model and its baseline on labelled images. Each figure is worked out when it is first asked for.

    Args:
        found: the detector's boxes; None for a joint model that finds its own candidates.
        images: the folder or data set with the photographs. A joint model needs it.
        split: the split of that data set; by default the one that has the truth's labels.
        groups: what tells which images belong together, as for `fit`. So is `same_scenes`.

    Attributes:
        before, after: the baseline and the model as `apply` runs it, which on video is live.
        per_frame: the model on each image alone. It is `after`, unless the model has learned of video and gets one.
        labels: the positions in `truth.classes` of the judged classes: those with objects and, unless the model has
            links, with boxes.
        judged_truth: the truth, with the objects of other classes ignored.
    """

    def __init__(
        self,
        model: Any,
        found: Detections | None,
        truth: Truth,
        images: AnyPath | None = None,
        *,
        split: str | None = None,
        groups: Grouping = "auto",
        same_scenes: bool = False,
    ) -> None:
        if split is None and isinstance(truth, Truth):
            split = split_holding(truth, images)
        if isinstance(model, LayoutModel):
            self.run = run_layout(model, found, truth)  # type: ignore[arg-type]
        elif getattr(model, "kind", None) == "joint":
            self.run = run_joint(model, found, truth, images, split)
        else:
            raise BoxwiseError(f"Expected a model, but got {type(model).__name__}. Open one with boxwise.load.")
        self.model, self.images, self.split, self.truth = model, images, split, self.run.truth
        count = len(self.truth.classes)
        self.objects = np.bincount(self.truth.labels[~self.truth.ignored], minlength=count)
        self._found = np.bincount(np.append(self.run.plain.labels, self.run.after.labels), minlength=count) > 0
        # As in the fit, a model with links answers for every labelled class.
        self.labels = np.flatnonzero(self.objects * (self._found | (self.links is not None)))
        if not len(self.labels):
            raise BoxwiseError(
                f"There is nothing to report: {self.truth.source} has no object of a class that "
                f"{self.run.found.source} has boxes of. Give labelled images with detections."
            )
        self.groups = find_groups(self.run.found, self.truth, groups, same_scenes)
        self._judged = np.isin(np.arange(len(self.objects)), self.labels)
        self.judged_truth = replace(self.truth, ignored=self.truth.ignored | ~self._judged[self.truth.labels])
        self.before = self.side(self.run.baseline, self.run.before)
        self.per_frame = self.side("boxwise", self.run.after)
        self.after = self.side("boxwise", self.run.on_video[LIVE]) if self.on_video else self.per_frame

    def side(self, name: str, kept: Detections) -> Side:
        """Judge any paired boxes as the model's are judged."""
        kept = kept.take(self._judged[kept.labels])
        # Objects of other classes are not there to be found, but still tell a wrong class from background.
        return Side(name, kept, self.truth, match(kept, self.judged_truth, max_boxes=self.run.limit))

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.before, self.after

    @property
    def is_joint(self) -> bool:
        return bool(self.model.kind == "joint")

    @property
    def on_video(self) -> bool:
        """Whether the images are frames, and the model has learned to use their order."""
        return bool(self.run.on_video)

    @property
    def has_thresholds(self) -> bool:
        """Whether the model stores thresholds for goals, as a layout model does that was fitted on labels."""
        return not self.is_joint and bool(self.model.summary.images)

    @property
    def unfound(self) -> tuple[ClassKey, ...]:
        """The classes that have objects, but no box."""
        return self.truth.classes.take(np.flatnonzero((self.objects > 0) & ~self._found)).keys

    @property
    def links(self) -> Links | None:
        return None if self.is_joint else self.model.links

    @property
    def source_names(self) -> tuple[str, ...]:
        """The sources that the model merges; none if it has just one."""
        return () if self.is_joint else self.model.sources.names

    def sources_in(self, side: Side) -> np.ndarray:
        """Return the name of the source of each of a method's boxes; "" where there is just one."""
        names, index = sources_of(side.kept) if self.source_names else ((), None)
        return np.full(len(side.kept), "") if index is None else np.array(names)[index]

    @cached_property
    def hand_made(self) -> Side | None:
        """The hand-made method that did best in the fit, unless that is the baseline."""
        if self.is_joint or (method := self.model.summary.best_hand_made) == self.model.summary.tuned_nms:
            return None
        return self.side(str(method), method.apply(self.run.plain, self.run.limit))

    def boxes_in(self, image: int) -> np.ndarray:
        """Return both methods' boxes in an image."""
        return np.concatenate([side.kept.boxes[side.kept.rows_of(image)] for side in self.sides])

    def label(self, key: ClassKey) -> int:
        """Return the position in `truth.classes` of a judged class."""
        label = int(ClassMap(self.truth.classes).of_array(np.array([key]))[0])
        if label not in self.labels:
            judged = some(self.truth.classes.take(self.labels).keys)
            raise BoxwiseError(f"These images lack either objects or boxes of {key!r}. Choose from {judged}.")
        return label

    @cached_property
    def gain(self) -> Gain:
        """The model's gain over the baseline, with 95% intervals from resampling whole groups of images."""
        return gain_interval(self.after.ranking, self.before.ranking, groups=self.groups)

    @cached_property
    def gain_sources(self) -> dict[str, float]:
        """The gain in AP from "suppression", "rescoring" and "refinement", which add up to the whole.

        The baseline's boxes become the model's in four steps. Those that the model drops go; the rest take
        its scores; those that only it keeps come in; all take its edges. Steps one and three are suppression.
        On video, those steps lead to the per-frame model, and "time" is the rest.
        """
        first, last = self.before.ap.mean(), self.per_frame.ap.mean()
        if self.is_joint:
            return {"suppression": 0.0, "rescoring": float(last - first), "refinement": 0.0}
        before, after = self.before.kept, self.per_frame.kept
        unmoved = replace(after, boxes=self.run.found.boxes[after.extras[ROW]])
        # With links, one box of the input can come back under two classes.
        old, new = (kept.extras[ROW] * len(self.objects) + kept.labels for kept in (before, after))
        steps = before.take(np.isin(old, new)), unmoved.take(np.isin(new, old)), unmoved
        changes = np.diff([first, *(self.side("", kept).ap.mean() for kept in steps), last]).tolist()
        time = {"time": float(self.after.ap.mean() - last)} if self.on_video else {}
        return {"suppression": changes[0] + changes[2], "rescoring": changes[1], "refinement": changes[3]} | time

    @cached_property
    def influences(self) -> Influences:
        """What a box of one class does to a box of another, by where that lies."""
        if self.is_joint:
            raise BoxwiseError("A joint model has no spatial relations. Draw it with boxwise.joint.pictures.")
        if self.model.kind == "max-margin":
            return weighed_influences(self.model)
        return measured_influences(self.model, self.run)
