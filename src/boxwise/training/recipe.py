"""The settings that decide how far a fit moves from the starting rule.

They were chosen together, on many small jobs within the fit parts of the benchmark sets: `benchmarks/trials.py`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Shrinkage:
    """A network's size, and the precision of the Gaussian prior on each part, in units of one sample's loss.

    A fixed prior counts for less as samples grow, so capacity follows the data.
    """

    units: int
    linear: float
    hidden: float
    per_kind: float
    per_pair: float = 0


@dataclass(frozen=True)
class Growth:
    """The share of a learned change that usually pays. It nears `most`, and is half that at `halfway`."""

    most: float
    halfway: float

    def at(self, count: np.ndarray) -> np.ndarray:
        return self.most * count / (count + self.halfway)


@dataclass(frozen=True)
class Span:
    """A setting's range. Its positions run from 0 to 1."""

    low: float
    expected: float
    high: float

    def at(self, positions: np.ndarray | float) -> Any:
        return self.low + positions * (self.high - self.low)

    @property
    def start(self) -> float:
        return (self.expected - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Recipe:
    # What a whole step away from the expected setting must earn, as AP times objects.
    price: float = 1.7
    # The folds' models differ from each other and from the final one, so their joint AP counts for only this much.
    weight_of_folds: float = 0.25
    # Objects of one image or scene are alike, so a group never counts as more than this many.
    objects_per_group: float = 30
    # Users watch AP50 too, and AP alone would trade it for duplicates.
    worth_of_ap50: float = 0.4
    # How far the other classes' results speak for a class, where they share a detector and a network.
    kinship: float = 0.5
    # Of the starting rule: the IoU that prunes, and factors on its suppression and on its leanings. Boxes are lowered
    # rather than pruned harder, so that the scorer can still learn to keep them.
    iou: Span = Span(0.65, 0.675, 0.85)
    suppression: Span = Span(0, 1, 4)
    leaning: Span = Span(0, 0.85, 1.7)

    # The expected shares of what is learned, by the count of objects.
    edges: Growth = Growth(0.85, 35)
    # The sources' votes leave less for the refiner to find.
    merged_edges: Growth = Growth(0.5, 35)
    # In groups, not objects: scores learn where and how large a scene's objects are, which the next need not share.
    scores: Growth = Growth(0.82, 50)
    # For a class that its name does not link. One that it does is expected to keep the detector's scores.
    link_scores: Growth = Growth(1.0, 20)
    # Between two classes that no name speaks for there is little to lose, so a link is nearly expected.
    unnamed_link: float = 0.4

    # In each pair, the first keeps the classes much alike, which suits a network detector. The second lets
    # them differ, as they do when each has a detector of its own, or its own habits of labelling.
    refiners: tuple[Shrinkage, Shrinkage] = (Shrinkage(16, 40, 85, 300), Shrinkage(32, 15, 27, 40))
    scorers: tuple[Shrinkage, Shrinkage] = (Shrinkage(32, 10, 20, 130, 100), Shrinkage(32, 1, 30, 7, 15))

    # The video stage. Its networks serve all classes alike.
    video_refiner: Shrinkage = Shrinkage(16, 20, 400, 2000)
    video_scorer: Shrinkage = Shrinkage(16, 3, 5, 100)
    # The shares of what they learn. The scorer's is added to log-odds that its targets would have flattened.
    video_edges: Span = Span(0, 0.9, 1)
    video_scores: Span = Span(0, 1.1, 1.6)
    # In log-odds. More would stop more blinking, and cost AP.
    slack: float = 2.0


RECIPE = Recipe()
