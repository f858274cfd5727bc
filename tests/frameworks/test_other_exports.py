"""Ultralytics' exports other than ONNX, as detectors."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from ultralytics.engine.exporter import export_formats
from ultralytics.utils import checks
from untrained import SIDE, untrained

import boxwise
from boxwise.adapters.detecting import detect
from boxwise.adapters.opening import is_detector, open_detector
from boxwise.adapters.views.viewer import Viewer


def test_every_format_of_ultralytics_is_a_detector():
    assert [suffix for suffix in export_formats()["Suffix"] if not is_detector(f"best{suffix}")] == []


@pytest.mark.parametrize(
    ("kind", "runtime"),
    [("torchscript", "torch"), ("openvino", "openvino"), ("ncnn", "pnnx"), ("litert", "litert_torch")],
)
def test_an_export_gives_the_raw_boxes_of_its_weights(pictures, kind, runtime):
    if not find_spec(runtime):
        pytest.skip(f"{runtime} is not installed")
    ours = detect(untrained("yolov8n.yaml").export(format=kind), "square.png")
    theirs = detect("best.pt", "square.png")
    assert (ours.classes, ours.origin) == (theirs.classes, theirs.origin)
    assert len(ours) > 20
    # Runtimes may compute in 16 bits, and near ties may change places.
    for box, score, label in zip(ours.boxes[:20], ours.scores, ours.labels, strict=False):
        alike = (theirs.labels == label) & (np.abs(theirs.scores - score) < 0.05)
        assert np.abs(theirs.boxes[alike] - box).max(axis=1).min() < 2


@pytest.mark.parametrize("kind", ["torchscript", "openvino"])
def test_the_commands_take_an_export(pictures, truth_near, cli, kind):
    path = untrained("yolo11n.yaml").export(format=kind)
    boxwise.write_truth(truth_near(detect(path, "images/val")), "truth.json")
    given = path, "truth.json", "--images", "images/val"
    for command in (
        ["fit", *given, "-o", "model.boxwise"],
        ["compare", *given, "--model", "model.boxwise"],
        ["report", "model.boxwise", *given, "-o", "report.html"],
    ):
        done = cli(*command)
        assert done.status == 0, done.err
    assert cli("detect", path, "photo.jpg", "--model", "model.boxwise", "-o", "kept.parquet").status == 0
    kept = boxwise.read_detections("kept.parquet")
    assert Viewer(path, "model.boxwise")("photo.jpg").boxes[:3] == pytest.approx(kept.boxes[:3], abs=0.01)
    assert "Give the .pt weights" in cli("export", "model.boxwise", "--detector", path, "-o", "whole.onnx").err
    assert f"takes only {SIDE} × {SIDE}" in cli("detect", path, "photo.jpg", "--input-size", 256, "-o", "a.csv").err
    assert not open_detector(path).resizable
    assert not [*Path().glob("a.*"), *Path().glob("*.onnx")]


def test_an_export_of_free_size_runs_at_any(pictures):
    finder = open_detector(untrained("yolo11n.yaml").export(format="torchscript", dynamic=True), size=192)
    assert (finder.resizable, finder.input_size) == (True, (192, 192))
    assert len(finder("photo.jpg").scores)


def test_an_export_with_nms_inside_is_read_with_a_warning(pictures):
    path = untrained("yolo11n.yaml").export(format="torchscript", nms=True, conf=0.005)
    with pytest.warns(boxwise.BoxwiseWarning, match="NMS inside"):
        found = detect(path, "square.png")
    assert found.origin.head == "nms"
    assert len(found)


def test_an_export_without_its_metadata_is_refused(pictures, cli):
    path = untrained("yolo11n.yaml").export(format="openvino", imgsz=640)
    Path(path, "metadata.yaml").unlink()
    assert "metadata" in cli("detect", path, "photo.jpg", "-o", "raw.parquet").err


@pytest.mark.parametrize("name", ["a.torchscript", "a.engine", "a.tflite", "a_openvino_model", "a_ncnn_model"])
def test_a_missing_or_damaged_export_gets_one_message(pictures, cli, name):
    assert f"{name} is not a file or folder" in cli("detect", name, "photo.jpg", "-o", "raw.parquet").err
    Path(name).mkdir() if name.endswith("_model") else Path(name).write_text("something else")
    done = cli("detect", name, "photo.jpg", "-o", "raw.parquet")
    assert done.status == 2
    assert f"cannot open {name}" in done.err
    assert not Path("raw.parquet").exists()


def test_nothing_is_installed_or_downloaded(pictures, monkeypatch):
    tried = []
    monkeypatch.setattr(checks, "AUTOINSTALL", True)
    monkeypatch.setattr(checks, "ONLINE", True)
    monkeypatch.setattr(checks.subprocess, "check_output", lambda command, **_: tried.append(command) or "")
    monkeypatch.setattr(checks.downloads, "safe_download", lambda *_, **options: tried.append(options))
    Path("best.mnn").write_text("something else")
    with pytest.raises(boxwise.BoxwiseError, match="its runtime is installed"):
        open_detector("best.mnn")
    shutil.copy("best.mnn", "yolov5n.pt")
    with pytest.raises(boxwise.BoxwiseError, match="would download other weights"):
        open_detector("yolov5n.pt")
    assert not [each for each in tried if "install" in each or "url" in each]
