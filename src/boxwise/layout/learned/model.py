"""The default model's front: what it chose, and how that is run and saved."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from boxwise._support.archive import Archive
from boxwise.baselines.hand_made import HandMade
from boxwise.data.detections import Detections
from boxwise.layout.base import LayoutModel
from boxwise.layout.batch import Batch
from boxwise.layout.calibration import LIKELY, WORTH_SEARCHING, as_gains
from boxwise.layout.explanation import Account
from boxwise.layout.learned.pairs import NO_PAIRS
from boxwise.layout.learned.pipeline import Gains, Pipeline
from boxwise.layout.learned.rankers import HandMadeRanker, LearnedRanker, Ranker
from boxwise.layout.learned.selection import select, stronger_hand_made
from boxwise.layout.learned.start import starting_weights
from boxwise.layout.learned.trust import as_given
from boxwise.layout.learned.views import NO_TRUST
from boxwise.layout.learned.weights import Weights
from boxwise.layout.lesson import Lesson
from boxwise.layout.relations import PairTable
from boxwise.layout.rules import Rules


class Layout(LayoutModel):
    """The learned layout model. It refines, rescores and suppresses boxes, and needs no options.

    Attributes:
        chosen: the learned weights, or the hand-made method where that did clearly better.
    """

    kind = "learned"
    chosen: Weights | HandMade

    def _learn(self, lesson: Lesson) -> tuple[Detections, str]:
        selected, baseline = select(lesson, self.seed), lesson.baseline
        rival, words = stronger_hand_made(selected.held_out, lesson, self.seed)
        if rival is None:
            self._take(selected.weights, selected.pair_counts)
            return selected.held_out, f"{selected.words}\n{words}".strip()
        self.links, kept = lesson.plain_links, baseline.held_out(rival)
        self._take(baseline.best(rival))
        return replace(kept, scores=as_gains(kept.scores)), words

    def _start(self) -> str:
        trust = as_given(len(self.sources.names) or 1) if self.sources else NO_TRUST
        self._take(starting_weights(np.ones(len(self.catalog), bool), trust))
        return (
            "No labels were given, so nothing was learned or measured. The model is the starting rule: NMS with box "
            "voting, which also lowers boxes that overlap a better one. Its scores are the detector's, not "
            "probabilities. Twenty labelled images already let it learn more."
        )

    def _take(self, chosen: Weights | HandMade, pair_counts: np.ndarray = NO_PAIRS) -> None:
        self.chosen, self.pair_counts = chosen, pair_counts
        self.table = chosen.table if isinstance(chosen, Weights) else PairTable.empty(len(self.catalog))

    def _adopt(self, rules: Rules) -> None:
        super()._adopt(rules)
        self._ranks_all_likely = False
        if isinstance(self.chosen, HandMade):
            self._ranker: Ranker = HandMadeRanker(self.chosen, self.summary.tuned_nms, self._counts.objects > 0)
        else:
            weights = self.chosen._replace(table=self._search_table)
            pipeline = Pipeline(weights, self.max_boxes, sheltering=bool(rules.nested))
            self._ranker = LearnedRanker(pipeline, self.sources.names)
            floor, offset = weights.tail
            best_of_tail = as_gains(np.array([max(floor, WORTH_SEARCHING)])) + max(offset, 0)
            self._ranks_all_likely = bool(np.interp(best_of_tail, *self._knots)[0] < as_gains(np.array(LIKELY)))

    def _squashed(self, batch: Batch) -> Batch:
        if not self.squash.slope or self.links:
            return batch
        # Only these images' rows: the batch may be a small part of its arrays.
        scores, rows = np.empty_like(batch.scores), slice(batch.offsets[0], batch.offsets[-1])
        scores[rows] = self.squash(batch.scores[rows])
        return batch._replace(scores=scores)

    def _gains(self, batch: Batch, limit: int) -> Gains:
        return self._ranker.gains(self._squashed(batch), limit)

    def _accounts(self, batch: Batch, limit: int, rows: Sequence[int]) -> list[Account]:
        return self._ranker.accounts(self._squashed(batch), limit, rows)

    def _weights(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return (
            ({"rule": msgspec.to_builtins(self.chosen)}, {})
            if isinstance(self.chosen, HandMade)
            else self.chosen.saved()
        )

    def _restore(self, settings: dict[str, Any], archive: Archive) -> None:
        if settings.get("rule") is None:
            self.chosen = Weights.from_archive(archive, len(self.catalog), len(self.sources.names) or 1, self.table)
            return
        self.chosen = msgspec.convert(settings["rule"], HandMade)
        if not self.chosen.setting > 0:
            raise ValueError("its method's setting is not positive")
