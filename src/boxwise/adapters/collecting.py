"""From images to one `Detections`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import Any, cast

import numpy as np

from boxwise._support.progress import progress
from boxwise._support.threads import some_at_a_time
from boxwise.adapters.clips import Load
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.footage import Footage, footage_of
from boxwise.adapters.footage import Images as Images
from boxwise.adapters.raw import RawBoxes
from boxwise.data.classes import ClassMap
from boxwise.data.detections import Catalog, Detections, offsets_of
from boxwise.data.sources import EVERYWHERE, SOURCE, source_column, window_columns
from boxwise.data.timeline import TRACK

# An image's place in the footage, and its boxes.
Seen = tuple[int, RawBoxes]


def collect(finder: BoxFinder, images: Images, split: str | None) -> Detections:
    """Return a detector's raw boxes on each image."""
    footage = footage_of(images, split)
    return gathered(run_on(finder, footage), footage, finder.classes, finder)


def run_on(finder: BoxFinder, footage: Footage, places: np.ndarray | None = None) -> Iterator[Seen]:
    """Run a detector on each image, or on those at `places`, as upright RGB. Only a few are held at a time."""

    def run(batch: list[tuple[int, Load]]) -> list[Seen]:
        places, loads = zip(*batch, strict=True)
        return list(zip(places, finder.run([load() for load in loads]), strict=True))

    places = np.arange(len(footage.images)) if places is None else places
    images = footage.read(places)
    batches = iter(lambda: list(islice(images, finder.batch)), [])
    with progress("Detecting", len(places)) as advance:
        for part in some_at_a_time(run, batches, footage.at_once if finder.runs_side_by_side else 1, share=1):
            yield from part
            advance(len(part))


def gathered(seen: Iterable[Seen], footage: Footage, classes: Catalog, finder: BoxFinder) -> Detections:
    places, found = zip(*sorted(seen, key=itemgetter(0)), strict=True)
    images = footage.images if len(places) == len(footage.images) else footage.images.take(places)
    return replace(collected(found, images, classes, "the detector's boxes"), origin=finder.origin)


def collected(found: Sequence[RawBoxes], images: Catalog, classes: Catalog, source: str) -> Detections:
    """Join each image's boxes. An empty `classes` stands for the ids that occur."""
    boxes, scores, labels = map(np.concatenate, zip(*(raw[:3] for raw in found), strict=True))
    if not len(classes):
        classes, labels = Catalog.of(labels)
    else:
        labels = ClassMap(classes).of_array(labels)
    extras = {} if found[0].sources is None else _view_columns(found)
    if found[0].tracks is not None:
        extras[TRACK] = np.concatenate([cast(np.ndarray, raw.tracks) for raw in found])
    return Detections(
        boxes=boxes,
        scores=scores,
        labels=labels,
        offsets=offsets_of(np.array([len(raw.scores) for raw in found])),
        images=images,
        classes=classes,
        sizes=np.array([raw.size for raw in found]),
        extras=extras,
        source=source,
    )


def _view_columns(found: Sequence[RawBoxes]) -> dict[str, Any]:
    sources, windows = (np.concatenate([getattr(raw, name) for raw in found]) for name in ("sources", "windows"))
    names, index = np.unique(sources, return_inverse=True)
    tiled = np.any(windows != EVERYWHERE)
    return {SOURCE: source_column(names.tolist(), index)} | (window_columns(windows) if tiled else {})
