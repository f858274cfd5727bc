"""The one way in which a fit chooses: each setting leaves its expected value as far as the measured AP pays for."""

from collections.abc import Sequence

import numpy as np

from boxwise.data.detections import Truth
from boxwise.data.groups import Groups
from boxwise.metrics.ranking import Ranking
from boxwise.training.recipe import RECIPE

_POSITIONS = np.linspace(0, 1, 21)


def best_position(earnings: np.ndarray, expected: np.ndarray | float) -> np.ndarray:
    """Return where a setting belongs, from 0 to 1: the most earnings, less the price times its squared move.

    `earnings` is AP times objects, with a row for each of some evenly spaced positions from 0 to 1. Two rows
    are a choice between them. Through more goes a parabola, which smooths their noise.
    """
    positions = measured = np.linspace(0, 1, len(earnings))
    if len(earnings) > 2:
        positions = _POSITIONS
        earnings = np.tensordot(np.vander(positions, 3) @ np.linalg.pinv(np.vander(measured, 3)), earnings, 1)
    moves = positions.reshape(-1, *[1] * (earnings.ndim - 1)) - expected
    return positions[np.argmax(earnings - RECIPE.price * moves**2, axis=0)]


def overturns(lead: float, objects: float) -> bool:
    """Say whether such a lead in AP, on so many objects, pays for leaving the expected one of two choices."""
    return bool(best_position(np.array([0, lead * objects]), 0))


class Referee:
    """Chooses on the images outside each fold, so that the fold can judge the choice, and then on all images.

    Attributes:
        subsets: those masks of images.
        objects: (subsets, classes) how many independent objects each class has.
        all_objects: (subsets, 1) the same for the classes together.
        groups: (subsets, 1) how many groups hold objects.
    """

    def __init__(self, truth: Truth, groups: Groups, folds: np.ndarray) -> None:
        self.subsets = [*(folds != fold for fold in range(folds.max() + 1)), np.ones(len(folds), bool)]
        images, count = truth.image_index, len(truth.classes)
        cells, cell_of = np.unique(groups.of_image[images] * np.int64(count) + truth.labels, return_inverse=True)
        worths = [groups.weights[images] * ~truth.ignored * subset[images] for subset in self.subsets]
        self.objects = np.array([np.bincount(cells % count, _independent(cell_of, each), count) for each in worths])
        self.all_objects = np.array([[_independent(groups.of_image[images], each).sum()] for each in worths])
        self.groups = np.array([[len(np.unique(groups.of_image[images[each > 0]]))] for each in worths])

    def earnings(self, ranking: Ranking) -> np.ndarray:
        """Return (subsets, classes) AP times objects. AP50 counts too."""
        aps = np.nan_to_num([ranking.class_ap(subset) for subset in self.subsets])
        return self.objects * (aps.mean(axis=2) + RECIPE.worth_of_ap50 * aps[..., 0])

    def together(self, earnings: np.ndarray) -> np.ndarray:
        """Add up the earnings of all classes."""
        share = self.all_objects / np.maximum(self.objects.sum(axis=1, keepdims=True), 1e-9)
        return earnings.sum(axis=-1, keepdims=True) * share

    def by_class(self, rankings: Sequence[Ranking], expected: np.ndarray | float, weight: float = 1) -> np.ndarray:
        """Return the (subsets, classes) best positions. Each class hears the others, and its own objects most."""
        own = weight * np.array([self.earnings(ranking) for ranking in rankings])
        return best_position(own + RECIPE.kinship * (self.together(own) - own), expected)

    def for_all(self, rankings: Sequence[Ranking], expected: float) -> float:
        """Return one best position for all classes, on all images."""
        earnings = self.together(np.array([self.earnings(ranking) for ranking in rankings]))
        return float(best_position(earnings[:, -1, 0], expected))

    @property
    def steady_objects(self) -> float:
        """How many objects would make one class's AP as steady as the mean AP is. Rare classes make that noisy."""
        objects = self.objects[-1][self.objects[-1] > 0]
        return float(len(objects) ** 2 / np.sum(1 / objects))


def _independent(units: np.ndarray, worths: np.ndarray) -> np.ndarray:
    """Return what the objects of each unit count for together."""
    counts = np.bincount(units, worths)
    return counts / (1 + counts / RECIPE.objects_per_group)
