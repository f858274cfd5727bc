"""Whole graphs in Ultralytics itself."""

from pathlib import Path

import pytest
import torch
from ultralytics import RTDETR, YOLO
from untrained import SIDE, untrained

import boxwise
from boxwise.adapters.ultralytics import attach, raw_boxes


def fitted(yolo, truth_near):
    found = raw_boxes(yolo, "images/val")
    return boxwise.Layout().fit(found, truth_near(found), groups="off")


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("yolo11n-seg.yaml", {"dynamic": True}),
        ("yolo11n-pose.yaml", {"nms": True, "conf": 0.01}),
        ("rtdetr-l.yaml", {}),
    ],
)
def test_an_attached_model_goes_into_the_export(pictures, truth_near, architecture, options):
    yolo = untrained(architecture, classes=1)
    attach(yolo, model := fitted(yolo, truth_near))
    asked = {"source": "photo.jpg", "conf": 0.02, "max_det": 5, "rect": False, "imgsz": SIDE, "verbose": False}
    (expected,) = yolo.predict(**asked)
    whole = (RTDETR if "detr" in architecture else YOLO)(yolo.export(format="onnx", **options))
    (result,) = whole.predict(**asked)
    assert len(result) > 2
    torch.testing.assert_close(result.boxes.data, expected.boxes.data, atol=0.05, rtol=0)
    if expected.masks is not None:
        assert (result.masks.data != expected.masks.data).float().mean() < 0.001
    if expected.keypoints is not None:
        torch.testing.assert_close(result.keypoints.data, expected.keypoints.data, atol=0.05, rtol=0)
    with pytest.raises(boxwise.BoxwiseError, match="has a boxwise model inside"):
        attach(whole, model)
    with pytest.raises(boxwise.BoxwiseError, match='Only format="onnx"'):
        yolo.export(format="torchscript")


def test_weights_are_exported_without_touching_the_users_files(pictures, truth_near, cli):
    fitted(untrained("yolo11n.yaml"), truth_near).save("model.boxwise")
    Path("best.onnx").write_text("the user's own")
    done = cli("export", "model.boxwise", "--detector", "best.pt", "-o", "whole.onnx", "--check", "images/test")
    assert "output0 (1, 300, 6)" in done.out, done.err
    assert Path("best.onnx").read_text() == "the user's own"
    assert YOLO("whole.onnx").predict("photo.jpg", conf=0.02, verbose=False)[0].names == {0: "cat", 1: "dog"}
