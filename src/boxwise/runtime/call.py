"""One image as a user passes it, through a fitted model."""

from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import one_of, setting
from boxwise.data.arrays import Kept, as_array, checked, offsets_for, shaped, sizes_for
from boxwise.data.batch import Batch
from boxwise.data.detections import Catalog
from boxwise.runtime.calibration import Cut
from boxwise.runtime.checks import UnlikeInput, how_misread, none_known
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.intake import Intake
from boxwise.runtime.run import BadInput, Chosen

_NO_IDS = Intake().ids


def call(fitted: Fitted, cut: Cut, *image: Any, **named: Any) -> Kept:
    """Do what a call of the model says."""
    (rows, boxes, scores, _), classes, _ = chosen_in(fitted, cut, *image, **named)
    return Kept(boxes, scores, classes, rows)


def chosen_in(
    fitted: Fitted,
    cut: Cut,
    boxes: Any,
    scores: Any,
    classes: Any = None,
    size: Any = None,
    features: Any = None,
    sources: Any = None,
    windows: Any = None,
    if_unlike: str = "stop",
) -> tuple[Chosen, np.ndarray, np.ndarray]:
    """Return what the model keeps of an image, those boxes' classes, and the (1, 2) sizes."""
    batch, given = as_batch(fitted, boxes, scores, classes, size, features, sources, windows)
    intake = fitted.intake
    if batch.labels is not given:
        intake = intake._replace(ids=_NO_IDS)
    if if_unlike != "stop":
        intake = intake._replace(doubts=one_of("if_unlike", if_unlike, ("stop", "model")) == "stop")
    chosen = run_image(fitted, batch, intake, cut)
    if intake.doubts and len(given):
        if given.item(0) not in fitted.links.class_map.keys:
            _refuse_unknown_classes(fitted, given)
        if fitted.watch.is_due():
            seen = fitted.sources.one_image(batch)
            names = None if seen.sources is None else np.array(fitted.sources.names)[seen.sources]
            fitted.watch.see(*seen[:3], names, seen.windows)
    return chosen, fitted.links.classes_of(chosen.labels, given, chosen.rows), batch.sizes


def as_batch(
    fitted: Fitted, boxes: Any, scores: Any, classes: Any, size: Any, features: Any, sources: Any, windows: Any
) -> tuple[Batch, np.ndarray]:
    """Shape what a user passed, and return the classes as an array too. Integer ids stay, and others become labels."""
    taken = fitted.links.class_map
    if classes is None:
        if len(taken.catalog) > 1:
            raise BoxwiseError(f"The model has {len(taken.catalog)} classes. Pass each box's class.")
    elif fitted.sources.numberings:
        classes = fitted.sources.class_names(as_array(classes, "classes"), sources)
    boxes, scores, given = shaped(boxes, scores, classes)
    labels = given.copy() if classes is None else given if given.dtype.kind in "iu" else taken.of_array(given)
    if sources is not None or windows is not None or fitted.sources.names:
        sources, windows = fitted.sources.given(len(scores), sources, windows)
    features = None if features is None else as_array(features, "features")
    return Batch(boxes, scores, labels, offsets_for(len(scores)), sizes_for(size), features, sources, windows), given


def run_image(fitted: Fitted, batch: Batch, intake: Intake, cut: Cut) -> Chosen:
    """Run one image, and put any error in words."""
    try:
        return fitted.run(batch, intake, cut)
    except BadInput:
        pass
    settled_image(fitted, batch)
    raise _cannot_be_right(how_misread(batch.boxes, batch.sizes[0, 0]))


def settled_image(fitted: Fitted, batch: Batch) -> Batch:
    """Check one image's numbers, as `run` does, and return it with each source's scores as probabilities."""
    score_range = () if fitted.squash.slope or fitted.sources.names else (0.0, 1.0)
    return fitted.sources.one_image(batch._replace(scores=checked(*batch[:3], *score_range)[1]))


def _refuse_unknown_classes(fitted: Fitted, given: np.ndarray) -> None:
    taken, fingerprint = fitted.links.class_map, fitted.fingerprint
    if taken.of_array(given).min() >= len(taken.catalog):
        classes = Catalog.of(given)[0]
        # One image may hold nothing but a class that was too rare to be fitted.
        if fingerprint.all_classes_seen or (fingerprint.sightings and len(classes) > 2):
            raise _cannot_be_right(none_known(classes, taken.catalog))


def _cannot_be_right(cause: str | None) -> UnlikeInput:
    return UnlikeInput(
        f"This input cannot be right: {cause}. Pass x1 y1 x2 y2 in pixels, and classes as in the fitted "
        f"detections. If it is right, give {setting('if_unlike', 'model')}."
    )
