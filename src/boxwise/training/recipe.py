"""The settings that decide how far a fit moves from the starting rule.

They were chosen together, on many small jobs within the fit parts of the benchmark sets: `benchmarks/trials.py`.
"""

from dataclasses import dataclass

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
    """The share of a learned change that usually pays. It nears `most`, and is half that at `halfway` objects."""

    most: float
    halfway: float

    def at(self, objects: np.ndarray) -> np.ndarray:
        return self.most * objects / (objects + self.halfway)


@dataclass(frozen=True)
class Recipe:
    # What a whole step away from the expected setting must earn, as AP times objects.
    price: float = 1.7
    # Objects of one image or scene are alike, so a group never counts as more than this many.
    objects_per_group: float = 30
    # Users watch AP50 too, and AP alone would trade it for duplicates.
    worth_of_ap50: float = 0.4
    # How far the other classes' results speak for a class, where they share a detector and a network.
    kinship: float = 0.5
    # The ranges of the IoU that prunes, and of a factor on the starting rule's leanings. It is expected in the middle.
    ious: tuple[float, float] = (0.55, 0.8)
    leanings: tuple[float, float] = (0.0, 1.7)

    edges: Growth = Growth(0.85, 35)
    # The sources' votes leave less for the refiner to find.
    merged_edges: Growth = Growth(0.5, 35)
    scores: Growth = Growth(0.7, 70)
    # For a class that its name does not link. One that it does is expected to keep the detector's scores.
    link_scores: Growth = Growth(1.0, 20)
    # A class that no name links has nothing to lose, so a link is nearly expected.
    unnamed_link: float = 0.4

    # In each pair, the first keeps the classes much alike, which suits a network detector. The second lets
    # them differ, as they do when each has a detector of its own, or its own habits of labelling.
    refiners: tuple[Shrinkage, Shrinkage] = (Shrinkage(16, 60, 85, 300), Shrinkage(32, 15, 27, 40))
    scorers: tuple[Shrinkage, Shrinkage] = (Shrinkage(32, 10, 30, 130, 100), Shrinkage(32, 1, 30, 7, 15))


RECIPE = Recipe()
