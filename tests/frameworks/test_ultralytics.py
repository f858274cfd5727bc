import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from ultralytics import YOLO
from ultralytics.engine.results import Results
from ultralytics.utils import ROOT, YAML
from untrained import SIDE, untrained

import boxwise
from boxwise.adapters.detecting import detect
from boxwise.adapters.onnx import Detector
from boxwise.adapters.ultralytics import attach, raw_boxes
from boxwise.data.arrays import Kept
from boxwise.data.origin import Origin


@pytest.fixture
def label(pictures, truth_near):
    """Write data.yaml and its labels, near a detector's own boxes."""

    def write(yolo):
        for split in ("val", "test"):
            truth = truth_near(raw_boxes(yolo, f"images/{split}"))
            Path("labels", split).mkdir(parents=True)
            shares = truth.boxes / [160, 120, 160, 120]
            rows = np.column_stack([truth.labels, (shares[:, :2] + shares[:, 2:]) / 2, shares[:, 2:] - shares[:, :2]])
            if yolo.task == "segment":
                rows = np.column_stack([truth.labels, shares[:, [0, 1, 2, 1, 2, 3, 0, 3]]])
            for at, name in enumerate(truth.images.names):
                np.savetxt(Path("labels", split, name).with_suffix(".txt"), rows[truth.rows_of(at)], "%g")
        splits = {"train": "images/val", "val": "images/val", "test": "images/test"}
        YAML.save("data.yaml", {"path": str(pictures), **splits, "names": yolo.names})

    return write


def assert_same_boxes(ours, theirs, pixels=0.1):
    """Compare the 20 best of (boxes, scores, classes). Near ties may change places."""
    assert len(ours[0]) >= 20
    for box, score, label in list(zip(*ours, strict=True))[:20]:
        alike = (theirs[2] == label) & (np.abs(theirs[1] - score) < 0.01)
        assert np.abs(theirs[0][alike] - box).max(axis=1).min() < pixels


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("yolo11n.yaml", {}),
        ("yolo11n-seg.yaml", {}),
        ("yolo11n-seg.yaml", {"retina_masks": True}),
        ("yolo11n-pose.yaml", {}),
        ("yolo26n.yaml", {"nms": False}),
        ("yolo26n-seg.yaml", {"nms": False}),
    ],
)
def test_a_model_that_changes_nothing_leaves_results_as_they_were(pictures, plain_nms, architecture, options):
    yolo = untrained(architecture, classes=1)
    options |= {"conf": 0.02, "iou": 1.0, "max_det": 15, "verbose": False}
    (before,) = yolo.predict("square.png", **options)
    (after,) = attach(yolo, plain_nms()).predict("square.png", **options)
    assert type(after) is Results and len(after) > 5
    torch.testing.assert_close(after.boxes.data, before.boxes.data, atol=1e-3, rtol=0)
    for part in ("masks", "keypoints"):
        if getattr(before, part) is not None:
            torch.testing.assert_close(getattr(after, part).data, getattr(before, part).data)


@pytest.mark.parametrize("architecture", ["yolo11n.yaml", "yolo11n-seg.yaml", "rtdetr-l.yaml"])
def test_val_is_unchanged_by_a_model_that_changes_nothing(pictures, label, plain_nms, architecture):
    yolo = untrained(architecture)
    label(yolo)
    options = {"data": "data.yaml", "split": "test", "iou": 1.0, "plots": False, "project": pictures, "verbose": False}
    before = yolo.val(**options).box.map50
    model = plain_nms()
    assert attach(yolo, model).val(**options).box.map50 == pytest.approx(before, abs=0.03)
    assert before > 0.03 and [given[3] for given in model.given] == [(160, 120)] * 6


@pytest.mark.any_version
@pytest.mark.parametrize(("architecture", "options"), [("yolo11n.yaml", {}), ("yolov10n.yaml", {"nms": False})])
def test_the_model_is_given_the_raw_boxes_whatever_is_asked(pictures, plain_nms, architecture, options):
    model = plain_nms(0.5)
    yolo = attach(attach(untrained(architecture), plain_nms()), model)
    found = raw_boxes(YOLO("best.pt"), "photo.jpg", **options)
    (result,) = yolo.predict("photo.jpg", conf=0.03, classes=[1], max_det=3, agnostic_nms=True, **options)
    ((boxes, scores, classes, size),) = model.given
    assert size == (160, 120) and scores.min() < 0.03
    assert np.array_equal(boxes, found.boxes) and np.array_equal(classes, found.labels)
    assert result.boxes.cls.tolist() == [1, 1, 1] and result.boxes.conf.min() > 0.03


@pytest.mark.any_version
@pytest.mark.parametrize(("architecture", "options"), [("yolo11n.yaml", {}), ("yolov10n.yaml", {"nms": False})])
def test_a_crowd_comes_back_whole_unless_a_limit_is_given(pictures, plain_nms, architecture, options):
    yolo = untrained(architecture, classes=1)
    for name, module in yolo.model.named_modules():
        if re.search(r"cv3\.\d\.2$", name):
            module.weight.data.fill_(0), module.bias.data.fill_(1)
    attach(yolo, plain_nms())
    counts = [len(yolo("square.png", imgsz=256, **options, **limit)[0]) for limit in ({}, {"max_det": 300}, {})]
    assert counts == [32**2 + 16**2 + 8**2, 300, 32**2 + 16**2 + 8**2]


def test_weights_are_fitted_on_and_run_by_the_commands(pictures, label, cli):
    label(untrained("yolo11n.yaml"))
    assert cli("fit", "best.pt", "data.yaml", "-o", "model.boxwise").status == 0
    assert boxwise.load("model.boxwise").origin == Origin("yolo", "raw", SIDE)
    assert cli("detect", "best.pt", "photo.jpg", "--model", "model.boxwise", "-o", "kept.parquet").status == 0
    kept = boxwise.read_detections("kept.parquet")
    (result,) = attach(YOLO("best.pt"), "model.boxwise").predict("photo.jpg", conf=0.1)
    assert len(result) and result.boxes.xyxy.numpy() == pytest.approx(kept.boxes[kept.scores > 0.1], abs=0.01)


def test_batches_tensors_and_empty_results(pictures, plain_nms):
    yolo = attach(untrained("yolo11n.yaml"), plain_nms(0.5))
    images = [Image.open("photo.jpg"), Image.open("square.png")]
    for image, result in zip(images, yolo.predict(images, conf=0.02), strict=True):
        alone = yolo.predict(image, conf=0.02, rect=False)[0]
        torch.testing.assert_close(result.boxes.data, alone.boxes.data, atol=0.01, rtol=0)
    assert len(yolo.predict(torch.rand(2, 3, 96, 128), conf=0.02)) == 2
    assert yolo.predict("photo.jpg", conf=1.0)[0].boxes.data.shape == (0, 6)


@pytest.mark.any_version
@pytest.mark.parametrize("tracker", ["bytetrack", "botsort", "tracktrack"])
def test_tracking_is_unchanged_by_a_model_that_changes_nothing(pictures, plain_nms, tracker):
    if not (usual := ROOT / f"cfg/trackers/{tracker}.yaml").exists():
        pytest.skip(f"This Ultralytics has no {tracker}")
    settings = YAML.load(usual)
    low = {"track_high_thresh": 0.02, "track_low_thresh": 0.01, "new_track_thresh": 0.02, "fuse_score": False}
    YAML.save("tracker.yaml", settings | low | {"with_reid": tracker == "botsort", "model": "auto"})

    def follow(yolo):
        options = {"persist": True, "tracker": "tracker.yaml", "conf": 0.02, "iou": 1.0, "max_det": 8}
        results = [yolo.track("square.png", **options)[0] for _ in range(4)]
        return results[-1], yolo.predictor.trackers[0].tracked_stracks

    before, tracks_before = follow(untrained("yolo11n.yaml", classes=1))
    after, tracks_after = follow(attach(YOLO("best.pt"), plain_nms()))
    assert after.boxes.id is not None
    torch.testing.assert_close(after.boxes.data[:, 4:], before.boxes.data[:, 4:])
    if tracker == "botsort":
        assert np.allclose(*([track.smooth_feat for track in tracks] for tracks in (tracks_before, tracks_after)))


def test_a_tracker_gets_scores_half_way_back_to_the_detectors(pictures, plain_nms):
    class Modest(plain_nms):
        def __call__(self, *given, **options):
            kept = super().__call__(*given, **options)
            return Kept(kept.boxes, kept.scores / 2, kept.classes, kept.index)

    yolo, options = attach(untrained("yolo11n.yaml", classes=1), Modest()), {"conf": 0.01, "max_det": 5}
    tracked = yolo.track("square.png", tracker="bytetrack.yaml", **options)[0].boxes.conf
    predicted = yolo.predict("square.png", **options)[0].boxes.conf
    assert len(tracked) and tracked.max() == pytest.approx(1.5 * predicted.max())


@pytest.mark.parametrize(
    ("architecture", "exported", "layout"),
    [
        ("yolo11n.yaml", {}, "yolov8"),
        ("yolo11n.yaml", {"imgsz": (96, 160), "batch": 2}, "yolov8"),
        ("yolo11n.yaml", {"dynamic": True}, "yolov8"),
        ("yolo11n.yaml", {"quantize": 16}, "yolov8"),
        ("yolo11n-seg.yaml", {}, "yolov8"),
        ("yolo11n-pose.yaml", {}, "yolov8"),
        ("yolo26n.yaml", {"nms": False}, "end-to-end"),
        ("rtdetr-l.yaml", {}, "ultralytics-rt-detr"),
    ],
)
def test_an_export_gives_the_raw_boxes_of_its_weights(pictures, architecture, exported, layout):
    yolo = untrained(architecture)
    path = yolo.export(format="onnx", simplify=False, **exported)
    options = {name: exported[name] for name in ("imgsz", "nms") if name in exported}
    # Padded but not scaled: random weights magnify the rounding of scaled pixels.
    Image.open("square.png").crop((0, 0, SIDE, SIDE if "detr" in layout else 96)).save("exact.png")
    theirs = raw_boxes(YOLO("best.pt"), "exact.png", rect=exported.get("dynamic", False), **options)
    ours = detect(path, "exact.png")
    assert Detector(path).layout == layout and ours.classes == theirs.classes and ours.origin == theirs.origin
    assert_same_boxes((ours.boxes, ours.scores, ours.labels), (theirs.boxes, theirs.scores, theirs.labels))


def test_an_export_with_nms_inside_gives_what_ultralytics_gives(pictures):
    path = untrained("yolo11n.yaml").export(format="onnx", simplify=False, nms=True, conf=0.005)
    with pytest.warns(boxwise.BoxwiseWarning, match="NMS inside"):
        ours = Detector(path)("square.png")
    theirs = YOLO(path).predict("square.png", conf=0.005)[0].boxes.numpy()
    assert_same_boxes(ours[:3], (theirs.xyxy, theirs.conf, theirs.cls))


def test_training_detaches_the_model(pictures, label, plain_nms):
    yolo, model = untrained("yolo11n.yaml"), plain_nms()
    label(yolo)
    attach(yolo, model).predict("photo.jpg")
    with pytest.warns(boxwise.BoxwiseWarning, match="detached"):
        yolo.train(data="data.yaml", epochs=1, imgsz=64, plots=False, amp=False, project=pictures)
    yolo.predict("photo.jpg")
    assert len(model.given) == 1


def test_rotated_boxes_are_refused(plain_nms):
    with pytest.raises(boxwise.BoxwiseError, match="no upright boxes"):
        attach(YOLO("yolo11n-obb.yaml"), plain_nms())


def test_the_page(pictures, label, run_page):
    label(untrained("yolo11n.yaml"))
    page = run_page("adapters/ultralytics.md")
    raw = raw_boxes(page["yolo"], "photo.jpg")
    kept = boxwise.load("model.boxwise")(raw.boxes, raw.scores, raw.labels, size=(160, 120), min_score=0.25)
    assert len(kept.boxes) and page["results"][0].boxes.xyxy.numpy() == pytest.approx(kept.boxes, abs=0.01)
    assert type(page["tracks"][0]) is Results and page["metrics"].box.map50 > 0


def test_the_walk_through(pictures, label, run_page, cli):
    yolo = untrained("yolo11n.yaml")
    label(yolo)
    yolo.export(format="onnx", simplify=False)
    text = (Path(__file__).parents[2] / "docs/walk-through.md").read_text()
    commands = re.findall(r"^boxwise (\w.*)", text, re.MULTILINE)
    assert len(commands) >= 3
    for command in commands:
        assert cli(*shlex.split(command, comments=True)).status == 0
    page = run_page("walk-through.md")
    assert len(page["kept"].boxes) and len(page["results"][0])

    assert cli("detect", "best.onnx", "square.png", "--model", "model.boxwise", "-o", "kept.parquet").status == 0
    ours = boxwise.read_detections("kept.parquet")
    theirs = page["yolo"].predict("square.png", conf=0)[0].boxes.numpy()
    assert_same_boxes((ours.boxes, ours.scores, ours.labels), (theirs.xyxy, theirs.conf, theirs.cls))
