"""What the model's formulas speak of: a candidate, one of its edges, and a pair of it and a neighbour.

A formula is NumPy arithmetic on these, so it runs on arrays, in the kernel and in an exported graph. A back
end supplies only the boxes, each candidate's `Standing`, and the value of each `Reduction`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from boxwise._jit.values import Number
from boxwise.ops.geometry import Box, area, clipped, intersection, iou

# Keeps a degenerate box's ratios finite.
_SMALLEST_SIDE = 1e-6
# In tenths of the side. Under half of it, so that no box turns inside out.
_LONGEST_MOVE = 4.0


class Provenance(NamedTuple):
    """Where a box came from, in a model of several sources. A view is one source's look through one window.

    All but `channel`, `window_share` and `seam_gap` are 0 or 1.
    """

    # Similar sources share a channel, and so their weights.
    channel: Number
    # It survives NMS among the boxes of its view.
    leads: Number
    # A cut edge of it was moved out to that of another view's box.
    joined: Number
    on_tile: Number
    # Its side over the tile's, or 0.
    window_share: Number
    # The way to the nearest seam, in sides, up to 1.
    seam_gap: Number
    any_cut: Number
    left_cut: Number
    top_cut: Number
    right_cut: Number
    bottom_cut: Number

    def is_cut(self, edge: int) -> Number:
        return self[edge - 4] > 0.0


class Item(NamedTuple):
    """A raw box. `group` is equal just where the class is, and `rank` is 0 for the image's best score.

    A view is an item too, whose box is its window and whose score is its channel.
    """

    box: Box
    score: Number
    group: Number
    rank: Number
    origin: Any = None


class Scene(NamedTuple):
    """An image. Where its size is not known, the boxes' extent stands in for it and `size_known` is 0."""

    width: Number
    height: Number
    size_known: Number
    lowest_score: Number
    nms_iou: Number


class Standing(NamedTuple):
    """A candidate's place among all candidates. Ranks count from 1, and a score is 0 where there is no such box."""

    class_rank: Number
    image_rank: Number
    class_best: Number
    # The best of its class that does not overlap it, looked for among the class's first `LOOKED_AT`.
    class_elsewhere: Number
    other_best: Number


# Past a few, the scores are too low to matter, and one large box could make the search quadratic.
LOOKED_AT = 6


def sides(box: Box) -> tuple[Number, Number]:
    return np.maximum(box[2] - box[0], _SMALLEST_SIDE), np.maximum(box[3] - box[1], _SMALLEST_SIDE)


class Subject:
    """`subject[formula]` is `formula(subject)`, worked out once."""

    def __getitem__(self, formula: Callable[[Any], Number]) -> Number:
        known = vars(self).setdefault("_known", {})
        if formula not in known:
            known[formula] = formula(self)
        return known[formula]


class Pair(Subject):
    """A candidate, and a box near it."""

    def __init__(self, own: Item, other: Item, known_iou: Number = None) -> None:
        self.own, self.other, self.iou = own, other, iou(own.box, other.box) if known_iou is None else known_iou
        self.same_class, self.other_is_better = own.group == other.group, own.rank > other.rank

    @cached_property
    def shared_area(self) -> Number:
        return intersection(self.own.box, self.other.box)

    def score_if(self, condition: Number) -> Number:
        return np.where(condition, self.other.score, 0.0)


class Neighbours(NamedTuple):
    """Those raw boxes of a candidate's class, candidates or views that meet a condition. They overlap it."""

    name: str
    meaning: str
    among: Literal["raw boxes", "candidates", "views"]
    condition: Callable[[Pair], Number]


@dataclass(frozen=True, eq=False)
class Reduction:
    """The sum or the maximum of a term over some neighbours, and a formula of that. With none, it is 0.

    A sum may weigh another formula, `times`, by the term.
    """

    kind: Literal["sum", "maximum"]
    over: Neighbours
    term: Callable[[Pair], Number]
    then: Callable[[Number, "Candidate"], Number] = lambda value, it: value
    times: Callable[[Pair], Number] | None = None

    def __call__(self, it: "Candidate") -> Number:
        return self.then(it.reduced(self), it)


class Candidate(Subject):
    """A box to refine and score. The refiner's inputs may use neither `standing` nor `moves`, which come later.

    Attributes:
        reduced: gives a reduction's sum or maximum.
        moves: how far the refiner would move each edge outwards, in tenths of the side.
    """

    standing: Standing
    moves: tuple[Number, ...]

    def __init__(self, item: Item, scene: Scene, reduced: Callable[[Reduction], Number]) -> None:
        self.item, self.box, self.score, self.scene, self.reduced = item, item.box, item.score, scene, reduced
        self.width, self.height = sides(item.box)
        self.edges = tuple(Edge(self, number) for number in range(4))

    @cached_property
    def refined(self) -> Box:
        left, top, right, bottom = (edge.moved for edge in self.edges)
        return left, top, right, bottom


class Edge(Subject):
    """A candidate's left, top, right or bottom edge, for `number` 0 to 3. Offsets are signed outwards."""

    def __init__(self, candidate: Candidate, number: int) -> None:
        self.candidate, self.number, self.at = candidate, number, candidate.box[number]
        # The axis along which it moves is 0 for x and 1 for y; `side` is the box's length along it.
        self.axis, self.outwards = number % 2, 1 if number > 1 else -1
        self.side = (candidate.width, candidate.height)[self.axis]

    def turned(self, quarters: int) -> "Edge":
        return self.candidate.edges[(self.number + quarters) % 4]

    @cached_property
    def gap(self) -> Number:
        """The way to the image's border, in sides."""
        return (self.candidate.scene[self.axis] - self.at if self.outwards > 0 else self.at) / self.side

    @cached_property
    def move(self) -> Number:
        wanted = clipped(self.candidate.moves[self.number], -_LONGEST_MOVE, _LONGEST_MOVE)
        return np.where(area(self.candidate.box) > 0.0, wanted, 0.0)

    @property
    def moved(self) -> Number:
        """Where it ends up: not out of the image, nor further out than it was."""
        scene, moved = self.candidate.scene, self.at + self.move * self.side * (0.1 * self.outwards)
        if self.outwards < 0:
            return np.maximum(moved, np.minimum(self.at, 0.0))
        return np.where(scene.size_known > 0.0, np.minimum(moved, np.maximum(self.at, scene[self.axis])), moved)
