import pytest

import boxwise
from boxwise.demo import pipeline
from boxwise.training.tuner import tune


def test_the_demo_gains_and_leaves_files_that_the_commands_take(cli, tmp_path, monkeypatch):
    for name, count in {"DETECTOR_SCENES": 25, "FIT_SCENES": 40, "TEST_SCENES": 20}.items():
        monkeypatch.setattr(pipeline, name, count)
    monkeypatch.chdir(tmp_path)
    result = cli("demo", "-o", ".")
    assert result.status == 0
    assert "synthetic" in result.out
    assert {path.name for path in tmp_path.glob("[!.]*")} == set(pipeline.FILES)
    found, truth = boxwise.read_detections("test-detections.parquet"), boxwise.read_truth("test-truth.json")
    kept, nms = (
        boxwise.evaluate("test-kept.csv", truth),
        boxwise.evaluate(tune(found, truth, "nms").apply(found), truth),
    )
    assert kept.ap > nms.ap + 0.03
    commands = [line.split()[1:] for line in result.out.splitlines() if line.startswith("  boxwise ")]
    assert [cli(*command).status for command in commands] == [0, 0, 0]
    assert boxwise.evaluate("mine.csv", truth).ap == pytest.approx(kept.ap, abs=0.01)


def test_the_demo_refuses_to_replace_a_users_model(cli, tmp_path):
    (tmp_path / "model.boxwise").write_text("mine")
    result = cli("demo", "-o", tmp_path)
    assert (result.status, result.out) == (2, "")
    assert "model.boxwise" in result.err
    assert (tmp_path / "model.boxwise").read_text() == "mine"


def test_the_joint_demo_shares_the_folder_and_its_guard(cli, tmp_path, monkeypatch):
    joint = pytest.importorskip("boxwise.demo.joint")
    monkeypatch.setattr(joint, "run_joint_demo", lambda folder: (folder / "found.csv").write_text("boxes"))
    assert [cli("demo", "--joint", "-o", tmp_path).status for _ in range(2)] == [0, 0]
    (tmp_path / "found.csv").write_text("mine")
    assert cli("demo", "--joint", "-o", tmp_path).status == 2
    assert (tmp_path / "found.csv").read_text() == "mine"
