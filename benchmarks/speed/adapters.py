"""`detect` beside Ultralytics on the same export, and a model inside each framework beside that one's own step."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import boxwise
from benchmarks.speed.case import Case
from boxwise.adapters import supervision, torchvision, transformers, ultralytics
from boxwise.adapters.detecting import detect
from boxwise.data.conventions import from_corners
from boxwise.formats import read_pair

SIDE = 320
FIT_IMAGES, CALLS = 300, 50


def cases(data: Path, scratch: Path) -> Iterator[Case]:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(scratch))
    yield from _detecting(data, scratch)
    found, truth = read_pair(data / "yolo-fastest/test-a.parquet", data / "truth/test-a.json")
    fitted = np.arange(FIT_IMAGES)
    model = boxwise.Layout().fit(found.take_images(fitted), truth.take_images(fitted))
    shown = found.take_images(np.arange(CALLS) + FIT_IMAGES)
    yield _in_ultralytics(model, shown)
    yield _in_torchvision(model, shown)
    yield _in_transformers(model, shown)
    yield _in_supervision(model, shown)


def _detecting(data: Path, scratch: Path) -> Iterator[Case]:
    """An untrained YOLO11n costs what a trained one does, and leaves the peer's NMS nothing to do."""
    from ultralytics import YOLO

    with redirect_stdout(sys.stderr):
        YOLO("yolo11n.yaml").save(scratch / "yolo.pt")
        export = YOLO(scratch / "yolo.pt").export(format="onnx", imgsz=SIDE)
    script = "import sys, ultralytics; list(ultralytics.YOLO(sys.argv[1]).predict(sys.argv[2], stream=True))"
    photographs = sorted((data / "blood/JPEGImages").iterdir())
    for count in (1, 30, 300):
        folder = scratch / f"{count}-images"
        folder.mkdir()
        for path in photographs[:count]:
            shutil.copyfile(path, folder / path.name)
        peer = {"Ultralytics": lambda folder=folder: YOLO(export).predict(folder)}
        yield Case("detect", f"{count} images", partial(detect, export, folder), peer)
        weights = scratch / "yolo.pt"
        peer = {"Ultralytics": lambda folder=folder, weights=weights: YOLO(weights).predict(folder, imgsz=SIDE)}
        yield Case("detect, from weights", f"{count} images", partial(detect, weights, folder, size=SIDE), peer)
        command = [sys.executable, "-m", "boxwise", "detect", export, str(folder), "-o", str(scratch / "raw.parquet")]
        peer = {"Ultralytics": [sys.executable, "-c", script, export, str(folder)]}
        yield Case("boxwise detect", f"{count} images", command, peer)


def _as_anchors(found: boxwise.Detections, anchors: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Spread each image's real boxes over a head's anchors: corners as shares, and a score for each class."""
    for image, size in enumerate(found.sizes):
        rows = np.arange(len(found))[found.rows_of(image)][:anchors]
        boxes = np.tile(np.float32([0.4, 0.4, 0.6, 0.6]), (anchors, 1))
        scores = np.full((anchors, len(found.classes)), 1e-5, np.float32)
        boxes[: len(rows)] = found.boxes[rows] / np.tile(size, 2)
        scores[np.arange(len(rows)), found.labels[rows]] = found.scores[rows].clip(max=0.999)
        yield boxes, scores


def _case(feature: str, ours: object, name: str, theirs: object, inputs: list[tuple]) -> Case:
    def each(step: object) -> object:
        return lambda: [step(*given) for given in inputs]

    return Case(feature, "1 image", each(ours), {name: each(theirs)}, len(inputs))


def _in_ultralytics(model: boxwise.Layout, found: boxwise.Detections) -> Case:
    import torch
    from ultralytics import YOLO

    image, canvas = np.zeros((SIDE, SIDE, 3), np.uint8), torch.zeros(1, 3, SIDE, SIDE)
    plain, attached = YOLO("yolo11n.yaml"), YOLO("yolo11n.yaml")
    plain.model.names = attached.model.names = dict(enumerate(model.classes))
    for yolo in (plain, ultralytics.attach(attached, model)):
        yolo.predict(image)
    inputs = [
        (torch.tensor(np.hstack([from_corners(boxes, "cxcywh") * SIDE, scores]).T[None].copy()), canvas, [image])
        for boxes, scores in _as_anchors(found, 2100)
    ]
    return _case(
        "Ultralytics postprocess", attached.predictor.postprocess, "its NMS", plain.predictor.postprocess, inputs
    )


def _in_torchvision(model: boxwise.Layout, found: boxwise.Detections) -> Case:
    import torch
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn as build

    classes = len(found.classes) + 1
    plain, attached = (build(weights_backbone=None, num_classes=classes).eval() for _ in range(2))
    torchvision.attach(attached, model, names=["background", *model.classes])
    attached.transform([torch.zeros(3, SIDE, SIDE)])
    inputs = []
    for boxes, scores in _as_anchors(found, 300):
        logits = np.log(np.column_stack([1 - scores.max(axis=1), scores]))
        inputs.append(
            (torch.tensor(logits), torch.zeros(300, 4 * classes), [torch.tensor(boxes * SIDE)], [(SIDE, SIDE)])
        )
    ours, theirs = (detector.roi_heads.postprocess_detections for detector in (attached, plain))
    return _case("torchvision postprocess", ours, "its NMS", theirs, inputs)


def _in_transformers(model: boxwise.Layout, found: boxwise.Detections) -> Case:
    import torch
    from transformers import RTDetrConfig, RTDetrImageProcessor

    plain = RTDetrImageProcessor()
    detector = SimpleNamespace(config=RTDetrConfig(id2label=dict(enumerate(model.classes))))
    inputs = [
        (
            SimpleNamespace(
                pred_boxes=torch.tensor(from_corners(boxes, "cxcywh")[None]), logits=torch.tensor(scores[None]).logit()
            ),
            0.3,
            [(SIDE, SIDE)],
        )
        for boxes, scores in _as_anchors(found, 300)
    ]
    ours = transformers.wrap(detector, plain, model).post_process_object_detection
    return _case("transformers post-processing", ours, "its top-k", plain.post_process_object_detection, inputs)


def _in_supervision(model: boxwise.Layout, found: boxwise.Detections) -> Case:
    inputs = [(image,) for image in supervision.to_supervision(found).values()]
    return _case(
        "supervision apply", partial(supervision.apply, model), "with_nms", lambda image: image.with_nms(), inputs
    )
