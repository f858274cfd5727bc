"""The starting rule: the model before any labels, and what it stays near while they are few.

It is NMS that also lowers the boxes that overlap a better one, with box voting. `benchmarks/start.py` gives its
numbers, which were learned across detectors.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from boxwise.data.batch import Batch
from boxwise.data.detections import Detections
from boxwise.runtime.learned.features import LOGIT_SCALE, ONE_SOURCE
from boxwise.runtime.learned.network import Network
from boxwise.runtime.learned.source_features import CLOSE_VOTE, SEVERAL_SOURCES
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.relations import PairTable
from boxwise.runtime.run import learned_runner, trace_of
from boxwise.training.recipe import RECIPE

# The weights of the refiner's and the scorer's terms, by name. The others have none.
START = {
    "vote at IoU 0.5 to 0.7": 0.1,
    "vote at IoU 0.7 to 0.85": 0.1,
    "vote at IoU over 0.85": 0.8,
    "vote of better boxes": -0.2,
    "vote of near and sure boxes": 0.2,
    "squared IoU with a better candidate": -1.6,
    "own class: IoU squared": -0.8,
    "own class: IoU 0.6 to 0.8": -1.2,
}
# The weights of features, in log-odds. They put scores on another scale, so only a model that is calibrated has them.
LEANINGS = {
    "width": 0.121,
    "height": 0.133,
    "nearness to the border": 0.093,
    "score mass at IoU over 0.85": 0.15,
    "lying inside a better box": -0.501,
    "rank in its class": 0.19,
    "rank in the image": -0.114,
    "best score of its class": 0.051,
    "another class around it": -0.361,
    "size in pixels": -0.139,
    "score mass at IoU 0.7 to 0.85": 0.088,
    "spread of its cluster": -0.14,
    "size of the vote": 0.088,
    "count of boxes at IoU 0.3 to 0.5": -0.055,
}
# Weaker boxes are seldom objects, and are only pruned.
_FLOOR = 0.02


def starting_weights(learned: np.ndarray, source_scores: np.ndarray, start: Mapping[str, float] = START) -> Weights:
    """Return the rule for the classes in the mask `learned`. The others go through plain NMS."""
    declared, count = SEVERAL_SOURCES if len(source_scores) else ONE_SOURCE, int(learned.sum())
    edges = _by_name(declared.edge_terms, {CLOSE_VOTE: 1} if len(source_scores) else start)
    scores = _by_name(declared.score_terms, {"log-odds": 1 / LOGIT_SCALE, **start})
    return Weights(
        np.full(len(learned) + 1, RECIPE.iou.expected, np.float32),
        np.append(np.where(learned, np.cumsum(learned) - 1, -1), -1),
        np.array([_FLOOR, 0], np.float32),
        Network.linear(len(declared.edge_inputs), 4 * count, edges),
        Network.linear(len(declared.evidence), count, scores),
        PairTable.empty(len(learned)),
        source_scores,
    )


def suppressing(factor: float) -> dict[str, float]:
    """Return `START`, with a factor on how much it lowers overlapping boxes."""
    return {name: weight * (factor if name in ONE_SOURCE.score_terms else 1) for name, weight in START.items()}


def usual_evidence(found: Detections, start: Weights, max_boxes: int) -> np.ndarray:
    """Return the mean features of the candidates, on a few hundred images."""
    some = found.take_images(np.flatnonzero(found.counts)[:: int(np.count_nonzero(found.counts)) // 200 + 1])
    trace = trace_of(learned_runner(start, max_boxes), Batch.of(some))[1]
    return trace.evidence[:, trace.searched].mean(axis=1)


def leaning_scorer(
    start: Weights, usual: np.ndarray, factor: float, leanings: Mapping[str, float] = LEANINGS
) -> Network:
    """Return the scorer with leanings. A `usual` candidate keeps its score, and so its place against the tail."""
    return start.scorer.leaning(factor * _by_name(start.declared.evidence, leanings), usual)


def _by_name(names: Iterable[str], weights: Mapping[str, float]) -> np.ndarray:
    return np.array([weights.get(name, 0) for name in names], np.float32)
