"""The best plain map, under which each detected class stands for at most one labelled class."""

from dataclasses import dataclass, replace

import numpy as np

from boxwise.baselines.hand_made import HandMade
from boxwise.data.detections import Detections, Truth
from boxwise.metrics.matching import best_overlap, match
from boxwise.metrics.ranking import Ranking

HIT_IOU = 0.5
# Enough of each image's boxes to judge a class by; the output holds a third as many.
_BOXES_PER_IMAGE = 300
# One hit may be luck.
_FEWEST_OBJECTS = 2
# A class that alone reaches less AP50 than this does not find the labelled one.
_LEAST_AP50 = 0.005
# A namesake loses its place only to a class that finds so many objects, with so many times its AP50.
_OBJECTS_TO_REFUTE, _TIMES_BETTER = 10, 20
# The search for a labelled class ends after so many useless candidates in a row.
_PATIENCE = 4
_LEAST_GAIN = 2e-4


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
    """Finds the map on any subset of the images, by adding the classes that raise the AP of NMS.

    Args:
        found: in the detector's classes, with probabilities as scores.
        truth: in the labelled classes.
        namesakes: each detected class's label by name, or −1.
        fixed: the detected classes that the user has mapped, and that go nowhere else.
    """

    def __init__(self, found: Detections, truth: Truth, namesakes: np.ndarray, fixed: np.ndarray) -> None:
        self.truth, self.namesakes, self.fixed = truth, namesakes, fixed
        self._limit = max(_BOXES_PER_IMAGE, 3 * int(truth.counts.max()))
        self._found = found = HandMade("nms", 0.6).apply(replace(found, extras={}), self._limit)
        self._order = np.lexsort((-found.scores, found.labels))
        self._images = found.image_index[self._order]
        self._hits, self._objects = self._first_hits()
        self._rankings: dict[bytes, Ranking] = {}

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

    def objects_in(self, images: np.ndarray) -> np.ndarray:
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
        ap50 = precisions * counts / self.objects_in(images)[labelled]
        free = np.flatnonzero(~self.fixed[detected] | (self.namesakes[detected] == labelled))
        best = free[np.argsort(-ap50[free], kind="stable")]
        return Finds(detected[best], labelled[best], counts[best], precisions[best], ap50[best])

    def _class_aps(self, targets: np.ndarray, images: np.ndarray) -> np.ndarray:
        if (key := targets.tobytes()) not in self._rankings:
            kept = HandMade().apply(_mapped(self._found, targets, self.truth), self._limit)
            self._rankings[key] = Ranking(kept, self.truth, match(kept, self.truth))
        return np.nan_to_num(self._rankings[key].class_ap(images).mean(axis=1))

    def best(self, images: np.ndarray, finds: Finds, open_labels: np.ndarray) -> np.ndarray:
        """Return each detected class's label, or −1. Only the mask `open_labels` may gain or lose classes."""
        named = self.namesakes[finds.detected] == finds.labelled
        own = np.bincount(finds.labelled, finds.ap50 * named, len(open_labels)) + _LEAST_AP50
        rivals = (finds.ap50 > _TIMES_BETTER * own[finds.labelled]) & (finds.objects >= _OBJECTS_TO_REFUTE)
        refuted = np.isin(self.namesakes, finds.labelled[rivals & open_labels[finds.labelled]]) & ~self.fixed
        targets = np.where(refuted, -1, self.namesakes)
        worthy = (finds.objects >= _FEWEST_OBJECTS) & (finds.ap50 >= _LEAST_AP50) & open_labels[finds.labelled]
        waiting = list(zip(finds.detected[worthy].tolist(), finds.labelled[worthy].tolist(), strict=True))
        aps, failures = self._class_aps(targets, images), np.zeros(len(open_labels), np.int64)
        while waiting := [pair for pair in waiting if targets[pair[0]] < 0 and failures[pair[1]] < _PATIENCE]:
            # Classes do not affect each other's AP, so one pass tries a candidate for each.
            trial, tried = targets.copy(), {}
            for detected, label in waiting:
                if label not in tried and trial[detected] < 0:
                    trial[detected], tried[label] = label, detected
            new = self._class_aps(trial, images)
            for label, detected in tried.items():
                waiting.remove((detected, label))
                failures[label] += 1
                if new[label] > aps[label] + _LEAST_GAIN:
                    targets[detected], aps[label], failures[label] = label, new[label], 0
        return targets


def _mapped(found: Detections, targets: np.ndarray, truth: Truth) -> Detections:
    """Rename the class `c` to the truth's class `targets[c]`, and drop it for −1."""
    rows = np.flatnonzero(targets[found.labels] >= 0)
    return found.take(rows, labels=targets[found.labels[rows]], classes=truth.classes)
