"""From the SVMs' margins and the candidate's own score to two probabilities: the box is right, the class is there.

This is Platt's calibration with more inputs. It is fitted on margins of images that the SVMs had not seen.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from boxwise._jit.compiling import kernel
from boxwise._support.errors import BoxwiseError
from boxwise.joint.regions import Regions
from boxwise.ops.geometry import box_at, iou

BOX, PRESENCE = 0, 1
# The inputs are a constant, whether there is a candidate, its score, and the two margins of the separate SVMs.
SEPARATE_INPUTS = 5
# Then come the two joint margins, two sums over the rivals, and each rival's probability, alone and times its overlap.
_JOINT_INPUTS = SEPARATE_INPUTS + 4
# Precisions of the prior. A class has few hits to go by, so its factors are drawn to the mean of all classes' factors.
_WEAK, _SLOPE, _RIVAL = 0.1, 10.0, 1.0
_NEWTON_STEPS = 30
_TELLING_COUNT = 100


def joint_input_count(classes: int) -> int:
    return _JOINT_INPUTS + 2 * classes


def _all_probabilities(regions: Regions) -> bool:
    return bool(np.all((regions.scores >= 0) & (regions.scores <= 1)))


@dataclass(frozen=True)
class ScoreScale:
    """Brings each class's scores to mean 0 and deviation 1; probabilities by way of their log-odds."""

    probabilities: bool
    moments: np.ndarray

    @classmethod
    def of(cls, regions: Regions, from_detector: bool) -> "ScoreScale":
        probabilities = from_detector and _all_probabilities(regions)
        scores = cls(probabilities, np.array([[0], [1]]))(regions)
        columns = [column[exists] for column, exists in zip(scores.T, regions.exists.T, strict=True)]
        return cls(probabilities, np.array([(column.mean(), column.std() or 1.0) for column in columns]).T)

    def check(self, regions: Regions, source: str) -> None:
        """Refuse scores of another kind than the fitted ones. A few margins may lie within 0 to 1 by chance."""
        within = _all_probabilities(regions)
        if within != self.probabilities and (not within or regions.exists.sum() >= _TELLING_COUNT):
            raise BoxwiseError(
                f"{source} has {'only scores within' if within else 'scores outside'} 0 to 1, unlike those that the "
                "model was fitted on. Give the same detector's boxes, or fit a model for this one."
            )

    def __call__(self, regions: Regions) -> np.ndarray:
        scores = logit(regions.scores.clip(1e-7, 1 - 1e-7)) if self.probabilities else regions.scores
        return (scores - self.moments[0]) / self.moments[1] * regions.exists


@dataclass(frozen=True)
class ClassEvidence:
    """What is known of each image and class. Margins are (images, classes, 2), for BOX and PRESENCE.

    Attributes:
        joint: the multi-input SVMs' margins, or None for separate training.
        rivals: with `joint`, the probability that separate training gives each box.
        heeded: with `joint`, (classes, classes) whether a class may look at another's box as a rival.
    """

    regions: Regions
    scores: np.ndarray
    separate: np.ndarray
    joint: np.ndarray | None = None
    rivals: np.ndarray | None = None
    heeded: np.ndarray | None = None

    def inputs(self, label: int) -> np.ndarray:
        exists = self.regions.exists[:, label]
        # The box's SVM never saw an image without a candidate.
        known = np.column_stack([exists, np.ones(len(exists))])
        columns = [known[:, ::-1], self.scores[:, label], self.separate[:, label] * known]
        if self.joint is not None and self.rivals is not None and self.heeded is not None:
            rivals = self.rivals * self.heeded[label]
            # Kernels compare a region with other images' regions, so they cannot see two classes claim one object.
            claims = rivals * _overlaps(self.regions.boxes.astype(np.float32), label)
            columns += [self.joint[:, label] * known, rivals.sum(axis=1), claims.sum(axis=1), rivals, claims]
        return np.column_stack(columns)

    def probabilities(self, factors: np.ndarray) -> np.ndarray:
        """Return (images, classes, 2) under (classes, 2, inputs) factors. No candidate means no right box."""
        chances = expit(np.stack([self.inputs(label) @ own.T for label, own in enumerate(factors)], axis=1))
        chances[..., BOX] *= self.regions.exists
        return chances

    def fit(self, answers: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Return the factors that best give the (images, classes, 2) answers, where `counted` is set."""
        return np.stack([self._fit(answers[..., at], counted[..., at]) for at in (BOX, PRESENCE)], axis=1)

    def _fit(self, answers: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Run Newton's method on every class's logistic loss at once, eliminating the classes to find their mean."""
        classes, width = answers.shape[1], self.inputs(0).shape[1]
        to_mean = np.diag([_WEAK, *[_SLOPE] * (_JOINT_INPUTS - 1), *[_RIVAL] * (2 * classes)][:width])
        to_zero = np.diag([*[_WEAK] * _JOINT_INPUTS, *[1e3] * (2 * classes)][:width])
        factors, curvatures, pulls = (
            np.zeros((classes, width)),
            np.empty((classes, width, width)),
            np.empty((classes, width)),
        )
        for _ in range(_NEWTON_STEPS):
            for label in range(classes):
                inputs = self.inputs(label)[counted[:, label]]
                chances = expit(inputs @ factors[label])
                curvatures[label] = inputs.T * (chances * (1 - chances)) @ inputs
                slope = (answers[counted[:, label], label] - chances) @ inputs
                pulls[label] = curvatures[label] @ factors[label] + slope
            inverses = np.linalg.inv(curvatures + to_mean)
            alone = (inverses @ pulls[..., None])[..., 0]
            stiffness = to_zero + (to_mean - to_mean @ inverses @ to_mean).sum(axis=0)
            mean = np.linalg.solve(stiffness, to_mean @ alone.sum(axis=0))
            step = alone + inverses @ (to_mean @ mean) - factors
            # A full step can overshoot while the chances are still far off.
            factors += step / max(1, abs(step).max() / 2)
            if abs(step).max() < 1e-3:
                break
        return factors


@kernel
def _overlaps(boxes: np.ndarray, label: int) -> np.ndarray:
    overlaps = np.empty((boxes.shape[0], boxes.shape[1]), np.float32)
    for image in range(len(boxes)):
        for other in range(boxes.shape[1]):
            overlaps[image, other] = iou(box_at(boxes[image], label), box_at(boxes[image], other))
    return overlaps
