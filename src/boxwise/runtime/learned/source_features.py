"""The further features of a model of several sources. Scores are calibrated, and a view's leaders speak for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from boxwise._jit.values import Number
from boxwise.ops.geometry import area, clipped
from boxwise.runtime.learned.features import (
    EDGE_EVIDENCE,
    EDGE_TERMS,
    EVIDENCE,
    LOCAL_TERMS,
    LOGIT_SCALE,
    Declarations,
    EdgeFeature,
    Feature,
    log_odds,
    of_its_box,
)
from boxwise.runtime.learned.subjects import Candidate, Edge, Neighbours, Pair
from boxwise.runtime.learned.votes import CLUSTER, CLUSTER_IOU, OFFSETS, Vote, cubed, highest, own_score, total

CHANNELS = 4
# Explanations put the names of a channel's sources in place of its own.
CHANNEL_NAMES = [f"source group {number + 1}" for number in range(CHANNELS)]

MEAN_SCORE, CLOSE_VOTE = "the sources' mean score", "vote of close boxes"

SIGHTINGS = Neighbours(
    "sightings",
    f"raw boxes of its class at IoU over {CLUSTER_IOU}, and itself",
    "raw boxes",
    lambda pair: pair.same_class & (pair.iou > CLUSTER_IOU),
)
LOOKS = Neighbours(
    "looks", "views whose windows hold 90% of it", "views", lambda pair: pair.shared_area > area(pair.own.box) * 0.9
)


def _same_object(pair: Pair) -> Number:
    """It rises from IoU 0.5 to 0.83. Counting looser boxes in full did worse."""
    return clipped((pair.iou - 0.5) * 3.0, 0.0, 1.0)


def _sighting(pair: Pair) -> Number:
    return pair[_same_object] * pair.other.origin.leads


def _support(pair: Pair) -> Number:
    return pair[_sighting] * pair.other.score


def _sureness(pair: Pair) -> Number:
    return pair[_same_object] * cubed(pair.other.score)


class _Channel:
    """What the sources of one channel say of a candidate."""

    def __init__(self, number: int) -> None:
        def own(term: Callable[[Pair], Number]) -> Callable[[Pair], Number]:
            return lambda pair: np.where(pair.other.origin.channel == float(number), pair[term], 0.0)

        self.number, self.support = float(number), total(SIGHTINGS, own(_support))
        self.best = highest(SIGHTINGS, own(lambda pair: pair[_same_object] * pair.other.score))
        self.tight = highest(SIGHTINGS, own(lambda pair: pair.other.score * clipped((pair.iou - 0.6) * 2.5, 0.0, 1.0)))
        self.looks = total(LOOKS, lambda pair: np.where(pair.other.score == float(number), 1.0, 0.0))
        sureness = own(_sureness)
        weights = [
            lambda pair, edge=edge: np.where(pair.other.origin.is_cut(edge), 0.0, pair[sureness]) for edge in range(4)
        ]
        self._masses = [total(SIGHTINGS, weight) for weight in weights]
        self._pulls = [total(SIGHTINGS, weight, times=offset) for weight, offset in zip(weights, OFFSETS, strict=True)]

    def offset(self, edge: Edge) -> Number:
        """Where it puts an edge."""
        it = edge.candidate
        return it[self._pulls[edge.number]] / (it[self._masses[edge.number]] + 1e-20)

    def say(self, edge: Edge) -> Number:
        """How much its offset counts: nothing where all its boxes are cut."""
        it = edge.candidate
        return np.where(it[self._masses[edge.number]] > 1e-18, np.maximum(it[self.support], it[self.best]), 0.0)

    def vote(self, edge: Edge) -> Number:
        return edge[self.offset] * edge[self.say] / edge[_say_of_all]

    def backing(self, it: Candidate) -> Number:
        """The sum of its views' scores. Two leaders of one view do not count twice."""
        return np.minimum(it[self.support], it[self.best] * np.maximum(it[self.looks], 1.0))

    def seen(self, it: Candidate) -> Number:
        """Its best score against the mean; 0 where it did not look, as where it agrees."""
        return np.where(it[self.looks] > 0.0, np.log((it[self.best] + 0.005) / (it[_fused_score] + 0.005)), 0.0)


_CHANNELS = dict(zip(CHANNEL_NAMES, map(_Channel, range(CHANNELS)), strict=True))
_SIGHTING_COUNT = total(SIGHTINGS, _sighting)


def _sum(formula: Callable[[_Channel], Number]) -> Number:
    return sum(map(formula, _CHANNELS.values()))


def _say_of_all(edge: Edge) -> Number:
    return _sum(lambda channel: edge[channel.say]) + 1e-12


def _fused_vote(edge: Edge) -> Number:
    return _sum(lambda channel: edge[channel.vote])


def _disagreement(edge: Edge) -> Number:
    apart = _sum(lambda channel: edge[channel.say] * abs(edge[channel.offset] - edge[_fused_vote]))
    return apart / edge[_say_of_all]


def _look_count(it: Candidate) -> Number:
    return np.maximum(_sum(lambda channel: it[channel.looks]), 1.0)


def _fused_score(it: Candidate) -> Number:
    """The mean over the views that looked, as in weighted boxes fusion."""
    return np.minimum(_sum(lambda channel: it[channel.backing]) / it[_look_count], it.score)


def _mean_log_odds(it: Candidate) -> Number:
    return log_odds(it[_fused_score] + 1e-4 * (1.0 - it[_fused_score]))


def _close_agreement(it: Candidate) -> Number:
    return _sum(lambda channel: it[channel.tight]) / (_sum(lambda channel: it[channel.best]) + 1e-12)


def _log_disagreement(it: Candidate) -> Number:
    return np.log(sum(edge[_disagreement] for edge in it.edges) + 0.1)


def _close_score(pair: Pair) -> Number:
    return pair.score_if(pair.iou > 0.7)


def _by_channel(words: str, formula: Callable[[_Channel, Any], Number]) -> dict[str, Any]:
    return {words.format(name): partial(formula, channel) for name, channel in _CHANNELS.items()}


_EVIDENCE: dict[str, Feature] = {
    MEAN_SCORE: _mean_log_odds,
    "agreement of the sources": lambda it: it[_fused_score] / (it.score + 1e-12),
    "count of views that looked": lambda it: np.log(it[_look_count]),
    "share of views that saw it": lambda it: np.minimum(it[_SIGHTING_COUNT] / it[_look_count], 2.0),
    "close agreement of the sources": _close_agreement,
    "the sources' disagreement on its edges": _log_disagreement,
    "leading in its view": lambda it: it.item.origin.leads,
    "being cut by its window": lambda it: it.item.origin.any_cut,
    "being joined from pieces": lambda it: it.item.origin.joined,
    "nearness to a seam": lambda it: it.item.origin.seam_gap,
    "share of its tile": lambda it: it.item.origin.window_share,
    **_by_channel("score from {}", lambda channel, it: it[channel.seen]),
    **_by_channel("looks by {}", lambda channel, it: it[channel.looks]),
    **_by_channel("coming from {}", lambda channel, it: np.where(it.item.origin.channel == channel.number, 1.0, 0.0)),
}
_LOCAL_TERMS: dict[str, Feature] = {
    # The mean takes the place of the box's own score, which makes the prior much like weighted boxes fusion.
    "log-odds": lambda it: it[_mean_log_odds] * LOGIT_SCALE,
    "its own score over the mean": lambda it: (
        (it[EVIDENCE["the detector's log-odds"]] - it[_mean_log_odds]) * LOGIT_SCALE
    ),
    "close agreement of the sources": lambda it: np.log(it[_close_agreement] + 0.1) * 0.5,
    "the sources' disagreement on its edges": lambda it: it[_log_disagreement] * LOGIT_SCALE,
    **_by_channel("score from {}", lambda channel, it: it[channel.seen] * LOGIT_SCALE),
}
_EDGE_TERMS: dict[str, EdgeFeature] = {
    CLOSE_VOTE: Vote(CLUSTER, lambda pair: pair[_close_score] * pair.other.score, lambda it: it.score * it.score),
    "vote of close leaders": Vote(CLUSTER, lambda pair: pair[_close_score] * pair.other.origin.leads, own_score),
    "vote of the sources": _fused_vote,
    "opposite edge's vote of the sources": lambda edge: edge.turned(2)[_fused_vote],
    **_by_channel("vote of {}", lambda channel, edge: edge[channel.vote]),
    # Lets a source's habit of drawing large or small be taken back.
    **_by_channel("say of {}", lambda channel, edge: edge[channel.say] / edge[_say_of_all]),
}
_EDGE_EVIDENCE: dict[str, EdgeFeature] = {
    "the sources' disagreement": lambda edge: np.log(edge[_disagreement] + 0.03),
    "being cut": lambda edge: np.where(edge.candidate.item.origin.is_cut(edge.number), 1.0, 0.0),
    **of_its_box(_EVIDENCE, "agreement of the sources"),
}
SEVERAL_SOURCES = Declarations(
    EVIDENCE | _EVIDENCE, LOCAL_TERMS | _LOCAL_TERMS, EDGE_TERMS | _EDGE_TERMS, EDGE_EVIDENCE | _EDGE_EVIDENCE
)
