"""Paired data, taken apart again into the detector's classes and the labelled ones."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from boxwise.data.batch import Batch
from boxwise.data.classes import extended, positions_in
from boxwise.data.detections import Catalog, Detections, Pairing, Renaming, Truth
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.metrics.matching import best_overlap
from boxwise.pairing.kinship import count_in_coco, kin_of
from boxwise.runtime.calibration import LIKELY
from boxwise.runtime.hand_made import CUSTOMARY_NMS
from boxwise.runtime.link_table import LinkStage, LinkTable
from boxwise.runtime.run import Runner, Stages

HIT_IOU = 0.5
# A detector that knows as many of COCO's classes as VOC has was not trained for one user.
_STOCK_CLASSES = 20


class Sides:
    """The detected classes are those that the user's options made of the detector's.

    Attributes:
        labelled: the truth's classes, and then the detected ones that are kept without a label.
        places: the position of each of those in the paired classes.
        truth: in those classes.
        namesakes: each detected class's label by its very name, or −1.
        fixed: the detected classes that the user has mapped, and that go nowhere else.
        has_spare: whether the detector has classes that are neither labelled nor kept.
        open_labels: the labels that may gain or lose links.
    """

    def __init__(self, found: Detections, truth: Truth) -> None:
        self.paired, pairing = (found, truth), _pairing_of(found, truth)
        self.detected, self.labelled, self.places = (
            pairing.detected,
            pairing.labelled,
            np.array(pairing.places, np.int64),
        )
        count = len(self.detected)
        self.renaming = found.renaming or Renaming(self.detected, self.detected, tuple(range(count)))
        self.fixed = np.isin(np.arange(count), self.renaming.mapped)
        self.namesakes = positions_in(range(count), pairing.places)
        self.truth = self._in_labelled()
        if len(kept := self._kept_without_label()):
            self.labelled, self.places = extended(self.labelled, self.detected.take(kept)), np.append(self.places, kept)
            self.namesakes, self.truth = positions_in(range(count), self.places.tolist()), self._in_labelled()
        present, spare = np.bincount(found.labels, minlength=len(found.classes)) > 0, self.namesakes < 0
        # A few spare classes without boxes are fillers, such as "background".
        self.has_spare = bool(present[:count][spare].any() or spare.mean() > 0.5)
        self._has_boxes = present[self.places]
        self._has_objects = np.bincount(self.truth.labels, minlength=len(self.labelled)) > 0
        # A detector that has no class to spare has been taught these classes, and can only lack some.
        self.open_labels = self._has_objects & (self.has_spare | ~self._has_boxes)

    def _in_labelled(self) -> Truth:
        truth = self.paired[1]
        labels = positions_in(range(len(truth.classes)), self.places.tolist())[truth.labels]
        return replace(truth, classes=self.labelled, labels=labels, pairing=None)

    def _kept_without_label(self) -> np.ndarray:
        """Return the unlabelled classes that are mapped to themselves, or that a fine-tuned detector did not meet."""
        found, truth = self.paired
        spare, count = self.namesakes < 0, len(self.detected)
        originals = set(map(str, self.renaming.original.keys))
        kept = spare & self.fixed & [str(key) in originals for key in self.detected.keys]
        taught = np.unique(truth.labels)
        if spare.any() and taught.max(initial=0) < count and count_in_coco(self.detected.names or ()) < _STOCK_CLASSES:
            sure = replace(self.found, classes=found.classes, extras={})
            sure = CUSTOMARY_NMS.apply(sure.take(sure.scores >= LIKELY))
            strays = np.bincount(sure.labels[best_overlap(sure, truth)[1] < HIT_IOU], minlength=count)
            # A class that is there has more sure boxes than a labelled one has false alarms.
            occurs = spare & (strays > strays[taught].mean())
            if occurs.sum() < len(taught):
                kept |= spare & ~occurs & ~self.fixed & np.isin(np.arange(count), found.labels)
        return np.flatnonzero(kept)

    @cached_property
    def named(self) -> list[frozenset[int]]:
        """For each label, the detected classes that the names link to it."""
        # A list of classes that is shared with the detector says nothing of what the user labels.
        wanted = self._has_objects | (len(self.labelled) < len(self.detected))
        names = [str(key) if lacking else "" for key, lacking in zip(self.labelled.keys, ~self._has_boxes, strict=True)]
        links: list[set[int]] = [{at} if at < len(self.detected) else set() for at in self.places.tolist()]
        for detected, label in kin_of(self.detected.names or (), names).items():
            own = self.namesakes[detected]
            if not self.fixed[detected] and (own < 0 or not wanted[own]):
                links[label].add(detected)
        return list(map(frozenset, links))

    @cached_property
    def sources(self) -> SourceMap:
        return SourceMap.fit(*self.paired)

    @cached_property
    def _settled(self) -> Detections:
        return replace(self.sources, numberings={}).settled(self.paired[0])

    @cached_property
    def squash(self) -> Squash:
        return Squash.fit(self._settled, self.truth)

    @cached_property
    def found(self) -> Detections:
        """In the detected classes, with probabilities as scores."""
        return replace(self._settled, scores=self.squash(self._settled.scores), classes=self.detected)


def _pairing_of(found: Detections, truth: Truth) -> Pairing:
    """Boxes that were made with equal classes, or relabelled since they were paired, have one list on both sides."""
    pairing = found.pairing
    if pairing and found.labels.max(initial=0) < len(pairing.detected) and np.isin(truth.labels, pairing.places).all():
        return pairing
    both = Catalog(found.classes.ids, found.classes.names)
    return Pairing(both, both, both, tuple(range(len(both))))


def proposals_of(found: Detections, classes: Catalog, *parts: tuple[np.ndarray, LinkTable]) -> Detections:
    """Return what some tables make of settled detections, each on its mask of images. Scores are probabilities."""
    whole, images, columns = Batch.of(found), found.image_index, []
    for mask, table in parts:
        rows = np.flatnonzero(mask[images])
        proposals = Runner(Stages(links=LinkStage.of(table))).ranked(whole.take(rows), 0)
        columns.append((rows[proposals.rows], proposals.scores, proposals.labels))
    rows, scores, labels = map(np.concatenate, zip(*columns, strict=True))
    order = np.argsort(images[rows], kind="stable")
    return found.take(rows[order], scores=scores[order], labels=labels[order], classes=classes, pairing=None)
