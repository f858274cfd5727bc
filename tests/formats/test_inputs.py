"""One small data set, saved in the ways that people save it. Each case.json states the right outcome."""

import json
from pathlib import Path

import pytest

CASES = sorted((Path(__file__).parent / "inputs").glob("*/case.json"))


@pytest.mark.parametrize("file", CASES, ids=lambda file: file.parent.name)
def test_each_case_gives_its_stated_result(cli, file, tmp_path):
    case = json.loads(file.read_text(encoding="utf-8"))
    truth = file.parent / case["truth"]
    if case.get("convert_truth"):
        assert cli("convert", truth, "-o", tmp_path / "truth.json").status == 0
        truth = tmp_path / "truth.json"
    arguments = ["eval", file.parent / case["detections"], truth, "--json"]
    if file.parent.name == "visdrone-labels":
        # One side has only names for its classes, and the other only ids.
        assert "in VisDrone's format" in cli(*arguments).err
        (tmp_path / "names.txt").write_text("barrel\ncrate\nladder\n")
        arguments += ["--class-names", tmp_path / "names.txt"]
    run = cli(*arguments)
    if "AP" in case:
        figures = json.loads(run.out)
        assert (figures["AP"], figures["AP50"]) == pytest.approx((case["AP"], case["AP50"]), abs=1e-4)
        assert ("1 of the 12 boxes" in run.err) == (file.parent.name == "csv-inverted-box")
    else:
        message = run.err.replace(str(file.parent), "").lower()
        assert run.status == 2 and not run.out
        assert any(word in message for word in case["error_mentions"])
