"""Bringing image files, truth and a detector's candidates together."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath
from boxwise._support.settings import setting
from boxwise._support.text import some
from boxwise.data.classes import ClassMap
from boxwise.data.conventions import Boxes, in_pixels
from boxwise.data.detections import BoxSet, Catalog, Detections, Truth
from boxwise.formats import find_images, read_detections, read_pair, read_truth
from boxwise.formats.images import image_sizes
from boxwise.formats.reference import files_of
from boxwise.pairing import pair
from boxwise.pairing.images import usual_lookup
from boxwise.pairing.moving import with_sizes
from boxwise.training.fit_input import labelled_positions

# Every class has a kernel and learns a weight for every other, so the cost grows with the square of this.
MAX_CLASSES = 100
# The words of all fitted images stay in memory, about 16 KB each.
MIN_IMAGES, MAX_IMAGES = 6, 100_000


def labelled_images(
    images: AnyPath, truth: Any, candidates: Any, split: str | None, empty_images: str | None = None
) -> tuple[list[Path], Truth, Any]:
    """Return the truth's image files, the truth in pixels with every size known, and the candidates paired with it."""
    found = None
    if candidates is None:
        truth = truth if isinstance(truth, Truth) else read_truth(truth, split=split, images=images)
    elif isinstance(truth, Truth) and isinstance(candidates, Detections):
        found = candidates
    else:
        found, truth = read_pair(candidates, truth, split=split, images=images)
    if not MIN_IMAGES <= len(truth.images) <= MAX_IMAGES:
        raise BoxwiseError(
            f"{truth.source} has {len(truth.images):,} images. Give from {MIN_IMAGES} to {MAX_IMAGES:,}."
        )
    files = files_of(truth.images, images, truth.source, split)
    truth = _measured(truth, files)
    if found is not None:
        found, truth = pair(found, truth)
    if len(kept := labelled_positions(found, truth, empty_images)) < len(files):
        return labelled_images(
            images, truth.take_images(kept), None if found is None else found.take_images(kept), split
        )
    return files, truth, found


def learnable_classes(truth: Truth, found: Detections | None) -> np.ndarray:
    """Return the positions of the classes that have objects and, given a detector, candidates."""
    labelled = np.unique(truth.labels[usable_objects(truth)])
    classes = labelled if found is None else np.intersect1d(labelled, found.labels)
    if not len(classes):
        among = "" if found is None else f" of a class that {found.source} has"
        raise BoxwiseError(f"{truth.source} has no object{among} inside its images. Give labelled images.")
    if len(classes) > MAX_CLASSES:
        raise BoxwiseError(
            f"{truth.source} has {len(classes):,} classes to learn; the joint detector's limit is {MAX_CLASSES}. "
            "Merge or drop some, or use boxwise fit."
        )
    if found is not None and len(lacking := np.setdiff1d(labelled, classes)):
        warn(f"{found.source} has no box of {some(truth.classes.take(lacking).keys)}, so the model leaves those out.")
    return classes


def shares_of(boxes: BoxSet) -> np.ndarray:
    """Return each box as shares of its image's size, cut to the image."""
    return (boxes.boxes / np.tile(boxes.sizes, 2)[boxes.image_index]).clip(0, 1)


def usable_objects(truth: Truth) -> np.ndarray:
    shares = shares_of(truth)
    return ~truth.ignored & (shares[:, 2:] - shares[:, :2] > 1e-6).all(axis=1)


def listed_images(images: Any, split: str | None) -> tuple[Catalog, list[Path]]:
    """Return the names and files of a folder, a data set or one image, or of a list of files."""
    if isinstance(images, str | os.PathLike):
        return find_images(images, split)
    if not isinstance(images, list | tuple) or not images or not all(isinstance(f, str | os.PathLike) for f in images):
        raise BoxwiseError("The joint detector reads image files. Give a folder, one file or a list of files.")
    return Catalog(names=tuple(map(os.fspath, images))), list(map(Path, images))


def candidates_for(
    candidates: Any, images: Catalog, files: list[Path], classes: Catalog
) -> tuple[Detections, np.ndarray, np.ndarray]:
    """Return the candidates of these images, and each box's position in `images` and in `classes`, or past its end."""
    found = candidates if isinstance(candidates, Detections) else read_detections(candidates)
    where = usual_lookup(found.images, images, found.source, "the images given").places(found.images)
    if len(found) and where.max() < 0:
        raise BoxwiseError(
            f"No image of {found.source} ({some(found.images.keys)}) is among those given ({some(images.keys)}). "
            f"Name them alike or, for ids without names, read them with {setting('images')} and their COCO file."
        )
    if (bare := len(images) - np.count_nonzero(where >= 0)) > max(10, len(images) / 3):
        warn(f"{bare:,} of the {len(images):,} images are not in {found.source}, so they get no boxes.")
    found, where = found.take_images(np.flatnonzero(where >= 0)), where[where >= 0]
    found = _measured(found, [files[at] for at in where])
    labels = ClassMap(classes).of_boxes(found)[found.labels]
    if len(unknown := np.unique(found.labels[labels >= len(classes)])):
        names = some(found.classes.take(unknown).keys)
        if labels.min() >= len(classes):
            raise BoxwiseError(
                f"The model has none of the classes of {found.source} ({names}); it has {some(classes.keys)}. "
                f"Give the same detector's boxes as for the fit, read with the same {setting('class_names')} or "
                f"{setting('class_map')}."
            )
        warn(f"The model was not fitted on {names}, so those boxes of {found.source} are left out.")
    return found, where[found.image_index], labels


def _measured(boxes: Boxes, files: list[Path]) -> Boxes:
    """Fill in unknown sizes. A stated size may be that of a scaled copy, since boxes are used as shares of it."""
    sizes = image_sizes(files)
    boxes = in_pixels(with_sizes(boxes, np.arange(len(files)), sizes))
    stretch = boxes.sizes / sizes
    slack = 0.01 + 2 / np.minimum(sizes, boxes.sizes).min(axis=1)
    if len(odd := np.flatnonzero((abs(np.log(stretch[:, 0] / stretch[:, 1])) > slack) & (boxes.counts > 0))):
        (width, height), (real_width, real_height) = boxes.sizes[odd[0]], sizes[odd[0]]
        if (width, height) == (real_height, real_width):
            raise BoxwiseError(
                f"{boxes.source} gives {files[odd[0]]} as {width:g}×{height:g}, but upright its sides are swapped: "
                "the boxes probably ignore its EXIF rotation. Remove the image's rotation tag, or turn the boxes."
            )
        warn(
            f"{boxes.source} gives {len(odd):,} images in another shape than their files, such as {files[odd[0]]} as "
            f"{width:g}×{height:g}. The boxes are stretched to fit."
        )
    return boxes
