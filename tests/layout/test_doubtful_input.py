"""Input on which a model would claim too much, or do worse than NMS, without a word."""

import warnings
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import pytest
from altered import altered
from synthetic import copies, made_up

import boxwise
from boxwise import BoxwiseError, BoxwiseWarning, stream
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.raw import RawBoxes
from boxwise.data.origin import Origin
from boxwise.data.scales import Squash
from boxwise.metrics.matching import best_overlap
from boxwise.runtime.applying import stand_in
from boxwise.runtime.checks import Fingerprint
from boxwise.training.fit_input import labelled_positions

FOUND, TRUTH = made_up(120)
NEW = made_up(120, seed=1)[0]
# Another detector: it puts three times as many boxes on an object.
OTHER = NEW.take(np.repeat(np.arange(len(NEW)), 3))
YOLO = Origin("yolo", "raw", 640)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.boxwise"
    boxwise.Layout().fit(replace(FOUND, origin=YOLO), TRUTH).save(path)
    return path


@pytest.fixture
def model(saved):
    return boxwise.load(saved)


def images(found):
    for image in range(len(found.images)):
        rows = found.rows_of(image)
        yield found.boxes[rows], found.scores[rows], found.labels[rows]


def test_copies_of_images_do_not_inflate_the_claim():
    found, truth, _ = copies(*made_up(12, objects=5), 10)
    claims = {groups: boxwise.Layout().fit(found, truth, groups=groups).summary for groups in ("auto", "off")}
    assert claims["auto"].groups == 12 and "12 groups" in str(claims["auto"])
    assert claims["auto"].gain.ap < claims["off"].gain.low


def test_half_labelled_truth_stops_the_fit_and_both_readings_work(cli, tmp_path):
    half = TRUTH.take(TRUTH.image_index < 40)
    files = tmp_path / "found.parquet", tmp_path / "truth.json"
    boxwise.write_detections(FOUND, files[0])
    boxwise.write_truth(half, files[1])
    command = "fit", *files, "-o", tmp_path / "model.boxwise"
    stopped = cli(*command)
    assert stopped.status == 2 and "--empty-images unlabelled" in stopped.err and "background" in stopped.err
    assert f"over {np.count_nonzero(half.counts)} images" in cli(*command, "--empty-images", "unlabelled").out
    assert len(labelled_positions(FOUND, half, "background")) == 120


def test_true_background_passes():
    # Two thirds of the images lose their objects, and the boxes of those objects.
    stays = (FOUND.image_index < 40) | (best_overlap(FOUND, TRUTH)[1] < 0.3)
    assert len(labelled_positions(FOUND.take(stays), TRUTH.take(TRUTH.image_index < 40), None)) == 120


def test_the_fitted_detector_raises_no_alarm(model):
    for found in (NEW, replace(NEW, sizes=()), NEW.take(NEW.scores >= 0.25), replace(NEW, origin=Origin("yolo"))):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", "The model was fitted on other")
            assert stand_in(model.fitted, found) is None
            model.set_rules()  # Starts the watch over calls anew.
            assert sum(len(model(*image).scores) for image in images(found))


@pytest.mark.filterwarnings("ignore::boxwise.BoxwiseWarning")
def test_no_one_scene_passes_for_another_detector(model):
    for image in range(20):
        assert stand_in(model.fitted, NEW.take_images(np.full(40, image)), "nms") is None


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        (replace(NEW, origin=replace(YOLO, input_size=1280)), "input size is 1280"),
        (OTHER, "boxes on an object"),
        (replace(NEW, boxes=NEW.boxes / 640, sizes=()), "shares of the image"),
        (replace(NEW, classes=boxwise.Catalog(names=("a", "b", "c"))), "none of the model's"),
    ],
)
def test_apply_stops_at_another_detector_or_uses_nms_or_the_model(model, found, cause):
    with pytest.raises(BoxwiseError, match=f"{cause}.*if_unlike='nms'"):
        model.apply(found)
    with pytest.warns(BoxwiseWarning, match="tuned NMS stands in"):
        kept = model.apply(found, if_unlike="nms")
    assert np.array_equal(kept.boxes, model.summary.tuned_nms.apply(found).boxes)
    assert model.apply(found, if_unlike="model").counts.shape == (120,)


def test_the_tuned_nms_answers_in_the_labelled_classes_too():
    model = boxwise.Layout().fit(FOUND, replace(TRUTH, classes=boxwise.Catalog(names=("a", "b", "c"))))
    with pytest.warns(BoxwiseWarning, match="stands in"):
        assert model.apply(OTHER, if_unlike="nms").classes.names == ("a", "b", "c")


@pytest.mark.parametrize("most_rows", [0, 10**6])
def test_the_command_does_the_same_streamed_or_not(saved, model, cli, tmp_path, monkeypatch, most_rows):
    monkeypatch.setattr(stream, "MOST_ROWS_READ_WHOLE", most_rows)
    boxwise.write_detections(OTHER, tmp_path / "other.parquet")
    command = "apply", saved, tmp_path / "other.parquet", "-o", tmp_path / "kept.parquet"
    assert "--if-unlike nms" in cli(*command).err and not command[-1].exists()
    assert cli(*command, "--if-unlike", "nms").err.count("stands in") == 1
    assert np.array_equal(boxwise.read_detections(command[-1]).scores, model.summary.tuned_nms.apply(OTHER).scores)


def test_a_call_refuses_what_cannot_be_right(model):
    boxes, scores, classes = next(images(NEW))
    widths = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    wrong = {"shares": (boxes / 640, classes), "widths": (widths, classes), "none of the": (boxes, classes + 7)}
    for cause, (given, labels) in wrong.items():
        with pytest.raises(BoxwiseError, match=cause):
            model(given, scores, labels, (640, 640))


def test_many_unlike_calls_give_one_warning(model):
    with pytest.warns(BoxwiseWarning, match="many calls") as caught:
        for image in images(OTHER):
            model(*image)
    assert len(caught) == 1


def raw_images(found):
    for boxes, scores, classes in images(found):
        yield RawBoxes(boxes, scores, classes, np.arange(len(scores)), (640, 640))


@pytest.mark.parametrize("if_unlike", ["stop", "nms"])
def test_an_attached_model_warns_once_of_other_boxes_and_goes_on_as_before(model, if_unlike):
    choose = Chooser(model, NEW.classes, if_unlike)
    with pytest.warns(BoxwiseWarning, match="many calls") as caught:
        scores = [choose(raw, None, None).scores for raw in raw_images(OTHER)]
    assert len(caught) == 1
    assert np.array_equal(np.concatenate(scores), model.apply(OTHER, if_unlike="model").scores)


def test_an_attached_model_stops_at_another_head_or_uses_nms_from_the_start(model):
    with pytest.raises(BoxwiseError, match="head is nms-free"):
        Chooser(model, NEW.classes).check(replace(YOLO, head="nms-free"))
    choose = Chooser(model, NEW.classes, "nms")
    with pytest.warns(BoxwiseWarning, match="stands in"):
        choose.check(replace(YOLO, head="nms-free"))
    scores = [choose(raw, None, None).scores for raw in raw_images(NEW)]
    assert np.array_equal(np.concatenate(scores), model.summary.tuned_nms.apply(NEW).scores)


def test_a_stream_is_still_watched_after_its_first_images(model):
    watch, others = model.fitted.new_watch(), cycle(images(OTHER))
    with pytest.warns(BoxwiseWarning, match="many calls"):
        for image in (*images(NEW), *islice(others, 6000)):
            if watch.is_due():
                watch.see(*image, None, None)


@pytest.mark.parametrize("fitted_images", [20, 120])
def test_hard_classes_and_large_objects_are_the_same_detector(fitted_images):
    def with_habits(found):
        """One class scores low, and large objects draw four times the boxes."""
        found = replace(found, scores=np.where(found.labels == 0, found.scores / 2, found.scores))
        large = found.image_index % 4 == 0
        found = replace(found, boxes=np.where(large[:, None], found.boxes % 1 + [0, 0, 600, 600], found.boxes))
        return found.take(np.repeat(np.arange(len(found)), np.where(large, 4, 1)))

    evidence = Fingerprint.of(with_habits(FOUND).take_images(np.arange(fitted_images)), Squash())
    new = with_habits(made_up(400, seed=1)[0])
    for part in (new.take(new.labels == 0), new.take_images(np.arange(0, 400, 4))):
        assert evidence.causes(part, Squash()) == []
    assert "boxes on an object" in evidence.causes(new.take(np.repeat(np.arange(len(new)), 3)), Squash())[0]


def test_a_model_that_saw_no_boxes_takes_any(model):
    model = altered(model, fingerprint=Fingerprint())
    assert len(model.apply(OTHER)) == sum(len(model(*image)) for image in images(OTHER))


def test_integer_classes_in_an_array_of_objects_reach_the_model(model):
    boxes, scores, classes = next(images(NEW))
    assert np.array_equal(model(boxes, scores, classes.astype(object)).scores, model(boxes, scores, classes).scores)


@pytest.mark.parametrize(
    "options", [{"min_score": "0.3"}, {"max_boxes": "5"}, {"operating_point": 0.9}, {"if_unlike": 1}]
)
def test_a_keyword_of_the_wrong_type_is_named(model, options):
    for use in (lambda: model(*next(images(NEW)), **options), lambda: model.apply(NEW, **options)):
        with pytest.raises(BoxwiseError, match=f"{next(iter(options))}= is"):
            use()


def test_boxes_that_clipping_inverted_are_no_misreading(model):
    boxes = [[10, 6, 420, 320], [260, 394, 312, 333], [299, 394, 353, 333]]
    assert 0 in model(boxes, [0.9, 0.1, 0.1], [0, 1, 2], (500, 333)).index
