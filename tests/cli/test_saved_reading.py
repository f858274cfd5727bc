"""What `fit` was told about the detections, `apply` need not be told again."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from synthetic import COARSE, STOCK_NAMES, made_up, stock

import boxwise
from boxwise import Catalog
from boxwise.formats import write_detections, write_truth

MAP = [word for pair in COARSE.items() for word in ("--class-map", "=".join(pair))]


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        result = cli(*arguments)
        assert result.status == 0, result.err
        return result

    return run


def rows(path):
    found = boxwise.read_detections(path)
    return [found.classes.keys[label] for label in found.labels], found.boxes.round(2).tolist()


def fitted(run, found, truth, *options, name="found.parquet"):
    """Fit with the options, and return the model and what `apply` writes, which is the same with and without them."""
    write_detections(found, name)
    write_truth(truth, "truth.json")
    run("fit", name, "truth.json", "-o", "model.boxwise", *options)
    run("apply", "model.boxwise", name, "-o", "bare.csv")
    run("apply", "model.boxwise", name, "-o", "told.csv", *options)
    assert rows("bare.csv") == rows("told.csv")
    model = boxwise.load("model.boxwise")
    assert boxwise.evaluate("bare.csv", "truth.json").ap > model.summary.model_figures.ap - 0.02 > 0.2
    return model, set(rows("bare.csv")[0])


def test_a_map_by_hand_is_saved_for_names_and_ids(run):
    model, answers = fitted(run, *stock(), *MAP)
    assert answers == set(COARSE.values())
    assert [model([[0, 0, 50, 50]], [0.9], [key]).classes[0] for key in (0, 1, 2, "bus")] == [2, 2, 0, "vehicle"]


def test_a_map_by_hand_fixes_its_classes_and_the_rest_are_learned(run):
    model, _ = fitted(run, *stock(), "--class-map", "bus=other", "--class-map", "keyboard=animal")
    answers = {name: set(model([[0, 0, 50, 50]], [0.9], [name]).classes) for name in ("car", "bus", "keyboard")}
    assert answers == {"car": {"vehicle"}, "bus": set(), "keyboard": {"animal"}}


def test_names_and_an_offset_are_saved(run, tmp_path):
    found, truth = stock()
    (tmp_path / "names.txt").write_text("\n".join(STOCK_NAMES))
    found = replace(found, classes=Catalog(tuple(range(1, 7))))
    model, answers = fitted(run, found, truth, "--class-offset", "-1", "--class-names", "names.txt")
    assert answers == set(COARSE.values())
    assert model([[0, 0, 50, 50]], [0.9], [6]).classes.tolist() == [1]


def test_an_offset_alone_is_saved(run):
    found, truth = made_up(80)
    found, truth = replace(found, classes=Catalog((0, 1, 2))), replace(truth, classes=Catalog((1, 2, 3), tuple("abc")))
    model, _ = fitted(run, found, truth, "--class-offset", "1")
    assert model([[0, 0, 50, 50]], [0.9], [0]).classes.tolist() == [1]


def test_names_are_saved_where_the_classes_match(run, tmp_path):
    found, truth = made_up(80)
    (tmp_path / "names.txt").write_text("\n".join(truth.classes.names))
    model, answers = fitted(run, replace(found, classes=Catalog((0, 1, 2))), truth, "--class-names", "names.txt")
    assert model.links is None and answers == set(truth.classes.names)


def test_a_box_format_and_a_size_are_saved_for_files_of_the_same_kind(run):
    found, truth = made_up(80)
    turned = replace(found, boxes=found.boxes[:, [1, 0, 3, 2]] / 640, sizes=(), normalised=True)
    fitted(run, turned, truth, "--box-format", "yxyx", "--image-size", "640x640", name="found.csv")
    assert "--box-format yxyx" in run("explain", "model.boxwise", "found.csv", "--image", "00001.jpg").err
    write_detections(found, "plain.parquet")
    run("apply", "model.boxwise", "plain.parquet", "-o", "plain.csv")
    np.testing.assert_allclose(rows("plain.csv")[1][:20], rows("bare.csv")[1][:20], atol=0.1)


@pytest.mark.parametrize("streamed", [False, True])
def test_output_takes_the_ids_of_a_coco_file(run, monkeypatch, streamed):
    found, truth = stock()
    fitted(run, found, truth)
    write_truth(replace(truth, classes=Catalog((11, 12, 13, 14), truth.classes.names)), "other.json")
    monkeypatch.setattr("boxwise.stream.MOST_ROWS_READ_WHOLE", 0 if streamed else 10**9)
    run("apply", "model.boxwise", "found.parquet", "-o", "kept.json", "--images", "other.json")
    assert {box["category_id"] for box in json.loads(Path("kept.json").read_text())} == {11, 12, 13}
    run("apply", "model.boxwise", "found.parquet", "-o", "again.csv")
    assert rows("again.csv") == rows("bare.csv")
