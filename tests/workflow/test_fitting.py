from dataclasses import replace

import numpy as np
import pytest
from synthetic import made_up

import boxwise
from boxwise import BoxwiseError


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
