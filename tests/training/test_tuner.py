from dataclasses import replace

import numpy as np
from synthetic import made_up

import boxwise
from boxwise.data.groups import Groups
from boxwise.data.scales import Squash
from boxwise.runtime.hand_made import HandMade
from boxwise.training.tuner import Tuner


def test_a_rule_over_a_data_set_is_the_rule_on_each_image():
    found, _ = made_up(20)
    kept = HandMade("nms", 0.4, 0.6).apply(found)
    for image in range(20):
        arrays = [column[found.rows_of(image)] for column in (found.boxes, found.scores, found.labels)]
        expected = boxwise.box_vote(*arrays, boxwise.nms(*arrays, 0.4), 0.6)
        np.testing.assert_array_equal(kept.boxes[kept.rows_of(image)], expected)


def test_the_tuner_finds_that_voting_helps_noisy_clusters():
    found, truth = made_up(150)
    rule = boxwise.tune(found, truth)
    assert rule.vote
    assert boxwise.evaluate(rule.apply(found), truth).ap > boxwise.evaluate(HandMade().apply(found), truth).ap + 0.03


def test_a_folds_setting_owes_nothing_to_its_own_truth():
    found, truth = made_up(60)
    groups = Groups.singles(60)
    folds = groups.folds(0)
    moved = replace(truth, boxes=truth.boxes + 25 * (folds[truth.image_index, None] == 0))
    tuners = Tuner(found, truth, groups), Tuner(found, moved, groups)
    for family in ("nms", "soft", "agnostic"):
        assert tuners[0].best(family, without_fold=0) == tuners[1].best(family, without_fold=0)


def test_margins_become_distinct_probabilities_in_the_same_order():
    found, truth = made_up(20)
    assert Squash.fit(found, truth) == Squash()
    margins = np.linspace(-300, 900, len(found), dtype=np.float32)
    squashed = Squash.fit(replace(found, scores=margins), truth)(margins)
    assert 0 < squashed[0] < squashed[-1] < 1
    assert np.all(np.diff(squashed) > 0)
