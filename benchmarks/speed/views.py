"""Merging several sources, beside ensemble-boxes and SAHI on the same boxes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from ensemble_boxes import weighted_boxes_fusion
from sahi.postprocess.combine import GreedyNMMPostprocess, NMSPostprocess

import boxwise
from benchmarks.speed.case import Case
from benchmarks.views import load, per_view, sahi_predictions
from boxwise.data.sources import sources_of, windows_of

IMAGES = 30


def each(call, images):
    return lambda: [call(*image) for image in images]


def for_ensemble_boxes(image, count):
    """It takes a list for each source, in shares of the image."""
    boxes = (image.boxes / np.tile(image.sizes[0], 2)).clip(0, 1)
    sources = sources_of(image).index
    return [[column[sources == at] for at in range(count)] for column in (boxes, image.scores, image.labels)]


def cases(data: Path, scratch: Path) -> Iterator[Case]:
    for name in ("hard-hat-views", "thermal-tiles", "voc-three"):
        # A model's speed does not depend on how many images it was fitted on.
        fit = [part.take_images(np.arange(200)) for part in load(data, name, "fit")]
        model, raw = boxwise.Layout().fit(*fit), load(data, name, "test")[0].take_images(np.arange(IMAGES))
        count = len(model.sources.names)
        for state, found in (("past NMS in each view", per_view(raw)), ("raw", raw)):
            found = model.sources.settled(found)
            images = [found.take_images([at]) for at in range(IMAGES)]
            size = f"{name}, {len(found) // IMAGES:,} boxes {state}"
            fusion = {"ensemble-boxes": each(weighted_boxes_fusion, [for_ensemble_boxes(i, count) for i in images])}
            arrays = [(i.boxes, i.scores, i.labels, sources_of(i).index) for i in images]
            if state != "raw":
                yield Case("`fuse`", size, each(boxwise.fuse, arrays), fusion, IMAGES)
            predictions = [(image,) for image in sahi_predictions(found)]
            sahi = {
                "SAHI GREEDYNMM": each(GreedyNMMPostprocess(0.5, "IOS", class_agnostic=False), predictions),
                "SAHI NMS": each(NMSPostprocess(0.5, "IOU", class_agnostic=False), predictions),
            }
            calls = [
                partial(model, *own[:3], tuple(image.sizes[0].tolist()), sources=own[3], windows=windows_of(image))
                for own, image in zip(arrays, images, strict=True)
            ]
            kind = type(model.chosen).__name__.replace("Weights", "learned").replace("HandMade", "hand-made")
            yield Case(
                f"A {kind} merge, one call", size, lambda calls=calls: [c() for c in calls], fusion | sahi, IMAGES
            )
