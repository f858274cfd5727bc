"""Fitting the links: to all images for use, and without each fold for the layout model and its figures."""

from dataclasses import dataclass, replace

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.progress import progress
from boxwise._support.threads import in_threads
from boxwise.data.detections import Detections, Truth
from boxwise.data.groups import Groups
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.metrics.ranking import Ranking
from boxwise.runtime.hand_made import CUSTOMARY_NMS
from boxwise.runtime.link_table import LinkTable
from boxwise.runtime.links import Links
from boxwise.training.choosing import Referee, best_position
from boxwise.training.links.link_scores import LinkScoreFit, between
from boxwise.training.links.mapping import Finds, MapSearch
from boxwise.training.links.sides import Sides, proposals_of
from boxwise.training.links.staging import Staging
from boxwise.training.recipe import RECIPE
from boxwise.training.tuner import Tuner


@dataclass(frozen=True)
class Linked:
    """Paired data in the model's classes. Each image has gone through links that were fitted without its fold.

    Attributes:
        links: fitted to all images.
        proposals: what the layout model is given.
        plain, mapped: the same under the best plain map, for the hand-made methods.
        shares: how far each class's scores have moved from the detector's to learned ones.
        sources, squash: how the detections are read. `proposals` and `mapped` have been through both.
    """

    links: Links
    proposals: Detections
    plain: Links
    mapped: Detections
    shares: np.ndarray
    truth: Truth
    sources: SourceMap
    squash: Squash

    def tuner(self, found: Detections, groups: Groups, seed: int) -> Tuner:
        """Tune the hand-made methods on `proposals` or `mapped`. Its judge counts every labelled class."""
        tuner = Tuner(found, self.truth, groups, seed, self.sources.unscaled())
        tuner.judge.classes[:] = True
        return tuner


def link_classes(
    found: Detections, truth: Truth, groups: Groups, seed: int = 0, keep_others: bool = False
) -> Linked | None:
    """Learn the links on paired data. Return None where the detector's classes are the truth's as they are."""
    if not len(found) or not len(truth) or len(groups) < 2:
        return None
    sides = Sides(found, truth)
    differ = bool(found.renaming or sides.has_spare)
    if not (differ or sides.open_labels.any()):
        return None
    referee, counts = Referee(sides.truth, groups, groups.folds(seed)), (len(sides.detected), len(sides.labelled))
    with progress("Linking classes", None):
        search = MapSearch(sides, referee)
        finds = list(map(search.finds, referee.subsets))
        chosen = [search.best(*each) for each in enumerate(finds)]
        if not any(chosen[-1]):
            raise BoxwiseError(
                f"No class of {found.source} finds the objects of {truth.source}. Check that both are of the same "
                "images, or use a detector that sees such objects."
            )
        if not differ and all(classes <= {own} for classes, own in zip(chosen[-1], sides.places, strict=True)):
            return None
        leads = [LinkTable.renaming(*counts, dict(enumerate(links))) for links in chosen]
        by_name = np.array([list(map(frozenset.__eq__, links, sides.named)) for links in chosen])
        tables, shares = _rescoring(sides, referee, finds, leads, by_name, seed)
    staging, maps = Staging(sides, keep_others), list(map(search.plain, chosen, finds))
    plain = [LinkTable.renaming(*counts, _by_label(targets)) for targets in maps]

    def for_use_and_held_out(tables: list[LinkTable]) -> tuple[Links, Detections]:
        parts = zip(referee.subsets[:-1], map(staging.table, tables, maps), strict=False)
        proposals = proposals_of(sides.found, staging.catalog, *((~fitted, table) for fitted, table in parts))
        return staging.links(tables[-1], maps[-1], finds[-1]), proposals

    both = *for_use_and_held_out(tables), *for_use_and_held_out(plain)
    return Linked(*both, staging.by_class(shares), staging.truth, sides.sources, sides.squash)


def renaming_links(found: Detections, truth: Truth) -> Links | None:
    """Return the links that only do what the user's options did to the classes, if anything. `truth` is empty."""
    if not found.renaming:
        return None
    count = len(found.classes)
    table = LinkTable.renaming(count, count, _by_label(np.arange(count)))
    return Staging(Sides(found, truth), keep_others=True).links(table, np.arange(count))


def _by_label(targets: np.ndarray) -> dict[int, np.ndarray]:
    return {label: np.flatnonzero(targets == label) for label in np.unique(targets[targets >= 0]).tolist()}


def _rescoring(
    sides: Sides, referee: Referee, finds: list[Finds], leads: list[LinkTable], by_name: np.ndarray, seed: int
) -> tuple[list[LinkTable], np.ndarray]:
    """Return each subset's table, with learned scores as far as they pay, and the shares of the last."""
    if not sides.open_labels.any():
        return leads, np.zeros(len(sides.labelled))
    fit, subsets = LinkScoreFit(sides.found, sides.truth, seed), referee.subsets

    def fitted(at: int, labels: np.ndarray) -> LinkTable:
        return fit.table(subsets[at], finds[at], leads[at], labels & sides.open_labels & (referee.objects[at] > 0))

    def earnings(share: float) -> np.ndarray:
        tables = (between(*both, np.full(len(sides.labelled), share)) for both in zip(leads, learned, strict=False))
        parts = ((~images, table) for images, table in zip(subsets, tables, strict=False))
        proposals = replace(proposals_of(sides.found, sides.labelled, *parts), extras={})
        return referee.earnings(Ranking(CUSTOMARY_NMS.apply(proposals, len(proposals)), sides.truth))

    learned = in_threads(lambda at: fitted(at, sides.open_labels), range(len(subsets) - 1))
    # Each label has its own regression, so the others say nothing of it.
    expected = RECIPE.link_scores.at(referee.objects) * ~by_name
    shares = best_position(np.array(in_threads(earnings, (0.0, 0.5, 1.0))), expected) * sides.open_labels
    learned.append(fitted(-1, shares[-1] > 0))
    return list(map(between, leads, learned, shares)), shares[-1]
