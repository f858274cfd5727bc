"""Bringing detections and truth to the same images, classes and units, or saying why that cannot be done."""

from dataclasses import dataclass, replace

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import one_of
from boxwise._support.text import some
from boxwise.data.conventions import in_pixels
from boxwise.data.detections import Detections, Truth
from boxwise.pairing.boxes import refuse_misread_boxes, refuse_turned_images
from boxwise.pairing.classes import ClassLookup, Votes, require_same_classes, settle_classes
from boxwise.pairing.context import context_of, context_places
from boxwise.pairing.images import (
    ImageLookup,
    refuse_shuffled_images,
    refuse_strangers,
    settle_images,
    with_detected_sizes,
    with_empty_images,
)
from boxwise.pairing.moving import moved, with_sizes
from boxwise.pairing.samples import beats_chance, share


@dataclass(frozen=True)
class Plan:
    """How one detector's output corresponds to a truth. `images.places` and `classes.places` serve any batch of it.

    Attributes:
        truth: the truth, in pixels.
        borne_out: whether the boxes' positions show that the images are matched rightly.
        fit: the share of the surest boxes that land on objects.
        doubts: what the user should be warned of.
    """

    truth: Truth
    images: ImageLookup
    classes: ClassLookup
    borne_out: bool
    fit: float
    doubts: tuple[str, ...]

    def pair(self, found: Detections) -> tuple[Detections, Truth]:
        """Pair these detections as settled, without checks or warnings."""
        where = self.images.places(found.images)
        sizes = with_sizes(self.truth, where, found.sizes).sizes
        pairing = self.classes.merge(found.classes)
        classes, labels = pairing.classes, np.array(pairing.places, np.int32)[self.truth.labels]
        found = found.respelled(classes, pairing=pairing)
        context = found.context + context_of(found, self.truth, where)
        found = moved(found, where, images=self.truth.images, sizes=sizes, context=context)
        truth = replace(self.truth, sizes=found.sizes, classes=classes, labels=labels, pairing=pairing)
        return in_pixels(found), truth

    def warn(self) -> None:
        for doubt in self.doubts:
            warn(doubt)


def pair(
    found: Detections, truth: Truth, *, extra_images: str | None = None, linking: bool = False
) -> tuple[Detections, Truth]:
    """Return both in pixels, with the same `images`, `sizes` and `classes` objects.

    The images are the truth's, in its order. The classes are the detections' own, in their order, and then those that
    only the truth has. The `pairing` of each says what was matched. Input that is already paired is returned as it is.

    Args:
        extra_images: "ignore" or "empty", for detected images that the truth lacks, where that is in doubt.
        linking: accept classes that do not match, since links between them will be learned.
    """
    if extra_images is not None:
        one_of("extra_images", extra_images, ("ignore", "empty"))
    _refuse_wrong_kinds(found, truth)
    same = found.images == truth.images and found.classes == truth.classes and np.array_equal(found.sizes, truth.sizes)
    if not same or found.normalised or truth.normalised:
        settled = plan(found, truth, extra_images=extra_images)
        settled.warn()
        found, truth = settled.pair(found)
    elif not (found.images is truth.images and found.classes is truth.classes and found.sizes is truth.sizes):
        truth = replace(truth, images=found.images, classes=found.classes, sizes=found.sizes, pairing=found.pairing)
    if not linking:
        require_same_classes(found.pairing)
    return found, truth


def plan(
    found: Detections,
    truth: Truth,
    *,
    trust_image_ids: bool = False,
    trust_class_ids: bool = False,
    extra_images: str | None = None,
) -> Plan:
    """Settle how the two correspond, from their lists and from where a sample of the boxes lies, or stop."""
    _refuse_wrong_kinds(found, truth)
    if not len(truth.images):
        raise BoxwiseError(f"{truth.source} lists no images. Give the labelled images as the truth.")
    if found.sizes.any() and not truth.sizes.all():
        truth = with_detected_sizes(truth, found)
    truth = in_pixels(truth)
    images, where, sample = settle_images(found, truth, trust_image_ids)
    objects = sample.landings()
    landed = objects >= 0
    if where.max(initial=-1) >= 0:
        refuse_turned_images(found, truth, where)
        refuse_misread_boxes(found, truth, sample, landed)
    borne_out = beats_chance(found, truth, where, landed)
    if not borne_out and not trust_image_ids:
        refuse_shuffled_images(found, truth, sample)
    named = found.images.names is not None and truth.images.names is not None
    refuse_strangers(found, truth, where, named or borne_out, extra_images is not None)
    if extra_images == "empty":
        truth = with_empty_images(truth, found, where, images)
        images = replace(images, known=truth.images)
        where = images.places(found.images)
    if found.normalised:
        in_pixels(moved(found, where, images=truth.images, sizes=with_sizes(truth, where, found.sizes).sizes))
    objects, surest = np.unique(objects[landed], return_index=True)
    votes = Votes(found.labels[sample.rows[landed][surest]], truth.labels[objects])
    classes = settle_classes(found, truth, votes, trust_class_ids)
    doubts = _image_doubts(found, truth, where, len(landed) >= 10 and not borne_out)
    return Plan(truth, images, classes, borne_out, share(landed), tuple(doubts))


def _refuse_wrong_kinds(found: object, truth: object) -> None:
    if not isinstance(found, Detections) or not isinstance(truth, Truth):
        raise BoxwiseError(
            f"Expected Detections and then Truth, but got {type(found).__name__} and {type(truth).__name__}. "
            "Check the order, and read files with read_detections and read_truth."
        )


def _image_doubts(found: Detections, truth: Truth, where: np.ndarray, astray: bool) -> list[str]:
    doubts = []
    strangers = np.flatnonzero((where < 0) & (found.counts > 0))
    if len(strangers := np.setdiff1d(strangers, context_places(found, where))):
        doubts.append(
            f"{len(strangers):,} images of {found.source} ({some(found.images.take(strangers[:5]).keys)}) "
            f"are not in {truth.source}, and are left out."
        )
    if len(found) and (undetected := len(truth.images) - np.sum(where >= 0)) > max(10, len(truth.images) / 3):
        doubts.append(
            f"{undetected:,} of the {len(truth.images):,} images in {truth.source} have no detections, "
            "so their objects count as missed. If the detector never saw them, give only the right split as truth."
        )
    if astray:
        doubts.append(
            f"The surest boxes in {found.source} lie on objects of {truth.source} no more often than by chance. "
            "Check that both are of the same images, at the same size."
        )
    return doubts
