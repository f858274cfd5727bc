"""The max-margin layout model as users meet it."""

from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.progress import progress
from boxwise._support.settings import one_of
from boxwise.data.batch import Batch
from boxwise.data.conventions import in_pixels
from boxwise.data.detections import Detections
from boxwise.data.scales import Squash
from boxwise.layout.max_margin.cutting_planes import TRAINERS, Step
from boxwise.layout.max_margin.inference import RANKINGS, Windows
from boxwise.layout.max_margin.losses import LOSSES
from boxwise.layout.max_margin.scorer import MaxMargin, Trained
from boxwise.layout.model import LayoutModel
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.relations import RELATIONS
from boxwise.runtime.rules import ClassKey, Rules

if TYPE_CHECKING:
    from boxwise.training.fitting import Learning
    from boxwise.training.lesson import Lesson

_LOWEST_C, _HIGHEST_C = 1e-6, 100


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
        if C is not None and not (isinstance(C, Real) and _LOWEST_C <= C <= _HIGHEST_C):
            raise BoxwiseError(f"C is {C!r}. Give a number from {_LOWEST_C:g} to {_HIGHEST_C:g}, or leave it out.")
        self.C = None if C is None else float(C)
        self.loss, self.trainer = one_of("loss", loss, LOSSES), one_of("trainer", trainer, TRAINERS)
        self.ranking = one_of("ranking", ranking, RANKINGS)

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        given = cast(MaxMargin, fitted.scorer).settings
        model = cls(C=given.C, loss=given.loss, trainer=given.trainer, ranking=given.ranking, seed=fitted.seed)
        model.fitted = fitted
        return model

    @property
    def _scorer(self) -> MaxMargin:
        return cast(MaxMargin, self.fitted.sheltered)

    @property
    def chosen_C(self) -> float:
        """The C that the weights were trained with."""
        return self._scorer.settings.chosen_C

    @property
    def local_weights(self) -> np.ndarray:
        """(classes + 1, features). The last row serves classes that the model has never seen."""
        return self._scorer.local

    @property
    def bounds(self) -> list[Step]:
        """The lower and upper bound on the objective after each cutting plane of the final training."""
        return list(self._scorer.bounds)

    def _unlabelled(self, found: Detections, rules: Rules) -> Fitted:
        raise BoxwiseError("The max-margin model has no starting rule. Give labelled images, or use the default model.")

    def _learn(self, lesson: "Lesson") -> "Learning":
        from boxwise.layout.max_margin.training import C_VALUES, Training
        from boxwise.training.fitting import Learning

        # Links copy a box into several classes. If it could keep one label only, a weak link would rob a good class.
        settings = Trained(self.C, 0.0, self.loss, self.trainer, self.ranking, one_label=not lesson.links)
        # A class with nothing but copies is mostly wrong, and would flatten the slope that all classes share.
        borrowing = np.setdiff1d(lesson.links.table.targets, lesson.links.plain).tolist() if lesson.links else []
        training = Training(lesson.found, lesson.truth, lesson.tuner, settings, borrowing)
        chosen_c, start, held_out = training.cross_validate(C_VALUES if self.C is None else (self.C,))
        with progress("Training on all images", None):
            solution = training.solve(chosen_c, start)
        scorer = replace(
            training.scorer(solution.weights),
            nms_iou=lesson.baseline.best("nms").setting,
            # Links have squashed the scores already.
            squash=Squash() if lesson.links else lesson.squash,
            settings=replace(settings, chosen_C=chosen_c),
            bounds=solution.steps,
        )
        lower, upper, _ = solution.steps[-1]
        gap = f"{max(upper - lower, 0) / (upper or 1):.2%}"
        if not solution.converged:
            warn(f"Training stopped at its limit of work, with its bounds still {gap} apart. Try a smaller C.")
        words = (
            f"The max-margin model with C = {chosen_c:g} ({'as given' if self.C else 'best on held-out images'}), "
            f"the {self.loss} loss and the {self.trainer} trainer. After {len(solution.steps)} cutting planes, "
            f"the bounds on its objective are {gap} apart."
        )
        return Learning(lesson.links, scorer, training.pair_counts(), held_out, words)

    def pair_weights(self, frame: ClassKey, other: ClassKey) -> dict[str, float]:
        """Return w[frame, other] by relation: what it adds that a box of `other` lies so in the frame of `frame`."""
        label = self.fitted.class_map.label
        listed = (self.table.chosen == label(frame)) & (self.table.others == label(other))
        return dict(zip(RELATIONS, self.table.weights[listed, : len(RELATIONS)].sum(axis=0).tolist(), strict=True))

    def windows(self, found: Detections) -> tuple[np.ndarray, Windows]:
        """Return the rows of the candidates, and their scores in the form that the searches take."""
        found = in_pixels(found)
        batch, origins = self.fitted.proposals(Batch.of(found, self.labels_of(found)))
        rows = self._scorer.candidates(batch, self.max_boxes)
        return origins[rows], self._scorer.windows(batch, rows)
