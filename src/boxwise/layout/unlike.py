"""Noticing input that is unlike what a model was fitted on, where the model would do worse than NMS."""

from dataclasses import dataclass, field

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import one_of
from boxwise._support.spelling import setting
from boxwise.data.detections import Catalog, Detections, offsets_of
from boxwise.data.origin import Origin
from boxwise.data.scales import Squash
from boxwise.data.sources import sources_of
from boxwise.layout.habits import Habits, habits_of

IF_UNLIKE = ("stop", "nms", "model")
# Normalised boxes that are not clipped reach a little past 1.
_LARGEST_SHARE = 2
# Detectors invert a box now and then. Widths read as corners invert most.
_MOST_INVERTED = 0.25
_FEWEST_IMAGES, _IMAGES_WATCHED, _CALLS_BETWEEN_WATCHES = 15, 40, 5000
# A few images, often of one scene, stray further than a data set does.
_MANY_IMAGES, _TOLERANCE_OF_FEW = 100, 1.25
# Margins have no upper end, and their best differ much between classes.
_TOLERANCE_OF_MARGINS = 1.6


class UnlikeInput(BoxwiseError):
    """The boxes are not of the kind that the model was fitted on."""


@dataclass(frozen=True)
class Evidence:
    """What the fitted boxes looked like.

    Attributes:
        habits: by source, or under "" for all.
        highest_score: on the detector's own scale.
        in_pixels: the boxes were no shares of the image.
        all_classes_seen: no class was so rare as to suggest that the detector has others still.
    """

    origin: Origin = field(default_factory=Origin)
    habits: dict[str, list[Habits]] = field(default_factory=dict)
    highest_score: float = 1.0
    in_pixels: bool = False
    all_classes_seen: bool = False

    @classmethod
    def of(cls, found: Detections, squash: Squash) -> "Evidence":
        habits = {name: habits_of(part, squash) for name, part in _by_source(found).items()}
        images_of_class = np.bincount(
            np.unique(found.labels * np.int64(len(found.images)) + found.image_index) // len(found.images)
        )
        in_pixels, seen = found.boxes.max() > _LARGEST_SHARE, not np.isin(images_of_class, (1, 2)).any()
        return cls(found.origin, habits, float(found.scores.max()), bool(in_pixels), seen)

    def causes(self, found: Detections, squash: Squash) -> list[str]:
        """Say what shows that some detections are of another detector, or are given in another way."""
        causes = found.origin.differences(self.origin)
        if len(found) and not squash.slope and not 0 <= found.scores.min() <= found.scores.max() <= 1:
            lowest, highest = found.scores.min(), found.scores.max()
            return [f"it has scores from {lowest:g} to {highest:g}, and the fitted ones lay from 0 to 1"]
        if not len(found) or not self.habits:
            return causes
        if misread := self.misreading(found.boxes, found.sizes.max()):
            return [misread]
        if np.count_nonzero(found.counts) < _FEWEST_IMAGES:
            return causes
        if self.in_pixels and found.boxes.max() <= _LARGEST_SHARE:
            return ["its boxes are shares of the image, and the fitted ones were in pixels"]
        if squash.slope and 0 <= found.scores.min() <= found.scores.max() <= 1 < self.highest_score / 1.5:
            return [*causes, f"its scores lie from 0 to 1, and the fitted ones reached {self.highest_score:.3g}"]
        tolerance = 1 if len(found.images) >= _MANY_IMAGES else _TOLERANCE_OF_FEW
        tolerance *= _TOLERANCE_OF_MARGINS if squash.slope else 1
        for name, part in _by_source(found).items():
            fitted = {habits.floor: habits for habits in self.habits.get(name, [])}
            for habits in habits_of(part, squash, tuple(fitted))[:1]:
                differences = habits.differences(fitted[habits.floor], tolerance)
                causes += [f"in the source {name}, {words}" if name else words for words in differences]
        return causes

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


def _by_source(found: Detections) -> dict[str, Detections]:
    names, index = sources_of(found)
    return {"": found} if index is None else {name: found.take(index == at) for at, name in enumerate(names)}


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


class Watch:
    """Judges single images a few dozen at a time, now and then, until it finds a mismatch. Threads may share one.

    Attributes:
        rest: how many more images to let pass. Whoever has an image lowers it, and calls `see` if it is then negative.
    """

    def __init__(self, evidence: Evidence, squash: Squash) -> None:
        self._evidence, self._squash = evidence, squash
        self._seen: list[tuple[np.ndarray, ...]] = []
        self.rest = 0.0 if list(evidence.habits) == [""] else np.inf

    def see(self, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> list[str]:
        """Note one image, and return the causes of a mismatch, at most once."""
        seen = self._seen
        if len(scores):
            # Copies, since callers reuse their arrays.
            seen.append((boxes.copy(), scores.copy(), labels.copy()))
        if len(seen) < _IMAGES_WATCHED or seen is not self._seen:
            return []
        self._seen, self.rest = [], _CALLS_BETWEEN_WATCHES
        seen = seen[:_IMAGES_WATCHED]
        boxes, scores, labels = map(np.concatenate, zip(*seen, strict=True))
        (classes, labels), counts = Catalog.of(labels), np.array([len(image[0]) for image in seen])
        images = Catalog(tuple(range(len(seen))))
        found = Detections(
            boxes=boxes, scores=scores, labels=labels, offsets=offsets_of(counts), images=images, classes=classes
        )
        if causes := self._evidence.causes(found, self._squash):
            self.rest = np.inf
        return causes
