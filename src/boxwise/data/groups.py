"""Groups of images that vouch for each other, and so are held out and resampled together."""

from dataclasses import dataclass

import numpy as np

FOLDS = 4
# Stretches are this few only where one run of numbered frames hides several scenes.
_FEW_SCENES, _FEW_STRETCHES = 12, 8


@dataclass(frozen=True, eq=False)
class Groups:
    """The frames of one video, the tiles of one photograph or the copies of one image are a group.

    Attributes:
        of_image: (images,) each image's group, numbered from 0 without gaps.
        weights: (images,) float32. Near-copies share a weight of 1.
        basis: what told the groups apart, in words. Empty where each image stands alone.
        same_scenes: the groups are stretches of the same scenes, in order, so figures hold for these scenes only.
    """

    of_image: np.ndarray
    weights: np.ndarray
    basis: str = ""
    same_scenes: bool = False

    @classmethod
    def singles(cls, image_count: int) -> "Groups":
        return cls(np.arange(image_count), np.ones(image_count, np.float32))

    def __len__(self) -> int:
        return int(self.of_image.max(initial=-1)) + 1

    def __str__(self) -> str:
        images = f"{len(self.of_image):,} images"
        if not self.basis:
            return f"Each of the {images} is a group of its own."
        if self.same_scenes:
            return (
                f"The {images} are cut into {len(self):,} groups, each a stretch of time, which are held out whole. "
                "The figures hold for these scenes only."
            )
        return f"The {images} form {len(self):,} groups ({self.basis}), which are held out whole."

    @property
    def effective_count(self) -> float:
        """How many groups of equal size would give as steady a mean."""
        sizes = np.bincount(self.of_image).astype(np.float64)
        return float(sizes.sum() ** 2 / max((sizes**2).sum(), 1))

    @property
    def are_few(self) -> bool:
        """Whether scenes are so few that they differ by more than their many objects suggest."""
        return bool(self.basis) and self.effective_count < (_FEW_STRETCHES if self.same_scenes else _FEW_SCENES)

    def folds(self, seed: int, count: int = FOLDS) -> np.ndarray:
        """Return each image's fold. Folds are about equal, and fewer than `count` only if the groups are."""
        if self.same_scenes:
            # Neighbouring stretches touch, so they share a fold.
            return self.of_image * min(count, len(self)) // len(self)
        sizes, loads = np.bincount(self.of_image), [0] * count
        shuffled = np.argsort(np.random.default_rng(seed).permutation(len(sizes)))
        fold_of_group = np.empty(len(sizes), np.int64)
        for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")].tolist():
            fold_of_group[group] = lightest = loads.index(min(loads))
            loads[lightest] += int(sizes[group])
        return fold_of_group[self.of_image]

    def resample(self, rng: np.random.Generator) -> np.ndarray:
        """Draw groups with replacement, and return how often each image was drawn."""
        count = len(self)
        return np.bincount(rng.integers(0, count, count), minlength=count)[self.of_image]

    def widening(self, level: float) -> float:
        """Return how much wider than the resampled one an interval must be, as few groups understate their spread."""
        from scipy.special import ndtri, stdtrit

        count, tail = max(self.effective_count, 2), (1 + level) / 2
        return float(stdtrit(count - 1, tail) / ndtri(tail) * np.sqrt(count / (count - 1)))
