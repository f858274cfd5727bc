"""No kind of model cuts a crowd, and no score depends on the limit."""

from copy import copy

import numpy as np
import pytest
from altered import altered
from synthetic import made_up

from boxwise import Detections, Layout, MaxMarginLayout
from boxwise.runtime.hand_made import HandMade

pytestmark = pytest.mark.filterwarnings("ignore::boxwise.BoxwiseWarning")


@pytest.fixture(scope="module")
def learned():
    return Layout().fit(*made_up(150))


@pytest.fixture(scope="module", params=["learned", "nms", "soft", "max-margin"])
def model(request, learned):
    if request.param == "max-margin":
        return MaxMarginLayout(C=0.01).fit(*made_up(150))
    scorers = {"learned": learned.chosen, "nms": HandMade(), "soft": HandMade("soft", 0.3, 0.7)}
    return altered(learned, scorer=scorers[request.param])


def apart(count, score):
    corners = np.column_stack(np.divmod(np.arange(count), 70)) * 200.0
    return np.hstack([corners, corners + 80]), np.full(count, score), np.zeros(count, np.int64)


@pytest.mark.parametrize("score", [0.4, 0.02])
def test_every_box_above_a_threshold_comes_back(model, score):
    boxes, scores, classes = apart(5000, score)
    everything = model(boxes, scores, classes, min_score=0)
    assert sorted(everything.index) == list(range(5000))
    threshold = float(everything.scores[3000])
    found = Detections.from_arrays(classes, boxes, scores, np.take(model.classes, classes))
    for kept in (model(boxes, scores, classes, min_score=threshold), model.apply(found, min_score=threshold)):
        np.testing.assert_array_equal(kept.scores, everything.scores[everything.scores >= threshold])


def test_an_operating_point_and_the_default_cut_no_likely_box(model):
    found = made_up(1, objects=600, side=6000)[0]
    crowd = found.boxes, found.scores, found.labels
    scores = model(*crowd, min_score=0).scores
    at_best = scores >= np.float32(model.operating_point("best F1").threshold)
    assert len(model(*crowd, operating_point="best F1").index) == at_best.sum()
    assert len(model(*crowd).index) == max(100, (scores >= 0.5).sum())
    assert len(model(*crowd, max_boxes=30, min_score=0).index) == 30
    assert model.kind == "max-margin" or (scores >= 0.5).sum() > 200


@pytest.mark.parametrize("power", [1, 6])
def test_no_score_depends_on_the_limit(model, power):
    found = made_up(1, objects=150, side=900)[0]
    crowd = found.boxes, found.scores**power, found.labels
    everything = model(*crowd, min_score=0)
    places = dict(zip(everything.index.tolist(), range(len(everything.index)), strict=True))
    for limit in (5, 100, 130, 400):
        kept = model(*crowd, max_boxes=limit)
        same = [places[row] for row in kept.index.tolist()]
        np.testing.assert_array_equal(kept.scores, everything.scores[same])
        np.testing.assert_array_equal(kept.boxes, everything.boxes[same])


@pytest.mark.parametrize("score", [0.5, 0.03])
def test_a_quota_starves_no_other_class(model, score):
    boxes, scores, classes = apart(400, 0.9)
    scores[-1], classes[-1] = score, 1
    kept = copy(model).set_rules(at_most={model.classes[0]: 1})(boxes, scores, classes)
    assert sorted(kept.classes) == [0, 1]
