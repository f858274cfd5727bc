"""What a model is given to learn from, and what it is measured against."""

from dataclasses import dataclass
from functools import cached_property
from math import hypot

import numpy as np

from boxwise.data.detections import Detections, Truth
from boxwise.data.groups import Groups
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.metrics.ranking import Ranking, gain_interval
from boxwise.runtime.links import Links
from boxwise.runtime.summary import Gain
from boxwise.training.choosing import Referee
from boxwise.training.fit_input import refuse_too_little
from boxwise.training.links.fitting import link_classes
from boxwise.training.tuner import Tuner

# Resampling shows no change that the sample lacks. By the rule of three, up to three in n objects may still change,
# each by one of AP's ten thresholds.
_UNSEEN_CHANGE = 3 / 10


@dataclass(frozen=True)
class Lesson:
    """Paired data in the model's classes.

    Attributes:
        found: settled by `sources`, and past any `links`.
        tuner: of `found`. It has the folds and the judge, and the scores as probabilities.
        baseline: the tuner of what NMS would be given, which is past `plain_links`.
        link_shares: how far the links have moved each class's scores from the detector's.
    """

    found: Detections
    truth: Truth
    tuner: Tuner
    baseline: Tuner
    sources: SourceMap
    squash: Squash
    link_shares: np.ndarray
    links: Links | None = None
    plain_links: Links | None = None

    @cached_property
    def referee(self) -> Referee:
        return Referee(self.truth, self.tuner.groups, self.tuner.folds)

    def gain(self, ours: Ranking, nms: Ranking, seed: int) -> Gain:
        """Return the held-out gain, with an interval that also allows for what so few objects cannot show."""
        gain = gain_interval(ours, nms, self.baseline.judge.classes, groups=self.baseline.groups, seed=seed)
        unseen = _UNSEEN_CHANGE / self.referee.steady_objects
        figures: list[float] = []
        ends = (gain.low, gain.high), (gain.low50, gain.high50)
        for middle, (low, high), start in zip((gain.ap, gain.ap50), ends, self.baseline.judge.ap(nms), strict=True):
            figures += (
                middle,
                max(middle - hypot(middle - low, unseen), -start),
                min(middle + hypot(high - middle, unseen), 1 - start),
            )
        return Gain(*figures)

    @classmethod
    def of(cls, found: Detections, truth: Truth, groups: Groups, seed: int, keep_others: bool) -> "Lesson":
        if (linked := link_classes(found, truth, groups, seed, keep_others)) is None:
            refuse_too_little(found, truth)
            tuner = Tuner(found, truth, groups, seed)
            settled = tuner.sources.settled(found)
            return cls(settled, truth, tuner, tuner, tuner.sources, tuner.squash, np.zeros(len(truth.classes)))
        refuse_too_little(linked.proposals, linked.truth)
        tuner, baseline = (linked.tuner(each, groups, seed) for each in (linked.proposals, linked.mapped))
        reading = linked.sources, linked.squash
        return cls(linked.proposals, linked.truth, tuner, baseline, *reading, linked.shares, linked.links, linked.plain)
