import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from obvious import ious, scenes

import boxwise


def slow_nms(boxes, scores, classes, threshold):
    overlaps, kept = ious(boxes, boxes) * (classes[:, None] == classes), []
    for row in np.argsort(-scores, kind="stable"):
        if not (overlaps[row, kept] > threshold).any():
            kept.append(row)
    return kept


@given(scenes(), st.sampled_from([0, 0.25, 0.5, 0.75, 1]))
def test_nms_keeps_what_the_obvious_loop_keeps(scene, threshold):
    boxes, scores, classes = scene
    scores = np.round(scores - 0.5, 2)
    assert boxwise.nms(boxes, scores, classes, threshold).tolist() == slow_nms(boxes, scores, classes, threshold)
    assert boxwise.nms(boxes, scores, iou=threshold).tolist() == slow_nms(boxes, scores, 0 * classes, threshold)


def test_nms_of_a_very_large_image_is_that_of_its_separate_tiles():
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 60, (30_000, 2)) + 200 * (np.arange(30_000) // 100)[:, None]
    boxes, scores = np.hstack([corners, corners + rng.integers(5, 60, (30_000, 2))]), rng.permutation(30_000)
    classes, tiles = rng.integers(0, 3, 30_000), np.arange(30_000).reshape(-1, 100)
    expected = np.concatenate([tile[boxwise.nms(boxes[tile], scores[tile], classes[tile])] for tile in tiles])
    assert boxwise.nms(boxes, scores, classes).tolist() == sorted(expected, key=lambda row: -scores[row])


@given(scenes(most=700), st.sampled_from([0.1, 0.5]))
def test_soft_nms_lowers_scores_as_the_obvious_loop_does(scene, sigma):
    boxes, scores, classes = scene
    decay = np.exp(-(ious(boxes, boxes) ** 2) * (classes[:, None] == classes) / sigma)
    kept = boxwise.soft_nms(boxes, scores, classes, sigma, min_score=0.01)
    waiting = scores.astype(float)
    for row, score in zip(kept.index, kept.scores, strict=True):
        assert score == pytest.approx(waiting[row], rel=1e-4) == waiting.max()
        waiting *= decay[row]
        waiting[row] = 0
    assert np.all(waiting < 0.01001)


@given(scenes())
def test_voting_gives_the_weighted_mean_of_the_neighbours(scene):
    boxes, scores, classes = scene
    kept = boxwise.nms(boxes, scores, classes)
    weights = (ious(boxes[kept], boxes) >= 0.5) * (classes[kept, None] == classes) * scores
    mass = weights.sum(1, keepdims=True)
    expected = np.where(mass > 0, weights @ boxes / np.maximum(mass, 1e-30), boxes[kept])
    np.testing.assert_allclose(boxwise.box_vote(boxes, scores, classes, kept, 0.5), expected, atol=1e-2)


@pytest.mark.parametrize("classes", [["a", "b"], [0, 2**32], [-1, 1], [0.0, 1.0], np.array(["a", 1], object)])
def test_any_kind_of_class_tells_boxes_apart(classes):
    assert boxwise.nms([[0, 0, 9, 9]] * 2, [0.4, 0.9], classes).tolist() == [1, 0]


def test_an_image_without_boxes_is_ordinary():
    assert len(boxwise.nms([], [], [])) == len(boxwise.soft_nms([], [], []).index) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[0, 0, 1, 1]], [0.5, 0.5], [0, 0]), "shapes"),
        (([[0, 0, 1]], [0.5], [0]), "shapes"),
        (([[0, 0, 1, 1], [0, 0, 1]], [0.5, 0.5], [0, 0]), "unequal"),
        (([[0, 0, 1, 1], [0, np.nan, 1, 1]], [0.5, 0.5], [0, 0]), "Row 1"),
        (([[0, 0, 1, 1]], [np.inf], [0]), "Row 0"),
        (([[0, 0, 1, 1]], ["high"], [0]), "numbers"),
        (([[0, 0, 1, 1]], [0.5], [np.nan]), "class"),
        (([[0, 0, 1, 1]], [0.5], [0], 50), "from 0 to 1"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(arguments, cause):
    with pytest.raises(boxwise.BoxwiseError, match=cause):
        boxwise.nms(*arguments)


def test_voting_refuses_an_index_past_the_boxes():
    with pytest.raises(boxwise.BoxwiseError, match="indices"):
        boxwise.box_vote([[0, 0, 1, 1]], [0.5], [0], [1])
