"""Going only part of the way from the starting rule to what was learned. It needs no new fit, so it is cheap to try."""

from typing import NamedTuple

import numpy as np

from boxwise.layout.learned.network import Network
from boxwise.layout.learned.weights import Weights
from boxwise.layout.relations import PairTable


class Change(NamedTuple):
    """What is learned on top of the starting rule."""

    refiner: Network
    scorer: Network
    table: PairTable
    # The examples behind the table's weights.
    pair_counts: np.ndarray
    # What the tail's log-odds are off by.
    tail: float

    def added_to(self, start: Weights, edges: np.ndarray, scores: np.ndarray) -> Weights:
        """Keep for each class its share of the change in `edges`, and in `scores`."""
        has_kind, table = start.kinds[:-1] >= 0, self.table
        return start._replace(
            tail=np.array([start.tail[0], self.tail * scores[has_kind].mean()], np.float32),
            refiner=start.refiner.plus(self.refiner, edges[has_kind].repeat(4)),
            scorer=start.scorer.plus(self.scorer, scores[has_kind]),
            table=table._replace(weights=table.weights * scores[table.others, None].astype(np.float32)),
        )
