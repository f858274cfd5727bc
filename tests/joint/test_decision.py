import numpy as np
from scipy.special import expit

from boxwise.joint.decision import ClassEvidence
from boxwise.joint.regions import Regions


def test_the_last_step_recovers_true_probabilities_and_a_rivals_claim():
    rng = np.random.default_rng(0)
    images = 6000
    same_place = rng.random(images) < 0.5
    boxes = np.tile([0, 0, 0.4, 0.4], (images, 2, 1))
    boxes[~same_place, 1] += 0.5
    scores, margins, rivals = rng.normal(size=(images, 2)), rng.normal(size=(images, 2, 2)), rng.random((images, 2))
    regions = Regions(boxes, scores, np.ones((images, 2), bool))
    evidence = ClassEvidence(regions, scores, np.zeros_like(margins), margins, rivals, ~np.eye(2, dtype=bool))
    chances = expit((scores + np.array([-1, 1]) - 3 * rivals[:, ::-1] * same_place[:, None])[..., None] + 2 * margins)
    factors = evidence.fit(rng.random(chances.shape) < chances, np.ones(chances.shape, bool))
    assert abs(evidence.probabilities(factors) - chances).mean() < 0.015
