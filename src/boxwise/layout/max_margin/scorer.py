"""A set of weights at work: from a detector's boxes to candidates, their gains and the reasons for those."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boxwise.data.scales import Squash
from boxwise.layout.batch import Batch
from boxwise.layout.calibration import WORTH_SEARCHING
from boxwise.layout.explanation import Account, Term, relation_words, suppressor_of
from boxwise.layout.max_margin.features import BIAS, GIVEN, SCORE, given_features, local_features
from boxwise.layout.max_margin.inference import UNTIL_NO_GAIN, Windows, local_scores
from boxwise.layout.relations import PairTable
from boxwise.layout.search import ACTOR, BITS, EFFECT, TARGET
from boxwise.ops.suppress import nms_images

# Loose enough that the learned overlap weights decide about most duplicates.
PRUNING_IOU = 0.7


def pruning_ious(learned: np.ndarray, nms_iou: float) -> np.ndarray:
    return np.where(learned, PRUNING_IOU, nms_iou).astype(np.float32)


@dataclass(frozen=True)
class Scorer:
    """`local` and `learned` have a row for each class, and a last one for classes past those.

    A class that was not learned stays out of the search, and goes through NMS at `nms_iou`.
    """

    local: np.ndarray
    table: PairTable
    learned: np.ndarray
    nms_iou: float
    squash: Squash
    ranking: str
    # So many of an image's boxes are searched, and further ones that are worth it. The rest keep their local score.
    room: int

    @cached_property
    def _ious(self) -> np.ndarray:
        return pruning_ious(self.learned, self.nms_iou)

    def candidates(self, batch: Batch, limit: int) -> np.ndarray:
        return nms_images(batch.boxes, batch.scores, batch.labels, batch.offsets, self._ious, limit)

    def _pruned(self, batch: Batch, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that pruning leaves, and which of them are searched."""
        rows = self.candidates(batch, len(batch.scores))
        starts = rows.searchsorted(batch.offsets)
        ranks = np.arange(len(rows)) - starts[:-1].repeat(np.diff(starts))
        searched = (ranks < self.room) | (self.squash(batch.scores[rows]) >= WORTH_SEARCHING)
        kept = searched | (ranks < limit)
        return rows[kept], searched[kept] & self.learned.take(batch.labels[rows[kept]], mode="clip")

    def _features(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        given = given_features(batch.features, len(batch.scores), self.local.shape[1] - GIVEN)
        return local_features(batch.scores, self.squash, given, rows)

    def windows(self, batch: Batch, rows: np.ndarray) -> Windows:
        labels = batch.labels[rows]
        local = local_scores(self._features(batch, rows), labels, self.local)
        return Windows(batch.boxes.take(rows, axis=0), labels, local, rows.searchsorted(batch.offsets), self.table)

    def gains(self, batch: Batch, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the candidates' rows, boxes and gains. All but the best label of a window gain −∞."""
        rows, searched = self._pruned(batch, limit)
        everything = self.windows(batch, rows)
        windows = everything if searched.all() else self.windows(batch, rows[searched])
        gains, best = windows.ranked(self.ranking)
        everything.local[searched] = np.where(best == np.arange(len(best)), gains, -np.inf)
        return rows, everything.boxes, everything.local

    def accounts(self, batch: Batch, limit: int, wanted: Sequence[int]) -> list[Account]:
        """Return the reasons for some rows of a one-image batch."""
        kept, searched = self._pruned(batch, limit)
        rows = kept[searched]
        windows = self.windows(batch, rows)
        events, (gains, best) = windows.events(UNTIL_NO_GAIN), windows.ranked(self.ranking)
        events = events[np.isfinite(events[:, EFFECT]) & (events[:, EFFECT] != 0)]
        places, candidates = {row: at for at, row in enumerate(rows.tolist())}, set(kept.tolist())

        def account(row: int) -> Account:
            label = min(batch.labels[row], len(self.local) - 1)
            products = (self._features(batch, np.array([row]))[0] * self.local[label]).tolist()
            terms = [Term("the detector's score", products[SCORE] + products[BIAS])]
            if products[GIVEN:]:
                terms.append(Term("features", sum(products[GIVEN:])))
            if row not in candidates:
                return Account(terms, suppressor_of(batch, row, kept, self._ious[label]))
            if (at := places.get(row)) is None:
                return Account(terms)
            for event in events[events[:, TARGET] == at]:
                actor = int(rows[int(event[ACTOR])])
                terms.append(Term(relation_words(event[BITS]), float(event[EFFECT]), actor))
            if self.ranking != "greedy":
                terms.append(Term("other boxes chosen anew", float(gains[at]) - sum(term.gain for term in terms)))
            return Account(terms, None if best[at] == at else int(rows[best[at]]))

        return [account(row) for row in wanted]
