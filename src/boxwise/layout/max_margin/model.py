"""The max-margin layout model as users meet it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from boxwise._support.archive import Archive
from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.progress import progress
from boxwise._support.settings import one_of
from boxwise.data.detections import Detections
from boxwise.data.scales import Squash
from boxwise.layout.base import LayoutModel
from boxwise.layout.batch import Batch
from boxwise.layout.explanation import Account
from boxwise.layout.lesson import Lesson
from boxwise.layout.max_margin.cutting_planes import TRAINERS, Step
from boxwise.layout.max_margin.features import GIVEN
from boxwise.layout.max_margin.inference import RANKINGS, Windows
from boxwise.layout.max_margin.losses import LOSSES
from boxwise.layout.max_margin.scorer import Scorer
from boxwise.layout.relations import RELATIONS, PairTable
from boxwise.layout.rules import ClassKey, Rules
from boxwise.pairing.conventions import in_pixels

_LOWEST_C, _HIGHEST_C = 1e-6, 100


@dataclass(frozen=True)
class _Settings:
    C: float | None
    chosen_C: float
    loss: str
    trainer: str
    ranking: str


class MaxMarginLayout(LayoutModel):
    """The layout model of Desai, Ramanan and Fowlkes: a linear score of all an image's labels, trained as an SVM.

    The score is S(X, Y) = Σ w[yᵢ] · xᵢ + Σ w[yᵢ, yⱼ] · dᵢⱼ, over the chosen windows and their ordered pairs.
    xᵢ is the detector's score as log-odds, a constant 1 and, if the fitted detections have them, their
    `extras["features"]`. dᵢⱼ is the seven relations.

    Args:
        C: the weight of the summed training loss against ½‖w‖². By default it is chosen on held-out images.
        loss: "overlap", "soft" or "zero-one".
        trainer: "standard" or "online".
        ranking: score boxes by their "greedy" gain, or by their "max-marginal" log-odds.

    Attributes:
        chosen_C: the C that the weights were trained with.
        local_weights: (classes + 1, features). The last row serves classes that the model has never seen.
        bounds: the lower and upper bound on the objective after each cutting plane of the final training.
    """

    kind = "max-margin"

    def __init__(
        self,
        *,
        C: float | None = None,
        loss: str = "overlap",
        trainer: str = "standard",
        ranking: str = "greedy",
        seed: int = 0,
    ) -> None:
        super().__init__(seed=seed)
        self._configure(C, loss, trainer, ranking)

    def _configure(self, c: float | None, loss: str, trainer: str, ranking: str) -> None:
        if c is not None and not (isinstance(c, Real) and _LOWEST_C <= c <= _HIGHEST_C):
            raise BoxwiseError(f"C is {c!r}. Give a number from {_LOWEST_C:g} to {_HIGHEST_C:g}, or leave it out.")
        self.C = None if c is None else float(c)
        self.loss, self.trainer = one_of("loss", loss, LOSSES), one_of("trainer", trainer, TRAINERS)
        self.ranking = one_of("ranking", ranking, RANKINGS)

    def _start(self) -> str:
        raise BoxwiseError("The max-margin model has no starting rule. Give labelled images, or use the default model.")

    def _learn(self, lesson: Lesson) -> tuple[Detections, str]:
        from boxwise.layout.max_margin.training import C_VALUES, Training

        training = Training(lesson.found, lesson.truth, lesson.tuner, self.loss, self.trainer, self.ranking)
        self.chosen_C, start, held_out = training.cross_validate(C_VALUES if self.C is None else (self.C,))
        with progress("Training on all images", None):
            solution = training.solve(self.chosen_C, start)
        scorer, self.bounds = training.scorer(solution.weights), solution.steps
        # Pairing lists the truth's own classes after the detector's, and the model has only the latter.
        count = len(self.catalog)
        self.local_weights = scorer.local[[*range(count), -1]]
        self._learned = np.append(scorer.learned[:count], False)
        self.table = PairTable(scorer.table.starts[: count + 1], scorer.table.others, scorer.table.weights)
        self.pair_counts = training.pair_counts()
        lower, upper, _ = self.bounds[-1]
        gap = f"{max(upper - lower, 0) / (upper or 1):.2%}"
        if not solution.converged:
            warn(f"Training stopped at its limit of work, with its bounds still {gap} apart. Try a smaller C.")
        return held_out, (
            f"The max-margin model with C = {self.chosen_C:g} ({'as given' if self.C else 'best on held-out images'}), "
            f"the {self.loss} loss and the {self.trainer} trainer. After {len(self.bounds)} cutting planes, "
            f"the bounds on its objective are {gap} apart."
        )

    def _adopt(self, rules: Rules) -> None:
        super()._adopt(rules)
        # Links have squashed the scores already.
        squash = Squash() if self.links else self.squash
        settings = self.summary.tuned_nms.setting, squash, self.ranking, self.max_boxes
        self._scorer = Scorer(self.local_weights, self._search_table, self._learned, *settings)

    def _gains(self, batch: Batch, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._scorer.gains(batch, limit)

    def _accounts(self, batch: Batch, limit: int, rows: Sequence[int]) -> list[Account]:
        return self._scorer.accounts(batch, limit, rows)

    def pair_weights(self, frame: ClassKey, other: ClassKey) -> dict[str, float]:
        """Return w[frame, other] by relation: what it adds that a box of `other` lies so in the frame of `frame`."""
        listed = (self.table.chosen == self._class_map.label(frame)) & (
            self.table.others == self._class_map.label(other)
        )
        return dict(zip(RELATIONS, self.table.weights[listed, : len(RELATIONS)].sum(axis=0).tolist(), strict=True))

    def windows(self, found: Detections) -> tuple[np.ndarray, Windows]:
        """Return the rows of the candidates, and their scores in the form that the searches take."""
        found = in_pixels(found)
        batch, origins = Batch.of(found, self.labels_of(found)), np.arange(len(found))
        if self.links:
            batch, origins = self.links.propose(batch)
        rows = self._scorer.candidates(batch, self.max_boxes)
        return origins[rows], self._scorer.windows(batch, rows)

    def _weights(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = _Settings(self.C, self.chosen_C, self.loss, self.trainer, self.ranking)
        bounds = np.nan_to_num(np.array(self.bounds, np.float64), posinf=-1)
        arrays = {"local_weights": self.local_weights, "learned_classes": self._learned, "bounds": bounds}
        return msgspec.to_builtins(settings), arrays

    def _restore(self, settings: dict[str, Any], archive: Archive) -> None:
        saved, rows = msgspec.convert(settings, _Settings), len(self.catalog) + 1
        self._configure(saved.C, saved.loss, saved.trainer, saved.ranking)
        self.chosen_C = saved.chosen_C
        self.local_weights = archive.array("local_weights", np.float64, rows, None)
        self._learned = archive.array("learned_classes", np.bool_, rows)
        if self.local_weights.shape[1] < GIVEN:
            raise ValueError("it lacks local weights")
        # A file holds finite numbers only, so −1 stands for an upper bound that is not known yet.
        bounds = archive.array("bounds", np.float64, None, len(Step._fields)).tolist()
        self.bounds = [Step(lower, upper if upper >= 0 else math.inf, int(count)) for lower, upper, count in bounds]
