"""One weighting's whole fitted state: its SVMs, its last step to probabilities, and its held-out figures."""

from dataclasses import dataclass, replace

import numpy as np

from boxwise._support.archive import Archive
from boxwise.joint.decision import BOX, SEPARATE_INPUTS, ClassEvidence, joint_input_count
from boxwise.joint.held_out import Answers, HeldOut
from boxwise.joint.regions import Regions
from boxwise.joint.training import FOLDS, Classifiers


@dataclass(frozen=True)
class Calibrator:
    """`heeded` is (classes, classes): whose boxes a class weighs as rivals. `factors` is (classes, 2, inputs)."""

    classifiers: Classifiers
    heeded: np.ndarray
    factors: np.ndarray
    held_out: HeldOut

    @classmethod
    def calibrate(
        cls, classifiers: Classifiers, heeded: np.ndarray, evidence: ClassEvidence, answers: Answers, folds: np.ndarray
    ) -> tuple["Calibrator", np.ndarray]:
        """Fit the last step to held-out margins. Also returns probabilities for which that step was held out too."""
        evidence = replace(evidence, heeded=heeded)
        chances = np.empty(answers.right.shape)
        for fold in range(FOLDS):
            unseen = folds == fold
            factors = evidence.fit(answers.right, answers.counted & ~unseen[:, None, None])
            chances[unseen] = evidence.probabilities(factors)[unseen]
        return cls(classifiers, heeded, evidence.fit(answers.right, answers.counted), answers.measure(chances)), chances

    def probabilities(self, evidence: ClassEvidence) -> np.ndarray:
        return replace(evidence, heeded=self.heeded).probabilities(self.factors)

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        arrays = vars(self.classifiers) | vars(self.held_out) | {"heeded": self.heeded, "factors": self.factors}
        return {f"{name}/{key}": array for key, array in arrays.items()}

    @classmethod
    def from_archive(cls, archive: Archive, name: str, classes: int, references: int) -> "Calibrator":
        def array(key: str, *shape: int, dtype: type = np.float64) -> np.ndarray:
            return archive.array(f"{name}/{key}", dtype, *shape)

        weights = array("weights", classes, classes + 1)
        if weights.min() < 0 or not np.allclose(weights.sum(axis=1), 1):
            raise ValueError("its kernel weights do not sum to 1")
        coefficients = array("coefficients", classes + 1, references, classes, 2, dtype=np.float32)
        return cls(
            Classifiers(weights, coefficients, array("biases", classes, 2), array("gaps", classes)),
            array("heeded", classes, classes, dtype=np.bool_),
            array("factors", classes, 2, SEPARATE_INPUTS if name == "separate" else joint_input_count(classes)),
            HeldOut.from_archive(archive, f"{name}/", classes),
        )


def probabilities_under(
    scorers: dict[str, Calibrator], regions: Regions, scores: np.ndarray, margins: np.ndarray
) -> list[np.ndarray]:
    """Return each weighting's probabilities from its margins. Separate training comes first, and informs the rest."""
    separate, *others = scorers.values()
    alone = ClassEvidence(regions, scores, margins[0])
    chances = separate.probabilities(alone)
    joint = zip(others, margins[1:], strict=True)
    return [chances, *(scorer.probabilities(_with_joint(alone, chances, own)) for scorer, own in joint)]


def calibrate_all(
    trained: dict[str, Classifiers],
    rivals: bool,
    regions: Regions,
    scores: np.ndarray,
    margins: np.ndarray,
    answers: Answers,
    folds: np.ndarray,
) -> dict[str, Calibrator]:
    """Fit what `probabilities_under` applies, to each weighting's held-out margins."""
    alone, scorers = ClassEvidence(regions, scores, margins[0]), {}
    for (name, classifiers), own in zip(trained.items(), margins, strict=True):
        # A fixed weight of 0 forbids a look at that class. A learned one says only that its words do not help.
        allowed = (classifiers.weights[:, 1:] > 0) | (name == "learned")
        heeded = allowed & ~np.eye(len(allowed), dtype=bool) & rivals
        if name == "separate":
            scorers[name], chances = Calibrator.calibrate(classifiers, heeded, alone, answers, folds)
        else:
            scorers[name] = Calibrator.calibrate(classifiers, heeded, _with_joint(alone, chances, own), answers, folds)[
                0
            ]
    return scorers


def _with_joint(separate: ClassEvidence, chances: np.ndarray, margins: np.ndarray) -> ClassEvidence:
    """Add joint margins to the evidence of separate training, given the probabilities that came of that."""
    return replace(separate, joint=margins, rivals=chances[..., BOX])
