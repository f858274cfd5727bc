"""Checking a guess at how a network's pixels are scaled, against labelled images."""

import copy
from dataclasses import replace

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import setting
from boxwise._support.threads import in_threads
from boxwise.adapters.clips import Load
from boxwise.adapters.collecting import collected
from boxwise.adapters.footage import Footage
from boxwise.adapters.onnx.detector import Detector
from boxwise.adapters.onnx.pixels import COLOURS
from boxwise.adapters.raw import RawBoxes
from boxwise.data.detections import Catalog, Truth
from boxwise.metrics.matching import match
from boxwise.ops.suppress import nms

_FEWEST_IMAGES, _MOST_IMAGES = 4, 24
# Another scaling must win by this many standard errors, and by this much agreement, to overrule the usual one.
_STANDARD_ERRORS, _LEAST_GAIN = 3, 0.02
_ONE_CLASS = Catalog((0,))


def settle_scaling(detector: Detector, footage: Footage, truth: Truth) -> None:
    """Try each scaling on a few images, and change to one that clearly finds the labelled objects better."""
    loads, sample = _labelled_sample(footage, truth)
    if len(loads) < _FEWEST_IMAGES:
        return
    agreement = {name: _agreement(detector, name, loads, sample) for name in COLOURS}
    usual = next(name for name, colours in COLOURS.items() if colours == detector.preparation.colours)
    best = max(agreement, key=lambda name: agreement[name].mean())
    gains = agreement[best] - agreement[usual]
    if gains.mean() > max(_STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains)), _LEAST_GAIN):
        detector.scale_pixels(best)
        warn(
            f"{detector.path} finds the labelled objects better with its pixels as {best} than as {usual}, so it is "
            f"run that way. A model fitted on these boxes remembers it; elsewhere give {setting('pixels', best)}."
        )


def _labelled_sample(footage: Footage, truth: Truth) -> tuple[list[Load], Truth]:
    """Return some images that have objects, evenly spread, and their truth as one class."""
    where = footage.places_in(truth)
    places = np.flatnonzero(np.append(truth.counts, 0)[where] * (not truth.normalised))
    loads = dict(footage.read(places[:: max(len(places) // _MOST_IMAGES, 1)][:_MOST_IMAGES], quiet=True))
    sample = truth.take_images(where[list(loads)])
    return list(loads.values()), replace(sample, labels=np.zeros_like(sample.labels), classes=_ONE_CLASS)


def _agreement(detector: Detector, scaling: str, loads: list[Load], truth: Truth) -> np.ndarray:
    """Return each image's F1, with every box counted by its score. Classes are left out: they may differ."""
    twin = copy.copy(detector)
    twin.scale_pixels(scaling)

    def run(load: Load) -> RawBoxes:
        raw = twin(load())
        return raw._replace(classes=np.zeros_like(raw.classes)).take(nms(raw.boxes, raw.scores)[:100])

    try:
        found = collected(in_threads(run, loads), truth.images, _ONE_CLASS, str(detector.path))
    except BoxwiseError:
        # Values far out of range can overflow. A fault of the usual scaling shows in the run that follows.
        return np.zeros(len(loads))
    right, claimed = (
        np.bincount(found.image_index, weights, len(loads))
        for weights in (found.scores * (match(found, truth).hits & 1), found.scores)
    )
    return 2 * right / (claimed + truth.counts)
