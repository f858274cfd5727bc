import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxwise import BoxwiseError, Catalog
from boxwise.adapters.classes import catalog_of
from boxwise.adapters.decoding import CROWD_SCORE, MAX_RAW_BOXES, SCORE_FLOOR, SIGMOID, SOFTMAX
from boxwise.adapters.onnx.pixels import Preparation
from boxwise.adapters.raw import Frame, Proposals, choose_raw

sizes = st.tuples(st.integers(1, 150), st.integers(1, 150))


@given(st.integers(0, 1500), st.integers(1, 6), st.integers(0, 99))
def test_raw_boxes_are_the_best_pairs_of_anchor_and_class(anchors, classes, seed):
    rng = np.random.default_rng(seed)
    scores = (rng.random((anchors, classes)) ** 4).round(3).astype(np.float32)
    pairs = sorted((-score, *at) for at, score in np.ndenumerate(scores) if score > np.float32(SCORE_FLOOR))
    raw = choose_raw(Proposals(np.ones((anchors, 4), np.float32), True, scores))
    assert (
        list(zip(-raw.scores, raw.rows, raw.classes, strict=True))
        == pairs[: max(MAX_RAW_BOXES, (scores >= CROWD_SCORE).sum())]
    )


@pytest.mark.parametrize("score", [np.nan, 3.0])
def test_a_score_that_is_no_probability_is_refused(score):
    with pytest.raises(BoxwiseError, match="above 1 or not a number"):
        choose_raw(Proposals(np.ones((2, 4)), True, np.array([[0.5, 0.1], [0, score]])))


def test_boxes_are_clipped_and_those_in_the_padding_dropped():
    frame = Frame.letterboxed((200, 100), (100, 100))
    raw = choose_raw(Proposals(np.float32([[10, 0, 20, 20], [90, 20, 120, 50]]), False, np.float32([[0.9], [0.5]])))
    moved = frame.to_image(raw)
    assert moved.boxes.tolist() == [[180, 0, 200, 50]]
    assert moved.rows.tolist() == [1]
    assert frame.to_network(moved.boxes).tolist() == [[90, 25, 100, 50]]


@given(sizes, sizes, st.sampled_from([0, 32]))
def test_letterboxed_pixels_are_opencvs(size, canvas, stride):
    image = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    pixels, frame = Preparation(canvas, multiple=stride)(image)
    (left, top), (width, height) = frame.corner, frame.extent
    expected = np.full((*pixels.shape[1:], 3), 114)
    expected[top : top + height, left : left + width] = cv2.resize(image, frame.extent)
    assert np.abs(pixels.transpose(1, 2, 0) * 255 - expected).max() < 0.01
    assert stride or pixels.shape[:0:-1] == canvas


def test_class_names_are_made_distinct_and_placeholders_dropped():
    assert catalog_of(["N/A", "cat", "N/A"]) == Catalog((0, 1, 2), ("N/A (0)", "cat", "N/A (2)"))
    assert catalog_of({1: "cat"}) == Catalog((0, 1), ("unnamed (0)", "cat"))
    assert catalog_of({0: "LABEL_0", 1: "LABEL_1"}) == catalog_of(None, 2) == Catalog((0, 1))
    assert catalog_of(["10", "20"]).names == ("10", "20")


@pytest.mark.parametrize("seed", range(24))
def test_every_kind_of_scores_gives_the_boxes_of_the_obvious_version(seed):
    rng = np.random.default_rng(seed)
    rows, classes, usual, kind = rng.choice([1, 40, 700]), rng.choice([2, 7, 45]), rng.choice([5, 3000]), seed % 4
    logits, objectness = rng.normal(-5, 3, (rows, classes)).round(1).astype("f4"), rng.random(rows).astype("f4") ** 4
    chances, odds = 1 / (1 + np.exp(-logits)), np.exp(logits)
    expected = (chances, chances, odds[:, :-1] / odds.sum(1, keepdims=True), chances * objectness[:, None])[kind]
    table = np.array(logits if kind in (SIGMOID, SOFTMAX) else chances, order=rng.choice(["C", "F"]))
    proposals = Proposals(rng.random((rows, 4), "f4"), False, table, activation=kind % 3)
    raw = choose_raw(proposals._replace(objectness=objectness if kind == 3 else None), usual)
    best = np.sort(expected[expected > SCORE_FLOOR])[::-1][: max(usual, np.sum(expected >= CROWD_SCORE))]
    np.testing.assert_allclose(raw.scores, best, rtol=1e-4)
    np.testing.assert_allclose(raw.scores, expected[raw.rows, raw.classes], rtol=1e-4)
    np.testing.assert_array_equal(raw.boxes, proposals.boxes[raw.rows])
    ties = np.diff(raw.scores) == 0
    assert np.all(np.diff(raw.rows * classes + raw.classes)[ties] > 0)
