"""Noticing input that is unlike what a model was fitted on, where the model would do worse than NMS."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import one_of
from boxwise._support.spelling import setting
from boxwise.data.batch import Batch
from boxwise.data.detections import Detections
from boxwise.data.origin import Origin
from boxwise.data.scales import Squash, are_probabilities
from boxwise.data.sources import sources_of
from boxwise.layout.habits import Sighting, everywhere, sightings, surplus

IF_UNLIKE = ("stop", "nms", "model")
# Normalised boxes that are not clipped reach a little past 1.
_LARGEST_SHARE = 2
# Detectors invert a box now and then. Widths read as corners invert most.
_MOST_INVERTED = 0.25
_FEWEST_IMAGES = 15


class UnlikeInput(BoxwiseError):
    """The boxes are not of the kind that the model was fitted on."""


@dataclass(frozen=True)
class Evidence:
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
    def of(cls, found: Detections, squash: Squash) -> "Evidence":
        parts = _by_source(Batch.of(found), sources_of(found).names)
        sighted = {name: sightings(part, squash) for name, part in parts.items()}
        images_of_class = np.bincount(
            np.unique(found.labels * np.int64(len(found.images)) + found.image_index) // len(found.images)
        )
        in_pixels, seen = found.boxes.max() > _LARGEST_SHARE, not np.isin(images_of_class, (1, 2)).any()
        own = found.classes.merger.detected if found.classes.merger else found.classes
        bare_ids = () if own.names else own.ids or ()
        return cls(found.origin, sighted, float(found.scores.max()), bool(in_pixels), seen, bare_ids)

    def migrated(self, saved: dict[str, Any]) -> "Evidence":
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
        if misread := self.misreading(batch.boxes, batch.sizes.max()):
            return [misread]
        if np.count_nonzero(np.diff(batch.offsets)) < _FEWEST_IMAGES:
            return []
        if self.in_pixels and batch.boxes.max() <= _LARGEST_SHARE:
            return ["its boxes are shares of the image, and the fitted ones were in pixels"]
        if squash.slope and are_probabilities(ends) and self.highest_score > 1.5:
            return [f"its scores lie from 0 to 1, and the fitted ones reached {self.highest_score:.3g}"]
        return [
            f"in the source {name}, {words}" if name else words
            for name, part in _by_source(batch, () if list(self.sightings) == [""] else sources).items()
            if name in self.sightings and (words := surplus(sightings(part, squash), self.sightings[name]))
        ]

    def misreading(self, boxes: np.ndarray, image_side: float) -> str | None:
        """Say why some boxes cannot be corners in pixels, in an image with this side, which is 0 if unknown."""
        inverted, largest = _inverted_and_largest(boxes)
        if inverted > _MOST_INVERTED and len(boxes) > 1:
            return f"{inverted:.0%} of its boxes end before they start, as widths and heights do if read as x2 and y2"
        if largest <= _LARGEST_SHARE and image_side > 8 * _LARGEST_SHARE and np.any(boxes % 1):
            return (
                f"its boxes reach only {boxes.max():.3g}, so they are shares of the image, while its size is in pixels"
            )
        return None


@kernel
def _inverted_and_largest(boxes: np.ndarray) -> tuple[float, np.float32]:
    """Return the share of inverted boxes and the largest coordinate, from 64 rows at most."""
    rows, inverted = range(0, len(boxes), len(boxes) // 64 + 1), 0
    width = height = np.float32(0)
    for row in rows:
        width, height = max(width, boxes[row, 2]), max(height, boxes[row, 3])
    for row in rows:
        # A box outside the image is inverted once its end is clipped to the border, and that is no misreading.
        right, bottom = boxes[row, 2], boxes[row, 3]
        inverted += (0 < right < min(boxes[row, 0], width)) | (0 < bottom < min(boxes[row, 1], height))
    return inverted / max(len(rows), 1), max(width, height)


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


def mismatch(subject: str, causes: list[str]) -> str:
    return f"The model was fitted on other input than {subject}: {'; '.join(causes)}."
