"""The links of a fitted model: the stage between the detector's classes and the user's."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from boxwise._jit.parcels import parcelled
from boxwise._support.archive import Archive
from boxwise._support.text import counted, printable
from boxwise.data.batch import Batch
from boxwise.data.detections import Catalog, Detections
from boxwise.data.scales import Squash
from boxwise.layout.classes import ClassMap
from boxwise.layout.links.table import RENAMES, TERM_COUNT, LinkTable, propose

_ONE_SOURCE = np.empty(0, np.int32)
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
    squash: Squash = field(default_factory=Squash)
    aliases: Catalog | None = None
    listing: tuple[Link, ...] = ()
    usual_area: float = 0.0
    dropped: tuple[str | int, ...] = ()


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
        self.detector, self.squash, self.listing = header.detector, header.squash, header.listing
        self.class_map = ClassMap(header.detector, header.aliases)
        renames = LinkTable.of(len(plain), table.terms, table.links(table.roles == RENAMES))
        self._parcel = parcelled((table, renames, others, float(header.usual_area)))
        self._ids = np.array(range(len(catalog)) if catalog.ids is None else catalog.ids, np.int64)
        self._names = self._ids if catalog.names is None else np.array(catalog.names)

    def propose(self, batch: Batch) -> tuple[Batch, np.ndarray]:
        """Return the proposals for a batch in the detector's labels, and the row that each comes from."""
        scores, sources, windows, features = batch.scores, batch.sources, batch.windows, batch.features
        if self.squash.slope:
            scores, span = np.empty_like(scores), slice(batch.offsets[0], batch.offsets[-1])
            scores[span] = self.squash(batch.scores[span])
        *columns, rows = propose(
            batch.boxes, scores, *batch[2:5], _ONE_SOURCE if sources is None else sources, self._parcel
        )
        if sources is None and windows is None and features is None:
            return Batch(*columns, batch.sizes), rows  # type: ignore[call-arg]
        carried = (None if column is None else column[rows] for column in (features, sources, windows))
        return Batch(*columns, batch.sizes, *carried), rows  # type: ignore[call-arg]

    def classes_of(self, labels: np.ndarray, given: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the classes of some proposals: names where names were `given`, and else ids."""
        keys = self._ids if given.dtype.kind in "iufb" else self._names
        if not self.others:
            return keys.take(labels)
        return np.where(labels < len(keys), keys.take(labels, mode="clip"), given[rows].astype(keys.dtype.type))

    def answer(self, found: Detections, rows: np.ndarray, labels: np.ndarray, **changes: Any) -> Detections:
        """Return proposals, which come from these rows of `found`, as detections in the model's classes."""
        classes = self.catalog
        if self.others:
            known = self.class_map.of_catalog(found.classes)
            strangers = np.flatnonzero(known >= len(self.detector))
            ranks = np.searchsorted(known[strangers] - len(self.detector), labels - len(classes))
            labels = np.where(labels < len(classes), labels, len(classes) + ranks)
            classes = extended(classes, found.classes.take(strangers))
        return found.take(rows, labels=labels, classes=classes, numberings={}, **changes)

    def mapped(self, found: Detections) -> Detections:
        """Return the detector's boxes under the best plain map, with their own scores: what NMS would be given."""
        labels = self.plain_labels(self.class_map.of_catalog(found.classes))[found.labels]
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
        return printable("\n".join(["Links from the detector's classes (objects hit, trust):", *lines]))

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


def proposals_of(found: Detections, classes: Catalog, *parts: tuple[np.ndarray, LinkTable]) -> Detections:
    """Return what some tables make of settled detections, each on its mask of images. Scores are probabilities."""
    whole, images, columns = Batch.of(found), found.image_index, []
    for mask, table in parts:
        rows, unmapped = np.flatnonzero(mask[images]), np.full(len(found.classes), -1)
        proposals, origins = Links(LinksHeader(found.classes), classes, table, unmapped, False).propose(
            whole.take(rows)
        )
        columns.append((rows[origins], proposals.scores, proposals.labels))
    rows, scores, labels = map(np.concatenate, zip(*columns, strict=True))
    order = np.argsort(images[rows], kind="stable")
    return found.take(rows[order], scores=scores[order], labels=labels[order], classes=classes)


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


def extended(classes: Catalog, more: Catalog) -> Catalog:
    """Add classes. They keep their ids where those are free."""
    if not len(more):
        return classes
    ids = classes.ids
    if ids is not None:
        unused = max([*ids, *(more.ids or ())]) + 1
        wished = more.ids or (ids[0],) * len(more)
        ids += tuple(unused + at if key in ids else key for at, key in enumerate(wished))
    return replace(classes, ids=ids, names=classes.names and classes.names + tuple(map(str, more.keys)))
