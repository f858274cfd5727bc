"""What both layout models do alike: the frame of fitting, applying, explaining and saving."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from boxwise._support.archive import Archive, write_archive
from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.progress import progress, remark
from boxwise._support.threads import image_spans, in_threads
from boxwise.baselines.tuner import Tuner
from boxwise.data.arrays import Kept, as_array
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, Catalog, Detections, Truth
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.grouping import find_groups
from boxwise.grouping.fitted import RemembersImages, fingerprints
from boxwise.layout.batch import Batch, one_image
from boxwise.layout.calibration import LIKELY, Finished, calibrated, finish, fit_calibration
from boxwise.layout.classes import ClassMap
from boxwise.layout.explanation import Account, Outcome
from boxwise.layout.operating import HeldOutCounts
from boxwise.layout.relations import PairTable
from boxwise.layout.rules import ClassKey, Enforcer, Rules
from boxwise.layout.summary import Summary, check_likeness, summarise
from boxwise.metrics.curves import OperatingPoint
from boxwise.metrics.matching import match
from boxwise.pairing import pair
from boxwise.pairing.conventions import in_pixels

# More than this adds time and memory, and no accuracy.
MAX_FIT_BOXES = 5_000_000
_ANY_SCORE = np.full(1, -np.inf, np.float32)


@dataclass(frozen=True)
class _Header:
    classes: Catalog
    seed: int
    max_boxes: int
    squash: Squash
    rules: Rules
    summary: Summary
    sources: SourceMap = field(default_factory=SourceMap)


class LayoutModel(RemembersImages, ABC):
    """A model that chooses an image's boxes together. Once fitted, it is safe to call from several threads.

    Attributes:
        catalog: the classes of the fitted detections, with the truth's names if they had none, then the truth's others.
        max_boxes: how many boxes it keeps for each image when given no threshold or limit. Likely ones come on top.
        summary: what it was fitted on, its held-out figures, and what it chose.
        sources: the sources that it was fitted on, with their `names`; false for one.
        table: its weights for each pair of classes.
        pair_counts: (pairs, 7) how many examples stand behind each of the table's first seven weights.
    """

    kind: ClassVar[str]
    sources = SourceMap()
    table: PairTable
    pair_counts: np.ndarray

    def __init__(self, *, seed: int = 0) -> None:
        if seed < 0:
            raise BoxwiseError(f"The seed is {seed}. Give 0 or more.")
        self.seed = seed

    @abstractmethod
    def _learn(self, found: Detections, truth: Truth, tuner: Tuner) -> tuple[Detections, str]:
        """Set the weights, `table` and `pair_counts` from paired data. `catalog` and `max_boxes` are set.

        Returns each of `tuner.folds` as a model fitted without it sees it, with gains as scores, and a
        sentence on what was chosen.
        """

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

    def __getattr__(self, name: str) -> Any:
        if name in ("catalog", "summary", "max_boxes", "squash", "rules", "table", "_class_map", "_counts", "_merges"):
            raise BoxwiseError("The model is not fitted. Call fit first, or open a saved one with boxwise.load.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def classes(self) -> list[str] | list[int]:
        """The names of the model's classes, or their ids where they had no names."""
        return list(self.catalog.keys)  # type: ignore[return-value]

    def fit(self, found: Detections, truth: Truth) -> Self:
        """Learn from a detector's boxes on labelled images that the detector was not trained on."""
        found, truth = _sample(*pair(found, truth), self.seed)
        catalog = Catalog(found.classes.ids, found.classes.names)
        objects = np.isin(truth.labels[~truth.ignored], found.labels).sum()
        if not objects or len(truth.images) < 2:
            raise BoxwiseError(
                f"There is too little to learn from: {len(truth.images)} images, {len(found)} boxes in {found.source}, "
                f"and {objects} objects of their classes in {truth.source}. Give more labelled images with detections."
            )
        rules = vars(self).get("rules", Rules())
        enforcer = Enforcer(rules, ClassMap(catalog))
        tuner = Tuner(found, truth, find_groups(found, truth), self.seed)
        self.catalog, self.max_boxes, self.squash = catalog, tuner.judge.limit, tuner.squash
        self.sources = tuner.sources
        found = self.sources.settled(found)
        held_out, choice = self._learn(found, truth, tuner)
        if enforcer.drops_boxes:
            arrays = held_out.boxes, held_out.scores, held_out.labels, held_out.offsets
            held_out = held_out.take(enforcer.blame(np.arange(len(held_out)), *arrays) < 0)

        with progress("Measuring on held-out images", None):
            matches = match(held_out, truth)
            has_truth = np.bincount(truth.labels, minlength=len(truth.classes)) > 0
            judged = (matches.ignored & 1 == 0) & has_truth[held_out.labels]
            self._knots = fit_calibration(held_out.scores[judged], matches.hits[judged] & 1 == 1)
            scored = replace(held_out, scores=calibrated(held_out.scores, self._knots))
            self._counts = HeldOutCounts.count(scored, truth, matches, len(catalog))
            self.summary = summarise(found, tuner, held_out, choice, self.seed)
        self._fingerprints = np.unique(fingerprints(truth))
        self._adopt(rules)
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
        if "summary" in vars(self):
            self._adopt(rules)
        self.rules = rules
        return self

    def _adopt(self, rules: Rules) -> None:
        """Derive what each call needs from the fitted state."""
        self._class_map = ClassMap(self.catalog)
        self._enforcer, self.rules = Enforcer(rules, self._class_map), rules
        self._search_table = self.table.sheltering(self._enforcer.nested)
        self._score_range = () if self.squash.slope else (0.0, 1.0)
        self._merges = bool(self.sources)
        self._floors_by_goal: dict[tuple[str, bool], np.ndarray] = {}

    def operating_point(self, goal: str, of_class: ClassKey | None = None) -> OperatingPoint:
        """Return the threshold for "best F1", "precision at least P" or "recall at least R", overall or for a class."""
        return self._counts.point(goal, None if of_class is None else self._class_map.label(of_class))

    def _floors(self, min_score: float | None, goal: str | None, per_class: bool) -> np.ndarray:
        """Return the lowest score to keep for each label; the last serves all labels past it."""
        floors = _ANY_SCORE
        if goal is not None:
            if (goal, per_class) not in self._floors_by_goal:
                self._floors_by_goal[goal, per_class] = self._counts.floors(goal, self.classes if per_class else [])
            floors = self._floors_by_goal[goal, per_class]
        elif per_class:
            raise BoxwiseError('Thresholds for each class need an operating point, such as "best F1". Give one.')
        if min_score is None:
            return floors
        if not min_score <= 1:
            raise BoxwiseError(f"The lowest score to keep is {min_score}. Scores are probabilities: give 0 to 1.")
        return np.maximum(floors, np.float32(min_score))

    def _limit(self, max_boxes: int | None, min_score: float | None, goal: str | None) -> int | None:
        """Return the most boxes to keep in an image. None is `self.max_boxes`, and any further likely ones."""
        if max_boxes is None:
            return None if min_score is None and goal is None else MAX_BOXES_PER_IMAGE
        if not max_boxes >= 1:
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
            if not crowded or depth == MAX_BOXES_PER_IMAGE:
                return kept
            depth = MAX_BOXES_PER_IMAGE

    def _one_of_sources(
        self, boxes: Any, scores: Any, classes: Any, size: Any, features: Any, sources: Any, windows: Any
    ) -> tuple[Batch, np.ndarray]:
        """Check one image whose boxes may have sources and windows. Also returns the classes as an array."""
        if self.sources.numberings and classes is not None:
            classes = self.sources.class_names(as_array(classes, "classes"), sources)
        score_range = () if self.sources.names else self._score_range
        batch, given = one_image(self._class_map, score_range, boxes, scores, classes, size, features)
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
        """
        floors, limit = (
            self._floors(min_score, operating_point, per_class),
            self._limit(max_boxes, min_score, operating_point),
        )
        if self._merges or sources is not None or windows is not None:
            batch, given = self._one_of_sources(boxes, scores, classes, size, features, sources, windows)
        else:
            batch, given = one_image(self._class_map, self._score_range, boxes, scores, classes, size, features)
        rows, boxes, scores = self._keep(batch, floors, limit)
        return Kept(boxes, scores, given.take(rows), rows)

    def apply(
        self,
        found: Detections,
        *,
        min_score: float | None = None,
        max_boxes: int | None = None,
        operating_point: str | None = None,
        per_class: bool = False,
    ) -> Detections:
        """Post-process a data set, with the options of a call on one image. Extra columns follow their boxes."""
        floors, limit = (
            self._floors(min_score, operating_point, per_class),
            self._limit(max_boxes, min_score, operating_point),
        )
        extras, found = found.extras, self.sources.settled(in_pixels(found))
        whole = Batch.of(found, self.labels_of(found))
        check_likeness(self.summary, found, self._class_map, probabilities=not self.squash.slope)
        with progress("Applying the model", len(found.images)) as advance:

            def keep(span: tuple[int, int]) -> Finished:
                kept = self._keep(whole.span(*span), floors, limit)
                advance(span[1] - span[0])
                return kept

            rows, boxes, scores = zip(*in_threads(keep, image_spans(found.offsets)), strict=True)
        found = replace(found, extras=extras)
        return found.take(np.concatenate(rows), boxes=np.concatenate(boxes), scores=np.concatenate(scores))

    def labels_of(self, found: Detections) -> np.ndarray:
        """Return each box's position in `catalog`. A class that the model lacks gets one past the end."""
        labels = self._class_map.of_catalog(found.classes)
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
        rows, moved, gains = self._gains(batch, searched)
        blame = self._enforcer.blame(rows, moved, gains, batch.labels, batch.offsets)
        outcome = Outcome(
            batch, rows, moved, blame, set(self._keep(batch, floors, limit)[0].tolist()), floors, self._knots
        )
        explanations = list(map(outcome.explain, wanted.tolist(), self._accounts(batch, searched, wanted.tolist())))
        if batch.sources is not None:
            given, names = as_array(scores, "scores").tolist(), np.array(self.sources.names)[batch.sources].tolist()
            explanations = [replace(box, input_score=given[box.index], source=names[box.index]) for box in explanations]
        return explanations[0] if index is not None and np.ndim(index) == 0 else explanations

    def save(self, path: AnyPath) -> None:
        """Write the model to a file, whole or not at all."""
        header = _Header(self.catalog, self.seed, self.max_boxes, self.squash, self.rules, self.summary, self.sources)
        settings, arrays = self._weights()
        arrays |= {"calibration": self._knots, "fitted_images": self._fingerprints, "pair_counts": self.pair_counts}
        arrays |= self.table.arrays() | self._counts.arrays()
        write_archive(path, Archive(self.kind, msgspec.to_builtins(header) | {"settings": settings}, arrays))

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        header = msgspec.convert(archive.header, _Header)
        count = len(header.classes)
        model = cls(seed=header.seed)
        model.catalog, model.squash, model.summary = header.classes, header.squash, header.summary
        model.max_boxes, model.sources = header.max_boxes, header.sources
        model.table = PairTable.from_archive(archive, count)
        model.pair_counts = archive.array("pair_counts", np.int64, len(model.table.others), 7)
        model._knots = archive.array("calibration", np.float64, 2, None)
        model._fingerprints = archive.array("fitted_images", np.int64, None)
        model._counts = HeldOutCounts.from_archive(archive, count)
        rising = model._knots.shape[1] > 1 and np.all(np.diff(model._knots) > 0)
        if not (count and rising and 1 <= model.max_boxes <= 2 * MAX_BOXES_PER_IMAGE):
            raise ValueError("its classes, calibration or box limit make no sense")
        model._restore(archive.header["settings"], archive)
        model._adopt(header.rules)
        return model


def _sample(found: Detections, truth: Truth, seed: int) -> tuple[Detections, Truth]:
    if len(found) <= MAX_FIT_BOXES:
        return found, truth
    order = np.random.default_rng(seed).permutation(len(found.images))
    images = np.sort(order[: max(2, int(np.searchsorted(found.counts[order].cumsum(), MAX_FIT_BOXES)))])
    remark(f"Fitting on a sample of {len(images):,} of the {len(order):,} images, {MAX_FIT_BOXES:,} boxes at most.")
    return found.take_images(images), truth.take_images(images)
