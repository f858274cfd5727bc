"""A candidate's neighbours, and their votes on its edges: offsets outwards, in tenths of the box's side."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from boxwise._jit.values import Number
from boxwise.runtime.learned.subjects import Candidate, Edge, Neighbours, Pair, Reduction, sides

# Below this IoU, a box is more likely to be of another object than of the same.
CLUSTER_IOU = 0.3
KIN = Neighbours(
    "kin",
    "other raw boxes of its class that overlap it",
    "raw boxes",
    lambda pair: pair.same_class & (pair.own.rank != pair.other.rank) & (pair.iou > 0.0),
)


def _in_cluster(pair: Pair) -> Number:
    near = pair[KIN.condition] & (pair.iou > CLUSTER_IOU)
    return near if pair.other.origin is None else near & (pair.other.origin.any_cut == 0.0)


CLUSTER = Neighbours(
    "cluster", f"its kin at IoU over {CLUSTER_IOU}, but for those that a window cut", "raw boxes", _in_cluster
)
RIVALS = Neighbours(
    "rivals", "candidates of any class that overlap it", "candidates", lambda pair: pair.shared_area > 0.0
)

total, highest = partial(Reduction, "sum"), partial(Reduction, "maximum")
_OTHERS_EDGES = [lambda pair, number=number: pair.other.box[number] for number in range(4)]


class Vote:
    """The way to the neighbours' weighted mean. The candidate votes too, with `own_weight`, to stay where it is."""

    def __init__(self, over: Neighbours, weight: Callable[[Pair], Number], own_weight: Callable[[Candidate], Number]):
        self.weight, self.own_weight, self.mass = weight, own_weight, total(over, weight)
        self._sums = [total(over, weight, times=edge) for edge in _OTHERS_EDGES]

    def __call__(self, edge: Edge) -> Number:
        it = edge.candidate
        theirs, stay = it[self._sums[edge.number]], it[self.mass] * edge.at
        scale = 10.0 / ((it[self.mass] + it[self.own_weight] + 1e-20) * edge.side)
        return (theirs - stay if edge.outwards > 0 else stay - theirs) * scale


def own_score(it: Candidate) -> Number:
    return it.score


def _band(low: float, high: float) -> Vote:
    return Vote(CLUSTER, lambda pair: pair.score_if((pair.iou > low) & (pair.iou <= high)), own_score)


def closeness(pair: Pair) -> Number:
    """It is 0.49 for a box and itself."""
    return (pair.iou - CLUSTER_IOU) * (pair.iou - CLUSTER_IOU)


def cubed(score: Number) -> Number:
    return score * score * score


def _other_class_weight(pair: Pair) -> Number:
    # A detector gives one box to several classes, and such twins say nothing about its edges.
    telling = ~pair.same_class & (pair.iou > 0.45) & (pair.iou < 0.99)
    return np.where(telling, np.sqrt(pair.other.score) * pair.iou, 0.0)


BANDS = {f"{low} to {high}": _band(low, high) for low, high in pairwise((CLUSTER_IOU, 0.5, 0.7, 0.85))}
BANDS["over 0.85"] = _band(0.85, 2.0)
BETTER_VOTE = Vote(CLUSTER, lambda pair: pair.score_if(pair.other_is_better & (pair.iou > 0.5)), own_score)
SURE_VOTE = Vote(CLUSTER, lambda pair: pair[closeness] * cubed(pair.other.score), lambda it: cubed(it.score) * 0.49)
EVEN_VOTE = Vote(CLUSTER, closeness, lambda it: 0.49)
OTHER_CLASS_VOTE = Vote(RIVALS, _other_class_weight, lambda it: np.sqrt(it.score) * 0.5)


def _offset(number: int, pair: Pair) -> Number:
    scale = (10.0 if number > 1 else -10.0) / sides(pair.own.box)[number % 2]
    return (pair.other.box[number] - pair.own.box[number]) * scale


# How far outwards of each edge the other box's lies.
OFFSETS = [partial(_offset, number) for number in range(4)]
_CLOSE_MASS = total(CLUSTER, lambda pair: pair.score_if(pair.iou > 0.5))


def _edgewise(number: int) -> tuple[Reduction, Reduction]:
    """Return one edge's vote from the boxes that nearly share it, and how far the close boxes lie from it."""

    offset = OFFSETS[number]

    def sharing(pair: Pair) -> Number:
        # It fades out a sixth of the side away.
        return pair.other.score * np.maximum(1.0 - abs(pair[offset]) * 0.6, 0.0)

    def mean_distance(distances: Number, it: Candidate) -> Number:
        # A candidate with no voters gets a middling spread.
        prior = it.score * 0.05 + 1e-12
        return (distances + prior) / (it[_CLOSE_MASS] + prior)

    mass = total(CLUSTER, sharing)
    vote = total(CLUSTER, sharing, lambda pull, it: 2.0 * pull / (it[mass] + it.score + 1e-20), times=offset)
    return vote, total(CLUSTER, _CLOSE_MASS.term, mean_distance, times=lambda pair: abs(pair[offset]))


EDGEWISE_VOTES, SPREADS = zip(*map(_edgewise, range(4)), strict=True)
