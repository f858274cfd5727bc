import json
from dataclasses import replace

import numpy as np
import pytest
from synthetic import made_up, stock, video

import boxwise
from boxwise import BoxwiseError, Gate
from boxwise.data.origin import Origin
from boxwise.metrics.gate import ClassChange
from boxwise.runtime.summary import Gain


def without_a_class(found):
    return found.take(found.labels != 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, (found, truth), (fresh, labels) = tmp_path_factory.mktemp("gate"), made_up(120), made_up(120, seed=1)
    boxwise.fit(replace(found, origin=Origin(input_size=640)), truth).save(folder / "old")
    boxwise.fit(without_a_class(found), truth).save(folder / "lacking")
    boxwise.write_truth(labels, folder / "truth.json")
    changes = {
        "old": fresh,
        "lacking": without_a_class(fresh),
        "rough": replace(fresh, boxes=np.random.default_rng(0).normal(fresh.boxes, 4)),
        "percent": replace(fresh, scores=100 * fresh.scores),
        "resized": replace(fresh, origin=Origin(input_size=320)),
    }
    for name, boxes in changes.items():
        boxwise.write_detections(boxes, folder / f"{name}.parquet")
    return folder


@pytest.fixture
def compare(cli, folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda boxes, options: cli("compare", f"{boxes}.parquet", "truth.json", *options.split())


@pytest.mark.parametrize(
    ("boxes", "options", "tests"),
    [
        ("old", "--model old --against old --against-boxes old.parquet", []),
        ("lacking", "--model lacking --against lacking", []),
        ("rough", "--model old --against old", []),
        ("rough", "--model old --against old --against-boxes old.parquet --max-class-loss 100", ["clear", "large"]),
        ("lacking", "--model lacking", ["missing"]),
        ("lacking", "--model lacking --against old --max-loss 5 --max-clear-loss 5", ["missing"]),
        ("lacking", "--model lacking --against old --against-boxes old.parquet", ["clear", "large", "missing"]),
        ("percent", "--model old", ["refused"]),
        ("resized", "--model old", ["refused"]),
        ("old", "--model old --min-ap 99", ["low"]),
        ("old", "--model old --min-ap 20", []),
    ],
)
def test_the_gate_says_which_tests_failed(compare, boxes, options, tests):
    done = compare(boxes, f"{options} --check --json")
    failures = json.loads(done.out)[-1]["failures"]
    assert (done.status, [failure["test"].split()[0] for failure in failures]) == (int(bool(tests)), tests)
    assert all(f"{failure['test']}: {failure['message']}" in done.err for failure in failures)
    assert ("PASSED" in done.err) == (not tests)


def test_a_lost_class_stays_in_the_mean(compare, folder):
    rows = json.loads(compare("lacking", "--model lacking --against old --against-boxes old.parquet --json").out)
    for row in rows[-2:]:
        kept = boxwise.load(row["method"]).apply(boxwise.read_detections(f"{row['method']}.parquet"))
        assert row["AP"] == pytest.approx(boxwise.evaluate(kept, "truth.json").ap, abs=1e-3)


def test_the_old_detector_may_number_its_classes_differently():
    (found, truth), (fresh, labels) = made_up(80), made_up(80, seed=1)

    def turned(boxes):
        return replace(boxes, labels=2 - boxes.labels, classes=boxes.classes.take([2, 1, 0]))

    models = {"old": boxwise.fit(turned(found), truth), "new": boxwise.fit(found, truth)}
    rows = boxwise.compare(fresh, labels, models, against="old", against_boxes=turned(fresh))
    assert abs(rows[-1].gain) < 0.02


def test_a_stock_pipeline_passes_against_itself_though_nothing_finds_a_class():
    model, (found, truth) = boxwise.fit(*stock()), stock(seed=1)
    for boxes in (None, found):
        rows = boxwise.compare(found, truth, {"old": model, "new": model}, against="old", against_boxes=boxes)
        assert rows.passed and rows[-1].gain == 0 < rows[-1].AP


def test_only_a_check_changes_the_exit_status_and_a_limit_implies_one(compare):
    shown = compare("resized", "--model old")
    assert (shown.status, "old would stop on these boxes" in shown.out, "FAILED" in shown.out) == (0, True, False)
    assert "FAILED old: low AP" in compare("old", "--model old --min-ap 99").out


@pytest.mark.parametrize("clips", [2, 3])
def test_a_large_loss_on_few_videos_fails_and_its_interval_is_possible(folder, clips):
    old, capped = boxwise.load(folder / "old"), boxwise.load(folder / "old")
    capped.set_rules(at_most=dict.fromkeys(capped.classes, 1))
    rows = boxwise.compare(*video(clips, 10)[:2], {"old": old, "new": capped}, against="old", groups=r"clip(\d)")
    assert "large loss" in [failure.test for failure in rows[-1].failures]
    assert all(-rows[-2].AP - 1e-9 <= row.low <= row.gain <= row.high <= 1 - rows[-2].AP + 1e-9 for row in rows)
    assert clips > 2 or not rows[-1].clearly_worse


@pytest.mark.parametrize(
    ("loss", "high", "objects", "fall", "tests"),
    [
        (0.003, -0.001, 500, 0.09, []),
        (0.01, -0.001, 500, 0, ["clear loss"]),
        (0.01, 0.02, 29, 0.5, []),
        (0.03, 0.5, 500, 0, ["large loss"]),
        (-0.01, 0.02, 30, 0.11, ["class loss"]),
    ],
)
def test_the_default_tolerances(loss, high, objects, fall, tests):
    change = ClassChange("cat", objects, 0.6, 0.6 - fall, False)
    assert [each.test for each in Gate().failures(0.5, Gain(-loss, -1, high, 0, 0, 0), [change], "")] == tests


@pytest.mark.parametrize(
    ("boxes", "options", "words"),
    [
        ("old", "--model old --min-ap 0.4", "For 40%, give 40"),
        ("old", "--model old --max-loss -1", "from 0 to 100"),
        ("old", "--model old --max-loss nan", "Give a number"),
        ("old", "--model old --against-boxes old.parquet", "Name that with --against"),
        ("old", "--model old --input-size 640", "for a detector"),
        ("percent", "--model old --against old --check", "with --against-boxes"),
    ],
)
def test_options_that_cannot_be_right_are_refused(compare, boxes, options, words):
    done = compare(boxes, options)
    assert done.status == 2 and words in done.err


def test_the_library_takes_shares():
    with pytest.raises(BoxwiseError, match="from 0 to 1"):
        Gate(min_ap=40)
