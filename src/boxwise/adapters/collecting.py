"""From image files to one `Detections`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from threading import Semaphore
from typing import Any

import numpy as np

from boxwise import formats
from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.progress import progress
from boxwise._support.threads import in_threads, thread_count
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.pictures import Pictures
from boxwise.adapters.raw import RawBoxes
from boxwise.data.classes import ClassMap
from boxwise.data.detections import Catalog, Detections, offsets_of
from boxwise.data.sources import EVERYWHERE, SOURCE, source_column, window_columns
from boxwise.formats.images import image_sizes, open_image

Images = AnyPath | Sequence[AnyPath]

# An image to a core beats all cores on one image, but each image in flight holds the network's activations.
MOST_IMAGES_AT_ONCE = 8
# Decoding takes about ten bytes a pixel.
_MOST_PIXELS_AT_ONCE = 100_000_000


def image_files(images: Images, split: str | None) -> tuple[Catalog, list[Path]]:
    """Return the images' names and paths. Files in a list are named from the folder that they share."""
    if isinstance(images, str | os.PathLike):
        return formats.find_images(images, split=split)
    paths = [Path(os.path.abspath(image)) for image in images]
    if not paths or len(set(paths)) < len(paths):
        raise BoxwiseError("The list of images is empty or names a file twice. Give each image once.")
    shared = os.path.commonpath([path.parent for path in paths])
    return Catalog(names=tuple(path.relative_to(shared).as_posix() for path in paths)), paths


def collect(
    finder: BoxFinder,
    images: Images,
    split: str | None,
    choose: Chooser | None = None,
    pictures: Pictures | None = None,
) -> Detections:
    """Run a detector on each image, as upright RGB, and pass its boxes through a model if there is one."""
    catalog, paths = image_files(images, split)
    turn = Semaphore(at_once := images_at_once(paths))

    def run(first: int) -> list[RawBoxes]:
        with turn:
            found = finder.run([open_image(path) for path in paths[first : first + finder.batch]])
        advance(len(found))
        if pictures:
            for image, raw in enumerate(found, first):
                pictures.note(image, raw)
        return [choose(raw, None, None) for raw in found] if choose else found

    with progress("Detecting", len(paths)) as advance:
        firsts = range(0, len(paths), finder.batch)
        parts = in_threads(run, firsts) if finder.runs_side_by_side and at_once > 1 else map(run, firsts)
        results = [result for part in parts for result in part]
    classes = finder.classes if choose is None else choose.classes
    return replace(collected(results, catalog, classes, "the detector's boxes"), origin=finder.origin)


def images_at_once(paths: Sequence[Path]) -> int:
    largest = image_sizes(paths[:: -(-len(paths) // MOST_IMAGES_AT_ONCE)]).prod(axis=1).max()
    return min(thread_count(), len(paths), MOST_IMAGES_AT_ONCE, max(int(_MOST_PIXELS_AT_ONCE // largest), 1))


def collected(found: Sequence[RawBoxes], images: Catalog, classes: Catalog, source: str) -> Detections:
    """Join each image's boxes. An empty `classes` stands for the ids that occur."""
    boxes, scores, labels = map(np.concatenate, zip(*(raw[:3] for raw in found), strict=True))
    if not len(classes):
        classes, labels = Catalog.of(labels)
    else:
        labels = ClassMap(classes).of_array(labels)
    return Detections(
        boxes=boxes,
        scores=scores,
        labels=labels,
        offsets=offsets_of(np.array([len(raw.scores) for raw in found])),
        images=images,
        classes=classes,
        sizes=np.array([raw.size for raw in found]),
        extras={} if found[0].sources is None else _view_columns(found),
        source=source,
    )


def _view_columns(found: Sequence[RawBoxes]) -> dict[str, Any]:
    sources, windows = (np.concatenate([getattr(raw, name) for raw in found]) for name in ("sources", "windows"))
    names, index = np.unique(sources, return_inverse=True)
    tiled = np.any(windows != EVERYWHERE)
    return {SOURCE: source_column(names.tolist(), index)} | (window_columns(windows) if tiled else {})
