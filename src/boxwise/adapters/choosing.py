"""A boxwise model, as the adapters call it."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise.adapters.guard import Guard
from boxwise.adapters.raw import RawBoxes
from boxwise.data.arrays import as_labels, checked, offsets_for
from boxwise.data.detections import Catalog
from boxwise.models import load_layout
from boxwise.pairing.names import match_class_names, some

# Takes one image's raw boxes, the lowest score to keep and the most boxes to keep.
Choose = Callable[[RawBoxes, float, int | None], RawBoxes]


def box_model(model: Any) -> Any:
    """Return a model that works from boxes alone, given one or its path."""
    loaded = load_layout(model) if isinstance(model, str | os.PathLike) else model
    if not callable(loaded) or not hasattr(loaded, "catalog"):
        raise BoxwiseError(f"A {type(loaded).__name__} cannot choose among boxes. Give a model from boxwise fit.")
    return loaded


def _ids_serve(classes: Catalog, fitted: Catalog) -> bool:
    """Say whether the detector's ids mean the same to the model. Refuse a model for other classes."""
    if classes.names is not None and fitted.names is not None:
        places = match_class_names(classes.names, fitted.names)
        if (shared := np.flatnonzero(places >= 0)).size:
            # Where the shared names have the same ids, the ids also serve classes that were renamed for the fit.
            return (
                fitted.names == classes.names
                if fitted.ids is None
                else np.array_equal(np.take(fitted.ids, places[shared]), shared)
            )
    elif fitted.ids is None and len(fitted):
        raise BoxwiseError(
            f"The model knows its classes by name ({some(fitted.keys)}), and the detector has no names. "
            "Give its class names, as at fitting."
        )
    elif not len(classes) or set(fitted.ids or ()) <= set(classes.ids or ()):
        return True
    raise BoxwiseError(
        f"The model was fitted on the classes {some(fitted.keys)}, and the detector has {some(classes.keys)}. "
        "Fit a model on this detector's raw boxes."
    )


class Chooser:
    """Passes one detector's raw boxes through a model. Classes are matched by name where both have names.

    `if_unlike` and `live` are for its `guard`. `keeping` holds further keywords for each call of the model.
    """

    def __init__(
        self, model: Any, classes: Catalog, if_unlike: str = "stop", live: bool = True, **keeping: Any
    ) -> None:
        self.model, self._keeping = box_model(model), keeping
        self.guard = Guard(self.model, if_unlike, live)
        # Integers are quicker to look up than names.
        self._names = None if _ids_serve(classes, self.model.catalog) else np.array(classes.names)

    def __call__(self, raw: RawBoxes, min_score: float | None, max_boxes: int | None) -> RawBoxes:
        classes = raw.classes if self._names is None else self._names[raw.classes]
        options = {"min_score": min_score, "max_boxes": max_boxes} | self._keeping
        if nms := self.guard.stand_in(raw):
            boxes, scores, ids = checked(*raw[:3])
            return raw.take(nms.rows(boxes, scores, as_labels(ids), offsets_for(len(ids)), **options))
        if raw.sources is not None:
            options |= {"sources": raw.sources, "windows": raw.windows}
        elif views := getattr(getattr(self.model, "sources", None), "views", None):
            warn(
                f"The model merges the views {views}, but gets one pass here, and so loses their gain. "
                "To run them, use boxwise detect or boxwise.adapters.views.Viewer."
            )
        kept = self.model(raw.boxes, raw.scores, classes, size=raw.size, if_unlike="model", **options)
        return raw.take(kept.index)._replace(boxes=kept.boxes, scores=kept.scores)


class Recorder:
    """Stands where a model would, notes what it is given, and keeps nothing."""

    def __init__(self) -> None:
        self._given: list[RawBoxes] = []

    def taken(self) -> list[RawBoxes]:
        """Return what it was given since the last time."""
        given, self._given = self._given, []
        return given

    def __call__(self, raw: RawBoxes, min_score: float | None, max_boxes: int | None) -> RawBoxes:
        self._given.append(raw)
        return raw.take(np.arange(0))
