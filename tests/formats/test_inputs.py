"""One small data set, saved in the ways that people save it. Each case.json states the right outcome."""

import json
from pathlib import Path

import pytest

CASES = sorted((Path(__file__).parent / "inputs").glob("*/case.json"))
# Each case that allows a refusal must give its figures all the same, except for these.
REFUSED = ()


@pytest.mark.parametrize("file", CASES, ids=lambda file: file.parent.name)
def test_each_case_gives_its_stated_result(cli, file, tmp_path):
    case = json.loads(file.read_text(encoding="utf-8"))
    truth = file.parent / case["truth"]
    if case.get("convert_truth"):
        assert cli("convert", truth, "-o", tmp_path / "truth.json").status == 0
        truth = tmp_path / "truth.json"
    run = cli("eval", file.parent / case["detections"], truth, "--json")
    if "AP" in case and file.parent.name not in REFUSED:
        figures = json.loads(run.out)
        assert (figures["AP"], figures["AP50"]) == pytest.approx((case["AP"], case["AP50"]), abs=1e-4)
        assert ("1 of the 12 boxes" in run.err) == (file.parent.name == "csv-inverted-box")
    else:
        message = run.err.replace(str(file.parent), "").lower()
        assert run.status == 2 and not run.out
        assert any(word in message for word in case.get("error_mentions") or case["or_error_mentions"])
