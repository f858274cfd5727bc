import json

import pytest
from PIL import Image
from synthetic import made_up

import boxwise
from boxwise import stream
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
def test_a_streamed_table_gives_the_same_figures(cli, files, monkeypatch, more):
    def figures():
        return json.loads(cli("eval", *files, *CHOICES, *more, "--json").out, parse_float=lambda x: round(float(x), 9))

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
