"""Which detected classes stand for each labelled one: those that the names say, as far as the labels agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boxwise.metrics.matching import best_overlap, match
from boxwise.metrics.ranking import Ranking
from boxwise.runtime.hand_made import CUSTOMARY_NMS
from boxwise.runtime.link_table import LinkTable
from boxwise.training.choosing import Referee, best_position
from boxwise.training.links.sides import HIT_IOU, Sides, proposals_of
from boxwise.training.recipe import RECIPE

# Enough of each image's boxes to judge a class by; the output holds a third as many.
_BOXES_PER_IMAGE = 300
# To save time, the search for a labelled class ends after so many useless candidates in a row.
_PATIENCE = 4


@dataclass(frozen=True)
class Finds:
    """The pairs of a detected and a labelled class that meet.

    Each has the count of objects hit, the mean precision at those hits, and the AP50 of that detected class alone.
    """

    detected: np.ndarray
    labelled: np.ndarray
    objects: np.ndarray
    precisions: np.ndarray
    ap50: np.ndarray


class MapSearch:
    """Finds the links on any of the referee's subsets, by adding and removing classes where that pays under NMS."""

    def __init__(self, sides: Sides, referee: Referee) -> None:
        self._sides, self._referee, self.truth = sides, referee, sides.truth
        self._limit = max(_BOXES_PER_IMAGE, 3 * int(self.truth.counts.max()))
        self._found = found = CUSTOMARY_NMS.apply(replace(sides.found, extras={}), self._limit)
        self._order = np.lexsort((-found.scores, found.labels))
        self._images = found.image_index[self._order]
        self._hits, self._objects = self._first_hits()
        self._earned: dict[tuple[int, frozenset[int]], np.ndarray] = {}

    def _first_hits(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the places in `_order` of each class's best box on each object, and those objects."""
        found, truth = self._found, self.truth
        truth = replace(truth, classes=found.classes, labels=np.zeros(len(truth)))
        places, objects = [], []
        # An object that is labelled twice, as a car and as a vehicle, hides its second label from the first pass.
        for _ in range(2):
            rows, overlaps = (column[self._order] for column in best_overlap(found, truth, any_class=True))
            hits = np.flatnonzero(overlaps >= HIT_IOU)
            pairs = found.labels[self._order[hits]].astype(np.int64) * len(truth) + rows[hits]
            places.append(hits[np.unique(pairs, return_index=True)[1]])
            objects.append(rows[places[-1]])
            truth = replace(truth, ignored=truth.ignored | np.isin(np.arange(len(truth)), objects[-1]))
        return np.concatenate(places), np.concatenate(objects)

    def _objects_in(self, images: np.ndarray) -> np.ndarray:
        """Count each labelled class's objects in a mask of images."""
        truth = self.truth
        return np.bincount(truth.labels[images[truth.image_index] & ~truth.ignored], minlength=len(truth.classes))

    def finds(self, images: np.ndarray) -> Finds:
        """Return what each class finds in a mask of images, best first. A fixed class finds only its namesake."""
        used, labels, count = images[self._images], self._found.labels[self._order], len(self.truth.classes)
        seen = np.cumsum(used)
        hits, objects = self._hits[used[self._hits]], self._objects[used[self._hits]]
        ranks = seen[hits] - np.append(0, seen)[np.searchsorted(labels, labels[hits])]
        pairs = labels[hits].astype(np.int64) * count + self.truth.labels[objects]
        order = np.lexsort((ranks, pairs))
        pairs, firsts, pair_of, counts = np.unique(pairs[order], True, True, True)
        precisions = (np.arange(len(order)) - firsts[pair_of] + 1) / ranks[order]
        detected, labelled = np.divmod(pairs, count)
        precisions = np.bincount(pair_of, precisions, len(pairs)) / counts
        ap50 = precisions * counts / self._objects_in(images)[labelled]
        free = np.flatnonzero(~self._sides.fixed[detected] | (self._sides.namesakes[detected] == labelled))
        best = free[np.argsort(-ap50[free], kind="stable")]
        return Finds(detected[best], labelled[best], counts[best], precisions[best], ap50[best])

    def _earnings(self, links: Mapping[int, frozenset[int]], subset: int) -> np.ndarray:
        """Return what each of these labels earns with these classes. Labels do not affect each other."""
        if new := {label: classes for label, classes in links.items() if (label, classes) not in self._earned}:
            table = LinkTable.renaming(len(self._found.classes), len(self.truth.classes), new)
            proposals = proposals_of(self._found, self.truth.classes, (self._referee.subsets[-1], table))
            kept = CUSTOMARY_NMS.apply(proposals, self._limit)
            earnings = self._referee.earnings(Ranking(kept, self.truth, match(kept, self.truth)))
            self._earned |= {(label, classes): earnings[:, label] for label, classes in new.items()}
        return np.array([self._earned[key][subset] for key in links.items()])

    def best(self, subset: int, finds: Finds) -> list[frozenset[int]]:
        """Return the detected classes of each label."""
        sides, links = self._sides, list(self._sides.named)
        objects, unnamed = self._referee.objects[subset], np.array([not classes for classes in links])
        spoken_for = np.append(objects > 0, False)[sides.namesakes]

        def pays(earnings: np.ndarray, detected: np.ndarray, labels: np.ndarray) -> np.ndarray:
            expected = RECIPE.unnamed_link * (unnamed[labels] & ~spoken_for[detected])
            return best_position(np.array([0 * earnings, earnings]), expected) > 0

        # A class adds no more than it would earn alone.
        worthy = pays(finds.ap50 * objects[finds.labelled] * (1 + RECIPE.worth_of_ap50), finds.detected, finds.labelled)
        waiting = {}
        for label in np.flatnonzero(sides.open_labels).tolist():
            added = [at for at in finds.detected[worthy & (finds.labelled == label)].tolist() if at not in links[label]]
            waiting[label] = added, [at for at in sorted(links[label]) if not sides.fixed[at]]
        failures = dict.fromkeys(waiting, 0)
        while tried := {label: (added or old).pop(0) for label, (added, old) in waiting.items() if added or old}:
            trial = {label: links[label] ^ {detected} for label, detected in tried.items()}
            gains = self._earnings(trial, subset) - self._earnings({label: links[label] for label in trial}, subset)
            for label, taken in zip(trial, pays(gains, np.array([*tried.values()]), np.array([*tried])), strict=True):
                links[label], failures[label] = (trial[label], 0) if taken else (links[label], failures[label] + 1)
                if failures[label] >= _PATIENCE:
                    waiting[label][0].clear()
        return links

    def plain(self, links: Sequence[frozenset[int]], finds: Finds) -> np.ndarray:
        """Return each detected class's one label, or −1: its namesake if it finds that, or else what it finds best."""
        namesakes, targets = self._sides.namesakes, np.full(len(self._found.classes), -1)
        pairs = list(zip(finds.detected.tolist(), finds.labelled.tolist(), strict=True))
        unseen = [(at, label) for label, classes in enumerate(links) for at in classes]
        # The last to be written wins.
        for at, label in *unseen, *pairs[::-1], *(pair for pair in pairs if namesakes[pair[0]] == pair[1]):
            targets[at] = label if at in links[label] else targets[at]
        return targets
