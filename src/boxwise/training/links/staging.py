"""From links between the two sides to the stage for use, which takes the detector's classes and gives the model's."""

from dataclasses import replace

import numpy as np

from boxwise.data.detections import Catalog
from boxwise.runtime.link_table import INFORMS, LEADS, RENAMES, LinkTable
from boxwise.runtime.links import Link, Links, LinksHeader
from boxwise.training.links.mapping import Finds
from boxwise.training.links.sides import Sides


class Staging:
    """The model's classes are the labelled ones or, where it keeps the others, all that pairing listed.

    Throughout, `targets` is the plain map: each detected class's label, or −1.
    """

    def __init__(self, sides: Sides, keep_others: bool) -> None:
        self._sides, self._keep_others = sides, keep_others
        truth = sides.paired[1] if keep_others else sides.truth
        self.catalog = Catalog(truth.classes.ids, truth.classes.names)
        self.truth = replace(truth, classes=self.catalog, pairing=None)
        self._places = sides.places if keep_others else np.arange(len(self.catalog))

    def by_class(self, by_label: np.ndarray) -> np.ndarray:
        result = np.zeros((len(self.catalog), *by_label.shape[1:]))
        result[self._places] = by_label
        return result

    def _others(self, targets: np.ndarray) -> np.ndarray:
        """Return the kept classes that no labelled class replaces. A label with a namesake replaces only that."""
        namesakes = self._sides.namesakes
        return np.flatnonzero((namesakes < 0) & ((targets < 0) | np.isin(targets, namesakes)) & self._keep_others)

    def table(self, table: LinkTable, targets: np.ndarray) -> LinkTable:
        """Return a table with the model's labels in place of the truth's."""
        own, others = (table.detected, self._places[table.targets], table.roles, table.weights), self._others(targets)
        return LinkTable.of(len(targets), self.by_class(table.terms), own, (others, others, RENAMES, 0))

    def links(self, table: LinkTable, targets: np.ndarray, finds: Finds | None = None) -> Links:
        """Return the stage, which takes the detector's classes as they were before any renaming."""
        from scipy.sparse import csr_array

        sides, final = self._sides, self.table(table, targets)
        original, places = sides.renaming.original, np.array(sides.renaming.places)
        plain = np.where(targets < 0, -1, self._places[targets])
        plain[self._others(targets)] = self._others(targets)
        copies = csr_array((np.arange(len(final.targets)) + 1, final.targets, final.starts))[places].tocoo()
        expanded = LinkTable.of(len(places), final.terms, (copies.row, *final.links(copies.data - 1)[1:]))
        aliases = sides.detected.take(places) if sides.paired[0].renaming else None
        areas = sides.found.sizes.prod(axis=1)
        usual_area = float(np.median(areas[areas > 0])) if areas.any() else 0.0
        listing = () if finds is None else self._listing(table, targets, finds)
        detector, dropped = Catalog(original.ids, original.names), self._dropped(final)
        header = LinksHeader(detector, aliases, listing, usual_area, dropped)
        return Links(header, self.catalog, expanded, plain[places], self._keep_others)

    def _dropped(self, table: LinkTable) -> tuple[str | int, ...]:
        found, best = self._sides.found, np.zeros(len(self._sides.detected), np.float32)
        np.maximum.at(best, found.labels, found.scores)
        surest = np.argsort(-best, kind="stable")
        return found.classes.take(surest[~np.isin(surest, table.detected[table.roles >= LEADS])]).keys

    def _listing(self, table: LinkTable, targets: np.ndarray, finds: Finds) -> tuple[Link, ...]:
        ranks = {pair: at for at, pair in enumerate(zip(finds.detected.tolist(), finds.labelled.tolist(), strict=True))}
        detected, labelled, listed = self._sides.detected.keys, self._sides.labelled.keys, []
        for mine, label, role, weight in zip(*(column.tolist() for column in table.links()), strict=True):
            link = Link(detected[mine], labelled[label], "informs" if role == INFORMS else "proposes", weight=weight)
            if (at := ranks.get((mine, label), len(ranks))) < len(ranks):
                link = replace(link, objects=int(finds.objects[at]), trust=float(finds.precisions[at]))
            if targets[mine] == label:
                link = replace(link, role="stands for")
            listed.append(((label, targets[mine] != label, role == INFORMS, at, mine), link))
        return tuple(link for _, link in sorted(listed, key=lambda entry: entry[0]))
