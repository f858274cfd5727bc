"""The layout models as users meet them: a front to one `Fitted`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np

from boxwise._support.archive import Archive
from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.settings import whole_number
from boxwise._support.text import counted, printable, some
from boxwise.data.arrays import Kept
from boxwise.data.detections import Catalog, Detections, ReadWith, Truth
from boxwise.data.origin import Origin
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.runtime.call import as_batch, chosen_in
from boxwise.runtime.file import from_archive, save
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.links import Links
from boxwise.runtime.operating import OperatingPoint
from boxwise.runtime.relations import PairTable
from boxwise.runtime.rules import ClassKey, Rules
from boxwise.runtime.summary import Summary

if TYPE_CHECKING:
    from boxwise.grouping import Grouping
    from boxwise.runtime.video.live import Video
    from boxwise.training.fitting import Learning
    from boxwise.training.lesson import Lesson


class _SetByFit:
    """Stands for an attribute until the model has its own. A `__getattr__` would slow every other attribute."""

    def __get__(self, model: Any, kind: type) -> Any:
        if model is None:
            return self
        raise BoxwiseError("The model is not fitted. Call fit first, or open a saved one with boxwise.load.")


def _of_fitted(path: str, meaning: str) -> Any:
    return property(attrgetter(f"fitted.{path}"), doc=meaning)


class LayoutModel(ABC):
    """A model that chooses an image's boxes together. Once fitted, it is safe to call from several threads.

    Its methods import what only they need, so that opening a model and calling it load little.
    """

    kind: ClassVar[str]
    fitted = cast(Fitted, _SetByFit())
    """All that it learned. Adapters and exporters read this alone."""

    catalog: Catalog = _of_fitted("catalog", "The classes that it answers in.")
    detector_classes: Catalog = _of_fitted("links.detector", "The classes that it takes.")
    names: dict[int, str] = _of_fitted("catalog.by_number", "The name of each id that a call with integers returns.")
    keep_other_classes: bool = _of_fitted("keep_other_classes", "Whether other classes go through NMS, or are dropped.")
    max_boxes: int = _of_fitted("max_boxes", "How many boxes it keeps by default. Likely ones come on top.")
    summary: Summary = _of_fitted("summary", "What it was fitted on, its held-out figures, and what it chose.")
    sources: SourceMap = _of_fitted("sources", "The sources that it was fitted on, with their `names`; false for one.")
    origin: Origin = _of_fitted("fingerprint.origin", "What is known of the detector that it was fitted on.")
    read_with: ReadWith = _of_fitted("read_with", "The fit's reading options, which are defaults for `boxwise apply`.")
    squash: Squash = _of_fitted("squash", "Turns the detector's scores into probabilities.")
    table: PairTable = _of_fitted("table", "Its weights for each pair of classes.")
    pair_counts: np.ndarray = _of_fitted("pair_counts", "How many examples stand behind the table's weights.")

    def __init__(self, *, seed: int = 0) -> None:
        self.seed, self._rules = whole_number("seed", seed, 0), Rules()

    @abstractmethod
    def _learn(self, lesson: "Lesson") -> "Learning": ...

    @abstractmethod
    def _unlabelled(self, found: Detections, rules: Rules) -> Fitted: ...

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        model = cls(seed=fitted.seed)
        model.fitted = fitted
        return model

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        return cls.of(from_archive(archive))

    def __repr__(self) -> str:
        if "fitted" not in vars(self):
            return f"{type(self).__name__}, not fitted"
        classes = f"{counted(len(self.catalog), 'class', 'classes')}: {some(self.classes, 10)}"
        sources = f"\nSources: {', '.join(self.sources.names)}" * bool(self.sources.names)
        return printable(f"{type(self).__name__} of {classes}{sources}") + f"\n\n{self.summary}"

    @property
    def classes(self) -> list[str] | list[int]:
        """The names of the model's classes, or their ids where they had no names."""
        return cast(Any, list(self.catalog.keys))

    @property
    def links(self) -> Links | None:
        """What turns the detector's classes into the truth's, where they differ."""
        return self.fitted.links or None

    @property
    def rules(self) -> Rules:
        return self.fitted.rules if "fitted" in vars(self) else self._rules

    def fit(
        self,
        found: Detections,
        truth: Truth | None = None,
        *,
        groups: "Grouping" = "auto",
        same_scenes: bool = False,
        empty_images: str | None = None,
        keep_other_classes: bool = False,
    ) -> Self:
        """Learn from a detector's boxes on labelled images that the detector was not trained on.

        Where the classes of the two differ, it learns which stand for which, and answers in the truth's.
        Without a truth, the model is the starting rule. A fit that fails or is interrupted changes nothing.

        Args:
            groups: which images belong together, and are held out together: "auto", "off", a column, a regular
                expression for the part of a name that a group shares, or a dict from each image to its group.
            same_scenes: the model is for these very scenes, so stretches of time are held out, and not whole scenes.
            empty_images: "unlabelled" or "background": what images without objects are, where that is in doubt.
            keep_other_classes: also return the detector's other classes, through NMS, and keep its class ids.
        """

        from boxwise.training.fitting import fit

        options: dict[str, Any] = {"groups": groups, "same_scenes": same_scenes, "empty_images": empty_images}
        if truth is None:
            self.fitted = self._unlabelled(found, self.rules)
        else:
            self.fitted = fit(
                found, truth, self._learn, self.rules, self.seed, **options, keep_other_classes=keep_other_classes
            )
        return self

    def set_rules(
        self,
        *,
        exclusive: Iterable[Iterable[ClassKey]] = (),
        nested: Iterable[tuple[ClassKey, ClassKey]] = (),
        at_most: Mapping[ClassKey, int] | None = None,
    ) -> Self:
        """Replace the model's rules; `Rules` says what each means. Rules set before `fit` count in its figures."""
        rules = Rules(tuple(map(tuple, exclusive)), tuple((a, b) for a, b in nested), tuple((at_most or {}).items()))
        if "fitted" in vars(self):
            self.fitted = replace(self.fitted, rules=rules)
        self._rules = rules
        return self

    def operating_point(
        self, goal: str, of_class: ClassKey | None = None, *, lookahead: int | None = None
    ) -> OperatingPoint:
        """Return the threshold for "best F1", "precision at least P" or "recall at least R", overall or for a class.

        With a `lookahead`, 0 included, it is the one for video.
        """
        fitted = self.fitted if lookahead is None else self.fitted.on_video(lookahead)
        return fitted.counts.point(goal, None if of_class is None else fitted.class_map.label(of_class))

    def __call__(
        self,
        boxes: Any,
        scores: Any,
        classes: Any = None,
        size: tuple[float, float] | None = None,
        *,
        min_score: float | None = None,
        max_boxes: int | None = None,
        operating_point: str | None = None,
        per_class: bool = False,
        features: Any = None,
        sources: Any = None,
        windows: Any = None,
        if_unlike: str = "stop",
    ) -> Kept:
        """Post-process one image, in place of NMS. The scores that come back are probabilities.

        Args:
            boxes: (n, 4) `x1 y1 x2 y2` in pixels.
            classes: names, or integers that mean what they meant in the fitted detections.
            size: the image's (width, height), if known.
            operating_point: "best F1", "precision at least P" or "recall at least R".
            per_class: meet the operating point in each class, and not over all classes together.
            features: a row for each box, for a max-margin model that was fitted with features.
            sources: for a model of several sources, each box's: a name, or a position in `model.sources.names`.
            windows: (n, 4) the part of the image that each box's source looked at; NaN for all of it.
            if_unlike: "model" turns off the refusal of input that cannot be right, and the warning of a mismatch.
        """
        cut = self.fitted.cut(min_score, max_boxes, operating_point, per_class)
        kept, classes, _ = chosen_in(
            self.fitted, cut, boxes, scores, classes, size, features, sources, windows, if_unlike
        )
        return Kept(kept.boxes, kept.scores, classes, kept.rows)

    def video(
        self,
        *,
        lookahead: int = 0,
        carry: bool = True,
        min_score: float | None = None,
        max_boxes: int | None = None,
        operating_point: str | None = None,
        per_class: bool = False,
        if_unlike: str = "stop",
    ) -> "Video":
        """Return an object to call on each frame of one camera, with the options of a call. It adds track ids.

        A model that was fitted on video also rescores and smooths the boxes, and carries missed objects.

        Args:
            lookahead: delay the output by so many frames, and use what they show.
            carry: also return boxes for objects that the detector missed. Turn it off for masks or keypoints.
        """
        from boxwise.runtime.video.live import Video

        keeping = {"min_score": min_score, "max_boxes": max_boxes, "operating_point": operating_point}
        return Video(self.fitted, lookahead, carry, if_unlike, **keeping, per_class=per_class)

    def apply(
        self,
        found: Detections,
        *,
        min_score: float | None = None,
        max_boxes: int | None = None,
        operating_point: str | None = None,
        per_class: bool = False,
        if_unlike: str = "stop",
        video: bool | None = None,
        lookahead: int = 0,
    ) -> Detections:
        """Post-process a data set, with the options of a call on one image. Extra columns follow their boxes.

        Args:
            if_unlike: what to do with another detector's boxes: "stop", use the tuned "nms", or use the "model".
            video: whether the images are frames, which go through `video` and get the column `track`. By default
                their names and boxes tell.
            lookahead: as for `video`.
        """
        from boxwise.runtime.applying import apply

        keeping = {"min_score": min_score, "max_boxes": max_boxes, "operating_point": operating_point}
        return apply(self.fitted, found, if_unlike, video, lookahead, **keeping, per_class=per_class)

    def labels_of(self, found: Detections) -> np.ndarray:
        """Return each box's position in `detector_classes`. A class that the model lacks gets one past the end."""
        return self.fitted.labels_of(found)

    def explain(
        self,
        boxes: Any,
        scores: Any,
        classes: Any = None,
        size: tuple[float, float] | None = None,
        *,
        index: int | Sequence[int] | None = None,
        min_score: float | None = None,
        max_boxes: int | None = None,
        operating_point: str | None = None,
        per_class: bool = False,
        features: Any = None,
        sources: Any = None,
        windows: Any = None,
    ) -> Any:
        """Say why boxes were kept, lowered or dropped by a call with the same arguments.

        Returns the `Explanation` of the input row `index`, or a list of them for several rows or, by default, all.
        """
        from boxwise.layout.explaining import explain

        batch = as_batch(self.fitted, boxes, scores, classes, size, features, sources, windows)
        return explain(self.fitted, *batch, index, self.fitted.cut(min_score, max_boxes, operating_point, per_class))

    def share_fitted_on(self, truth: Truth) -> float:
        """Return the share of the truth's labelled images that are fitted ones, or in a group with one."""
        from boxwise.grouping.fitted import share_fitted_on

        return share_fitted_on(self.fitted.images, truth)

    def export(self, path: AnyPath, **options: Any) -> Any:
        """Write the model as a C library or an ONNX graph. The options are those of `boxwise.export.export`."""
        from boxwise.export import export

        return export(self.fitted, path, **options)

    def save(self, path: AnyPath) -> None:
        """Write the model to a file, whole or not at all."""
        save(self.fitted, path)


class Layout(LayoutModel):
    """The learned layout model. It refines, rescores and suppresses boxes, and needs no options."""

    kind = "learned"
    chosen: Weights | HandMade = _of_fitted(
        "scorer", "The weights, or the hand-made method if that did clearly better."
    )

    def _learn(self, lesson: "Lesson") -> "Learning":
        from boxwise.training.fitting import learn

        return learn(lesson, self.seed)

    def _unlabelled(self, found: Detections, rules: Rules) -> Fitted:
        from boxwise.training.fitting import starting_rule

        return starting_rule(found, rules, self.seed)
