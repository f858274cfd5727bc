"""What `fit` can choose, behind one interface: the learned weights, or a hand-made method. Scores are probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from boxwise.baselines.hand_made import HandMade
from boxwise.data.batch import Batch
from boxwise.layout.calibration import as_gains
from boxwise.layout.explanation import Account
from boxwise.layout.learned.accounts import hand_made_accounts, learned_accounts
from boxwise.layout.learned.pipeline import Gains, Pipeline


class Ranker(Protocol):
    def gains(self, batch: Batch, limit: int) -> Gains: ...

    def accounts(self, batch: Batch, limit: int, rows: Sequence[int]) -> list[Account]: ...


@dataclass(frozen=True)
class LearnedRanker:
    pipeline: Pipeline
    sources: Sequence[str]

    def gains(self, batch: Batch, limit: int) -> Gains:
        return self.pipeline.gains(batch, limit)

    def accounts(self, batch: Batch, limit: int, rows: Sequence[int]) -> list[Account]:
        return learned_accounts(self.pipeline, batch, limit, rows, self.sources)


@dataclass(frozen=True)
class HandMadeRanker:
    """`method` serves the labels that it was tuned on, which `had_truth` marks. The rest go through `nms`."""

    method: HandMade
    nms: HandMade
    had_truth: np.ndarray

    def _tuned_on(self, labels: np.ndarray) -> np.ndarray:
        return np.append(self.had_truth, False).take(labels, mode="clip")

    def gains(self, batch: Batch, limit: int) -> Gains:
        rows, boxes, scores = self.method.run(batch, limit)
        if self.method != self.nms and not self._tuned_on(batch.labels[batch.offsets[0] : batch.offsets[-1]]).all():
            plain = self.nms.run(batch, limit)
            used = np.concatenate([self._tuned_on(batch.labels[rows]), ~self._tuned_on(batch.labels[plain[0]])])
            joined = [np.concatenate(pair)[used] for pair in zip((rows, boxes, scores), plain, strict=True)]
            by_image = np.argsort(np.searchsorted(batch.offsets, joined[0], "right"), kind="stable")
            rows, boxes, scores = (column[by_image] for column in joined)
        return rows, boxes, as_gains(scores)

    def accounts(self, batch: Batch, limit: int, rows: Sequence[int]) -> list[Account]:
        tuned, others = (hand_made_accounts(batch, method, limit, rows) for method in (self.method, self.nms))
        return [(tuned if self._tuned_on(batch.labels[row]) else others)[at] for at, row in enumerate(rows)]
