"""A set of weights at work: from a detector's boxes to candidates, their gains and the reasons for those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from boxwise._support.archive import Archive
from boxwise._support.errors import BoxwiseError
from boxwise.data.batch import Batch
from boxwise.data.scales import Squash
from boxwise.layout.explanation import Account, Term, relation_words, suppressor_of
from boxwise.layout.max_margin.cutting_planes import Step
from boxwise.layout.max_margin.inference import RANKINGS, Windows, local_scores
from boxwise.ops.suppress import nms_images
from boxwise.runtime.calibration import WORTH_SEARCHING
from boxwise.runtime.linear import (
    BIAS,
    GIVEN,
    LARGEST_FEATURE,
    SCORE,
    UNTIL_NO_GAIN,
    Linear,
    given_features,
    pruning_ious,
    score_feature,
)
from boxwise.runtime.relations import PairTable
from boxwise.runtime.search import ACTOR, BITS, EFFECT, TARGET


def local_features(scores: np.ndarray, squash: Squash, given: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the float32 features of some rows."""
    features = np.ones((len(rows), GIVEN + given.shape[1]), np.float32)
    features[:, SCORE] = score_feature(scores[rows].astype(np.float64), squash)
    if given.shape[1]:
        features[:, GIVEN:] = given[rows]
        if (bad := ~(np.abs(features) <= LARGEST_FEATURE).all(axis=1)).any():
            raise BoxwiseError(f"Row {rows[bad.argmax()]} has a feature that is not a number or is huge. Correct it.")
    return features


@dataclass(frozen=True)
class Trained:
    """How the weights were trained, and how they rank. With `one_label`, a window takes one label at most."""

    C: float | None = None
    chosen_C: float = 0.0
    loss: str = "overlap"
    trainer: str = "standard"
    ranking: str = "greedy"
    one_label: bool = True


@dataclass(frozen=True)
class MaxMargin(Linear):
    """`bounds` are the lower and upper bound on the objective after each cutting plane."""

    settings: Trained = field(default_factory=Trained)
    bounds: Sequence[Step] = ()

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        # A file holds finite numbers only, so −1 stands for an upper bound that is not known yet.
        bounds = np.nan_to_num(np.array(self.bounds, np.float64), posinf=-1)
        arrays = {"local_weights": self.local, "learned_classes": self.learned, "bounds": bounds}
        return msgspec.to_builtins(self.settings), arrays

    @classmethod
    def from_archive(cls, archive: Archive, table: PairTable, nms_iou: float, squash: Squash, room: int) -> Self:
        settings = msgspec.convert(archive.header["settings"], Trained)
        local = archive.array("local_weights", np.float64, len(table.starts), None)
        if local.shape[1] < GIVEN or settings.ranking not in RANKINGS:
            raise ValueError("it lacks local weights or a ranking")
        learned, saved = (
            archive.array("learned_classes", np.bool_, len(local)),
            archive.array("bounds", np.float64, None, 3),
        )
        bounds = [Step(lower, upper if upper >= 0 else math.inf, int(count)) for lower, upper, count in saved.tolist()]
        return cls(local, table, learned, nms_iou, squash, settings.ranking, room, settings, bounds)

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
        boxes, offsets = batch.boxes.take(rows, axis=0), rows.searchsorted(batch.offsets)
        return Windows(boxes, labels, local, offsets, self.table, self.settings.one_label)

    def gains(self, batch: Batch, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where a window takes one label, all but its best gain −∞."""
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
