"""Noticing input that is unlike what a model was fitted on, where the model would do worse than NMS.

A detector shows in its habit: how many boxes it puts on an object. Scores and sizes follow what the images hold, so
each object is compared only with fitted ones that are like it in both. Only more boxes count. A cut or NMS takes boxes
away, and the model is trained for that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import one_of, setting
from boxwise._support.text import some
from boxwise.data.arrays import as_labels
from boxwise.data.batch import Batch
from boxwise.data.detections import Catalog, Detections, offsets_of
from boxwise.data.origin import WHOLE, Origin
from boxwise.data.scales import Squash, are_probabilities
from boxwise.data.sources import EVERYWHERE, sources_of
from boxwise.ops.geometry import iou
from boxwise.ops.suppress import nms_images, one_iou
from boxwise.runtime.intake import INVERTED, LARGEST_UNCLIPPED, misreading

IF_UNLIKE = ("stop", "nms", "model")
_FEWEST_IMAGES = 15
# After the first images it takes one now and then, which costs little and finds other objects in a video.
_IMAGES_WATCHED, _IMAGES_BETWEEN = 40, 125
# One object: its best box's score, that box's side as a share of the image's, and how many boxes it has.
Sighting = tuple[float, float, int]
_IMAGES, _OBJECTS_PER_IMAGE, _MOST_OBJECTS, _FEWEST_OBJECTS = 200, 6, 600, 40
_SAME_OBJECT_IOU, _LOWEST_SCORE = 0.5, 0.05
# Objects are alike within this difference of scores, or of the logs of their sides.
_LIKE_SCORE, _LIKE_SIDE, _ALIKE = 0.25, 2 / 3, 8
# A detector's own classes, sizes and scenes stay under 1.5 times the fitted count; detectors that do harm reach 2.
_MOST_RATIO = 1.7


class UnlikeInput(BoxwiseError):
    """The boxes are not of the kind that the model was fitted on."""


@dataclass(frozen=True)
class Fingerprint:
    """What the fitted boxes looked like.

    Attributes:
        sightings: a sample of the objects, by source, or under "" for all. Empty where no boxes were seen.
        highest_score: on the detector's own scale.
        in_pixels: the boxes were no shares of the image.
        all_classes_seen: no class was so rare as to suggest that the detector has others still.
        bare_ids: the detections' class ids, if they had no names.
    """

    origin: Origin = field(default_factory=Origin)
    sightings: dict[str, list[Sighting]] = field(default_factory=dict)
    highest_score: float = 1.0
    in_pixels: bool = False
    all_classes_seen: bool = False
    bare_ids: tuple[int, ...] = ()

    @classmethod
    def of(cls, found: Detections, squash: Squash) -> "Fingerprint":
        parts = _by_source(Batch.of(found), sources_of(found).names)
        sighted = {name: sightings(part, squash) for name, part in parts.items()}
        images_of_class = np.bincount(
            np.unique(found.labels * np.int64(len(found.images)) + found.image_index) // len(found.images)
        )
        in_pixels, seen = found.boxes.max() > LARGEST_UNCLIPPED, not np.isin(images_of_class, (1, 2)).any()
        own = found.pairing.detected if found.pairing else found.classes
        bare_ids = () if own.names else own.ids or ()
        return cls(found.origin, sighted, float(found.scores.max()), bool(in_pixels), seen, bare_ids)

    def migrated(self, saved: dict[str, Any]) -> "Fingerprint":
        """Take up the habits in a header of format 2: for each source, a mean count of duplicates on an object."""
        habits = msgspec.convert(saved.get("habits", {}), dict[str, list[dict[str, float]]])
        return replace(
            self,
            sightings=self.sightings
            | {name: everywhere(1 + own[0]["duplicates"]) for name, own in habits.items() if own},
        )

    def causes(self, found: Detections, squash: Squash) -> list[str]:
        """Say what shows that some detections are of another detector, or are given in another way."""
        causes = found.origin.differences(self.origin)
        return causes or self.causes_in(Batch.of(found), sources_of(found).names, squash)

    def causes_in(self, batch: Batch, sources: Sequence[str], squash: Squash) -> list[str]:
        """Say what the boxes alone show. `sources` are the names of the batch's."""
        if not len(batch.scores):
            return []
        lowest, highest = ends = np.array([batch.scores.min(), batch.scores.max()])
        if not squash.slope and not are_probabilities(ends):
            return [f"it has scores from {lowest:g} to {highest:g}, and the fitted ones lay from 0 to 1"]
        if misread := how_misread(batch.boxes, batch.sizes.max()):
            return [misread]
        if np.count_nonzero(np.diff(batch.offsets)) < _FEWEST_IMAGES:
            return []
        if self.in_pixels and batch.boxes.max() <= LARGEST_UNCLIPPED:
            return ["its boxes are shares of the image, and the fitted ones were in pixels"]
        if squash.slope and are_probabilities(ends) and self.highest_score > 1.5:
            return [f"its scores lie from 0 to 1, and the fitted ones reached {self.highest_score:.3g}"]
        return [
            f"in the source {name}, {words}" if name else words
            for name, part in _by_source(batch, () if list(self.sightings) == [""] else sources).items()
            if name in self.sightings and (words := surplus(sightings(part, squash), self.sightings[name]))
        ]


def how_misread(boxes: np.ndarray, image_side: np.float32) -> str | None:
    """Say why some boxes cannot be corners in pixels, in an image with this side, which is 0 if unknown."""
    error, inverted = misreading(boxes, image_side)
    if error == INVERTED:
        return f"{inverted:.0%} of its boxes end before they start, as widths and heights do if read as x2 and y2"
    if error:
        return f"its boxes reach only {boxes.max():.3g}, so they are shares of the image, while its size is in pixels"
    return None


def _by_source(batch: Batch, names: Sequence[str]) -> dict[str, Batch]:
    return {name: batch.take(np.flatnonzero(batch.sources == at)) for at, name in enumerate(names)} or {"": batch}


def falls_back(subject: str, causes: list[str], if_unlike: str) -> bool:
    """Act on what was noticed: stop, or say whether the tuned NMS is to stand in for the model."""
    if one_of("if_unlike", if_unlike, IF_UNLIKE) == "model" or not causes:
        return False
    if if_unlike == "stop":
        raise UnlikeInput(
            f"{mismatch(subject, causes)} Fit a model on such boxes, or give {setting('if_unlike', 'nms')} "
            f"for the tuned NMS, or {setting('if_unlike', 'model')} to use the model all the same."
        )
    warn(f"{mismatch(subject, causes)} The tuned NMS stands in for the model, and scores are the detector's own.")
    return True


def none_known(given: Catalog, known: Catalog) -> str:
    return f"its classes ({some(given.keys)}) are none of the model's ({some(known.keys)})"


def mismatch(subject: str, causes: list[str]) -> str:
    return f"The model was fitted on other input than {subject}: {'; '.join(causes)}."


class Watch:
    """Judges images a few dozen at a time, until it has warned once. Threads may share one."""

    def __init__(self, fingerprint: Fingerprint, squash: Squash) -> None:
        self._fingerprint, self._squash = fingerprint, squash
        self._seen: list[tuple[np.ndarray, ...]] = []
        self._rest, self._pause = 0 if fingerprint.sightings else math.inf, 0

    def is_due(self) -> bool:
        """Count one image, and say whether `see` wants it."""
        self._rest -= 1
        return self._rest < 0

    def see(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        labels: np.ndarray,
        sources: np.ndarray | None,
        windows: np.ndarray | None,
    ) -> None:
        """Note one image. `sources` are names."""
        seen, count = self._seen, len(scores)
        if not count:
            return
        sources = np.broadcast_to(WHOLE, count) if sources is None else np.array(sources)
        windows = np.broadcast_to(EVERYWHERE, (count, 4)) if windows is None else np.array(windows)
        # Copies, since callers reuse their arrays.
        seen.append((np.array(boxes), np.array(scores), np.array(labels), sources, windows))
        self._rest = max(self._rest, self._pause)
        if len(seen) < _IMAGES_WATCHED or seen is not self._seen:
            return
        self._seen, self._pause, seen = [], _IMAGES_BETWEEN, seen[:_IMAGES_WATCHED]
        boxes, scores, labels, sources, windows = map(np.concatenate, zip(*seen, strict=True))
        names, index = np.unique(sources, return_inverse=True)
        offsets, sizes = offsets_of(np.array([len(image[0]) for image in seen])), np.zeros((len(seen), 2), "f4")
        batch = Batch(boxes.astype("f4"), scores.astype("f4"), as_labels(labels), offsets, sizes, None, index, windows)
        if causes := self._fingerprint.causes_in(batch, names.tolist(), self._squash):
            self._rest = math.inf
            warn(f"{mismatch('that of many calls', causes)} The model may do worse than NMS: fit one on such boxes.")


def sightings(batch: Batch, squash: Squash) -> list[Sighting]:
    """Describe the surest objects of a sample of the images. An object's boxes have at least half its score."""
    counts = np.diff(batch.offsets)
    if not len(held := np.flatnonzero(counts)):
        return []
    sampled = np.zeros(len(counts), bool)
    sampled[held[:: -(-len(held) // _IMAGES)]] = True
    batch = batch.take(np.flatnonzero(sampled.repeat(counts)))
    batch = batch._replace(scores=squash(batch.scores), offsets=np.unique(batch.offsets))
    boxes, scores, labels, offsets = batch[:4]
    best = nms_images(boxes, scores, np.zeros_like(labels), offsets, one_iou(_SAME_OBJECT_IOU), _OBJECTS_PER_IMAGE)
    # A weaker object may have lost some of its boxes to the cut.
    best = best[scores[best] >= max(_LOWEST_SCORE, 2 * scores.min())]
    images, objects = np.searchsorted(offsets, best, "right") - 1, batch.take(best)
    # An object that stays for many frames is still one object.
    repeated = _on_same_object(objects, np.arange(len(best)), np.maximum(images - 1, 0))[0]
    fresh = np.setdiff1d(np.arange(len(best)), repeated[images[repeated] > 0])
    fresh = fresh[:: len(fresh) // _MOST_OBJECTS + 1]
    best, images = best[fresh], images[fresh]
    owners, others = _on_same_object(batch, best, images)
    counted = scores[others] >= scores[best[owners]] / 2
    if batch.windows is not None:
        counted &= np.all(batch.windows[others] == batch.windows[best[owners]], axis=1)
    # Sizes may be unknown, and an image's boxes reach nearly as far as it does.
    reach = np.maximum.reduceat(boxes.max(axis=1), offsets[:-1]).clip(1e-6)[images]
    sides = np.sqrt((boxes[best, 2:] - boxes[best, :2]).clip(0).prod(axis=1)) / reach
    columns = scores[best].astype(float).round(3), sides.astype(float).clip(1e-4, 1).round(4)
    box_counts = np.bincount(owners[counted], minlength=len(best)).clip(1)
    return list(zip(*(column.tolist() for column in (*columns, box_counts)), strict=True))


def everywhere(count: float) -> list[Sighting]:
    """Return the sightings of a detector that puts so many boxes on an object of any score and size."""
    sides = np.geomspace(0.005, 1, 20).round(4).tolist()
    return [(tenths / 10, side, round(count)) for tenths in range(11) for side in sides]


def surplus(seen: Sequence[Sighting], fitted: Sequence[Sighting]) -> str | None:
    """Say how many more boxes these objects have than fitted ones like them, if more than one detector's would."""
    if len(seen) < _FEWEST_OBJECTS or len(fitted) < _FEWEST_OBJECTS:
        return None
    (scores, sides, counts), (fitted_scores, fitted_sides, fitted_counts) = np.array(seen).T, np.array(fitted).T
    distances = np.hypot(
        (scores[:, None] - fitted_scores) / _LIKE_SCORE, np.log(sides[:, None] / fitted_sides) / _LIKE_SIDE
    )
    comparable = np.count_nonzero(distances < 1, axis=1) >= _ALIKE
    if np.count_nonzero(comparable) < _FEWEST_OBJECTS:
        return None
    alike = np.argpartition(distances[comparable], _ALIKE)[:, :_ALIKE]
    ours, theirs = (np.exp(np.log(each).mean()) for each in (counts[comparable], fitted_counts[alike]))
    if ours <= _MOST_RATIO * theirs:
        return None
    return f"it has {ours:.1f} boxes on an object, where the fitted one had {theirs:.1f} at the same score and size"


def _on_same_object(batch: Batch, rows: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each row with the boxes of its class that cover it in its one of `images`: places in `rows`, and rows."""
    counts = np.diff(batch.offsets)[images]
    owners = np.repeat(np.arange(len(rows)), counts)
    others = np.arange(len(owners)) + (batch.offsets[images] - np.cumsum(counts) + counts)[owners]
    same_class = batch.labels[others] == batch.labels[rows][owners]
    owners, others = owners[same_class], others[same_class]
    covering = iou(tuple(batch.boxes[rows[owners]].T), tuple(batch.boxes[others].T)) > _SAME_OBJECT_IOU
    return owners[covering], others[covering]
