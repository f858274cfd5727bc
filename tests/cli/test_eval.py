import csv
import json
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from PIL import Image
from reported import save_photos
from synthetic import made_up

import boxwise
from boxwise import stream
from boxwise.report import write_worst
from boxwise.stream import table

CHOICES = "--confusion", "--iou", "0.3,0.5", "--sizes", "a=0:60,b=60:80,c=80:99", "--sizes", "d=99:"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, (found, truth) = tmp_path_factory.mktemp("files"), made_up(40)
    boxwise.write_detections(
        found.take(found.labels > 0, scores=found.scores[found.labels > 0].round(1)), folder / "found.parquet"
    )
    boxwise.write_truth(truth, folder / "truth.json")
    return folder / "found.parquet", folder / "truth.json"


def test_text_json_and_python_give_the_same_figures(cli, files):
    plain, text = (
        cli("eval", *files, *CHOICES, "--threshold", 0.3, "--per-class", *more).out for more in (["--json"], [])
    )
    plain, result = json.loads(plain), boxwise.evaluate(*files, iou=[0.3, 0.5], threshold=0.3, confusion=True)
    assert (plain["AP30"], plain["best"]["F1"]) == (result["AP30"], result.best.f1)
    assert plain["classes"]["class 0001"]["recall"] == result.class_points["class 0001"].recall
    assert {"truth": "class 0000", "box": None, "count": result.confusion.matrix[0, -1]} in plain["confusion"]
    for share in (plain["AP_d"], plain["at_threshold"]["precision"], plain["best"]["F1"]):
        assert f"{100 * share:.2f}" in text
    assert "objects of 99 pixels or more" in text


@pytest.mark.parametrize("more", [[], ["--threshold", 0.25], ["--detected-only"], ["--protocol", "voc12", "--pooled"]])
def test_a_streamed_table_gives_the_same_figures(cli, files, monkeypatch, more, tmp_path):
    def figures():
        printed = cli("eval", *files, *CHOICES, *more, "--json", "--mistakes", tmp_path / "m.csv").out
        return json.loads(printed, parse_float=lambda x: round(float(x), 9)), (tmp_path / "m.csv").read_bytes()

    whole = figures()
    monkeypatch.setattr(stream, "MOST_ROWS_READ_WHOLE", 0)
    monkeypatch.setattr(table, "BATCH_ROWS", 150)
    assert figures() == whole


def test_plots_are_saved_beside_what_the_folder_holds(cli, files, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    assert cli("eval", *files, "--plots", tmp_path).status == 0
    assert [Image.open(path).format for path in tmp_path.glob("*.png")] == ["PNG"] * 6
    assert "is a file" in cli("eval", *files, "--plots", tmp_path / "mine.txt").err
    assert (tmp_path / "mine.txt").read_text() == "mine"


@pytest.mark.parametrize("choice", [("--iou", "50"), ("--iou", "x"), ("--sizes", "a=16"), ("--sizes", "a=9:2")])
def test_a_bad_choice_is_refused_by_its_option(cli, files, choice):
    refused = cli("eval", *files, *choice)
    assert refused.status == 2
    assert refused.err.startswith(f"Error: {choice[0]} has")


def test_the_mistakes_add_up_and_names_stay_text_in_a_spreadsheet(cli, tmp_path):
    names = {
        "classes": boxwise.Catalog(names=("=1+1", 'grúa; "@x"', "3-4")),
        "images": boxwise.Catalog(names=tuple(f"{at:03}" for at in range(20))),
    }
    found, truth = (replace(boxes, **names) for boxes in made_up(20))
    files = tmp_path / "found.parquet", tmp_path / "truth.parquet"
    boxwise.write_detections(found, files[0])
    boxwise.write_truth(truth, files[1])
    printed = cli("eval", *files, "--threshold", 0.3, "--mistakes", tmp_path / "m.csv").out
    text = (tmp_path / "m.csv").read_text(encoding="utf-8")
    rows = list(csv.DictReader(text.removeprefix("\ufeff").splitlines()))
    misses = sum(row["kind"] == "miss" for row in rows)
    assert text.startswith("\ufeff") and f"{len(rows) - misses} false positives, {misses} missed objects" in printed
    assert {row["class"] for row in rows} == {"'=1+1", 'grúa; "@x"', "'3-4"}
    assert {row["object_class"] for row in rows} == {"'=1+1", 'grúa; "@x"', "'3-4", ""}
    assert all(row["image"].startswith("'0") for row in rows)
    for name, read in (("m.parquet", pl.read_parquet), ("m.jsonl", pl.read_ndjson)):
        cli("eval", *files, "--threshold", 0.3, "--mistakes", tmp_path / name)
        assert read(tmp_path / name)["image"].to_list() == [row["image"][1:] for row in rows]


def test_a_perfect_detector_has_an_empty_list_and_no_pictures(tmp_path):
    truth = made_up(5)[1]
    columns = {name: getattr(truth, name) for name in ("boxes", "labels", "offsets", "images", "classes", "sizes")}
    result = boxwise.evaluate(boxwise.Detections(scores=[1] * len(truth), **columns), truth, mistakes=True)
    result.mistakes.write(tmp_path / "m.csv")
    assert len((tmp_path / "m.csv").read_bytes().splitlines()) == 1 and write_worst(result, tmp_path / "worst") == []


def test_the_worst_images_are_drawn_on_their_photographs(cli, tmp_path):
    found, truth = made_up(4)
    files, photos = (tmp_path / "found.csv", tmp_path / "truth.json"), save_photos(truth, tmp_path / "photos")
    boxwise.write_detections(found, files[0])
    boxwise.write_truth(truth, files[1])
    options = "--threshold", 0.2, "--mistakes", tmp_path / "m.jsonl", "--pictures"
    assert cli("eval", *files, *options, tmp_path / "worst", "--images", photos).status == 0
    pictures = sorted((tmp_path / "worst").iterdir())
    assert {path.name[3:] for path in pictures} == set(pl.read_ndjson(tmp_path / "m.jsonl")["image"])
    colours = np.asarray(Image.open(pictures[0])).reshape(-1, 3)
    assert np.median(colours, axis=0) == pytest.approx([0, 128, 128], abs=4)
    assert np.any(np.abs(colours - [255, 107, 74]).max(axis=1) < 25)
    assert "blank frames" in cli("eval", *files, *options, tmp_path / "blank").err


def test_mistakes_and_pictures_replace_no_input(cli, files, tmp_path):
    for option, path, words in (
        ("--mistakes", files[0], "also an input"),
        ("--mistakes", tmp_path / "m.xlsx", "End it in .csv"),
        ("--pictures", files[0].parent, "new or empty folder"),
    ):
        refused = cli("eval", *files, option, path)
        assert refused.status == 2 and words in refused.err
    assert not list(tmp_path.iterdir())


def test_without_trackeval_the_other_figures_come_with_what_to_install(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "trackeval", None)
    for name, last in {"found.csv": "score", "truth.csv": "iscrowd"}.items():
        rows = [f"lane_{frame}.jpg,cat,10,10,50,50,4,{0.9 if last == 'score' else 0}" for frame in (1, 2)]
        (tmp_path / name).write_text("\n".join([f"image,class,x1,y1,x2,y2,track_id,{last}", *rows]))
    done = cli("eval", tmp_path / "found.csv", tmp_path / "truth.csv", "--json")
    assert json.loads(done.out)["AP"] == 1 and "HOTA" not in done.out
    assert done.err.count("\n") == 1 and 'pip install ".[hota]"' in done.err
