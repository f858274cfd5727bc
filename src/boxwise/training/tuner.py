"""Tuning the hand-made methods."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.progress import progress
from boxwise._support.settings import one_of
from boxwise._support.threads import in_threads
from boxwise.data.batch import Batch
from boxwise.data.detections import Detections, Truth
from boxwise.data.groups import Groups
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.data.sources import source_extras
from boxwise.metrics.matching import match
from boxwise.metrics.ordering import best_first_in_images
from boxwise.metrics.ranking import Ranking
from boxwise.pairing import pair
from boxwise.runtime.hand_made import HandMade, Method

# Each grid starts with the customary value, which therefore wins a tie.
_NMS_IOUS = (0.5, 0.6, 0.45, 0.55, 0.4, 0.65, 0.7, 0.3, 0.8, 0.9)
_SIGMAS = (0.5, 0.3, 0.2, 0.1, 0.8, 0.05)
_GRIDS: dict[Method, tuple[float, ...]] = {"nms": _NMS_IOUS, "agnostic": _NMS_IOUS, "soft": _SIGMAS}
_VOTE_IOUS = (0.75, 0.85, 0.65, 0.5, 0.92)
_MERGE_IOUS = (0.4, 0.5, 0.6, 0.7, 0.8)
_MERGE_SIGMAS = (0.1, 0.2, 0.5)
_MERGE_VOTES = (None, 0.65, 0.75, 0.85)
_WEIGHTS = (0.15, 0.3, 0.5, 0.7, 1.0)
_SEAMS = (0.01, 0.1, 0.5)
# For one source's weight against the others.
_STEPS = (0.5, 1.5)


def best_boxes(found: Detections, limit: int) -> Detections:
    """Return each image's best boxes, best first."""
    ranks = np.arange(len(found)) - found.offsets[found.image_index]
    return found.take(best_first_in_images(found)[ranks < limit])


def usual_limit(truth: Truth) -> int:
    """Return how many boxes to keep for each image: COCO's 100, or more where images hold more objects."""
    return max(100, -(-3 * int(truth.counts.max(initial=0)) // 100) * 50)


class Judge:
    """Measures AP on one truth, over the classes that the detector has."""

    def __init__(self, found: Detections, truth: Truth) -> None:
        self.truth = truth
        self.limit = usual_limit(truth)
        self.classes = np.bincount(found.labels, minlength=len(found.classes)) > 0

    def rank(self, kept: Detections) -> Ranking:
        return Ranking(kept, self.truth, match(kept, self.truth, max_boxes=self.limit))

    def ap(self, ranking: Ranking, images: np.ndarray | None = None) -> tuple[float, float]:
        """Return AP and AP50 on a mask of images; 0 if they hold no object."""
        ap, ap50 = np.nan_to_num(ranking.ap(self.classes, None if images is None else images.astype(np.int64)))
        return float(ap), float(ap50)


def join_folds(folds: np.ndarray, outputs: list[Detections], like: Detections) -> Detections:
    """Put together one output for each fold's images, in the order of all the images."""
    images = [np.flatnonzero(folds == fold)[output.image_index] for fold, output in enumerate(outputs)]
    columns = {name: np.concatenate([getattr(o, name) for o in outputs]) for name in ("boxes", "scores", "labels")}
    return Detections.from_rows(
        np.concatenate(images), images=like.images, classes=like.classes, sizes=like.sizes, **columns
    )


Family = Callable[[HandMade], bool]
FAMILIES: dict[str, Family] = {
    # With several sources, NMS may use them all, or only the best.
    "nms": lambda method: method.method == "nms" and not method.vote and FAMILIES["plain"](method),
    "pooled": lambda method: method == HandMade("nms", method.setting),
    "agnostic": lambda method: method.method == "agnostic",
    "soft": lambda method: method.method == "soft" and not method.vote and FAMILIES["plain"](method),
    "voting": lambda method: bool(method.vote) and FAMILIES["plain"](method),
    "plain": lambda method: not method.fuse and method.seam == 1,
    "seam": lambda method: method.seam < 1,
    "fusion": lambda method: bool(method.fuse),
    "any": lambda method: True,
}


class Tuner:
    """Tries the hand-made methods on paired data, and picks a family's best by AP: on all images, and for each fold.

    `found` has probabilities as scores, and is settled by `sources`. Only data with windows has the family "seam",
    and only data with several sources has "fusion".
    """

    def __init__(
        self, found: Detections, truth: Truth, groups: Groups, seed: int = 0, sources: SourceMap | None = None
    ) -> None:
        self.sources = SourceMap.fit(found, truth) if sources is None else sources
        found = self.sources.settled(found)
        self.squash = Squash.fit(found, truth)
        self.found = replace(found, scores=self.squash(found.scores), extras=source_extras(found))
        self.judge, self.groups, self.folds = Judge(found, truth), groups, groups.folds(seed)
        # For each method: its AP without each fold in turn, then on all images.
        self._aps: dict[HandMade, list[float]] = {}

    def _tried(self) -> dict[HandMade, list[float]]:
        """Tune when first asked: what the links propose is only learned from, and no hand-made method is run on it."""
        if self._aps:
            return self._aps
        voted: tuple[Method, ...] = ("nms", "soft")
        with progress("Tuning the classical methods", None):
            self.measure(HandMade(method, setting) for method, grid in _GRIDS.items() for setting in grid)
            self.measure(replace(self.best(method), vote=vote) for method in voted for vote in _VOTE_IOUS)
            # Voting pulls duplicates together, which shifts the best setting before it.
            vote = self.best("voting").vote
            self.measure(HandMade(method, setting, vote) for method in voted for setting in _GRIDS[method][:5])
            if self.sources:
                _tune_merges(self)
        return self._aps

    def measure(self, methods: Iterable[HandMade], over: HandMade | None = None) -> None:
        """Add these methods to those that `best` picks from; with `over`, only those that beat it without any fold."""
        whole, bare = Batch.of(self.found), replace(self.found, extras={})

        def aps(method: HandMade) -> list[float]:
            rows, boxes, scores, _ = method.run(whole, self.judge.limit)
            ranking = self.judge.rank(bare.take(rows, boxes=boxes, scores=scores))
            subsets = [self.folds != fold for fold in range(self.folds.max() + 1)]
            return [self.judge.ap(ranking, images)[0] for images in [*subsets, None]]

        new = [method for method in methods if method not in self._aps]
        for method, figures in zip(new, in_threads(aps, new), strict=True):
            if over is None or np.all(np.greater(figures, self._aps[over])):
                self._aps[method] = figures

    def has(self, family: str) -> bool:
        return any(map(FAMILIES[family], self._tried()))

    def for_use(self, family: str) -> HandMade:
        """Return a family's best, for detections as the user has them."""
        return replace(self.best(family), sources=self.sources, squash=self.squash)

    def best(self, family: str, without_fold: int = -1) -> HandMade:
        """Without a fold, it still uses the sources that are best on all images, as a user would not switch them."""
        methods = list(filter(FAMILIES[family], self._tried()))
        overall = max(methods, key=lambda method: self._aps[method][-1])
        alike = (method for method in methods if method.left_out == overall.left_out)
        return max(alike, key=lambda method: self._aps[method][without_fold])

    def lead(self, method: HandMade, other: HandMade) -> float:
        """Return by how much AP one of the tried methods beats another, on all images."""
        return self._tried()[method][-1] - self._tried()[other][-1]

    def held_out(self, family: str) -> Detections:
        """Return each fold's output under the method that did best on the other folds."""
        outputs = [
            self.best(family, fold).apply(self.found.take_images(np.flatnonzero(self.folds == fold)), self.judge.limit)
            for fold in range(self.folds.max() + 1)
        ]
        return join_folds(self.folds, outputs, self.found)


def tune(found: Detections, truth: Truth, family: str = "any") -> HandMade:
    """Return the hand-made method of a family with the best AP.

    The families are "nms", "agnostic", "soft", "voting" and "any"; with sources "fusion", and with windows "seam".
    """
    one_of("family", family, ("nms", "agnostic", "soft", "voting", "fusion", "seam", "any"))
    found, truth = pair(found, truth)
    tuner = Tuner(found, truth, Groups.singles(len(truth.images)))
    if not tuner.has(family):
        raise BoxwiseError(f"{found.source} lacks what {family} needs: sources for fusion, windows for seam. Add them.")
    return tuner.for_use(family)


def _tune_merges(tuner: Tuner) -> None:
    """Tune the methods that need sources or windows, one setting at a time: their grid has thousands of points."""

    def vary(family: str, name: str, values: Iterable[Any], **fixed: Any) -> None:
        best = tuner.best(family)
        tuner.measure(replace(best, **{name: value}, **fixed) for value in values)

    sources = tuner.sources.unscaled()
    pooled, count = replace(tuner.best("pooled"), sources=sources), len(sources.names)
    whole = [at for at, name in enumerate(sources.names) if name not in sources.tiled]
    alone = [tuple(float(at == source) for at in range(count)) for source in whole]
    # The IoU that suits the pooled boxes may not suit one source.
    tuner.measure(replace(pooled, setting=iou, weights=weights) for weights in alone for iou in (0.5, 0.7))
    if sources.windows and not whole:
        tuner.measure([replace(pooled, tiles=0.0)])
    vary("nms", "setting", _MERGE_IOUS)
    if tuner.best("nms") != pooled:
        vary("nms", "setting", _MERGE_SIGMAS, method="soft")
        vary("plain", "vote", _MERGE_VOTES)
    if sources.windows:
        tuner.measure(replace(pooled, seam=_SEAMS[0], tiles=weight) for weight in _WEIGHTS)
        for _ in range(2):
            vary("seam", "vote", _MERGE_VOTES)
            vary("seam", "setting", _MERGE_IOUS, method="nms")
            vary("seam", "setting", _MERGE_SIGMAS, method="soft")
            vary("seam", "seam", _SEAMS)
            vary("seam", "tiles", _WEIGHTS)
    if count:
        tuner.measure(replace(pooled, setting=0.6, fuse=iou) for iou in _MERGE_IOUS)
        for _ in range(2 - sources.windows):
            vary("fusion", "setting", _MERGE_IOUS)
            for at in range(count):
                best = tuner.best("fusion")
                stepped = (_stepped(best.weights or (1.0,) * count, at, step) for step in _STEPS)
                # So many weights would follow the noise of a rare class, unless each had to help on all parts.
                tuner.measure((replace(best, weights=weights) for weights in stepped), over=best)
            iou = tuner.best("fusion").fuse or 0
            vary("fusion", "fuse", (round(iou - 0.05, 2), round(iou + 0.05, 2)))


def _stepped(weights: tuple[float, ...], at: int, step: float) -> tuple[float, ...]:
    changed = [weight * (step if place == at else 1) for place, weight in enumerate(weights)]
    return tuple(round(weight / max(changed), 2) for weight in changed)
