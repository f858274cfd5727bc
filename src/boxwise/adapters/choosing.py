"""A boxwise model, as the adapters call it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boxwise._support.errors import warn
from boxwise._support.settings import one_of
from boxwise.adapters.raw import RawBoxes
from boxwise.data.arrays import offsets_for, shaped, sizes_for
from boxwise.data.batch import Batch
from boxwise.data.detections import MAX_CLASSES, Catalog
from boxwise.data.origin import Origin
from boxwise.runtime.applying import StandIn
from boxwise.runtime.calibration import Cut
from boxwise.runtime.call import run_image
from boxwise.runtime.checks import IF_UNLIKE, falls_back
from boxwise.runtime.file import fitted_of
from boxwise.runtime.run import Chosen
from boxwise.runtime.video.live import Tracked, Video

# Takes one image's raw boxes, the lowest score to keep and the most boxes to keep.
Choose = Callable[[RawBoxes, float, int | None], RawBoxes]


class Chooser:
    """Passes one detector's raw boxes through a model. Classes are matched by name where both have names.

    It acts as `if_unlike` says on what is known of the detector, before its first image. What the boxes show later
    is only warned of, since a change would alter the meaning of the user's threshold. `keeping` holds the options of
    each call.

    Attributes:
        ids: how the detector's class ids go in and come out.
        classes: those whose ids it returns: the detector's, unless the model has links.
    """

    def __init__(self, model: Any, classes: Catalog, if_unlike: str = "stop", **keeping: Any) -> None:
        self.fitted, self._keeping = fitted_of(model), keeping
        self._if_unlike, self.ids = one_of("if_unlike", if_unlike, IF_UNLIKE), self.fitted.links.numbering(classes)
        self.classes, self._intake = self.ids.classes, self.fitted.intake._replace(ids=self.ids.table, doubts=False)
        self._watch, self.uses_nms = None if if_unlike == "model" else self.fitted.new_watch(), False

    def check(self, origin: Origin) -> None:
        causes = origin.differences(self.fitted.fingerprint.origin)
        self.uses_nms = falls_back("this detector's", causes, self._if_unlike)

    @property
    def names(self) -> dict[int, str] | None:
        """The name of each id that it returns, from 0 up without gaps. None where the detector's own names serve."""
        if not len(self.ids.outputs) or not len(self.classes):
            return None
        named = self.classes.by_number
        return {key: named.get(key, str(key)) for key in range(min(max(named) + 1, MAX_CLASSES))} | named

    def __call__(
        self, raw: RawBoxes, min_score: float | None, max_boxes: int | None, tracking: bool = False
    ) -> RawBoxes:
        rows, boxes, scores, labels = self._kept(raw, {"min_score": min_score, "max_boxes": max_boxes} | self._keeping)
        chosen = raw.take(rows)
        scores = tracker_scores(scores, chosen.scores) if tracking and not self.uses_nms else scores
        return chosen._replace(boxes=boxes, scores=scores, classes=self.ids.reported(labels, chosen.classes))

    def follow(self, video: Video, raw: RawBoxes, frame: int) -> Tracked | None:
        """Pass a frame's raw boxes to one of its `video` objects."""
        chosen = self._kept(raw, {}, video.feed)
        classes = self.ids.reported(chosen.labels, raw.classes[chosen.rows])
        return video.follow(chosen, classes, sizes_for(raw.size), frame)

    def _kept(self, raw: RawBoxes, options: dict[str, Any], cut: Cut | None = None) -> Chosen:
        fitted, (boxes, scores, ids) = self.fitted, shaped(*raw[:3])
        sources = fitted.sources.given(len(ids), raw.sources, raw.windows)
        batch = Batch(boxes, scores, ids, offsets_for(len(ids)), sizes_for(raw.size), None, *sources)
        if self.uses_nms:
            labels = self.ids.labels(ids, len(fitted.links.detector))
            return StandIn(fitted).one_image(batch._replace(labels=labels), **options)
        if raw.sources is None and fitted.sources.views:
            warn(
                f"The model merges the views {fitted.sources.views}, but gets one pass here, and so loses their gain. "
                "To run them, use boxwise detect or boxwise.adapters.views.Viewer."
            )
        chosen = run_image(fitted, batch, self._intake, cut or fitted.cut(**options))
        if self._watch is not None and self._watch.is_due():
            self._watch.see(boxes, scores, ids, raw.sources, raw.windows)
        return chosen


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


def tracker_scores(model_scores: np.ndarray, detector_scores: np.ndarray) -> np.ndarray:
    """Return the model's scores, raised half way to the detector's where those are higher.

    Trackers start and continue tracks at fixed thresholds that were set on detectors' scores. A model's score is
    the chance that a box is right, and for an overconfident detector too few of those reach the thresholds.
    """
    return np.maximum(model_scores, (model_scores + detector_scores.clip(0, 1)) / 2).astype(np.float32)
