"""A boxwise model, as the adapters call it."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise.adapters.guard import Guard
from boxwise.adapters.raw import RawBoxes
from boxwise.adapters.renumbering import Renumbering
from boxwise.adapters.tracking import tracker_scores
from boxwise.data.arrays import as_labels, checked, offsets_for
from boxwise.data.batch import Batch
from boxwise.data.detections import MAX_CLASSES, Catalog, ReadWith
from boxwise.layout.batch import sizes_for
from boxwise.layout.classes import ClassMap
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


def _ids_serve(classes: Catalog, class_map: ClassMap) -> bool:
    """Say whether the detector's ids mean the same to the model. Refuse a model for other classes."""
    fitted = class_map.catalog
    if classes.names is not None and fitted.names is not None:
        places = match_class_names(classes.names, fitted.names)
        if (shared := np.flatnonzero(places >= 0)).size:
            # Where the shared names have the same ids, the ids also serve classes that were renamed for the fit.
            return (
                fitted.names == classes.names
                if fitted.ids is None
                else np.array_equal(np.take(fitted.ids, places[shared]), np.take(classes.ids or (), shared))
            )
    elif fitted.ids is None and len(fitted):
        raise BoxwiseError(
            f"The model knows its classes by name ({some(fitted.keys)}), and the detector has no names. "
            "Give its class names, as at fitting."
        )
    elif not len(classes) or set(class_map.detected_ids) <= set(classes.ids or ()):
        return True
    raise BoxwiseError(
        f"The model was fitted on the classes {some(fitted.keys)}, and the detector has {some(classes.keys)}. "
        "Fit a model on this detector's raw boxes."
    )


class Chooser:
    """Passes one detector's raw boxes through a model. Classes are matched by name where both have names.

    `if_unlike` is for its `guard`. `keeping` holds further keywords for each call of the model.

    Attributes:
        classes: those whose ids it returns: the detector's, unless the model has links.
        renumbering: how ids change, if it has.
    """

    def __init__(self, model: Any, classes: Catalog, if_unlike: str = "stop", **keeping: Any) -> None:
        self.model, self._keeping = box_model(model), keeping
        self.guard = Guard(self.model, if_unlike)
        class_map = getattr(self.model, "_detector_map", None) or ClassMap(self.model.catalog)
        spelled = class_map.as_fitted(classes)
        # Integers are quicker to look up than names.
        keys = spelled.ids if _ids_serve(spelled, class_map) else spelled.names
        self._keys = None if keys == classes.ids else np.array(keys)
        self._links = getattr(self.model, "links", None)
        self.renumbering = None if self._links is None else Renumbering(self._links, classes)
        self.classes = classes if self.renumbering is None else self.renumbering.classes
        if self.renumbering is None and getattr(self.model, "read_with", ReadWith()).class_names:
            self.classes = ClassMap(self.model.catalog).named(classes)

    @property
    def names(self) -> dict[int, str] | None:
        """The name of each id that it returns, from 0 up without gaps. None where the detector's own names serve."""
        if self.renumbering is None or not len(self.classes):
            return None
        named = dict(zip(self.classes.ids or (), map(str, self.classes.keys), strict=True))
        return {key: named.get(key, str(key)) for key in range(min(max(named) + 1, MAX_CLASSES))} | named

    def __call__(
        self, raw: RawBoxes, min_score: float | None, max_boxes: int | None, tracking: bool = False
    ) -> RawBoxes:
        if self.renumbering is not None:
            classes = self.renumbering.given(raw.classes)
        else:
            classes = raw.classes if self._keys is None else self._keys[raw.classes]
        options: dict[str, Any] = {"min_score": min_score, "max_boxes": max_boxes} | self._keeping
        if nms := self.guard.stand_in:
            raw = self._mapped(raw, classes)
            boxes, scores, ids = checked(*raw[:3])
            batch = Batch(boxes, scores, as_labels(ids), offsets_for(len(ids)), sizes_for(raw.size))
            rows, boxes, scores = nms.one_image(batch, raw.sources, raw.windows, **options)
            return raw.take(rows)._replace(boxes=boxes, scores=scores)
        if raw.sources is not None:
            options |= {"sources": raw.sources, "windows": raw.windows}
        elif views := getattr(getattr(self.model, "sources", None), "views", None):
            warn(
                f"The model merges the views {views}, but gets one pass here, and so loses their gain. "
                "To run them, use boxwise detect or boxwise.adapters.views.Viewer."
            )
        kept = self.model(raw.boxes, raw.scores, classes, size=raw.size, if_unlike="model", **options)
        self.guard.note(raw)
        scores = tracker_scores(kept.scores, raw.scores[kept.index]) if tracking else kept.scores
        chosen = raw.take(kept.index)._replace(boxes=kept.boxes, scores=scores)
        return chosen if self.renumbering is None else chosen._replace(classes=self.renumbering.reported(kept.classes))

    def _mapped(self, raw: RawBoxes, given: np.ndarray) -> RawBoxes:
        """Return the boxes under the best plain map of the classes, for NMS."""
        if self._links is None or self.renumbering is None:
            return raw
        labels = self._links.plain_labels(self._links.class_map.of_array(given))
        rows = np.flatnonzero(labels >= 0)
        ids = self._links.classes_of(labels[rows], given, rows)
        return raw.take(rows)._replace(classes=self.renumbering.reported(ids))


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
