"""A fitted model's checks of its input."""

import numpy as np

from boxwise._support.settings import one_of
from boxwise._support.spelling import setting
from boxwise.data.batch import Batch
from boxwise.data.detections import Catalog, Detections
from boxwise.data.scales import Squash
from boxwise.layout.classes import ClassMap
from boxwise.layout.unlike import Evidence, UnlikeInput
from boxwise.layout.watch import Watch
from boxwise.pairing.names import some


class Lookout:
    """Compares input with the fitted evidence. `classes` and `sources` are those that the model takes."""

    def __init__(self, evidence: Evidence, squash: Squash, classes: ClassMap, sources: tuple[str, ...]) -> None:
        self._evidence, self._squash, self._classes = evidence, squash, classes
        self._class_count, self._sources, self._watch = len(classes.catalog), np.array(sources), self.watch()

    def watch(self) -> Watch:
        # The habits of merged classes say nothing of single images in the detector's own.
        return Watch(Evidence() if self._classes.merges else self._evidence, self._squash)

    def causes(self, found: Detections) -> list[str]:
        """Say why a data set does not suit the model."""
        if len(found) and 0 < self._class_count <= self._classes.of_catalog(found.classes).min():
            remedy = f"unless {setting('class_names')} or {setting('class_map')} matches them"
            return [f"{self._none_known(found.classes)}, {remedy}"]
        return self._evidence.causes(self._classes.merged(found), self._squash)

    def check_call(self, batch: Batch, classes: np.ndarray, if_unlike: str) -> None:
        """Refuse one image that cannot be right, and warn once if many are another detector's."""
        if if_unlike != "stop":
            one_of("if_unlike", if_unlike, ("stop", "model"))
        if not len(classes):
            return
        cause = self._evidence.misreading(batch.boxes, batch.sizes.item(0))
        if batch.labels.item(0) >= self._class_count and batch.labels.min() >= self._class_count:
            given = Catalog.of(classes)[0]
            # One image may hold nothing but a class that was too rare to be fitted.
            if self._evidence.all_classes_seen or (self._evidence.sightings and len(given) > 2):
                cause = self._none_known(given)
        if cause:
            raise UnlikeInput(
                f"This input cannot be right: {cause}. Pass x1 y1 x2 y2 in pixels, and classes as in the fitted "
                f"detections. If it is right, give {setting('if_unlike', 'model')}."
            )
        if self._watch.is_due():
            self._watch.see(*batch[:3], None if batch.sources is None else self._sources[batch.sources], batch.windows)

    def _none_known(self, given: Catalog) -> str:
        return f"its classes ({some(given.keys)}) are none of the model's ({some(self._classes.catalog.keys)})"
