"""The one way to choose, and the logistic regression."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

from boxwise import Truth
from boxwise.data.groups import Groups
from boxwise.training.choosing import Referee, best_position, overturns
from boxwise.training.logistic import logistic_weights
from boxwise.training.recipe import RECIPE


def test_a_setting_moves_smoothly_from_the_expected_to_the_best_as_objects_grow():
    ap = -0.05 * (np.array([0, 0.5, 1]) - 0.9) ** 2
    positions = [float(best_position(ap * objects, 0.2)) for objects in (0, 10, 30, 100, 300, 100_000)]
    assert positions == sorted(set(positions))
    assert (positions[0], positions[-1]) == pytest.approx((0.2, 0.9))


def test_each_class_has_its_own_position():
    earnings = np.array([[0, 0, 0], [0, 50, -50], [0, 100, -100]])
    assert best_position(earnings, 0.5).tolist() == [0.5, 1, 0]


def test_a_lead_overturns_only_on_enough_objects():
    assert overturns(0.01, 1000) and not overturns(0.01, 50) and not overturns(-0.01, 10**6)


def test_objects_of_one_scene_count_for_few_and_a_rare_class_makes_the_mean_unsteady():
    images, classes = np.arange(400), np.arange(400) < 4
    truth = Truth.from_arrays(images, np.tile([0, 0, 9, 9], (400, 1)), classes.astype(int))
    alone, scenes = Groups.singles(400), Groups(images // 200, np.ones(400, np.float32))
    apart, together = (Referee(truth, groups, groups.folds(0)) for groups in (alone, scenes))
    assert apart.objects[-1] == pytest.approx([396, 4], rel=0.05)
    assert together.all_objects[-1, 0] < 2 * RECIPE.objects_per_group and together.groups[:, 0].tolist() == [1, 1, 2]
    assert apart.steady_objects == pytest.approx(16, rel=0.05)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_the_regression_is_that_of_scikit_learn(form):
    rng = np.random.default_rng(0)
    design, emphasis = rng.normal(size=(500, 4)) * [1, 10, 0.1, 1], rng.uniform(0.5, 2, 500)
    hits = design @ [1, 0.1, -3, 0] + rng.logistic(size=500) > 0
    peer = LogisticRegression(C=1 / 3, fit_intercept=False, tol=1e-9).fit(design, hits, emphasis).coef_[0]
    assert logistic_weights(form(design), hits, np.zeros(4), 3, emphasis=emphasis) == pytest.approx(peer, abs=0.01)


def test_the_regression_keeps_to_its_prior_its_offsets_and_its_bounds():
    ones, prior = np.ones((1000, 1)), np.array([2.0])
    assert logistic_weights(ones[:0], np.empty(0), prior, 1) == prior
    assert logistic_weights(ones, np.full(1000, 0.5), prior, 1e-3, offsets=1.0) == pytest.approx([-1], abs=0.01)
    assert logistic_weights(ones, np.full(1000, 0.5), prior, 1e-3, lowest=0.5) == pytest.approx([0.5])
