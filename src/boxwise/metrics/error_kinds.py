"""What is wrong with each wrong box."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from boxwise.data.detections import Detections, Truth
from boxwise.metrics.criteria import Criteria
from boxwise.metrics.matching import Matches, best_overlap, match

# Below this IoU a box is no attempt at the object.
NEAR_IOU = 0.1


class Kind(IntEnum):
    """A box is of the first kind that fits."""

    LEFT_OUT = 0  # below the threshold, past the cap, or on an ignored object
    HIT = 1
    DUPLICATE = 2  # on an object of its class that a better box has hit
    WRONG_CLASS = 3  # on an object of another class
    POOR_LOCATION = 4  # near an object of its class
    BACKGROUND = 5

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class Errors:
    """`kinds` has each box's `Kind`; `missed` is true for each object that should have been hit and was not."""

    kinds: np.ndarray
    missed: np.ndarray

    @property
    def counts(self) -> dict[str, int]:
        """The numbers of "duplicate", "wrong class", "poor location", "background" and "miss"."""
        boxes = np.bincount(self.kinds, minlength=len(Kind))
        wrong = {kind.words: int(boxes[kind]) for kind in Kind if kind > Kind.HIT}
        return wrong | {"miss": int(self.missed.sum())}


def errors_by_kind(
    found: Detections, truth: Truth, matches: Matches | None = None, *, min_score: float = -np.inf, iou: float = 0.5
) -> Errors:
    """Judge the paired boxes that score `min_score` or more. Any `matches` must have `iou` as their lowest."""
    matches = matches or match(found, truth, criteria=Criteria((iou,)))
    shown = (found.scores >= np.float32(min_score)) & (matches.ignored & 1 == 0)
    hit = shown & (matches.truth_rows >= 0)
    (_, own), (_, anything) = best_overlap(found, truth), best_overlap(found, truth, any_class=True)
    fits = [~shown, hit, own >= iou, anything >= iou, own >= NEAR_IOU]
    missed = matches.counted[:, 0].copy()
    missed[matches.truth_rows[hit]] = False
    return Errors(np.select(fits, list(Kind)[:-1], Kind.BACKGROUND).astype(np.int8), missed)
