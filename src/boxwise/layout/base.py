"""What both layout models do alike: the frame of fitting, applying, explaining and saving."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, cast

import msgspec
import numpy as np

from boxwise._support.archive import Archive, write_archive
from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.progress import progress
from boxwise._support.settings import number, one_of, whole_number
from boxwise._support.spelling import setting
from boxwise._support.text import counted, printable
from boxwise._support.threads import image_spans, in_threads
from boxwise.baselines.tuner import usual_limit
from boxwise.data.arrays import Kept, as_array
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, Catalog, Detections, ReadWith, Truth
from boxwise.data.origin import Origin
from boxwise.data.scales import Squash, are_probabilities
from boxwise.data.source_map import SourceMap
from boxwise.grouping import Grouping, find_groups
from boxwise.grouping.fitted import FittedImages, RemembersImages
from boxwise.layout.batch import Batch, one_image
from boxwise.layout.calibration import LIKELY, UNCALIBRATED, Finished, calibrated, finish, fit_calibration
from boxwise.layout.classes import ClassMap
from boxwise.layout.explanation import Account, Explanation, Outcome
from boxwise.layout.fit_input import fit_input, unlabelled_input
from boxwise.layout.lesson import Lesson
from boxwise.layout.links.explaining import explain_linked
from boxwise.layout.links.fitting import renaming_links
from boxwise.layout.links.stage import Links, LinksHeader
from boxwise.layout.lookout import Lookout
from boxwise.layout.operating import HeldOutCounts
from boxwise.layout.relations import PairTable
from boxwise.layout.rules import ClassKey, Enforcer, Rules
from boxwise.layout.stand_in import StandIn
from boxwise.layout.summary import Summary, summarise, warn_of_lesser_input
from boxwise.layout.unlike import IF_UNLIKE, Evidence, falls_back
from boxwise.layout.watch import Watch
from boxwise.metrics.curves import OperatingPoint
from boxwise.metrics.matching import match
from boxwise.pairing.coco_classes import COCO_NAMES
from boxwise.pairing.conventions import in_pixels
from boxwise.pairing.names import some


class _SetByFit:
    """Stands for an attribute until the model has its own. A `__getattr__` would slow every other attribute."""

    def __get__(self, model: Any, kind: type) -> Any:
        if model is None:
            return self
        raise BoxwiseError("The model is not fitted. Call fit first, or open a saved one with boxwise.load.")


@dataclass(frozen=True)
class _Header:
    classes: Catalog
    seed: int
    max_boxes: int
    squash: Squash
    rules: Rules
    summary: Summary
    sources: SourceMap = field(default_factory=SourceMap)
    evidence: Evidence = field(default_factory=Evidence)
    links: LinksHeader | None = None
    keep_other_classes: bool = True
    read_with: ReadWith = field(default_factory=ReadWith)


class LayoutModel(RemembersImages, ABC):
    """A model that chooses an image's boxes together. Once fitted, it is safe to call from several threads.

    Attributes:
        catalog: the classes that it answers in. With `links` they are the truth's. Without, or where it keeps other
            classes, they are those of the fitted detections, and then the truth's others.
        links: what turns the detector's classes into the truth's, where they differ.
        keep_other_classes: whether classes that are not labelled go through NMS, and are not dropped.
        read_with: the options that the fitted detections were read with, which serve as defaults for `boxwise apply`.
        max_boxes: how many boxes it keeps for each image when given no threshold or limit. Likely ones come on top.
        summary: what it was fitted on, its held-out figures, and what it chose.
        sources: the sources that it was fitted on, with their `names`; false for one.
        table: its weights for each pair of classes.
        pair_counts: (pairs, 7) how many examples stand behind each of the table's first seven weights.
    """

    kind: ClassVar[str]
    sources = SourceMap()
    links: Links | None = None
    # Whether `_gains` returns every likely box at any limit.
    _ranks_all_likely = False
    catalog = summary = max_boxes = squash = rules = table = read_with = cast(Any, _SetByFit())
    _class_map = _detector_map = _counts = _any_score = _evidence = _fitted = catalog
    pair_counts: np.ndarray
    keep_other_classes: bool

    def __init__(self, *, seed: int = 0) -> None:
        self.seed = whole_number("seed", seed, 0)

    @abstractmethod
    def _learn(self, lesson: Lesson) -> tuple[Detections, str]:
        """Set the weights, `table` and `pair_counts`. `catalog`, `links` and `max_boxes` are set.

        Returns each fold as a model fitted without it sees it, with gains as scores, and what was chosen, in words.
        """

    @abstractmethod
    def _start(self) -> str:
        """Set the same without any labels, and say so."""

    @abstractmethod
    def _gains(self, batch: Batch, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the int64 rows, float32 boxes and float32 gains of the candidates, image by image.

        It may stop after an image's best `limit`; no gain depends on that. Search with `_search_table`, which has
        the user's rules.
        """

    @abstractmethod
    def _accounts(self, batch: Batch, limit: int, rows: Sequence[int]) -> list[Account]:
        """Return the reasons for some rows of a one-image batch. A candidate's terms add up to its gain."""

    @abstractmethod
    def _weights(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the settings and arrays to save, apart from the table and its counts."""

    @abstractmethod
    def _restore(self, settings: dict[str, Any], archive: Archive) -> None:
        """Take back what `_weights` gave, checking all that kernels rely on."""

    def __repr__(self) -> str:
        if "summary" not in vars(self):
            return f"{type(self).__name__}, not fitted"
        classes = f"{counted(len(self.catalog), 'class', 'classes')}: {some(self.classes, 10)}"
        sources = f"\nSources: {', '.join(self.sources.names)}" * bool(self.sources.names)
        return printable(f"{type(self).__name__} of {classes}{sources}") + f"\n\n{self.summary}"

    @property
    def classes(self) -> list[str] | list[int]:
        """The names of the model's classes, or their ids where they had no names."""
        return list(self.catalog.keys)

    @property
    def names(self) -> dict[int, str]:
        """The name of each class id that a call with integer classes returns."""
        return dict(zip(self.catalog.ids or range(len(self.catalog)), map(str, self.catalog.keys), strict=True))

    @property
    def detector_classes(self) -> Catalog:
        """The classes that the model takes."""
        return self.links.detector if self.links else self.catalog

    @property
    def origin(self) -> Origin:
        """What is known of the detector that the model was fitted on."""
        return self._evidence.origin

    def fit(
        self,
        found: Detections,
        truth: Truth | None = None,
        *,
        groups: Grouping = "auto",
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
        draft, rules = copy(self), vars(self).get("rules", Rules())
        if truth is None:
            draft._fit_unlabelled(found)
        else:
            found, truth = fit_input(found, truth, empty_images, self.seed)
            grouped = find_groups(found, truth, groups, same_scenes)
            draft._fit(found, Lesson.of(found, truth, grouped, self.seed, keep_other_classes), rules)
        # Without links, an unknown class is one that the images lacked, unless a stock detector's were filtered out.
        filtered = truth is not None and set(found.classes.keys) <= set(COCO_NAMES)
        draft.keep_other_classes = draft.links.others if draft.links else bool(keep_other_classes) or not filtered
        draft.read_with = found.read_with
        draft._adopt(rules)
        self.__dict__ = draft.__dict__
        return self

    def _fit(self, raw: Detections, lesson: Lesson, rules: Rules) -> None:
        self.catalog, self.max_boxes = (
            Catalog(lesson.truth.classes.ids, lesson.truth.classes.names),
            lesson.tuner.judge.limit,
        )
        self.links, self.sources, self.squash = lesson.links, lesson.sources, lesson.squash
        enforcer, raw = Enforcer(rules, ClassMap(self.catalog)), self.sources.settled(raw)
        self._evidence, self._fitted = Evidence.of(raw, self.squash), FittedImages.of(lesson.truth, lesson.tuner.groups)
        held_out, choice = self._learn(lesson)
        if enforcer.drops_boxes:
            arrays = held_out.boxes, held_out.scores, held_out.labels, held_out.offsets
            held_out = held_out.take(enforcer.blame(np.arange(len(held_out)), *arrays) < 0)
        with progress("Measuring on held-out images", None):
            self._calibrate(held_out, lesson.truth)
            self.summary = summarise(raw, lesson, self.links, held_out, choice, self.seed)

    def _fit_unlabelled(self, found: Detections) -> None:
        found, truth = unlabelled_input(found)
        self.sources, self.links, self.squash = SourceMap.fit(found, truth), renaming_links(found, truth), Squash()
        self.catalog, self.max_boxes = Catalog(found.classes.ids, found.classes.names), usual_limit(truth)
        found = self.sources.settled(found)
        self._evidence = Evidence.of(found, self.squash) if len(found) else Evidence(found.origin)
        self._fitted, self._knots = FittedImages.none(), UNCALIBRATED.copy()
        self._counts, self.summary = HeldOutCounts.none(len(self.catalog)), Summary.unmeasured(found, self._start())

    def _calibrate(self, held_out: Detections, truth: Truth) -> None:
        """Fit the map from gains to probabilities, and count the hits behind the operating points."""
        matches = match(held_out, truth)
        has_truth = np.bincount(truth.labels, minlength=len(truth.classes)) > 0
        judged = (matches.ignored & 1 == 0) & has_truth[held_out.labels]
        self._knots = fit_calibration(held_out.scores[judged], matches.hits[judged] & 1 == 1)
        scored = replace(held_out, scores=calibrated(held_out.scores, self._knots))
        self._counts = HeldOutCounts.count(scored, truth, matches, len(self.catalog))

    def set_rules(
        self,
        *,
        exclusive: Iterable[Iterable[ClassKey]] = (),
        nested: Iterable[tuple[ClassKey, ClassKey]] = (),
        at_most: Mapping[ClassKey, int] | None = None,
    ) -> Self:
        """Replace the model's rules; `Rules` says what each means. Rules set before `fit` count in its figures."""
        rules = Rules(tuple(map(tuple, exclusive)), tuple((a, b) for a, b in nested), tuple((at_most or {}).items()))
        if "summary" in vars(self):
            self._adopt(rules)
        self.rules = rules
        return self

    def _adopt(self, rules: Rules) -> None:
        """Derive what each call needs from the fitted state."""
        self._class_map = ClassMap(self.catalog, bare_ids=() if self.links else self._evidence.bare_ids)
        self._enforcer, self.rules = Enforcer(rules, self._class_map), rules
        self._search_table = self.table.sheltering(self._enforcer.nested)
        self._score_range = () if self.squash.slope else (0.0, 1.0)
        self._detector_map = self.links.class_map if self.links else self._class_map
        self._merges = bool(self.sources)
        self._any_score = self._for_own_classes(np.full(1, -np.inf, np.float32))
        self._lookout = Lookout(self._evidence, self.squash, self._detector_map, self.sources.names)
        self._floors_by_goal: dict[tuple[str, bool], np.ndarray] = {}

    def operating_point(self, goal: str, of_class: ClassKey | None = None) -> OperatingPoint:
        """Return the threshold for "best F1", "precision at least P" or "recall at least R", overall or for a class."""
        return self._counts.point(goal, None if of_class is None else self._class_map.label(of_class))

    def _floors(self, min_score: float | None, goal: str | None, per_class: bool) -> np.ndarray:
        """Return the lowest score to keep for each label; the last serves all labels past it."""
        floors = self._any_score
        if goal is not None:
            if not isinstance(goal, str):
                raise BoxwiseError(
                    f'{setting("operating_point")} is {goal!r}. Give a goal in words, such as "best F1".'
                )
            if (goal, per_class) not in self._floors_by_goal:
                floors = self._counts.floors(goal, self.classes if per_class else [])
                self._floors_by_goal[goal, per_class] = self._for_own_classes(floors)
            floors = self._floors_by_goal[goal, per_class]
        elif per_class:
            raise BoxwiseError('Thresholds for each class need an operating point, such as "best F1". Give one.')
        if min_score is None:
            return floors
        if number("min_score", min_score) > 1:
            raise BoxwiseError(f"The lowest score to keep is {min_score}. Scores are probabilities: give 0 to 1.")
        return np.maximum(floors, np.float32(min_score))

    def _for_own_classes(self, floors: np.ndarray) -> np.ndarray:
        """Put the floor of the classes that the model lacks out of reach, unless they are to be kept."""
        if self.keep_other_classes:
            return floors
        return np.append(floors.take(np.arange(len(self.catalog)), mode="clip"), np.float32(np.inf))

    def _limit(self, max_boxes: int | None, min_score: float | None, goal: str | None) -> int | None:
        """Return the most boxes to keep in an image. None is `self.max_boxes`, and any further likely ones."""
        if max_boxes is None:
            return None if min_score is None and goal is None else MAX_BOXES_PER_IMAGE
        if number("max_boxes", max_boxes) < 1:
            raise BoxwiseError(f"The most boxes to keep is {max_boxes}. Give 1 or more.")
        return int(min(max_boxes, MAX_BOXES_PER_IMAGE))

    def _keep(self, batch: Batch, floors: np.ndarray, limit: int | None) -> Finished:
        most, exempt = (self.max_boxes, LIKELY) if limit is None else (limit, np.inf)
        # Most images need only their first boxes looked at. Where rules drop some, any box may move up.
        depth = MAX_BOXES_PER_IMAGE if self._enforcer.drops_boxes else max(most, self.max_boxes)
        while True:
            rows, boxes, gains = self._gains(batch, depth)
            if self._enforcer.drops_boxes:
                gains[self._enforcer.blame(rows, boxes, gains, batch.labels, batch.offsets) >= 0] = -np.inf
            kept, crowded = finish(rows, boxes, gains, batch.labels, batch.offsets, self._knots, floors, most, exempt)
            if not crowded or depth == MAX_BOXES_PER_IMAGE or self._ranks_all_likely:
                return kept
            depth = MAX_BOXES_PER_IMAGE

    def _one_of_sources(
        self, boxes: Any, scores: Any, classes: Any, size: Any, features: Any, sources: Any, windows: Any
    ) -> tuple[Batch, np.ndarray]:
        """Check one image whose boxes may have sources and windows. Also returns the classes as an array."""
        if self.sources.numberings and classes is not None:
            classes = self.sources.class_names(as_array(classes, "classes"), sources)
        score_range = () if self.sources.names else self._score_range
        batch, given = one_image(self._detector_map, score_range, boxes, scores, classes, size, features)
        return self.sources.one_image(batch, sources, windows), given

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
        floors, limit = (
            self._floors(min_score, operating_point, per_class),
            self._limit(max_boxes, min_score, operating_point),
        )
        if self._merges or sources is not None or windows is not None:
            batch, given = self._one_of_sources(boxes, scores, classes, size, features, sources, windows)
        else:
            batch, given = one_image(self._detector_map, self._score_range, boxes, scores, classes, size, features)
        if if_unlike != "model":
            self._lookout.check_call(batch, given, if_unlike)
        if self.links is None:
            rows, boxes, scores = self._keep(batch, floors, limit)
            return Kept(boxes, scores, given.take(rows), rows)
        rows, boxes, scores, labels = self._keep_labelled(batch, floors, limit)
        return Kept(boxes, scores, self.links.classes_of(labels, given, rows), rows)

    def _keep_labelled(self, batch: Batch, floors: np.ndarray, limit: int | None) -> tuple[np.ndarray, ...]:
        """As `_keep` for a batch in the detector's classes, with the label of each box that is kept."""
        proposals, origins = self.links.propose(batch) if self.links else (batch, None)
        rows, boxes, scores = self._keep(proposals, floors, limit)
        return rows if origins is None else origins.take(rows), boxes, scores, proposals.labels.take(rows)

    def watch(self) -> Watch:
        """Return something that judges single images against the fitted ones."""
        return self._lookout.watch()

    def stand_in(self, found: Detections, if_unlike: str = "stop") -> StandIn | None:
        """Check detections against the fitted ones, as `apply` does. Return the tuned NMS, if that is to be used."""
        if one_of("if_unlike", if_unlike, IF_UNLIKE) == "model":
            return None
        found = self.sources.settled(in_pixels(found))
        if falls_back(found.source, self._lookout.causes(found), if_unlike):
            return StandIn.of(self)
        warn_of_lesser_input(self.summary, found, probabilities=not self.squash.slope)
        return None

    def apply(
        self,
        found: Detections,
        *,
        min_score: float | None = None,
        max_boxes: int | None = None,
        operating_point: str | None = None,
        per_class: bool = False,
        if_unlike: str = "stop",
    ) -> Detections:
        """Post-process a data set, with the options of a call on one image. Extra columns follow their boxes.

        Args:
            if_unlike: what to do with another detector's boxes: "stop", use the tuned "nms", or use the "model".
        """
        floors = self._floors(min_score, operating_point, per_class)
        limit = self._limit(max_boxes, min_score, operating_point)
        if nms := self.stand_in(found, if_unlike):
            return nms.apply(found, min_score=min_score, max_boxes=max_boxes, operating_point=operating_point)
        extras, found = found.extras, self.sources.settled(in_pixels(found))
        whole = Batch.of(found, self.labels_of(found))
        if self._score_range and not are_probabilities(found.scores):
            raise BoxwiseError(
                f"{found.source} has scores outside 0 to 1, but the model was fitted on scores from 0 to 1. "
                "Apply it to the same detector's scores, or fit a model for this one."
            )
        whole = whole._replace(scores=self.squash(whole.scores)) if self._score_range else whole
        with progress("Applying the model", len(found.images)) as advance:

            def keep(span: tuple[int, int]) -> tuple[np.ndarray, ...]:
                kept = self._keep_labelled(whole.span(*span), floors, limit)
                advance(span[1] - span[0])
                return kept

            parts = in_threads(keep, image_spans(found.offsets))
        rows, boxes, scores, labels = map(np.concatenate, zip(*parts, strict=True))
        found = replace(found, extras=extras)
        if self.links:
            return self.links.answer(found, rows, labels, boxes=boxes, scores=scores)
        classes = self._class_map.named(found.classes) if self.read_with.class_names else found.classes
        return found.take(rows, boxes=boxes, scores=scores, classes=classes)

    def labels_of(self, found: Detections) -> np.ndarray:
        """Return each box's position in `detector_classes`. A class that the model lacks gets one past the end."""
        labels = self._detector_map.of_catalog(found.classes)
        return labels[found.labels]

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
        batch, _ = self._one_of_sources(boxes, scores, classes, size, features, sources, windows)
        wanted = np.arange(len(batch.scores)) if index is None else np.ravel(index)
        if wanted.size and not (wanted.dtype.kind in "iu" and 0 <= wanted.min() <= wanted.max() < len(batch.scores)):
            raise BoxwiseError(f"There is no box {index}. The image has {len(batch.scores)} boxes, counted from 0.")
        floors, limit = (
            self._floors(min_score, operating_point, per_class),
            self._limit(max_boxes, min_score, operating_point),
        )
        searched = MAX_BOXES_PER_IMAGE
        seen, origins = self.links.propose(batch) if self.links else (batch, None)
        rows, moved, gains = self._gains(seen, searched)
        blame = self._enforcer.blame(rows, moved, gains, seen.labels, seen.offsets)
        kept = set(self._keep(seen, floors, limit)[0].tolist())
        outcome = Outcome(seen, rows, moved, blame, kept, floors, self._knots, origins)

        def explain(rows: list[int]) -> list[Explanation]:
            return list(map(outcome.explain, rows, self._accounts(seen, searched, rows)))

        if origins is None:
            explanations = explain(wanted.tolist())
        else:
            explanations = explain_linked(batch, wanted.tolist(), origins, seen.labels, self.classes, explain)
        if batch.sources is not None:
            given, names = as_array(scores, "scores").tolist(), np.array(self.sources.names)[batch.sources].tolist()
            explanations = [replace(box, input_score=given[box.index], source=names[box.index]) for box in explanations]
        return explanations[0] if index is not None and np.ndim(index) == 0 else explanations

    def export(self, path: AnyPath, **options: Any) -> Any:
        """Write the model as an ONNX graph. The options are those of `boxwise.export.export`."""
        from boxwise.export import export

        return export(self, path, **options)

    def save(self, path: AnyPath) -> None:
        """Write the model to a file, whole or not at all."""
        header = _Header(
            self.catalog, self.seed, self.max_boxes, self.squash, self.rules, self.summary, self.sources, self._evidence
        )
        header = replace(header, keep_other_classes=self.keep_other_classes, read_with=self.read_with)
        settings, arrays = self._weights()
        if self.links:
            header, arrays = replace(header, links=self.links.header), arrays | self.links.arrays()
        arrays |= {"calibration": self._knots, "pair_counts": self.pair_counts}
        arrays |= self.table.arrays() | self._counts.arrays() | self._fitted.arrays()
        write_archive(path, Archive(self.kind, msgspec.to_builtins(header) | {"settings": settings}, arrays))

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        header = msgspec.convert(archive.header, _Header)
        count = len(header.classes)
        model = cls(seed=header.seed)
        model.catalog, model.squash, model.summary = header.classes, header.squash, header.summary
        model.max_boxes, model.sources = header.max_boxes, header.sources
        model.keep_other_classes, model.read_with = header.keep_other_classes, header.read_with
        if header.links:
            model.links = Links.from_archive(archive, header.links, header.classes, header.keep_other_classes)
        model.table = PairTable.from_archive(archive, count)
        model.pair_counts = archive.array("pair_counts", np.int64, len(model.table.others), 7)
        model._knots = archive.array("calibration", np.float64, 2, None)
        model._evidence = header.evidence.migrated(archive.header.get("evidence", {}))
        model._fitted = FittedImages.from_archive(archive)
        model._counts = HeldOutCounts.from_archive(archive, count)
        rising = model._knots.shape[1] > 1 and np.all(np.diff(model._knots) > 0)
        if not (count and rising and 1 <= model.max_boxes <= 2 * MAX_BOXES_PER_IMAGE):
            raise ValueError("its classes, calibration or box limit make no sense")
        model._restore(archive.header["settings"], archive)
        model._adopt(header.rules)
        return model
