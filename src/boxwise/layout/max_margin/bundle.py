"""A bundle of cutting planes, and the quadratic programme that minimises over it."""

import numpy as np

from boxwise._jit.compiling import kernel

# Planes that have carried no weight for this many solves make room for new ones.
_PATIENCE = 30
# A solve that this cuts short goes on after the next plane, and its bound is true all the same.
_MOST_STEPS = 2000


class Bundle:
    """A lower bound on a risk: the highest of some planes `gradient · w + offset`, and of the zero plane.

    `solve` minimises ½‖w‖² + C × that bound through the dual, which has one variable per plane: maximise
    Σ αᵢ offsetᵢ − ½‖Σ αᵢ gradientᵢ‖² over α ≥ 0 with Σ αᵢ = C. Then w = −Σ αᵢ gradientᵢ.
    """

    def __init__(self, dimension: int) -> None:
        self._count = 1
        self._gradients, self._gram = np.zeros((1, dimension)), np.zeros((1, 1))
        self._offsets, self._idle, self._shares = np.zeros(1), np.zeros(1), np.ones(1)

    def add(self, gradient: np.ndarray, offset: float) -> None:
        # Slot 0 holds the zero plane for good.
        stale = np.flatnonzero(self._idle[1 : self._count] > _PATIENCE)
        slot = stale[0] + 1 if len(stale) else self._new_slot()
        self._gradients[slot], self._offsets[slot], self._idle[slot] = gradient, offset, 0
        self._gram[slot, : self._count] = self._gram[: self._count, slot] = self._gradients[: self._count] @ gradient

    def _new_slot(self) -> int:
        if self._count == len(self._offsets):
            more = (0, self._count)
            self._gradients, self._gram = np.pad(self._gradients, (more, (0, 0))), np.pad(self._gram, more)
            self._offsets, self._idle, self._shares = (
                np.pad(column, more) for column in (self._offsets, self._idle, self._shares)
            )
        self._count += 1
        return self._count - 1

    def risk(self, weights: np.ndarray) -> float:
        """Return the bound at `weights`."""
        return float(np.max(self._gradients[: self._count] @ weights + self._offsets[: self._count]))

    def solve(self, c: float, accuracy: float) -> tuple[np.ndarray, float]:
        """Return weights within about `accuracy` of the minimum, and the dual's value, which is never above it."""
        shares, offsets = self._shares[: self._count], self._offsets[: self._count]
        shares *= c / shares.sum()
        _ascend(self._gram, offsets, shares, accuracy)
        self._idle = np.where(self._shares > 0, 0, self._idle + 1)
        weights = -shares @ self._gradients[: self._count]
        return weights, float(shares @ offsets - weights @ weights / 2)


@kernel
def _ascend(gram: np.ndarray, offsets: np.ndarray, shares: np.ndarray, accuracy: float) -> None:
    """Improve the dual's `shares` in place, each time by the best move from one plane to the highest plane."""
    count = len(shares)
    heights = offsets.copy()
    for plane in range(count):
        for other in range(count):
            heights[other] -= shares[plane] * gram[plane, other]
    for _ in range(_MOST_STEPS):
        top = 0
        for plane in range(count):
            if heights[plane] > heights[top]:
                top = plane
        gap, best_rise, giver, amount = 0.0, 0.0, top, 0.0
        for plane in range(count):
            slope = heights[top] - heights[plane]
            if shares[plane] > 0 and slope > 0:
                gap += shares[plane] * slope
                curvature = max(gram[top, top] - 2 * gram[top, plane] + gram[plane, plane], 1e-12)
                move = min(slope / curvature, shares[plane])
                rise = move * (slope - move * curvature / 2)
                if rise > best_rise:
                    best_rise, giver, amount = rise, plane, move
        if gap <= accuracy:
            return
        shares[top] += amount
        shares[giver] -= amount
        for plane in range(count):
            heights[plane] -= amount * (gram[top, plane] - gram[giver, plane])
