"""Data for the report's tests."""

from dataclasses import replace

import numpy as np
from PIL import Image
from synthetic import made_up

from boxwise import Catalog

AWKWARD = "<script>$x$[b]"
NAMES = (AWKWARD, "</script><!--\"'&amp;", "plain #1f6fd0")


def awkwardly_named(seed, images=150):
    """Return made-up detections and truth, whose names mean something to HTML, Matplotlib or Rich."""
    names = {
        "classes": Catalog(names=NAMES),
        "images": Catalog(names=tuple(f"<b>{seed}-{at}&.png" for at in range(images))),
    }
    return tuple(replace(boxes, **names) for boxes in made_up(images, len(NAMES), seed=seed))


def without_some_labels(truth):
    """Take out every tenth object, as a careless labeller would."""
    return truth.take(np.arange(len(truth)) % 10 > 0)


def seen_twice(found):
    """Return the boxes as two sources, of which the second is the less exact."""
    rows, second = np.repeat(np.arange(len(found)), 2), np.arange(2 * len(found)) % 2
    noise = np.random.default_rng(0).normal(0, 3, (len(rows), 4)) * second[:, None]
    return found.take(rows, boxes=found.boxes[rows] + noise, extras={"source": np.array([AWKWARD, "plain"])[second]})


def in_other_classes(found):
    """Return the boxes as a stock detector would name them: each class split in two, under names of its own."""
    names = Catalog(names=(AWKWARD + "?", "kite", "oven", "sink", "vase", "zebra"))
    return replace(found, classes=names, labels=2 * found.labels + found.image_index % 2)


def save_photos(truth, folder, size=(32, 32)):
    folder.mkdir()
    for name in truth.images.keys:
        Image.new("RGB", size, "teal").save(folder / name)
    return folder
