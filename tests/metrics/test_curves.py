from dataclasses import astuple, replace

import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve
from synthetic import made_up

from boxwise import Detections, Truth, evaluate
from boxwise.metrics.curves import class_curves, pooled_curve, reliability
from boxwise.metrics.error_kinds import Kind, errors_by_kind
from boxwise.metrics.matching import match
from boxwise.runtime.operating import Curve


def test_a_curve_with_tied_scores_equals_scikit_learn():
    rng = np.random.default_rng(0)
    scores, right = rng.integers(-5, 20, 300) / 4, rng.random(300) < 0.4
    precision, recall, thresholds = precision_recall_curve(right, scores)
    curve = Curve.of(scores, right, right.sum())
    np.testing.assert_allclose(
        [curve.thresholds, curve.precision, curve.recall], [thresholds[::-1], precision[-2::-1], recall[-2::-1]]
    )


def test_interpolated_curves_average_to_ap50():
    found, truth = made_up(60)
    result = evaluate(found, truth, pooled=True)
    means = [curve.interpolated()[1].mean() for curve in class_curves(found, truth)]
    assert means == pytest.approx(list(result.class_ap50.values()))
    assert pooled_curve(found, truth).interpolated()[1].mean() == pytest.approx(result["pooled_AP50"])


def test_operating_points():
    curve = Curve.of([9, 8, 7, 6, 5, 4, 3], [0, 1, 1, 1, 0, 0, 1], objects=4)
    assert astuple(curve.best_f1())[:4] == pytest.approx((6, 3 / 4, 3 / 4, 3 / 4))
    assert curve.at_precision(0.6).threshold == 6
    assert curve.at_precision(0.5).threshold == 3
    assert curve.at_recall(0.2).threshold == 6
    assert curve.at_threshold(4.5).precision == 3 / 5
    assert curve.at_precision(0.8) is curve.at_recall(1.1) is curve.at_threshold(10) is None
    assert Curve.of([], [], 3).best_f1() is None


def test_calibration_error_is_the_gap_between_score_and_hit_rate():
    found, truth = made_up(60)
    right = match(found, truth).hits & 1
    constant = replace(found, scores=np.full(len(found), 0.95))
    assert reliability(constant, truth).error == pytest.approx(0.95 - right.mean(), abs=1e-3)
    perfect = reliability(replace(found, scores=right), truth)
    assert perfect.error == 0
    assert perfect.counts.tolist() == [0] * 9 + [right.sum()]


def test_each_kind_of_error():
    cat, dog, crowd = [0, 0, 10, 10], [50, 0, 60, 10], [100, 0, 200, 50]
    truth = Truth.from_arrays([1] * 3, [cat, dog, crowd], [0, 1, 0], ignored=[0, 0, 1])
    boxes = [cat, cat, dog, [5, 0, 15, 10], [20, 20, 30, 30], [110, 0, 120, 10], dog]
    found = Detections.from_arrays([1] * 7, boxes, [7, 6, 5, 4, 3, 2, 1], [0, 0, 0, 0, 0, 0, 1])
    errors = errors_by_kind(found, truth, min_score=2)
    assert errors.kinds.tolist() == [*list(Kind)[1:], Kind.LEFT_OUT, Kind.LEFT_OUT]
    assert errors.counts == {"duplicate": 1, "wrong class": 1, "poor location": 1, "background": 1, "miss": 1}
    assert errors.missed.tolist() == [False, True, False]
    assert errors_by_kind(found, truth).counts["miss"] == 0
