"""The joint detector: which classes are in an image and where, each decided with an eye on all the others."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from boxwise._support.archive import Archive, write_archive
from boxwise._support.errors import BoxwiseError, import_extra, warn
from boxwise._support.files import AnyPath
from boxwise._support.progress import remark
from boxwise._support.settings import setting
from boxwise._support.text import counted, printable, some, table
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.grouping import Grouping, find_groups, with_copies
from boxwise.grouping.fitted import fitted_images, share_fitted_on
from boxwise.joint.codebook import AXES, Codebook
from boxwise.joint.decision import BOX, PRESENCE, ScoreScale
from boxwise.joint.findings import Findings
from boxwise.joint.held_out import Answers, HeldOut, precisions, true_regions
from boxwise.joint.inputs import MAX_CLASSES, candidates_for, labelled_images, learnable_classes, listed_images
from boxwise.joint.mixing import WEIGHTINGS, fixed_weights, given_weights, read_weights, whole_image_name
from boxwise.joint.references import BATCH, References, build_kernels, kernel_budget, reference_count
from boxwise.joint.regions import Regions, best_rows, labels_among, learn_windows, search_windows
from boxwise.joint.scorer import Calibrator, calibrate_all, probabilities_under
from boxwise.joint.sift import DESCRIPTOR_LENGTH
from boxwise.joint.training import FOLDS, Classifiers, RegionExamples, train_classifiers
from boxwise.joint.windows import weight_count
from boxwise.joint.words import Bag, WordReader
from boxwise.runtime.file import NO_JOINT_EXPORT
from boxwise.runtime.summary import FittedImages


@dataclass(frozen=True)
class Settings:
    cost: Annotated[float, msgspec.Meta(ge=1e-4, le=1e4)]
    words: Annotated[int, msgspec.Meta(ge=2, le=8192)]
    # Up to this side, an image has few enough keypoints for 16-bit counts.
    side: Annotated[int, msgspec.Meta(ge=32, le=1200)]
    train_on: Literal["candidates", "truth"]
    rivals: bool
    seed: Annotated[int, msgspec.Meta(ge=0)]


@dataclass(frozen=True)
class _Header:
    settings: Settings
    classes: Catalog
    weightings: tuple[Literal["separate", "uniform", "cooccurrence", "correlation", "learned", "given"], ...]
    image_count: int
    needs_candidates: bool
    scores_are_probabilities: bool
    grouping: str = ""


class JointDetector:
    """Finds at most one box of each class in each image, from its pixels.

    Args:
        weights: how much each class looks at the whole image and at each class's region: "learned", "separate",
            "uniform", "cooccurrence", "correlation", a map like `{"dog": {"dog": 2, "image": 1}}`, or a file of one.
        also: more named weightings to train on the same kernels, for comparison. "separate" is always trained.
        cost: the SVMs' C. Less gives sparser weights.
        words: the size of the codebook.
        side: every image is scaled to this longer side. The smallest descriptor is 16 pixels wide.
        train_on: "truth" for the true box wherever the class is present, or "candidates" for the regions as found.
        rivals: let the last step weigh how sure other classes are of their boxes, and how far those overlap.
        memory: gigabytes for the kernels, past which they are approximated. By default a third of all, up to 3.

    Attributes:
        catalog: the classes, which index every array by class.
        weighting: the name of the weights that `apply` uses: one of the above, or "given".
        grouping: which images were held out together, in words.
        held_out: the figures of each weighting, and of the "candidates" by their own scores.
    """

    kind = "joint"

    def __init__(
        self,
        weights: AnyPath | Mapping[Any, Mapping[Any, float]] = "learned",
        *,
        also: Sequence[str] = (),
        cost: float = 2.0,
        words: int = 1024,
        side: int = 500,
        train_on: str = "truth",
        rivals: bool = True,
        memory: float | None = None,
        seed: int = 0,
    ) -> None:
        given = {"cost": cost, "words": words, "side": side, "train_on": train_on, "rivals": rivals, "seed": seed}
        try:
            self.settings = msgspec.convert({key: np.asarray(value).tolist() for key, value in given.items()}, Settings)
        except msgspec.ValidationError as error:
            raise BoxwiseError(f"A setting is out of range: {str(error).replace('$.', '')}. Correct it.") from error
        if memory is not None and not memory > 0:
            raise BoxwiseError(f"The memory is {memory} GB. Give more than 0.")
        if unknown := [name for name in also if name not in WEIGHTINGS]:
            raise BoxwiseError(f"There is no weighting {unknown[0]!r}. Choose from {', '.join(WEIGHTINGS)}.")
        self._memory, self._also = memory, tuple(also)
        if isinstance(weights, Mapping):
            self.weighting, self._given = "given", (weights, "The weights")
        elif weights in WEIGHTINGS:
            self.weighting = str(weights)
        else:
            self.weighting, self._given = "given", (read_weights(weights), os.fspath(weights))

    def __getattr__(self, name: str) -> Any:
        if name in ("catalog", "image_count", "_windows", "_scorers", "_baseline", "_fitted"):
            raise BoxwiseError("The model is not fitted. Call fit first, or open a saved one with boxwise.load.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        if "catalog" not in vars(self):
            return "JointDetector, not fitted"
        rows = ((name, f"{100 * each.ap50:.2f}", f"{100 * each.image_ap:.2f}") for name, each in self.held_out.items())
        classes = f"{counted(len(self.catalog), 'class', 'classes')}: {printable(some(self.classes, 10))}"
        figures = table(("ranked by", "AP50", "image AP"), rows)
        return f"JointDetector of {classes}\n\nHeld-out figures, over {self.image_count:,} images:\n\n{figures}"

    @property
    def classes(self) -> list[str] | list[int]:
        return list(self.catalog.keys)

    @property
    def needs_candidates(self) -> bool:
        """Whether it was fitted on a detector's boxes, and so needs that detector's boxes for new images."""
        return self._windows is None

    @property
    def weight_matrix(self) -> np.ndarray:
        """(classes, 1 + classes): each row's weights for the whole image and then for each class's region."""
        return self._scorers[self.weighting].classifiers.weights

    @property
    def duality_gaps(self) -> np.ndarray:
        return self._scorers[self.weighting].classifiers.gaps

    @property
    def held_out(self) -> dict[str, HeldOut]:
        return {"candidates": self._baseline} | {name: scorer.held_out for name, scorer in self._scorers.items()}

    def fit(
        self,
        images: AnyPath,
        truth: Any,
        candidates: Any = None,
        *,
        split: str | None = None,
        cache: AnyPath | bool = True,
        groups: Grouping = "auto",
        same_scenes: bool = False,
        empty_images: str | None = None,
    ) -> Self:
        """Learn from the truth's images, which are in the folder or data set `images`.

        Args:
            truth, candidates: as read by boxwise, or paths. Candidates must be from a detector that was not trained
                on these images. Without any, the model learns to search for windows itself.
            cache: the folder for visual words, True for the default one, or False for none.
            groups, same_scenes, empty_images: as for `Layout.fit`.
        """
        settings = self.settings
        with _one_thread_each():
            files, truth, found = labelled_images(images, truth, candidates, split, empty_images)
            grouped = find_groups(found, truth, groups, same_scenes)
            classes = learnable_classes(truth, found)
            catalog = truth.classes.take(classes)
            given = given_weights(self._given[0], catalog, self._given[1]) if self.weighting == "given" else None
            budget = kernel_budget() if self._memory is None else self._memory * 1e9
            count = reference_count(len(files), len(classes) + 1, settings.words, budget)

            reader = WordReader(files, settings.side, cache)
            remark(f"Reading {len(files):,} images.")
            codebook = reader.learn_codebook(settings.words, settings.seed)
            reader.check_uncached(codebook)
            bags, grouped = reader.bags(codebook, range(len(files))), with_copies(grouped, reader.digests)
            folds = grouped.folds(settings.seed, FOLDS)
            # Near-copies count once against the margin.
            cost = settings.cost * float(grouped.weights.mean())
            if found is None:
                remark(f"Learning to find windows for {len(classes)} classes.")
                windows, regions = learn_windows(bags, truth, classes, folds, settings.words, settings.seed)
            else:
                best = best_rows(
                    found.image_index, labels_among(found, classes), found.scores, (len(files), len(classes))
                )
                windows, regions = None, Regions.of_rows(found, best)
            answers = Answers.of(regions, truth, classes)
            scale = ScoreScale.of(regions, from_detector=found is not None)
            if found is not None:
                _doubt_perfect_candidates(found.source, regions, answers)

            shown = true_regions(regions, truth, classes) if settings.train_on == "truth" else regions
            references, trained = self._train(
                bags, shown, Answers.of(shown, truth, classes), folds, given, count, budget, cost
            )
            remark("Measuring on held-out images.")
            margins = np.empty((len(trained), *answers.right.shape))
            for fold in np.unique(folds).tolist():
                unseen = np.flatnonzero(folds == fold)
                sets, their_bags = [each[fold] for each in trained.values()], [bags[at] for at in unseen.tolist()]
                margins[:, unseen] = references.margins(sets, their_bags, regions.boxes[unseen])
            final = {name: each[FOLDS] for name, each in trained.items()}
            scorers = calibrate_all(final, settings.rivals, regions, scale(regions), margins, answers, folds)
        own_scores = np.where(regions.exists, regions.scores, regions.scores.min() - 1)
        self._baseline = answers.measure(np.stack([own_scores, own_scores], axis=2))
        self.catalog, self.image_count, self._codebook, self._windows = catalog, len(files), codebook, windows
        self._scale, self._references, self._scorers = scale, references, scorers
        self._fitted, self.grouping = fitted_images(truth, grouped), str(grouped)
        return self

    def _train(
        self,
        bags: list[Bag],
        regions: Regions,
        answers: Answers,
        folds: np.ndarray,
        given: np.ndarray | None,
        count: int,
        budget: float,
        cost: float,
    ) -> tuple[References, dict[str, list[Classifiers]]]:
        """Train every weighting on one set of kernels, whose memory is free again on return."""
        remark("Computing kernels.")
        kernels, references = build_kernels(bags, regions.boxes, self.settings.words, count, self.settings.seed)
        examples, trained = RegionExamples(kernels, answers.right, answers.counted, folds), {}
        for name in dict.fromkeys(("separate", self.weighting, *self._also)):
            remark(f"Training with {name} weights.")
            present = answers.right[..., PRESENCE]
            weights = given if name == "given" else None if name == "learned" else fixed_weights(name, present)
            trained[name] = train_classifiers(examples, weights, cost, count, budget)
        return references, trained

    def apply(self, images: Any, candidates: Any = None, *, weights: str | None = None, **options: Any) -> Detections:
        """Return the boxes of `detect` under the model's weights, or under others that it has, such as "separate"."""
        name = self.weighting_named(weights)
        return self.detect(images, candidates, **options)[name].detections

    def weighting_named(self, name: str | None) -> str:
        """Return the name of a weighting that the model must have; None stands for its main one."""
        if (name := name or self.weighting) not in self._scorers:
            raise BoxwiseError(f"The model has no {name} weights. Choose from {', '.join(self._scorers)}.")
        return name

    def detect(
        self, images: Any, candidates: Any = None, *, split: str | None = None, cache: AnyPath | bool = True
    ) -> dict[str, Findings]:
        """Return what each of the model's weightings finds in a folder, a data set, an image file or a list of them."""
        if self.needs_candidates and candidates is None:
            raise BoxwiseError(
                f"The model was fitted on a detector's boxes. Give that detector's, with {setting('candidates')}."
            )
        if not self.needs_candidates and candidates is not None:
            raise BoxwiseError(
                f"The model finds its own candidates. Leave out {setting('candidates')}, or fit a model with them."
            )
        catalog, files = listed_images(images, split)
        if candidates is not None:
            found, image_index, labels = candidates_for(candidates, catalog, files, self.catalog)
            rows = best_rows(image_index, labels, found.scores, (len(files), len(self.catalog)))
            given = Regions.of_rows(found, rows)
            self._scale.check(given, found.source)
        boxes, sizes = np.empty((len(files), len(self.catalog), 4)), np.empty((len(files), 2))
        margins, chances = np.empty((2, len(self._scorers), len(files), len(self.catalog), 2))
        sets = [scorer.classifiers for scorer in self._scorers.values()]
        with _one_thread_each():
            reader = WordReader(files, self.settings.side, cache)
            reader.check_uncached(self._codebook)
            for first in range(0, len(files), BATCH):
                batch = slice(first, first + BATCH)
                if len(files) > BATCH:
                    remark(f"Detecting from image {first + 1:,} of {len(files):,}.")
                bags = reader.bags(self._codebook, range(len(files))[batch])
                regions = given.take(batch) if self._windows is None else search_windows(bags, self._windows)
                boxes[batch], sizes[batch] = regions.boxes, [bag.size for bag in bags]
                margins[:, batch] = self._references.margins(sets, bags, regions.boxes)
                chances[:, batch] = probabilities_under(self._scorers, regions, self._scale(regions), margins[:, batch])
        if candidates is None:
            rows = np.arange(boxes.size // 4).reshape(boxes.shape[:2])
            image_index, labels = np.divmod(rows.ravel(), len(self.catalog))
            columns = {"boxes": (boxes * np.tile(sizes, 2)[:, None]).reshape(-1, 4), "scores": np.zeros(rows.size)}
            found = Detections.from_rows(
                image_index, labels=labels, images=catalog, classes=self.catalog, sizes=sizes, **columns
            )
        results = zip(self._scorers, chances, margins, strict=True)
        return {name: Findings(catalog, self.catalog, found, rows, sure, own) for name, sure, own in results}

    def share_fitted_on(self, truth: Truth) -> float:
        """Return the share of the truth's labelled images that are fitted ones, or in a group with one."""
        return share_fitted_on(self._fitted, truth)

    def export(self, path: AnyPath, **options: Any) -> Any:
        """Say why a joint detector has no ONNX graph."""
        raise BoxwiseError(NO_JOINT_EXPORT)

    def save(self, path: AnyPath) -> None:
        """Write the model to a file, whole or not at all."""
        names: Any = tuple(dict.fromkeys((self.weighting, *self._scorers)))
        header = _Header(
            self.settings,
            self.catalog,
            names,
            self.image_count,
            self.needs_candidates,
            self._scale.probabilities,
            self.grouping,
        )
        arrays = {"score_moments": self._scale.moments} | self._fitted.arrays()
        arrays |= vars(self._codebook) | vars(self._references)
        arrays |= vars(self._baseline) | ({} if self._windows is None else {"windows": self._windows})
        for name, scorer in self._scorers.items():
            arrays |= scorer.arrays(name)
        write_archive(path, Archive(self.kind, msgspec.to_builtins(header), arrays))

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        header = msgspec.convert(archive.header, _Header)
        classes, words = len(header.classes), header.settings.words
        model = cls(**vars(header.settings))
        model.catalog, model.weighting, model.image_count = header.classes, header.weightings[0], header.image_count
        axes = archive.array("axes", np.float32, DESCRIPTOR_LENGTH, AXES)
        model._codebook = Codebook(axes, archive.array("centres", np.float32, words, AXES))
        counts = archive.array("counts", np.uint16, classes + 1, None, words)
        model._references = References(counts, archive.array("gammas", np.float64, classes + 1))
        model._scale = ScoreScale(
            header.scores_are_probabilities, archive.array("score_moments", np.float64, 2, classes)
        )
        if not 0 < classes <= MAX_CLASSES or min(model._references.gammas.min(), model._scale.moments[1].min()) <= 0:
            raise ValueError("its classes or scales make no sense")
        shape = classes, weight_count(words)
        model._windows = None if header.needs_candidates else archive.array("windows", np.float32, *shape)
        model._fitted, model.grouping = FittedImages.from_archive(archive), header.grouping
        model._baseline = HeldOut.from_archive(archive, "", classes)
        names = dict.fromkeys(("separate", *header.weightings))
        model._scorers = {name: Calibrator.from_archive(archive, name, classes, counts.shape[1]) for name in names}
        if model.weighting == "given":
            inputs = (whole_image_name(model.catalog), *model.classes)
            rows = (dict(zip(inputs, row, strict=True)) for row in model.weight_matrix)
            model._given = dict(zip(model.classes, rows, strict=True)), "The model's weights"
        return model


def _doubt_perfect_candidates(source: str, regions: Regions, answers: Answers) -> None:
    """A detector's memory of its training images is the usual cause of a ranking without mistakes."""
    holders = answers.right[..., PRESENCE].sum(axis=0)
    quality = precisions(regions.scores, answers.right[..., BOX], answers.counted[..., BOX], holders).mean()
    if quality > 0.97 and holders.sum() >= 50:
        warn(
            f"The best boxes of {source} are almost never wrong. If the detector was trained on these images, the "
            "model will trust it too much: fit on images that the detector has not seen."
        )


@contextmanager
def _one_thread_each() -> Iterator[None]:
    """Work is spread by image and by class, so threads within BLAS or OpenCV would only compete."""
    cv2 = import_extra("cv2", "joint")
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        cv2.setNumThreads(before)
