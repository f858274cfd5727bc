"""The default model's front: what it chose, and how that is run and saved."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from boxwise._jit.parcels import parcelled
from boxwise._support.archive import Archive
from boxwise.baselines.hand_made import HandMade
from boxwise.baselines.tuner import Tuner
from boxwise.data.arrays import INT64, plain, shaped
from boxwise.data.detections import Detections, Truth
from boxwise.layout.base import LayoutModel
from boxwise.layout.batch import Batch, sizes_for
from boxwise.layout.calibration import Finished
from boxwise.layout.explanation import Account
from boxwise.layout.learned.accounts import learned_accounts, rule_accounts
from boxwise.layout.learned.features import EVIDENCE_ROWS
from boxwise.layout.learned.network import Network
from boxwise.layout.learned.one_call import keep_one
from boxwise.layout.learned.pipeline import SCORE_TERMS, Weights, room_for, run
from boxwise.layout.learned.refine import EDGE_INPUTS, EDGE_TERMS
from boxwise.layout.learned.selection import as_gains, choose
from boxwise.layout.relations import PairTable
from boxwise.layout.rules import Rules


class Layout(LayoutModel):
    """The learned layout model. It refines, rescores and suppresses boxes, and needs no options.

    Attributes:
        chosen: the learned weights, or the hand-made rule where learning did not help.
    """

    kind = "learned"
    chosen: Weights | HandMade

    def _learn(self, found: Detections, truth: Truth, tuner: Tuner) -> tuple[Detections, str]:
        (self.chosen, self.pair_counts), held_out, choice = choose(tuner, len(self.catalog), self.seed)
        self.table = self.chosen.table if isinstance(self.chosen, Weights) else PairTable.empty(len(self.catalog))
        return held_out, choice

    def _adopt(self, rules: Rules) -> None:
        super()._adopt(rules)
        self._in_one_call = None
        if isinstance(self.chosen, Weights):
            self.chosen = self.chosen._replace(table=self._search_table)
            self._parcel = parcelled(self.chosen)
            if not self.squash.slope and not self._enforcer.drops_boxes:
                self._in_one_call = parcelled(
                    (self._parcel, self._class_map.known_ids, self._knots, bool(rules.nested))
                )

    def _keep_one(
        self, boxes: Any, scores: Any, classes: Any, size: Any, features: Any, floors: np.ndarray, limit: int
    ) -> tuple[Finished, np.ndarray]:
        if self._in_one_call is not None and classes is not None:
            boxes, scores, classes = shaped(boxes, scores, classes)
            if classes.dtype.kind in "iu":
                room, ids = room_for(max(limit, self.max_boxes)), plain(classes, INT64)
                finished = keep_one(self._in_one_call, boxes, scores, ids, sizes_for(size), floors, room, limit)
                if finished is not None:
                    return finished, classes
        return super()._keep_one(boxes, scores, classes, size, features, floors, limit)

    def _squashed(self, batch: Batch) -> Batch:
        if not self.squash.slope:
            return batch
        # Only these images' rows: the batch may be a small part of its arrays.
        scores, rows = np.empty_like(batch.scores), slice(batch.offsets[0], batch.offsets[-1])
        scores[rows] = self.squash(batch.scores[rows])
        return batch._replace(scores=scores)

    def _gains(self, batch: Batch, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        batch = self._squashed(batch)
        if isinstance(self.chosen, Weights):
            return run(batch, self._parcel, limit, bool(self.rules.nested))
        rows, boxes, scores = self.chosen.run(batch, limit)
        if self.chosen != self.summary.tuned_nms:
            plain_nms = self.summary.tuned_nms.run(batch, limit)
            used = np.concatenate([self._had_truth(batch.labels[rows]), ~self._had_truth(batch.labels[plain_nms[0]])])
            joined = [np.concatenate(pair)[used] for pair in zip((rows, boxes, scores), plain_nms, strict=True)]
            by_image = np.argsort(np.searchsorted(batch.offsets, joined[0], "right"), kind="stable")
            rows, boxes, scores = (column[by_image] for column in joined)
        return rows, boxes, as_gains(scores)

    def _had_truth(self, labels: np.ndarray) -> np.ndarray:
        """Say which labels a chosen rule was tuned on. The others go through the tuned NMS."""
        return np.append(self._counts.objects > 0, False).take(labels, mode="clip")

    def _accounts(self, batch: Batch, limit: int, rows: Sequence[int]) -> list[Account]:
        batch = self._squashed(batch)
        if isinstance(self.chosen, Weights):
            return learned_accounts(batch, self.chosen, limit, bool(self.rules.nested), rows)
        ruled, others = (rule_accounts(batch, rule, limit, rows) for rule in (self.chosen, self.summary.tuned_nms))
        return [(ruled if self._had_truth(batch.labels[row]) else others)[at] for at, row in enumerate(rows)]

    def _weights(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        if isinstance(chosen := self.chosen, HandMade):
            return {"rule": msgspec.to_builtins(chosen)}, {}
        by_class = {"prune_ious": chosen.prune_ious, "kinds": chosen.kinds, "tail": chosen.tail}
        return {"rule": None}, by_class | chosen.refiner.arrays("refiner") | chosen.scorer.arrays("scorer")

    def _restore(self, settings: dict[str, Any], archive: Archive) -> None:
        if settings["rule"] is not None:
            self.chosen = msgspec.convert(settings["rule"], HandMade)
            if not self.chosen.setting > 0:
                raise ValueError("its rule's setting is not positive")
            return
        kinds = archive.array("kinds", np.int64, len(self.catalog) + 1)
        kind_count = max(int(kinds.max()) + 1, 1)
        self.chosen = Weights(
            archive.array("prune_ious", np.float32, len(kinds)),
            kinds,
            archive.array("tail", np.float32, 2),
            Network.from_archive(archive, "refiner", EDGE_INPUTS, 4 * kind_count, EDGE_TERMS),
            Network.from_archive(archive, "scorer", EVIDENCE_ROWS, kind_count, SCORE_TERMS),
            self.table,
        )
