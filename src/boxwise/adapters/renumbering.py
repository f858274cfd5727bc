"""A running detector's class ids on their way into a model with links, and the model's on their way out."""

import numpy as np

from boxwise.data.detections import Catalog
from boxwise.layout.classes import ClassMap
from boxwise.layout.links.stage import Links, extended


class Renumbering:
    """`detector` lists the classes from id 0 up. It is empty where they are unknown, and ids then pass as they are.

    Attributes:
        classes: those that come out: the labelled ones or, where others are kept, the detector's and then the labelled.
        inputs: the id to call the model with, for each of the detector's.
        outputs: the id to report for each of the model's labels, and then for each detected class that passes it by.
    """

    def __init__(self, links: Links, detector: Catalog) -> None:
        own, taken = (_with_ids(catalog) for catalog in (links.catalog, links.detector))
        detected = links.class_map.of_catalog(detector) if len(detector) else np.empty(0, np.int32)
        # Ids that the model knows neither as input nor as output.
        strange = max(*own.ids or (), *taken.ids or ()) + 1 + np.arange(len(detector))
        self.inputs = np.concatenate([np.array(taken.ids), strange])[detected]
        self.classes, self.outputs, self._returned = own, np.array(own.ids), None
        if links.others and len(detector):
            places = ClassMap(detector).of_catalog(links.catalog)
            added = np.flatnonzero(places >= len(detector))
            places[added] = len(detector) + np.arange(len(added))
            listed = extended(detector, own.take(added))
            self.classes = Catalog(tuple(range(len(listed))), listed.names)
            self.outputs = np.concatenate([places, np.arange(len(detector))])
            self._returned = ClassMap(Catalog((*(own.ids or ()), *strange.tolist())))
        elif links.others:
            self.classes = Catalog()

    def given(self, ids: np.ndarray) -> np.ndarray:
        return self.inputs[ids] if len(self.inputs) else ids

    def reported(self, ids: np.ndarray) -> np.ndarray:
        """Return the ids to report for those that the model returned."""
        return ids if self._returned is None else self.outputs[self._returned.of_array(ids)]


def _with_ids(classes: Catalog) -> Catalog:
    return Catalog(classes.ids or tuple(range(len(classes))), classes.names)
