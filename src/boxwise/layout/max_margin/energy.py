"""A plain pairwise score over yes-or-no choices, which every search in this package maximises."""

from dataclasses import dataclass

import numpy as np

from boxwise._support.errors import BoxwiseError


@dataclass(frozen=True)
class Energy:
    """The score `local · x + x · pair · x / 2` of choices x.

    `local` is (choices,), and `pair` is (choices, choices), symmetric, with a zero diagonal.
    """

    local: np.ndarray
    pair: np.ndarray

    def __post_init__(self) -> None:
        for name in ("local", "pair"):
            object.__setattr__(self, name, np.require(getattr(self, name), np.float64, ["C", "A", "W"]))
        if self.local.ndim != 1 or self.pair.shape != self.local.shape * 2:
            raise BoxwiseError("An energy needs one local score per choice, and a square table of pair scores.")
        if not np.isfinite(self.local.sum() + self.pair.sum()):
            raise BoxwiseError("An energy's scores must be finite. Use `forbidding` for choices that exclude others.")
        if self.pair.diagonal().any() or (self.pair != self.pair.T).any():
            raise BoxwiseError("An energy's pair scores must be symmetric, with a zero diagonal.")

    def __len__(self) -> int:
        return len(self.local)

    def score(self, chosen: np.ndarray) -> float:
        """Return the score of a mask of choices."""
        return float(chosen @ self.local + chosen @ self.pair @ chosen / 2)

    def take(self, choices: np.ndarray) -> "Energy":
        """Return the score when all other choices are off."""
        return Energy(self.local[choices], self.pair[np.ix_(choices, choices)])

    def forbidding(self, pairs: np.ndarray) -> "Energy":
        """Make each pair in a symmetric mask cost more than either of its choices can bring."""
        most = (self.local + self.pair.clip(0).sum(axis=1)).max(initial=0)
        return Energy(self.local, np.where(pairs & ~np.eye(len(self), dtype=bool), -most - 1, self.pair))

    def promising(self) -> np.ndarray:
        """Return the choices that can raise the score. Some best labelling has all the others off."""
        support, alive = self.pair.clip(0), np.ones(len(self), bool)
        while (hopeless := alive & (self.local + support @ alive <= 0)).any():
            alive &= ~hopeless
        return np.flatnonzero(alive)
