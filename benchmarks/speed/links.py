"""A call with links beside one without, on the same boxes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import boxwise
from benchmarks.speed.case import Case
from boxwise import Catalog
from boxwise.pairing.classes import in_labelled_classes

IMAGES = 150


def split_classes(boxes, factor):
    """Give each of `factor` groups of images its own copy of the classes."""
    count = len(boxes.classes)
    names = tuple(f"{name} {copy}" for copy in range(factor) for name in boxes.classes.names)
    labels = boxes.labels + count * (boxes.image_index % factor)
    return replace(boxes, labels=labels, classes=Catalog(tuple(range(factor * count)), names))


def calls(model, found):
    rows = map(found.rows_of, range(len(found.images)))
    images = [(found.boxes[at], found.scores[at], found.labels[at].astype(np.int64)) for at in rows]
    return lambda: [model(*image, size=size) for image, size in zip(images, found.sizes.tolist(), strict=True)]


def cases(data: Path, scratch: Path) -> Iterator[Case]:
    for name, truth_name, kind in (("thermal-stock", "thermal", "learned trust"), ("coco", "coco", "80 other names")):
        paired = boxwise.read_pair(data / name / "fit.parquet", data / "truth" / f"{truth_name}-fit.json")
        found, truth = (side.take_images(np.arange(IMAGES)) for side in paired)
        own, detected = in_labelled_classes(truth), found.classes.take(range(80))
        if name == "coco":
            own = replace(own, classes=Catalog(names=tuple(f"my {name}" for name in own.classes.names)))
        for factor in (1, 15):
            boxes = split_classes(replace(found, classes=detected), factor)
            linked = boxwise.Layout().fit(boxes, own, groups="off")
            same = split_classes(truth.take(truth.labels < 80, classes=detected), factor)
            plain = boxwise.Layout().fit(boxes, same, groups="off")
            assert linked.links is not None and plain.links is None
            size = f"{80 * factor:,} classes, {len(found) // IMAGES} boxes, {kind}"
            yield Case("call with links", size, calls(linked, boxes), {"without links": calls(plain, boxes)}, IMAGES)
