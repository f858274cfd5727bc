"""The learned merge of several sources."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from merged import detector, ensemble, tiles
from obvious import scenes
from synthetic import made_up

import boxwise
from boxwise import Layout, join_sources
from boxwise.data.batch import Batch
from boxwise.data.sources import sources_of, windows_of
from boxwise.runtime.learned.merging import LEADER_IOU, SOURCE_TERMS, merged_batch
from boxwise.training.learned.source_scores import fit_source_scores

AS_GIVEN = np.tile(np.eye(1, len(SOURCE_TERMS) + 1, dtype=np.float32), (6, 1))


def ap(kept, truth):
    return boxwise.evaluate(kept, truth).ap


def seen(boxes, scores, labels, sources, windows, size):
    offsets, sizes = np.array([0, len(scores)]), np.float32([size])
    columns = np.float32(boxes), np.float32(scores), np.int32(labels)
    return merged_batch(Batch(*columns, offsets, sizes, None, np.int32(sources), np.float32(windows)), AS_GIVEN)


@given(scenes(most=700), st.integers(0, 100))
def test_leaders_are_what_nms_keeps_within_each_view(scene, seed):
    boxes, scores, labels = scene
    sources, shifts = np.random.default_rng(seed).integers(0, 3, (2, len(scores)))
    windows = np.array([0, 0, 500, 500]) + shifts[:, None] * [0, 0, 1, 0]
    batch, origins, _ = seen(*scene, sources, windows, (500, 500))
    expected = boxwise.nms(boxes, scores, 9 * labels + 3 * sources + shifts, LEADER_IOU)
    assert np.flatnonzero(origins.leads).tolist() == sorted(expected)
    np.testing.assert_allclose(batch.scores, scores, atol=1e-5)


def test_the_pieces_of_an_object_larger_than_a_tile_are_joined():
    corners = np.array([(x, y) for x in range(0, 801, 80) for y in range(0, 321, 80)])
    windows, whole = np.hstack([corners, corners + 100]), np.array([30, 50, 850, 370])
    pieces = whole.clip(np.tile(windows[:, :2], 2), np.tile(windows[:, 2:], 2))
    zeros = np.zeros(len(pieces))
    batch, origins, _ = seen(pieces, zeros + 0.8, zeros, zeros, windows, (900, 420))
    np.testing.assert_array_equal(batch.boxes, np.tile(whole, (len(pieces), 1)))
    assert origins.joined.all()


def test_a_piece_is_not_joined_to_another_class_or_another_object():
    boxes = [[40, 10, 100, 40], [80, 10, 150, 40], [80, 30, 150, 90]]
    windows = [[0, 0, 100, 100], [80, 0, 180, 100], [80, 0, 180, 100]]
    np.testing.assert_array_equal(seen(boxes, [0.9] * 3, [0, 1, 0], [0] * 3, windows, (180, 100))[0].boxes, boxes)


@pytest.fixture(scope="module", params=["ensemble", "tiles"])
def fitted(request):
    def made(images, seed):
        found, truth = {"ensemble": ensemble, "tiles": tiles}[request.param](images, seed)
        return join_sources(found) if isinstance(found, dict) else found, truth

    return Layout().fit(*made(150, 0)), *made(300, 1)


def test_it_matches_or_beats_the_best_hand_made_merge_and_opens_as_it_was_saved(fitted, tmp_path):
    model, found, truth = fitted
    kept, hand_made = model.apply(found), replace(model.summary.best_hand_made, sources=model.sources).apply(found)
    # The ensemble's sources are alike and independent, so the mean that fusion takes is already the best box.
    assert ap(kept, truth) > ap(hand_made, truth) + (0.005 if model.sources.windows else -0.005)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(boxwise.load(tmp_path / "model").apply(found).scores, kept.scores)


def test_a_source_may_be_missing(fitted):
    model, found, truth = fitted
    fewer = found.take(sources_of(found).index != len(model.sources.names) - 1)
    assert ap(model.apply(fewer), truth) > ap(boxwise.tune(fewer, truth, "nms").apply(fewer), truth)


def test_one_image_gives_the_same_in_any_order_and_explanations_add_up_and_name_sources(fitted):
    model, found, _ = fitted
    one = found.take_images([int(found.counts.argmax())])
    (names, index), windows = sources_of(one), windows_of(one)
    order = np.random.default_rng(0).permutation(len(one))
    image = one.boxes[order], one.scores[order], one.labels[order], (640, 640)
    where = {"sources": np.take(names, index[order]), "windows": None if windows is None else windows[order]}
    kept, explained = model(*image, **where), model.explain(*image, **where)
    np.testing.assert_allclose(kept.scores, model.apply(one).scores, atol=1e-5)
    np.testing.assert_allclose([explained[row].score for row in kept.index], kept.scores, atol=1e-4)
    assert {f"score from {name}" for name in names} <= {part.name for box in explained for part in box.parts}


def test_a_poor_source_is_trusted_less_and_many_sources_share_channels():
    def made(seed):
        truth = made_up(120, seed=seed)[1]
        blurs = 0.02, 0.02, 0.15, 0.15, 0.15, 0.15
        return join_sources({f"d{at}": detector(truth, 9 * seed + at, blur) for at, blur in enumerate(blurs)}), truth

    model, (found, truth) = Layout().fit(*made(0)), made(1)
    source_scores = fit_source_scores(model.sources.settled(found), truth, 6)
    assert source_scores[::2, -1][:2].tolist() == [0, 0] and source_scores[:, -1].max() == 3
    good = found.take(sources_of(found).index == 0)
    assert ap(model.apply(found), truth) > ap(boxwise.tune(good, truth).apply(good), truth)
