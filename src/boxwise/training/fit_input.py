"""The images that a model is fitted on: paired, all labelled, and not too many."""

from dataclasses import replace
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.progress import remark
from boxwise._support.settings import either, one_of, setting
from boxwise._support.text import some
from boxwise.data.conventions import in_pixels
from boxwise.data.detections import Detections, Truth
from boxwise.data.scales import are_probabilities
from boxwise.metrics.matching import best_overlap
from boxwise.pairing import pair
from boxwise.runtime.video.footage import is_video

# More than this adds time and memory, and no accuracy.
MAX_FIT_BOXES = 5_000_000
# A box that overlaps an object less than this is no box of that object, however badly drawn.
_ON_OBJECT_IOU = 0.3
# Only a class whose sure boxes are mostly right can speak against the labels.
_RELIABLE = 0.85
# Of the empty images, the share that must seem to hold objects. Lookalikes in true background stay below it.
_SHARE_OF_EMPTY = 0.3
# Fewer unlabelled images than this, for each labelled one, lower the scores too little to matter.
_SHARE_OF_LABELLED = 0.1


def fit_input(found: Detections, truth: Truth, empty_images: str | None, seed: int) -> tuple[Detections, Truth]:
    found, truth = pair(found, truth, linking=True)
    images = labelled_positions(found, truth, empty_images)
    if found.counts[images].sum() > MAX_FIT_BOXES:
        order = np.random.default_rng(seed).permutation(images)
        images = np.sort(order[: max(2, int(np.searchsorted(found.counts[order].cumsum(), MAX_FIT_BOXES)))])
        remark(f"Fitting on a sample of {len(images):,} of the {len(order):,} images, {MAX_FIT_BOXES:,} boxes at most.")
    if len(images) < len(truth.images):
        others = np.setdiff1d(np.arange(len(truth.images)), images)
        if is_video(found):
            found = replace(found, context=(*found.context, replace(found.take_images(others), context=())))
        found, truth = pair(found.take_images(images), truth.take_images(images), linking=True)
    return found, truth


def unlabelled_input(found: Detections) -> tuple[Detections, Truth]:
    """Return the detections in pixels, and a truth without objects. They need classes, but no boxes."""
    if not isinstance(found, Detections):
        raise BoxwiseError(f"Expected Detections, but got {type(found).__name__}. Read files with read_detections.")
    if not len(found.classes):
        how = either("Give some boxes, or its classes", "Give --class-names, or a file of its boxes")
        raise BoxwiseError(f"The classes of {found.source} are not known. {how}.")
    found, nothing = in_pixels(found), np.empty(0)
    if not are_probabilities(found.scores):
        raise BoxwiseError(
            f"{found.source} has scores outside 0 to 1, and only labels can show what they mean. "
            "Give labelled images too, or turn the scores into probabilities."
        )
    shared: dict[str, Any] = {"images": found.images, "classes": found.classes, "sizes": found.sizes}
    return found, Truth(boxes=nothing, labels=nothing, offsets=0 * found.offsets, **shared)


def refuse_too_little(found: Detections, truth: Truth) -> None:
    objects = np.isin(truth.labels[~truth.ignored], found.labels).sum()
    if not objects or len(truth.images) < 2:
        raise BoxwiseError(
            f"There is too little to learn from: {len(truth.images)} images, {len(found)} boxes in {found.source}, "
            f"and {objects} objects of their classes in {truth.source}. Give more labelled images with detections."
        )


def labelled_positions(found: Detections | None, truth: Truth, empty_images: str | None) -> np.ndarray:
    """Return the paired images that count as labelled. Unless told, stop if those without objects seem not to be."""
    if empty_images is None:
        if found is not None and 0 < np.count_nonzero(truth.counts) < len(truth.images):
            _refuse_unlabelled(found, truth)
    elif one_of("empty_images", empty_images, ("unlabelled", "background")) == "unlabelled":
        return np.flatnonzero(truth.counts)
    return np.arange(len(truth.images))


def _refuse_unlabelled(found: Detections, truth: Truth) -> None:
    """Compare how often sure boxes lie on the empty images with how often they are false on the labelled ones."""
    empty, images = truth.counts == 0, found.image_index
    hits = best_overlap(found, truth, any_class=True)[1] >= _ON_OBJECT_IOU
    best_hits = np.full(len(empty), -np.inf)
    np.maximum.at(best_hits, images[hits], found.scores[hits])
    if not hits.any():
        return
    sure_score = np.median(best_hits[np.isfinite(best_hits)])
    sure = found.scores >= sure_score
    # A stock detector rightly finds things that the user does not label.
    tried, right = (
        np.bincount(found.labels[sure & rows], minlength=len(found.classes)) for rows in (~empty[images], hits)
    )
    sure &= (right > _RELIABLE * tried)[found.labels]
    with_sure, with_false = (np.bincount(images[rows], minlength=len(empty)) > 0 for rows in (sure, sure & ~hits))
    on_labelled, false_on_labelled = with_sure[~empty].mean(), with_false[~empty].mean()
    suspects, count = np.flatnonzero(with_sure & empty), int(empty.sum())
    # In crowds most labelled images have a false box, which says little of empty ones.
    by_chance = min(false_on_labelled, on_labelled / 3) * count
    unlabelled = (len(suspects) - by_chance) / max(on_labelled - by_chance / count, 1e-9)
    clear = on_labelled > _SHARE_OF_LABELLED and len(suspects) - by_chance > 3 * np.sqrt(by_chance + 1)
    if clear and unlabelled > max(_SHARE_OF_EMPTY * count, _SHARE_OF_LABELLED * (len(empty) - count)):
        raise BoxwiseError(
            f"{count:,} of the {len(empty):,} images in {truth.source} have no objects, yet seem to hold some: "
            f"{len(suspects) / count:.0%} of them ({some(truth.images.take(suspects[:5]).keys)}) have a box that "
            f"scores {sure_score:.2g} or more. So do {on_labelled:.0%} of the labelled images, where "
            f"{hits[sure & ~empty[images]].mean():.0%} of such boxes lie on an object. "
            f"Give {setting('empty_images', 'unlabelled')} to leave them out, if they are not labelled yet, or "
            f"{setting('empty_images', 'background')} if they truly hold nothing."
        )
