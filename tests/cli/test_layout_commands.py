import json
import zipfile
from dataclasses import replace

import pytest
from synthetic import made_up

import boxwise


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, seed in (("fit", 0), ("test", 1)):
        found, truth = made_up(120, seed=seed)
        boxwise.write_detections(found, folder / f"{name}.parquet")
        boxwise.write_truth(truth, folder / f"{name}.json")
    boxwise.Layout().fit(*boxwise.read_pair(folder / "fit.parquet", folder / "fit.json")).save(folder / "model")
    return folder


def test_fit_apply_and_eval_give_the_figure_that_compare_gives(cli, files, tmp_path):
    fitted = cli("fit", files / "fit.parquet", files / "fit.json", "-o", tmp_path / "model")
    assert all(words in fitted.out for words in ("tuned NMS", "best classical", "95% interval", "gain is clear"))
    assert cli("apply", tmp_path / "model", files / "test.parquet", "-o", tmp_path / "out.csv").status == 0
    ap = json.loads(cli("eval", tmp_path / "out.csv", files / "test.json", "--json").out)["AP"]
    rows = json.loads(
        cli("compare", files / "test.parquet", files / "test.json", "--model", files / "model", "--json").out
    )
    assert len(rows) == 6
    assert rows[-1]["AP"] == pytest.approx(ap, abs=1e-3) == max(row["AP"] for row in rows)
    assert not rows[-1]["note"]


def test_compare_marks_a_model_that_was_fitted_on_the_same_images(cli, files):
    assert "fitted on 100%" in cli("compare", files / "fit.parquet", files / "fit.json", "--model", files / "model").out


def test_the_gate_fails_a_clearly_worse_model_and_no_other(cli, files, tmp_path):
    poor, good, data = tmp_path / "poor", files / "model", (files / "test.parquet", files / "test.json")
    boxwise.load(good).set_rules(at_most={"class 0000": 1, "class 0001": 1}).save(poor)
    failed = cli("compare", *data, "--model", poor, "--against", good, "--check")
    assert failed.status == 1
    assert f"{poor} is clearly worse than {good}: -" in failed.out
    assert cli("compare", *data, "--model", poor, "--against", good).status == 0
    passed = cli("compare", *data, "--model", good, "--against", poor, "--check", "--json")
    *_, old, new = json.loads(passed.out)
    assert (passed.status, new["against"], new["clearly_worse"]) == (0, str(poor), False)
    assert 0 < new["low"] < new["gain"] == pytest.approx(new["AP"] - old["AP"])
    same = cli("compare", *data, "--model", good, "--against", good, "--check")
    assert (same.status, "not clearly different" in same.out) == (0, True)


def test_the_gate_checks_against_tuned_nms_by_default(cli, files, tmp_path):
    data = files / "test.parquet", files / "test.json"
    found, truth = made_up(120)
    boxwise.Layout().fit(found, replace(truth, boxes=truth.boxes + 8)).save(tmp_path / "poor")
    assert cli("compare", *data, "--model", files / "model", "--check").status == 0
    assert cli("compare", *data, "--model", files / "model", "--model", tmp_path / "poor", "--check").status == 1
    assert cli("compare", *data, "--check").status == 2


def test_compare_reads_the_boxes_as_the_fit_did(cli, files, tmp_path):
    for name in ("fit", "test"):
        found = boxwise.read_detections(files / f"{name}.parquet")
        boxwise.write_detections(replace(found, boxes=found.boxes[:, [1, 0, 3, 2]]), tmp_path / f"{name}.csv")
    cli("fit", tmp_path / "fit.csv", files / "fit.json", "--box-format", "yxyx", "-o", tmp_path / "model")
    compared = cli("compare", tmp_path / "test.csv", files / "test.json", "--model", tmp_path / "model")
    assert "is clearly better than tuned NMS" in compared.out


def test_rules_given_to_fit_hold_in_apply(cli, files, tmp_path):
    rules = "--at-most", "class 0000=1", "--exclusive", "class 0001, class 0002", "--nested", "class 0000,class 0001"
    assert cli("fit", files / "fit.parquet", files / "fit.json", "-o", tmp_path / "model", *rules).status == 0
    cli("apply", tmp_path / "model", files / "test.parquet", "-o", tmp_path / "out.parquet", "--min-score", 0.1)
    kept = boxwise.read_detections(tmp_path / "out.parquet")
    assert kept.scores.min() >= 0.1
    assert kept.take(kept.labels == 0).counts.max() == 1


def test_explain_covers_every_box_and_its_parts_add_up(cli, files):
    arguments = "explain", files / "model", files / "test.parquet", "--image", "00003"
    boxes = json.loads(cli(*arguments, "--json").out)
    assert len(boxes) == made_up(120, seed=1)[0].counts[3]
    assert all(sum(part["amount"] for part in box["parts"]) == pytest.approx(box["score"], abs=1e-6) for box in boxes)
    assert all(box["parts"][0]["amount"] == box["input_score"] for box in boxes)
    for box in boxes[:8]:
        steps = cli(*arguments, "--box", box["index"]).out.strip().splitlines()[2:]
        assert steps[0].split() == ["the", "detector's", "score", f"{box['input_score']:.3f}"]
        assert float(steps[-1].split()[-1]) == pytest.approx(box["score"], abs=1e-3)
    assert "no image nowhere" in cli(*arguments[:-1], "nowhere").err


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda name, data: data.replace(b'"format_version": ', b'"format_version": 9'), "newer boxwise"),
        (lambda name, data: data[:-8] if name == "kinds.npy" else data, "damaged"),
        (lambda name, data: data[:-8] + b"\x09" + b"\0" * 7 if name == "kinds.npy" else data, "damaged"),
        (lambda name, data: data.replace(b"<f4", b"|O "), "damaged"),
        (lambda name, data: data[1:] if name == "header.json" else data, "damaged"),
    ],
)
def test_a_damaged_or_newer_model_gets_one_error_and_harms_no_file(cli, files, tmp_path, change, cause):
    rewritten(files / "model", tmp_path / "bad", change)
    (output := tmp_path / "out.csv").write_text("mine")
    result = cli("apply", tmp_path / "bad", files / "test.parquet", "-o", output)
    assert (result.status, output.read_text(), result.err.count("\n")) == (2, "mine", 1)
    assert cause in result.err


def test_an_output_never_replaces_an_input(cli, files):
    result = cli("fit", files / "fit.parquet", files / "fit.json", "-o", files / "fit.json")
    assert result.status == 2
    assert "also an input" in result.err
