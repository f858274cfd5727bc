"""Fitting the links: to all images for use, and without each fold for the layout model and its figures."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.progress import progress
from boxwise._support.threads import in_threads
from boxwise.baselines.hand_made import HandMade
from boxwise.baselines.tuner import Tuner
from boxwise.data.batch import Batch
from boxwise.data.detections import Catalog, Detections, Merger, Renaming, Truth
from boxwise.data.groups import Groups
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.layout.links.mapping import Finds, MapSearch
from boxwise.layout.links.stage import Link, Links, LinksHeader
from boxwise.layout.links.table import INFORMS, RENAMES, LinkTable
from boxwise.layout.links.trust import TrustFit
from boxwise.metrics.ranking import Ranking
from boxwise.pairing.classes import in_labelled_classes
from boxwise.pairing.names import positions_in, some

# A class that stands for another label already must find this one about as well as a weak detector would.
_AP50_TO_SHARE = 0.1
# A detector that knows a class ranks its boxes better than a regression does. So learned trust must raise the held-out
# AP of NMS by a share that is more than noise, which falls with the root of the count of objects.
_LEAST_SHARE_GAINED, _NOISE = 0.002, 0.3
# Below this AP the detector's scores mean nothing for the class, and would crowd out the other classes' boxes.
_AP_OF_STRANGER = 0.03


@dataclass(frozen=True)
class Linked:
    """Paired data in the model's classes. Each image has gone through links that were fitted without its fold.

    Attributes:
        links: fitted to all images.
        proposals: what the layout model is given.
        mapped: the detector's boxes under the best plain map, for the baseline. The same object, if that is all.
        sources: the sources of the detections; those of `proposals` and `mapped` are settled by them.
    """

    links: Links
    proposals: Detections
    mapped: Detections
    truth: Truth
    sources: SourceMap

    def tuner(self, found: Detections, groups: Groups, seed: int) -> Tuner:
        """Tune the hand-made methods on `proposals` or `mapped`. Its judge counts every labelled class."""
        tuner = Tuner(found, self.truth, groups, seed, self.sources.unscaled())
        tuner.judge.classes[:] = True
        return tuner

    def tuners(self, groups: Groups, seed: int) -> tuple[Tuner, Tuner]:
        """Return the tuner of the proposals, and the baseline's."""
        own = self.tuner(self.proposals, groups, seed)
        rescored = self.links.table.targets[self.links.table.roles != RENAMES]
        own.scores_are_proven = bool(np.isin(self.truth.labels, rescored).mean() < 0.5)
        return own, own if self.mapped is self.proposals else self.tuner(self.mapped, groups, seed)


def link_classes(
    found: Detections, truth: Truth, groups: Groups, seed: int = 0, keep_others: bool = False
) -> Linked | None:
    """Learn the links on paired data. Return None where the detector's classes are the truth's as they are."""
    if (merger := found.classes.merger) is None or not len(found) or not len(truth):
        return None
    sides = _Sides(found, truth, merger, keep_others)
    if len(groups) < 2 or not (sides.open_labels.any() or found.classes.renaming or sides.has_spare):
        return None
    folds = groups.folds(seed)
    subsets = [*(folds != fold for fold in range(folds.max() + 1)), np.ones(len(folds), bool)]
    with progress("Linking classes", None):
        search = MapSearch(sides.found, sides.truth, sides.namesakes, sides.fixed)
        finds = list(map(search.finds, subsets))
        maps = in_threads(lambda at: search.best(subsets[at], finds[at], sides.open_labels), range(len(subsets)))
        tables = leads = [_leads(*each, sides.open_labels) for each in zip(maps, finds, strict=True)]
        if not len(leads[-1].targets):
            raise BoxwiseError(
                f"No class of {found.source} finds the objects of {truth.source}. Check that both are of the same "
                "images, or use a detector that sees such objects."
            )
        learnable = sides.open_labels & (search.objects_in(subsets[-1]) > 0)
        if not (found.classes.renaming or sides.has_spare or learnable[leads[-1].targets].any()):
            return None
        if learnable.any():
            tables = _with_trust(sides, folds, subsets, finds, leads, learnable, seed)
    plain = [LinkTable.renaming(targets, len(merger.labelled)) for targets in maps]
    mapped = sides.held_out(folds, [sides.final(table, targets) for table, targets in zip(plain, maps, strict=True)])
    proposals = mapped
    if not all(
        table.only_renames and len(table.targets) == len(each.targets)
        for table, each in zip(tables, plain, strict=True)
    ):
        proposals = sides.held_out(folds, [sides.final(*both) for both in zip(tables, maps, strict=True)])
    links = sides.links(tables[-1], maps[-1], finds[-1])
    labels = truth.labels if keep_others else sides.truth.labels
    return Linked(links, proposals, mapped, replace(truth, classes=sides.catalog, labels=labels), sides.sources)


def linking_in_words(links: Links | None, found: Detections, truth: Truth) -> str:
    """Say what the links are, and which labelled classes have no box among `found`, the model's input."""
    missing = np.setdiff1d(truth.labels[~truth.ignored], found.labels if links is None else links.table.targets)
    lines = [] if links is None else [repr(links)]
    if len(missing):
        lines.append(f"Nothing finds these labelled classes: {some(truth.classes.take(missing).keys, 30)}.")
    return "\n".join(lines)


def _leads(targets: np.ndarray, finds: Finds, open_labels: np.ndarray) -> LinkTable:
    """Add to a plain map the best class for each label that it leaves without one, such as person for rider."""
    plain = LinkTable.renaming(targets, len(open_labels))
    labels, best = np.unique(finds.labelled, return_index=True)
    served = np.isin(labels, finds.labelled[targets[finds.detected] == finds.labelled])
    shared = best[open_labels[labels] & ~served & (finds.ap50[best] >= _AP50_TO_SHARE) & (finds.objects[best] > 1)]
    return LinkTable.of(
        len(targets), plain.terms, plain.links(), (finds.detected[shared], finds.labelled[shared], RENAMES, 0)
    )


def _with_trust(
    sides: "_Sides",
    folds: np.ndarray,
    subsets: list[np.ndarray],
    finds: list[Finds],
    leads: list[LinkTable],
    learnable: np.ndarray,
    seed: int,
) -> list[LinkTable]:
    """Return each subset's table, with learned trust for the labels where that does better on held-out images."""
    fit, truth = TrustFit(sides.found, sides.truth, seed), sides.truth

    def class_aps(tables: list[LinkTable]) -> np.ndarray:
        proposals = sides.held_out(folds, tables, truth.classes)
        kept = HandMade().apply(replace(proposals, extras={}), len(proposals))
        return np.nan_to_num(Ranking(kept, truth).class_ap().mean(axis=1))

    learned = in_threads(lambda at: fit.table(subsets[at], finds[at], leads[at], learnable), range(len(subsets) - 1))
    before, objects = class_aps(leads), np.bincount(truth.labels, minlength=len(learnable))
    bar = before * (1 + _LEAST_SHARE_GAINED + _NOISE / np.sqrt(np.maximum(objects, 1)))
    finding = np.bincount(finds[-1].labelled, finds[-1].objects, len(learnable)) > 0
    chosen = learnable & finding & ((class_aps(learned) > bar) | (before < _AP_OF_STRANGER))
    learned.append(fit.table(subsets[-1], finds[-1], leads[-1], chosen))
    return [
        LinkTable.of(len(own.starts) - 1, new.terms, own.links(~chosen[own.targets]), new.links(chosen[new.targets]))
        for own, new in zip(leads, learned, strict=True)
    ]


class _Sides:
    """Paired data, taken apart again into the detector's classes and the labelled ones.

    Attributes:
        found: in the detector's classes as the user's options renamed them, with probabilities as scores.
        truth: in the labelled classes.
        namesakes, fixed, open_labels: as `MapSearch` takes them.
        has_spare: whether the detector has classes that are not labelled.
    """

    def __init__(self, found: Detections, truth: Truth, merger: Merger, keep_others: bool) -> None:
        self._paired, self._merger, self._keep_others = (found, truth), merger, keep_others
        count = len(merger.detected)
        self._renaming = found.classes.renaming or Renaming(merger.detected, tuple(range(count)))
        self.namesakes = positions_in(range(count), merger.places)
        self.fixed = np.isin(np.arange(count), self._renaming.mapped)
        self.truth = in_labelled_classes(truth)
        present = np.bincount(found.labels, minlength=len(found.classes)) > 0
        spare = self.namesakes < 0
        # A few spare classes without boxes are fillers, such as "background".
        self.has_spare = bool(present[:count][spare].any() or spare.mean() > 0.5)
        has_objects = np.bincount(self.truth.labels, minlength=len(merger.labelled)) > 0
        # A detector that has no class to spare has been taught these classes, and can only lack some.
        self.open_labels = has_objects & (self.has_spare | ~present[list(merger.places)])

    @cached_property
    def sources(self) -> SourceMap:
        return SourceMap.fit(*self._paired)

    @cached_property
    def _settled(self) -> Detections:
        return replace(self.sources, numberings={}).settled(self._paired[0])

    @cached_property
    def _squash(self) -> Squash:
        return Squash.fit(self._settled, self.truth)

    @cached_property
    def found(self) -> Detections:
        return replace(self._settled, scores=self._squash(self._settled.scores), classes=self._merger.detected)

    @cached_property
    def catalog(self) -> Catalog:
        """The model's classes."""
        own = self._paired[0].classes if self._keep_others else self._merger.labelled
        return Catalog(own.ids, own.names)

    def _others(self, targets: np.ndarray) -> np.ndarray:
        """Return the detected classes that no labelled class replaces. A label with a namesake replaces only that."""
        return np.flatnonzero((self.namesakes < 0) & ((targets < 0) | np.isin(targets, self.namesakes)))

    def final(self, table: LinkTable, targets: np.ndarray) -> LinkTable:
        """Return a table with the model's labels in place of the truth's."""
        if not self._keep_others:
            return table
        places, others = np.array(self._merger.places), self._others(targets)
        terms = np.zeros((len(self.catalog), table.terms.shape[1]))
        terms[places] = table.terms
        own = table.detected, places[table.targets], table.roles, table.weights
        return LinkTable.of(len(targets), terms, own, (others, others, RENAMES, 0))

    def held_out(self, folds: np.ndarray, tables: list[LinkTable], catalog: Catalog | None = None) -> Detections:
        """Return each fold's proposals under its table."""
        found, catalog, parts = self.found, catalog or self.catalog, []
        whole, fold_of_row = Batch.of(found), folds[found.image_index]
        for fold, table in enumerate(tables[: folds.max() + 1]):
            rows = np.flatnonzero(fold_of_row == fold)
            links = Links(LinksHeader(found.classes), catalog, table, self.namesakes, False)
            proposals, origins = links.propose(whole.take(rows))
            parts.append((rows[origins], proposals.scores, proposals.labels))
        rows, scores, labels = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(found.image_index[rows], kind="stable")
        return found.take(rows[order], scores=scores[order], labels=labels[order], classes=catalog)

    def links(self, table: LinkTable, targets: np.ndarray, finds: Finds) -> Links:
        """Return the stage for use, which takes the detector's classes as they were before any renaming."""
        from scipy.sparse import csr_array

        original, places = self._renaming.original, np.array(self._renaming.places)
        final, plain = self.final(table, targets), targets
        if self._keep_others:
            plain = np.where(targets < 0, -1, np.array(self._merger.places)[targets])
            plain[self._others(targets)] = self._others(targets)
        copies = csr_array((np.arange(len(final.targets)) + 1, final.targets, final.starts))[places].tocoo()
        expanded = LinkTable.of(len(places), final.terms, (copies.row, *final.links(copies.data - 1)[1:]))
        aliases = self._merger.detected.take(places) if self._paired[0].classes.renaming else None
        areas = self.found.sizes.prod(axis=1)
        usual_area, listing = (
            float(np.median(areas[areas > 0])) if areas.any() else 0.0,
            self._listing(table, targets, finds),
        )
        header = LinksHeader(Catalog(original.ids, original.names), self._squash, aliases, listing, usual_area)
        return Links(header, self.catalog, expanded, plain[places], self._keep_others)

    def _listing(self, table: LinkTable, targets: np.ndarray, finds: Finds) -> tuple[Link, ...]:
        ranks = {pair: at for at, pair in enumerate(zip(finds.detected.tolist(), finds.labelled.tolist(), strict=True))}
        detected, labelled, listed = self._merger.detected.keys, self._merger.labelled.keys, []
        for mine, label, role, weight in zip(*(column.tolist() for column in table.links()), strict=True):
            link = Link(detected[mine], labelled[label], "informs" if role == INFORMS else "proposes", weight=weight)
            if (at := ranks.get((mine, label), len(ranks))) < len(ranks):
                link = replace(link, objects=int(finds.objects[at]), trust=float(finds.precisions[at]))
            if targets[mine] == label:
                link = replace(link, role="stands for")
            listed.append(((label, targets[mine] != label, role == INFORMS, at, mine), link))
        return tuple(link for _, link in sorted(listed, key=lambda entry: entry[0]))
