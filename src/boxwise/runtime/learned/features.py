"""The networks' inputs and terms, each declared once: its name, its formula and how it is reduced over neighbours.

The names label explanations and the weights in model files, so they never change. Logarithms have a small
number added, about the least value that matters, so that none and nearly none look alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from boxwise._jit.values import Number, formula
from boxwise.ops.geometry import Box, area, clipped
from boxwise.runtime.calibration import gain_of
from boxwise.runtime.learned.subjects import Candidate, Edge, Item, Pair, Provenance, Reduction, Scene, Standing, sides
from boxwise.runtime.learned.votes import (
    BANDS,
    BETTER_VOTE,
    CLUSTER,
    EDGEWISE_VOTES,
    EVEN_VOTE,
    KIN,
    OTHER_CLASS_VOTE,
    RIVALS,
    SPREADS,
    SURE_VOTE,
    Vote,
    highest,
    total,
)
from boxwise.runtime.relations import INSIDE_SHARE, PAIR_TERMS

Feature = Callable[[Candidate], Number]
EdgeFeature = Callable[[Edge], Number]

# Brings the log-odds to the size of the other terms, so that one prior suits all their weights.
LOGIT_SCALE = 0.25


log_odds = formula(lambda probability: gain_of(probability))


def logged(least: float) -> Callable[[Number, Candidate], Number]:
    return lambda value, it: np.log(value + least)


def _aspect(box: Box) -> Number:
    width, height = sides(box)
    return clipped(np.log(width / height), -3.0, 3.0)


def _side_gap(it: Candidate) -> Number:
    return np.minimum(it.box[0], it.scene.width - it.box[2]) / it.scene.width


def _border_gap(it: Candidate) -> Number:
    return np.minimum(it[_side_gap], np.minimum(it.box[1], it.scene.height - it.box[3]) / it.scene.height)


def _touching(gap: Number) -> Number:
    """It fades out 2% of the image away."""
    return np.maximum(1.0 - 50.0 * np.maximum(gap, 0.0), 0.0)


def _mass(band: Vote) -> Feature:
    return lambda it: np.log(it[band.mass] / (it.score + 1e-12) + 0.1)


def _count(band: Vote) -> Feature:
    return total(CLUSTER, lambda pair: np.where(pair[band.weight] > 0.0, 1.0, 0.0), logged(1.0))


def _size(vote: Vote) -> Feature:
    return lambda it: np.log(sum(abs(edge[vote]) for edge in it.edges) + 0.1)


def _log_spread(edge: Edge) -> Number:
    return np.log(edge.candidate[SPREADS[edge.number]] + 0.03)


def _better_iou(pair: Pair) -> Number:
    return np.where(pair.same_class & pair.other_is_better, pair.iou, 0.0)


def _around(pair: Pair) -> Number:
    """The other box's score, if most of the candidate lies in it."""
    return pair.score_if(pair.shared_area > area(pair.own.box) * INSIDE_SHARE)


def _inside(pair: Pair) -> Number:
    return pair.score_if(pair.shared_area > area(pair.other.box) * INSIDE_SHARE)


def _if_better(term: Callable[[Pair], Number]) -> Callable[[Pair], Number]:
    return lambda pair: np.where(pair.same_class & pair.other_is_better, pair[term], 0.0)


def _if_apart(term: Callable[[Pair], Number]) -> Callable[[Pair], Number]:
    return lambda pair: np.where(pair.same_class & (pair.iou < 0.5), pair[term], 0.0)


def _other_class(condition: Callable[[Pair], Number]) -> Feature:
    return highest(RIVALS, lambda pair: pair.score_if(~pair.same_class & condition(pair)), logged(0.01))


# What the scorer knows of a candidate.
EVIDENCE: dict[str, Feature] = {
    "the detector's log-odds": lambda it: log_odds(it.score),
    "the detector's score": lambda it: it.score,
    "width": lambda it: np.log(it.width / it.scene.width + 1e-3),
    "height": lambda it: np.log(it.height / it.scene.height + 1e-3),
    "aspect": lambda it: _aspect(it.box),
    "distance from the middle": lambda it: abs((it.box[0] + it.box[2]) / it.scene.width - 1.0),
    "height in the image": lambda it: (it.box[1] + it.box[3]) / it.scene.height - 1.0,
    "nearness to the border": lambda it: np.log(np.maximum(_border_gap(it), 0.0) + 0.01),
    "whether the image size is known": lambda it: it.scene.size_known,
    "lowest score in the image": lambda it: np.log(it.scene.lowest_score + 1e-3),
    **{f"score mass at IoU {name}": _mass(band) for name, band in BANDS.items()},
    **{f"count of boxes at IoU {name}": _count(band) for name, band in BANDS.items()},
    "spread of its cluster": lambda it: np.log(sum((it[spread] for spread in SPREADS), 0.1)),
    "runner-up in its cluster": highest(
        CLUSTER, lambda pair: pair.score_if(pair.iou > 0.7), lambda best, it: log_odds(np.minimum(best + 1e-3, 1.0))
    ),
    "IoU with a better box": highest(KIN, _better_iou),
    "IoU × score of a better box": highest(KIN, lambda pair: pair[_better_iou] * pair.other.score),
    "lying inside a better box": highest(RIVALS, _if_better(_around)),
    "holding a better box": highest(RIVALS, _if_better(_inside)),
    "score mass of its class inside it": total(RIVALS, _if_apart(_inside), logged(0.02)),
    "rank in its class": lambda it: np.log(it.standing.class_rank + 0.01),
    "rank in the image": lambda it: np.log(it.standing.image_rank + 0.01),
    "best score of its class": lambda it: np.log(it.standing.class_best + 0.01),
    "best score of its class elsewhere": lambda it: np.log(it.standing.class_elsewhere + 0.01),
    "best score of another class": lambda it: np.log(it.standing.other_best + 0.01),
    "another class at IoU over 0.5": _other_class(lambda pair: pair.iou > 0.5),
    "another class at IoU over 0.8": _other_class(lambda pair: pair.iou > 0.8),
    "another class around it": highest(RIVALS, lambda pair: np.where(pair.same_class, 0.0, pair[_around])),
    "another class inside it": highest(RIVALS, lambda pair: np.where(pair.same_class, 0.0, pair[_inside])),
    "score mass of its class around it": total(RIVALS, _if_apart(_around), logged(0.02)),
    "IoU with a better candidate": highest(RIVALS, _better_iou),
    "size of the vote": _size(SURE_VOTE),
    "refined aspect": lambda it: abs(_aspect(it.refined)),
    "size of the refinement": lambda it: np.log(sum(abs(edge.move) for edge in it.edges) + 0.2),
    "growth by refinement": lambda it: sum(edge.move for edge in it.edges),
    "lying on the left or right border": lambda it: _touching(it[_side_gap]),
    "lying on the top border": lambda it: _touching(it.box[1] / it.scene.height),
    "lying on the bottom border": lambda it: _touching(1.0 - it.box[3] / it.scene.height),
    "size in pixels": lambda it: np.minimum(32.0 / np.minimum(it.width, it.height), 3.0),
    "score mass of other classes on it": lambda it: np.log(it[OTHER_CLASS_VOTE.mass] + 0.1),
    "another class with the same box": _other_class(lambda pair: pair.iou >= 0.99),
    "size of the other classes' vote": _size(OTHER_CLASS_VOTE),
    "spread of its least sure edge": lambda it: reduce(np.maximum, (edge[_log_spread] for edge in it.edges)),
}
_RIVAL = EVIDENCE["IoU with a better candidate"]

# What the scorer weighs of a box alone. With the last two, NMS and Soft-NMS are linear models, and so can be the prior.
LOCAL_TERMS: dict[str, Feature] = {
    "constant": lambda it: 1.0,
    "log-odds": lambda it: it[EVIDENCE["the detector's log-odds"]] * LOGIT_SCALE,
    "beaten under the tuned NMS": lambda it: clipped((it[_RIVAL] - it.scene.nms_iou) * 10.0 + 0.5, 0.0, 1.0),
    "squared IoU with a better candidate": lambda it: it[_RIVAL] * it[_RIVAL],
}

# What the refiner mixes into an edge's move.
EDGE_TERMS: dict[str, EdgeFeature] = {
    **{f"vote at IoU {name}": band for name, band in BANDS.items()},
    "vote of better boxes": BETTER_VOTE,
    "vote of near and sure boxes": SURE_VOTE,
    "vote of near boxes alike": EVEN_VOTE,
    "vote of other classes": OTHER_CLASS_VOTE,
    "vote of boxes that share the edge": lambda edge: edge.candidate[EDGEWISE_VOTES[edge.number]],
    "constant": lambda edge: 1.0,
    # Conventions for pixels differ by a shift, which is inwards on one side and outwards on the other.
    "one pixel": lambda edge: np.minimum(10.0 / edge.side, 1.0) * edge.outwards,
    "way to a near border": lambda edge: 10.0 * edge.gap * clipped(1.5 - 10.0 * abs(edge.gap), 0.0, 1.0),
    "slenderness": lambda edge: edge.candidate[EVIDENCE["aspect"]] * (-0.5 if edge.axis else 0.5),
    "sure vote on the adjoining edges": lambda edge: edge.turned(1)[SURE_VOTE] + edge.turned(3)[SURE_VOTE],
    "opposite edge's vote at IoU 0.5 to 0.7": lambda edge: edge.turned(2)[BANDS["0.5 to 0.7"]],
    "opposite edge's sure vote": lambda edge: edge.turned(2)[SURE_VOTE],
}


def of_its_box(features: dict[str, Feature], *names: str) -> dict[str, Any]:
    return {name: lambda edge, feature=features[name]: edge.candidate[feature] for name in names}


# What else the refiner knows of an edge.
EDGE_EVIDENCE: dict[str, EdgeFeature] = {
    "spread": _log_spread,
    "gap to the border": lambda edge: np.log(clipped(edge.gap, -0.005, 0.5) + 0.01),
    "size along the move": lambda edge: edge.candidate[EVIDENCE["height" if edge.axis else "width"]],
    "size across the move": lambda edge: edge.candidate[EVIDENCE["width" if edge.axis else "height"]],
    "being the top": lambda edge: float(edge.number == 1),
    "being the bottom": lambda edge: float(edge.number == 3),
    **of_its_box(EVIDENCE, "the detector's log-odds", "whether the image size is known", "lowest score in the image"),
    **of_its_box(EVIDENCE, *(f"score mass at IoU {name}" for name in list(BANDS)[:3]), "IoU with a better box"),
    **of_its_box(EVIDENCE, "score mass of its class around it", "score mass of its class inside it"),
    **of_its_box(EVIDENCE, "another class at IoU over 0.5"),
}


@dataclass(frozen=True, eq=False)
class Declarations:
    """One model's features. The refiner's inputs are its terms, then its further evidence."""

    evidence: dict[str, Feature]
    local_terms: dict[str, Feature]
    edge_terms: dict[str, EdgeFeature]
    edge_evidence: dict[str, EdgeFeature]

    @cached_property
    def score_terms(self) -> tuple[str, ...]:
        return *self.local_terms, *PAIR_TERMS

    @cached_property
    def edge_inputs(self) -> dict[str, EdgeFeature]:
        return self.edge_terms | self.edge_evidence

    @cached_property
    def reductions(self) -> list[Reduction]:
        """Every sum and maximum that the features ask for."""
        return reductions_of(*self.evidence.values(), *self.local_terms.values(), self.describe_edges)

    def describe_edges(self, it: Candidate) -> list[list[Number]]:
        return [[edge[feature] for feature in self.edge_inputs.values()] for edge in it.edges]


def reductions_of(*features: Feature) -> list[Reduction]:
    """Find what some features reduce over neighbours, by trying them on a made-up candidate."""
    asked: dict[Reduction, float] = {}
    half, origin = np.float32(0.5), Provenance(*np.zeros(len(Provenance._fields)))
    it = Candidate(
        Item((0, 0, 1, 1), half, 0, 0, origin), Scene(1, 1, 1, 0, half), lambda wanted: asked.setdefault(wanted, 1)
    )
    it.standing, it.moves = Standing(1, 1, 1, 1, 1), (0, 0, 0, 0)
    for feature in features:
        feature(it)
    return list(asked)


ONE_SOURCE = Declarations(EVIDENCE, LOCAL_TERMS, EDGE_TERMS, EDGE_EVIDENCE)
