"""Going only part of the way from the prior to what was learned."""

from dataclasses import dataclass

import numpy as np

from boxwise.layout.learned.network import Network
from boxwise.layout.learned.weights import Weights


@dataclass(frozen=True)
class Temper:
    """The share of the learned change that is kept, in scores and in edges.

    Unlike a stronger prior, it needs no new fit, so cross-validation can try several at little cost.
    """

    scores: float
    edges: float

    @classmethod
    def usual(cls, images: float, several_sources: bool) -> "Temper":
        """What did best on average in cross-validation. Past 500 distinct images, the doubt falls as the noise does."""
        doubt = min(1, (500 / images) ** 0.5)
        # The sources' votes, which are then the prior, leave less for the refiner to find.
        return cls(1 - 0.35 * doubt, 1 - (0.55 if several_sources else 0.2) * doubt)

    def tempered(self, learned: Weights, prior: Weights) -> Weights:
        """The prior's networks are linear."""
        return learned._replace(
            tail=learned.tail * np.array([1, self.scores], np.float32),
            refiner=_between(prior.refiner, learned.refiner, self.edges),
            scorer=_between(prior.scorer, learned.scorer, self.scores),
            table=learned.table._replace(weights=learned.table.weights * np.float32(self.scores)),
        )


def _between(linear: Network, learned: Network, share: float) -> Network:
    weights = learned.output_weights * np.float32(share)
    # The last hidden unit is always 1.
    weights[-1] += np.float32(1 - share) * linear.output_weights[-1]
    return learned._replace(output_weights=weights, output_offsets=learned.output_offsets * np.float32(share))
