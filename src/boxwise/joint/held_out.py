"""What the candidates of the fitted images are worth, and how well a weighting ranks them."""

from dataclasses import dataclass

import numpy as np

from boxwise._support.archive import Archive
from boxwise.data.detections import Detections, Truth
from boxwise.joint.decision import BOX, PRESENCE
from boxwise.joint.inputs import shares_of, usable_objects
from boxwise.joint.regions import Regions, best_rows, labels_among
from boxwise.metrics.matching import match
from boxwise.runtime.operating import Curve

RECALLS = 101


@dataclass(frozen=True)
class HeldOut:
    """Figures from 0 to 1, each image scored by classifiers that had not seen it.

    Attributes:
        precisions: (classes, 101) the precision of the boxes at IoU 0.5, at even recalls from 0 to 1.
        class_image_ap: (classes,) the AP of ranking the images by whether they hold the class.
    """

    precisions: np.ndarray
    class_image_ap: np.ndarray

    @classmethod
    def from_archive(cls, archive: Archive, prefix: str, classes: int) -> "HeldOut":
        curves = archive.array(f"{prefix}precisions", np.float64, classes, RECALLS)
        return cls(curves, archive.array(f"{prefix}class_image_ap", np.float64, classes))

    @property
    def class_ap50(self) -> np.ndarray:
        return self.precisions.mean(axis=1)

    @property
    def ap50(self) -> float:
        return float(self.precisions.mean())

    @property
    def image_ap(self) -> float:
        return float(self.class_image_ap.mean())


@dataclass(frozen=True)
class Answers:
    """`right` and `counted` are (images, classes, 2), for the box and for presence. `objects` is each class's count."""

    right: np.ndarray
    counted: np.ndarray
    objects: np.ndarray

    @classmethod
    def of(cls, regions: Regions, truth: Truth, classes: np.ndarray) -> "Answers":
        """Judge regions at IoU 0.5. A box on an ignored object, or an image with only those, counts neither way."""
        images, labels = np.nonzero(regions.exists)
        boxes = regions.boxes[images, labels] * np.tile(truth.sizes, 2)[images]
        shared = {"images": truth.images, "classes": truth.classes}
        found = Detections.from_rows(images, boxes=boxes, labels=classes[labels], scores=np.ones(len(boxes)), **shared)
        matches = match(found, truth)
        right, counted = np.zeros((2, *regions.exists.shape, 2), bool)
        right[images, labels, BOX], counted[images, labels, BOX] = matches.hits & 1, ~matches.ignored & 1
        right[..., PRESENCE], counted[..., PRESENCE] = presence_in(truth, labels_among(truth, classes), len(classes))
        return cls(right, counted, np.bincount(truth.labels[~truth.ignored], minlength=len(truth.classes))[classes])

    def measure(self, scores: np.ndarray) -> HeldOut:
        """Rank by (images, classes, 2) scores."""
        boxes = precisions(scores[..., BOX], self.right[..., BOX], self.counted[..., BOX], self.objects)
        return HeldOut(boxes, image_ap(scores[..., PRESENCE], self.right[..., PRESENCE], self.counted[..., PRESENCE]))


def presence_in(truth: Truth, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (images, classes) whether each image holds each class, and whether that is beyond doubt."""
    held = np.zeros((2, len(truth.images), classes + 1), bool)
    held[truth.ignored.astype(int), truth.image_index, labels.clip(max=classes)] = True
    sure, doubtful = held[:, :, :classes]
    return sure, sure | ~doubtful


def precisions(scores: np.ndarray, right: np.ndarray, counted: np.ndarray, objects: np.ndarray) -> np.ndarray:
    columns = zip(scores.T, right.T, counted.T, objects, strict=True)
    return np.array([Curve.of(s[use], hit[use], count).interpolated(RECALLS)[1] for s, hit, use, count in columns])


def image_ap(scores: np.ndarray, present: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return precisions(scores, present, counted, present.sum(axis=0)).mean(axis=1)


def true_regions(regions: Regions, truth: Truth, classes: np.ndarray) -> Regions:
    """Put each class's largest object in place of its candidate, wherever the image has one."""
    shares, labels = shares_of(truth), np.where(usable_objects(truth), labels_among(truth, classes), len(classes))
    rows = best_rows(truth.image_index, labels, truth.areas, regions.exists.shape)
    held = rows >= 0
    return Regions(np.where(held[..., None], shares[rows], regions.boxes), regions.scores, regions.exists | held)
