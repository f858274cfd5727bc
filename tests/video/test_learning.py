from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from moving import moving, video_model
from synthetic import made_up, named

import boxwise
from boxwise.data.timeline import frame_name
from boxwise.metrics.matching import match
from boxwise.runtime.video.film import Film
from boxwise.runtime.video.footage import is_video
from boxwise.runtime.video.linking import USUAL_LINKER
from boxwise.training.video.linking import fit_linker


@pytest.fixture(scope="module")
def unseen():
    return moving(seed=1)


def ap(model, found, truth, **options):
    return 100 * boxwise.evaluate(model.apply(found, **options), truth).ap


def test_fit_learns_what_time_adds_and_says_so(unseen):
    model = video_model()
    by_frame, live, ahead = (ap(model, *unseen, **each) for each in ({"video": False}, {}, {"lookahead": 8}))
    assert by_frame + 10 < live < ahead - 5
    assert [100 * each.figures.ap for each in model.summary.video[::2]] == pytest.approx([live, ahead], abs=4)
    assert model.summary.groups == 6
    assert all(words in str(model.summary) for words in ("frame by frame", "live", "8 frames ahead"))


@pytest.mark.parametrize("lookahead", [0, 8])
def test_scores_are_calibrated_and_operating_points_hold(unseen, lookahead):
    found, truth = unseen
    kept = video_model().apply(found, lookahead=lookahead)
    hits = match(kept, truth).hits & 1
    for part in (kept.scores < 0.1, (kept.scores >= 0.1) & (kept.scores < 0.9), kept.scores >= 0.9):
        assert hits[part].sum() == pytest.approx(kept.scores[part].sum(), abs=0.01 * len(truth))
    kept = video_model().apply(found, lookahead=lookahead, operating_point="recall at least 0.95")
    assert (match(kept, truth).hits & 1).sum() / len(truth) == pytest.approx(0.95, abs=0.03)
    assert kept.scores.min() >= video_model().operating_point("recall at least 0.95", lookahead=lookahead).threshold


@pytest.mark.parametrize("listed", [False, True])
def test_a_few_scattered_labels_without_ids_are_enough(unseen, listed):
    """The truth leaves the other frames out, or lists them without objects."""
    found, truth = moving()
    labelled = np.arange(len(truth.images)) % 9 == 4
    truth = replace(truth, extras={})
    truth = truth.take(labelled[truth.image_index]) if listed else truth.take_images(labelled)
    model = boxwise.Layout().fit(found, truth, empty_images="unlabelled" if listed else None)
    assert (model.summary.images, model.summary.groups) == (40, 6)
    assert model.fitted.tracking.linker is USUAL_LINKER
    assert ap(model, *unseen) > ap(video_model(), *unseen) - 4


def test_with_class_links_the_printed_figures_add_up(cli, tmp_path):
    found, truth = moving(4)
    boxwise.write_detections(found, tmp_path / "found.parquet")
    renamed = replace(truth, classes=boxwise.Catalog(names=("walker", "cart"))).take_images(np.arange(0, 240, 6))
    boxwise.write_truth(renamed, tmp_path / "truth.json")
    printed = cli("fit", tmp_path / "found.parquet", tmp_path / "truth.json", "-o", tmp_path / "model").out
    model = boxwise.load(tmp_path / "model")
    live = model.summary.video[0]
    assert model.links and live.figures.ap == pytest.approx(model.summary.model_figures.ap + live.gain.ap)
    assert f"threshold of {model.operating_point('best F1', lookahead=0).threshold:g}." in printed


def test_unlabelled_frames_are_context_for_apply_too(unseen):
    found, truth = unseen
    labelled = np.arange(0, len(truth.images), 7)
    ours = video_model().apply(boxwise.pair(found, truth.take_images(labelled))[0])
    np.testing.assert_array_equal(ours.boxes, video_model().apply(found).take_images(labelled).boxes)


@pytest.mark.parametrize("order", ["shuffled", "every fifth"])
def test_other_orders_and_rates_lose_nothing(unseen, order):
    images = np.random.default_rng(0).permutation(360) if order == "shuffled" else np.arange(0, 360, 5)
    names = [frame_name("all", at) for at in range(len(images))]
    parts = named(*(part.take_images(images) for part in unseen), names)
    assert ap(video_model(), *parts, video=True) > ap(video_model(), *parts, video=False) - 0.5


def test_frames_that_teach_nothing_leave_the_boxes_as_they_are():
    found, truth = made_up(80)
    frames = boxwise.Catalog(names=tuple(frame_name(f"clip{at // 20}", at) for at in range(80)), frames="from 0")
    found, truth = (replace(part, images=frames) for part in (found, truth))
    model = boxwise.Layout().fit(found, truth)
    assert "not used" in str(model.summary)
    np.testing.assert_array_equal(model.apply(found).scores, model.apply(found, video=False).scores)


def test_the_linking_is_learned_from_ids():
    """Each object of a tight group keeps its own score, and the boxes say little of which is which."""
    found, truth = moving(4, 60, objects=6, missed=0)
    boxes = np.random.default_rng(0).normal((200, 200, 300, 300), 12, (len(truth), 4))
    truth = replace(truth, boxes=boxes + truth.extras["track"][:, None] % 6 * 12.0)
    scores = 0.55 + 0.07 * (truth.extras["track"] % 6)
    film = Film.of(
        [replace(found.take([]), boxes=truth.boxes, labels=truth.labels, scores=scores, offsets=truth.offsets)],
        [truth.labels],
    )
    usual = video_model().fitted.video_stages()[1]._replace(linker=USUAL_LINKER, rescorer=None)

    def purity(tracker):
        kept = film.tracked([(tracker, reel, film.own_images) for reel in film.reels()], 0)
        pairs = np.unique([kept.image_index // 60, kept.extras["track"], kept.scores], axis=1, return_counts=True)[1]
        return np.sort(pairs)[-24:].sum() / len(kept)

    assert purity(usual) + 0.2 < purity(usual._replace(linker=fit_linker(film, truth, usual, 100)))
    assert fit_linker(film, truth, usual, 1) is USUAL_LINKER


def test_several_detectors_keep_their_context():
    found, truth = moving()
    other = replace(found, boxes=found.boxes + 1, scores=found.scores**2)
    paired = boxwise.read_pair({"a": found, "b": other}, truth.take_images(np.arange(0, 360, 9)))[0]
    assert [(len(part.images), len(paired) + len(part)) for part in paired.context] == [(320, 2 * len(found))]


def test_numbered_photographs_are_not_video():
    found = made_up(60)[0]
    assert not is_video(found)
    assert "track" not in boxwise.Layout().fit(found).apply(found).extras
    # Like parts in the same place, as on a production line.
    alike = found.take_images(np.zeros(60, int))
    jittered = np.random.default_rng(0).normal(alike.boxes, 1)
    assert not is_video(replace(alike, images=found.images, boxes=jittered))
    frames = moving(2)[0]
    names = tuple(f"{name.replace('/', '_')}.jpg" for name in frames.images.names)
    assert is_video(replace(frames, images=boxwise.Catalog(names=names)))


def test_a_carried_box_has_no_extra_values_and_masks_stop_the_carrying(unseen):
    found = unseen[0].take_images(np.arange(30))
    rows = np.arange(len(found))
    extras = {"row": rows, "depth": rows * 1.0, "note": pl.Series(rows).cast(pl.String)}
    kept = video_model().apply(replace(found, extras=extras))
    carried = np.isnan(kept.extras["depth"])
    assert 0 < carried.sum() < len(kept)
    assert kept.extras["note"].is_null().to_list() == [row is None for row in kept.extras["row"]] == carried.tolist()
    assert np.array_equal(found.labels[kept.extras["row"][~carried].astype(int)], kept.labels[~carried])
    masked = video_model().apply(replace(found, extras={"segmentation": rows}))
    assert len(masked) == len(video_model().apply(found, video=False))


def test_boxes_that_have_ids_keep_them_under_a_model_of_stills(unseen):
    found = replace(unseen[0], extras={"track": np.arange(len(unseen[0])) + 1000})
    model = boxwise.Layout().fit(found)
    assert model.apply(found).extras["track"].min() >= 1000
    assert model.apply(found, video=True).extras["track"].max() < 1000


def test_a_saved_model_gives_the_same_tracks(unseen, tmp_path):
    video_model().save(tmp_path / "model")
    opened = boxwise.load(tmp_path / "model")
    assert str(opened.summary) == str(video_model().summary)
    for lookahead in (0, 8):
        options = {"lookahead": lookahead, "operating_point": "best F1"}
        ours, theirs = (model.apply(unseen[0], **options) for model in (opened, video_model()))
        np.testing.assert_array_equal(ours.boxes, theirs.boxes)
        np.testing.assert_array_equal(ours.extras["track"], theirs.extras["track"])
