"""How far an export's boxes agree with the model's."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError

SCORE_TOLERANCE, PIXEL_TOLERANCE = 0.001, 0.05
# Rounding now and then puts an IoU on the other side of a threshold, which changes a few boxes.
_LEAST_AGREEMENT = 0.99


@dataclass(frozen=True)
class Agreement:
    """Of `boxes` on either side, `agreeing` have a like one on the other."""

    agreeing: int
    boxes: int

    def __add__(self, other: "Agreement") -> "Agreement":
        return Agreement(self.agreeing + other.agreeing, self.boxes + other.boxes)

    @property
    def share(self) -> float:
        return self.agreeing / self.boxes if self.boxes else 1.0


def agreement(images: Iterable[tuple[Any, Any]], above: float = 0.0, pixels: float = PIXEL_TOLERANCE) -> Agreement:
    """Compare each image's two results, which begin with boxes, scores and classes. Only scores `above` count."""
    agreeing = boxes = 0
    for one, other in images:
        for mine, theirs in ((one, other), (other, one)):
            counted = np.flatnonzero(~(mine[1] <= above))
            own, near = np.nonzero(np.abs(mine[1][counted, None] - theirs[1]) <= SCORE_TOLERANCE)
            own = counted[own]
            alike = (mine[2][own] == theirs[2][near]) & (np.abs(mine[0][own] - theirs[0][near]) <= pixels).all(axis=1)
            agreeing, boxes = agreeing + len(np.unique(own[alike])), boxes + len(counted)
    return Agreement(agreeing, boxes)


def enough(pairs: list[tuple[Any, Any]]) -> Agreement:
    # A float32 has seven digits, so the pixels of a huge image are coarser.
    reach = max((float(np.abs(kept[0]).max(initial=0)) for kept, _ in pairs), default=0)
    agreed = agreement(pairs, pixels=PIXEL_TOLERANCE * max(reach / 2000, 1))
    if agreed.share < _LEAST_AGREEMENT:
        raise BoxwiseError(
            f"The export differs from the model in {agreed.boxes - agreed.agreeing:,} of {agreed.boxes:,} boxes, so "
            "nothing was written. Upgrade boxwise and its extras, or else report it, with the model file."
        )
    return agreed
