"""The links of a fitted model: the stage between the detector's classes and the user's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from boxwise._support.archive import Archive
from boxwise._support.text import counted, printable
from boxwise.data.classes import ClassMap, extended, id_table, positions_in
from boxwise.data.detections import Catalog, Detections
from boxwise.runtime.link_table import TERM_COUNT, LinkStage, LinkTable

_MOST_LISTED = 8


@dataclass(frozen=True)
class Link:
    """What one of the detector's classes does for a labelled class, on the fitted images.

    Attributes:
        role: it "stands for" the class in the best plain map, or only "proposes" boxes for it, or only "informs":
            its score on the same box counts for or against.
        objects: how many of the labelled class's objects its boxes hit.
        trust: the mean precision of its boxes at those hits, from 0 to 1.
        weight: what the log-odds of its score add to a proposal's, beyond what standing for the class gives.
    """

    detected: str | int
    labelled: str | int
    role: Literal["stands for", "proposes", "informs"]
    objects: int = 0
    trust: float = 0.0
    weight: float = 0.0


@dataclass(frozen=True)
class LinksHeader:
    """All of the links but their table. `aliases` are the detector's classes as the user's options renamed them.

    `usual_area` is that of the fitted images, or 0. It stands in for an image whose size is not known.
    `dropped` are the detector's classes that stand for none of the model's, the surest first.
    """

    detector: Catalog
    aliases: Catalog | None = None
    listing: tuple[Link, ...] = ()
    usual_area: float = 0.0
    dropped: tuple[str | int, ...] = ()


class DetectorIds(NamedTuple):
    """A running detector's class ids on their way through a model.

    Attributes:
        table: the `id_table` of those that the model knows.
        classes: those that come out; empty where they are not known.
        outputs: the id to report for each of the model's labels; empty where boxes keep theirs.
    """

    table: np.ndarray
    classes: Catalog
    outputs: np.ndarray

    def labels(self, ids: np.ndarray, class_count: int) -> np.ndarray:
        """Those that the table lacks get labels of their own, from `class_count` on."""
        places = positions_in(ids.tolist(), self.table[0].tolist())
        return np.where(places < 0, class_count + np.unique(ids, return_inverse=True)[1], self.table[1, places])

    def reported(self, labels: np.ndarray, given: np.ndarray) -> np.ndarray:
        return _answered(self.outputs, labels, given) if len(self.outputs) else given


def _answered(keys: np.ndarray, labels: np.ndarray, given: np.ndarray) -> np.ndarray:
    return np.where(labels < len(keys), keys.take(labels, mode="clip"), given)


class Links:
    """Turns a detector's boxes into proposals in the model's classes.

    Attributes:
        detector: the detector's classes.
        catalog: the model's.
        listing: each `Link`, by labelled class and then best first.
        plain: each detected class's label under the best plain map, or −1.
    """

    def __init__(
        self, header: LinksHeader, catalog: Catalog, table: LinkTable, plain: np.ndarray, others: bool
    ) -> None:
        self.header, self.catalog, self.table, self.plain, self.others = header, catalog, table, plain, others
        self.detector, self.listing = header.detector, header.listing
        self.class_map, self.stage = (
            ClassMap(header.detector, header.aliases),
            LinkStage.of(table, others, header.usual_area),
        )
        self._ids = np.array(catalog.numbers, np.int64)
        self._names = self._ids if catalog.names is None else np.array(catalog.names)

    def classes_of(self, labels: np.ndarray, given: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the classes of some proposals: names where names were `given`, and else ids."""
        keys = self._ids if given.dtype.kind in "iufb" else self._names
        return _answered(keys, labels, given[rows].astype(keys.dtype.type)) if self.others else keys.take(labels)

    def numbering(self, detector: Catalog) -> DetectorIds:
        """Return how the ids of a running detector go in and come out."""
        classes, outputs = self._reported(detector)
        labels, table = self.class_map.running(detector), self.class_map.known_ids
        if len(known := np.flatnonzero(labels < len(self.detector))):
            table = id_table(known, labels[known])
        return DetectorIds(table, classes, outputs)

    def _reported(self, detector: Catalog) -> tuple[Catalog, np.ndarray]:
        """The labelled classes come out or, where others are kept, the detector's and then the labelled."""
        own = Catalog(tuple(self.catalog.numbers), self.catalog.names)
        if not self.others or not len(detector):
            return Catalog() if self.others else own, self._ids
        places = ClassMap(detector).of_catalog(self.catalog)
        added = np.flatnonzero(places >= len(detector))
        places[added] = len(detector) + np.arange(len(added))
        listed = extended(detector, own.take(added))
        return Catalog(tuple(range(len(listed))), listed.names), places.astype(np.int64)

    def answer(self, found: Detections, rows: np.ndarray, labels: np.ndarray, **changes: Any) -> Detections:
        """Return proposals, which come from these rows of `found`, as detections in the model's classes."""
        classes = self.catalog
        if self.others:
            known = self.class_map.of_boxes(found)
            strangers = np.flatnonzero(known >= len(self.detector))
            ranks = np.searchsorted(known[strangers] - len(self.detector), labels - len(classes))
            labels = np.where(labels < len(classes), labels, len(classes) + ranks)
            classes = extended(classes, found.classes.take(strangers))
        return found.take(rows, labels=labels, classes=classes, numberings={}, renaming=None, pairing=None, **changes)

    def mapped(self, found: Detections) -> Detections:
        """Return the detector's boxes under the best plain map, with their own scores: what NMS would be given."""
        labels = self.plain_labels(self.class_map.of_boxes(found))[found.labels]
        rows = np.flatnonzero(labels >= 0)
        return self.answer(found, rows, labels[rows])

    def plain_labels(self, detected: np.ndarray) -> np.ndarray:
        """Return the model's label for each of the detector's under the best plain map, or −1."""
        beyond = detected - len(self.detector) + len(self.catalog) if self.others else -1
        return np.where(detected < len(self.detector), self.plain.take(detected, mode="clip"), beyond)

    def __repr__(self) -> str:
        shown: dict[str | int, list[Link]] = {}
        for link in self.listing:
            shown.setdefault(link.labelled, []).append(link)
        width = max((len(str(key)) for key in shown), default=0)
        lines = [f"  {key!s:{width}}  <-  {_in_words(links)}" for key, links in shown.items()]
        return printable("\n".join(["Links from the detector's classes (objects found, precision):", *lines]))

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"link_{name}": array for name, array in self.table._asdict().items()} | {"link_map": self.plain}

    @classmethod
    def from_archive(cls, archive: Archive, header: LinksHeader, catalog: Catalog, others: bool) -> "Links":
        count = len(header.detector)
        starts, plain = archive.array("link_starts", np.int64, count + 1), archive.array("link_map", np.int64, count)
        targets, roles = (archive.array(f"link_{name}", np.int32, int(starts[-1])) for name in ("targets", "roles"))
        weights = archive.array("link_weights", np.float32, len(targets))
        terms = archive.array("link_terms", np.float32, len(catalog), TERM_COUNT)
        labels = np.append(targets, plain[plain != -1])
        if not count or starts[0] or np.any(np.diff(starts) < 0) or np.any((labels < 0) | (labels >= len(catalog))):
            raise ValueError("its links make no sense")
        return cls(header, catalog, LinkTable(starts, targets, roles, weights, terms), plain, others)


class NoLinks(Links):
    """The links of a model in the detector's own classes. They are false, and boxes keep the classes that they had.

    With `renames`, classes that have only ids get the names that an option gave them at fitting.
    """

    def __init__(self, catalog: Catalog, bare_ids: Sequence[int] = (), renames: bool = False) -> None:
        super().__init__(LinksHeader(catalog), catalog, LinkTable.renaming(0, 0, {}), np.arange(len(catalog)), True)
        self.class_map, self._renames = ClassMap(catalog, bare_ids=bare_ids), renames

    def __bool__(self) -> bool:
        return False

    def classes_of(self, labels: np.ndarray, given: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return given.take(rows)

    def _reported(self, detector: Catalog) -> tuple[Catalog, np.ndarray]:
        return self.class_map.named(detector) if self._renames else detector, self._ids[:0]

    def answer(self, found: Detections, rows: np.ndarray, labels: np.ndarray, **changes: Any) -> Detections:
        return found.take(rows, classes=self._reported(found.classes)[0], **changes)

    def mapped(self, found: Detections) -> Detections:
        return found

    def arrays(self) -> dict[str, np.ndarray]:
        return {}


def _in_words(links: list[Link]) -> str:
    proposing = [link for link in links if link.role != "informs"]
    listed = proposing[
        : max(_MOST_LISTED // 2, min(sum(link.role == "stands for" for link in links), 2 * _MOST_LISTED))
    ]
    words = ", ".join(f"{link.detected} ({link.objects:,}, {link.trust:.2f})" for link in listed)
    if rest := len(proposing) - len(listed):
        words += f", and {counted(rest, 'weaker class', 'weaker classes')}"
    if informing := len(links) - len(proposing):
        words += f"; {informing:,} more as evidence"
    return words
