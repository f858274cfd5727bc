"""From image files to one `Detections`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from boxwise import formats
from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.progress import progress
from boxwise.adapters.raw import RawBoxes
from boxwise.data.detections import Catalog, Detections, offsets_of
from boxwise.formats.images import open_image

Images = AnyPath | Sequence[AnyPath]


def image_files(images: Images, split: str | None) -> tuple[Catalog, list[Path]]:
    """Return the images' names and paths. Files in a list are named from the folder that they share."""
    if isinstance(images, str | os.PathLike):
        return formats.find_images(images, split=split)
    paths = [Path(os.path.abspath(image)) for image in images]
    if not paths or len(set(paths)) < len(paths):
        raise BoxwiseError("The list of images is empty or names a file twice. Give each image once.")
    shared = os.path.commonpath([path.parent for path in paths])
    return Catalog(names=tuple(path.relative_to(shared).as_posix() for path in paths)), paths


def collect(find: Callable[[np.ndarray], RawBoxes], images: Images, split: str | None, classes: Catalog) -> Detections:
    """Call `find` on each image, as upright RGB."""
    catalog, paths = image_files(images, split)
    results = []
    with progress("Detecting", len(paths)) as advance:
        for image in map(open_image, paths):
            results.append(find(image))
            advance(1)
    return collected(results, catalog, classes, "the detector's boxes")


def collected(found: Sequence[RawBoxes], images: Catalog, classes: Catalog, source: str) -> Detections:
    """Join each image's boxes. An empty `classes` stands for the ids that occur."""
    boxes, scores, labels = map(np.concatenate, zip(*(raw[:3] for raw in found), strict=True))
    if not len(classes):
        classes, labels = Catalog.of(labels)
    return Detections(
        boxes=boxes,
        scores=scores,
        labels=labels,
        offsets=offsets_of(np.array([len(raw.scores) for raw in found])),
        images=images,
        classes=classes,
        sizes=np.array([raw.size for raw in found]),
        source=source,
    )
