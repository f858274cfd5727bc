import warnings
from dataclasses import replace

import numpy as np
import pytest
from synthetic import made_up

import boxwise
from boxwise import BoxwiseError, Catalog
from boxwise.data.origin import Origin


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, truth = made_up(60)
    boxwise.write_detections(found, "found.parquet")
    boxwise.write_truth(truth, "truth.json")
    return found, truth


def test_the_command_files_and_memory_give_one_model(cli, data):
    assert cli("fit", "found.parquet", "truth.json", "--seed", 3, "-o", "m.boxwise").status == 0
    blank, expected = boxwise.Layout(seed=3), boxwise.load("m.boxwise").apply(data[0]).scores
    for given in (("found.parquet", "truth.json"), data, boxwise.read_pair("found.parquet", "truth.json")):
        np.testing.assert_array_equal(boxwise.fit(*given, model=blank).apply(data[0]).scores, expected)
    assert "not fitted" in repr(blank)


def test_settings_rules_and_reading_options_reach_the_model(data):
    blank = boxwise.MaxMarginLayout(C=0.1).set_rules(at_most={"class 0000": 1})
    model = boxwise.fit("found.parquet", "truth.json", model=blank, box_format="xyxy")
    kept = model.apply(data[0])
    assert (model.kind, kept.take(kept.labels == 0).counts.max()) == ("max-margin", 1)
    assert model.read_with.layout == {"box_format": "xyxy"}


def test_without_labels_the_model_is_the_starting_rule(data):
    assert "starting rule" in str(boxwise.fit("found.parquet").summary)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"views": "flip"}, "need a detector"),
        ({"budget": 50}, "Add views='auto'"),
        ({"size": 640}, "size=, layout= and pixels= are for a detector"),
        ({"model": "m.boxwise"}, "Give a boxwise.Layout"),
        ({"truth": None, "views": "auto"}, "Only labels"),
    ],
)
def test_keywords_that_cannot_be_right_are_refused_by_name(data, options, words):
    with pytest.raises(BoxwiseError, match=words):
        boxwise.fit("found.parquet", **{"truth": "truth.json"} | options)


def test_boxes_in_memory_may_count_their_pixels_differently(data):
    found, truth = replace(data[0], counting="assumed from 1"), replace(data[1], counting="from 0")
    assert boxwise.fit(found, truth).summary.images == 60


def weeks(data):
    """Return two halves, each numbered from 1 and with the classes in an order of its own, as exports are."""
    for turn, images in enumerate((np.arange(25), np.arange(25, 60))):
        names = Catalog(tuple(range(1, len(images) + 1)), data[1].images.take(images).names)
        classes = Catalog((1, 2, 3), tuple(np.roll(data[1].classes.names, turn).tolist()))
        halves = (boxes.take_images(images) for boxes in data)
        yield [replace(half, images=names, classes=classes, labels=(half.labels + turn) % 3) for half in halves]


@pytest.mark.parametrize(
    "files",
    [
        "0.parquet 1.parquet truth.json",
        "found.parquet 0.json 1.json",
        "0.parquet 1.csv 1.json 0.json",
        "0-ids.json 1-ids.json 0.json 1.json",
    ],
)
def test_files_on_different_images_are_one_data_set(cli, data, files):
    for week, (found, truth) in enumerate(weeks(data)):
        boxwise.write_truth(truth, f"{week}.json")
        boxwise.write_detections(found, f"{week}.parquet")
        boxwise.write_detections(found, f"{week}.csv")
        boxwise.write_detections(replace(found, images=Catalog(found.images.ids)), f"{week}-ids.json")
    done = cli("fit", *files.split(), "-o", "m.boxwise")
    assert (done.status, "Warning" in done.err) == (0, False), done.err
    model, whole = boxwise.load("m.boxwise"), boxwise.fit(*data).summary
    assert not model.sources and not model.links
    assert (model.summary.images, model.summary.objects, model.summary.boxes) == (60, whole.objects, whole.boxes)
    assert model.summary.model_figures.ap == pytest.approx(whole.model_figures.ap, abs=0.03)


def test_the_frames_of_two_videos_may_be_numbered_alike(data):
    names = Catalog(names=tuple(f"video{at // 30}/{at % 30:04}.jpg" for at in range(60)))
    found, truth = (replace(boxes, images=names) for boxes in data)
    with warnings.catch_warnings(action="error"):
        joined = boxwise.read_pair([found.take_images(range(30)), found.take_images(range(30, 60))], truth)[0]
    np.testing.assert_array_equal(joined.boxes, found.boxes)


def test_several_sources_may_have_several_truths(data):
    truths = [truth for _, truth in weeks(data)]
    model = boxwise.fit({"a": data[0], "b": replace(data[0], boxes=data[0].boxes + 1)}, truths)
    assert (model.sources.names, model.summary.images) == (("a", "b"), 60)


def test_parts_that_do_not_belong_together_are_refused(data):
    (early, early_truth), (late, late_truth) = weeks(data)
    old, new = (replace(part, origin=Origin(input_size=size)) for part, size in ((early, 640), (late, 320)))
    for found, truth, words in (
        (data[0], [data[1], late_truth], "both have the images 00025.jpg"),
        ([data[0].take_images(range(27)), late], data[1], "both have the images 00025.jpg, 00026.jpg"),
        (data[0], [early_truth, replace(late_truth, classes=Catalog((1, 2, 3)))], "has names for its classes"),
        ([old, new], data[1], "different detectors"),
    ):
        with pytest.raises(BoxwiseError, match=words):
            boxwise.fit(found, truth)
