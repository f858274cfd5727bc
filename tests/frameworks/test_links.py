"""A model with links answers in the labelled classes inside each framework."""

import copy
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import supervision as sv
import torch
import transformers
from frameworks import test_torchvision, test_ultralytics
from PIL import Image
from synthetic import COARSE, STOCK_NAMES, stock
from ultralytics import YOLO

import boxwise
from boxwise.adapters import supervision, torchvision, ultralytics
from boxwise.adapters import transformers as hugging_face
from boxwise.formats import write_truth

# More classes than the detectors have, in another order.
LABELLED = boxwise.Catalog((0, 1, 2), ("fish", "Hund", "Katze"))


@pytest.fixture
def linked(truth_near):
    def fit(found, **options):
        truth = truth_near(found)
        labels = np.array([{"cat": 2, "dog": 1}.get(name, 0) for name in found.classes.names])[truth.labels]
        truth = replace(truth, classes=LABELLED, labels=labels)
        return boxwise.Layout().fit(found, truth, groups="off", **options), truth

    return fit


def best(model, found, count=5):
    kept = model.apply(found.take_images([0]), max_boxes=count)
    return [kept.classes.names[label] for label in kept.labels], kept.boxes


@pytest.mark.parametrize("others", [False, True])
def test_ultralytics_shows_and_validates_the_labelled_classes(pictures, linked, others):
    test_ultralytics.untrained("yolo11n.yaml")
    yolo = YOLO("best.pt")
    found = ultralytics.raw_boxes(yolo, "images/val")
    model, truth = linked(found, keep_other_classes=others)
    ultralytics.attach(ultralytics.attach(yolo, model), model)
    copied = pickle.loads(pickle.dumps(yolo))
    (result,) = yolo("images/val/picture00.jpg", conf=0.001, max_det=5, verbose=False)
    names, boxes = best(model, found)
    assert [result.names[int(key)] for key in result.boxes.cls] == names
    np.testing.assert_allclose(result.boxes.xyxy, boxes, atol=0.05)
    (tracked,) = yolo.track("images/val/picture00.jpg", conf=0.001, max_det=5, verbose=False)
    assert len(tracked) and [tracked.names[int(key)] for key in tracked.boxes.cls] == names[: len(tracked)]
    assert yolo.names == result.names == copied.names
    assert list(yolo.names.values()) == ["cat", "dog"] * others + list(LABELLED.names)
    assert ultralytics.raw_boxes(yolo, ["photo.jpg"]).classes.names == ("cat", "dog")

    write_truth(truth, "written", to="yolo")
    Path("labels").mkdir()
    next(Path("written").rglob("picture00.txt")).parent.rename("labels/val")
    Path("data.yaml").write_text(f"train: images/val\nval: images/val\nnames: {list(LABELLED.names)}")
    metrics = yolo.val(data="data.yaml", batch=1, rect=False, plots=False, verbose=False)
    assert metrics.names == dict(enumerate(LABELLED.names))
    assert metrics.nt_per_class.tolist() == np.bincount(truth.labels).tolist()
    assert metrics.box.map50 > 0.3 * model.summary.model_figures.ap50 > 0.05


@pytest.mark.parametrize("kind", ["MaskRCNN", "FCOS"])
def test_torchvision_gives_the_labelled_ids_with_the_detectors_masks(pictures, linked, kind):
    detector, names = test_torchvision.untrained(kind), test_torchvision.NAMES
    found = torchvision.raw_boxes(detector, sorted(Path("images/val").iterdir())[:12], names=names)
    model = linked(found)[0]
    head = getattr(detector, "roi_heads", detector)
    head.score_thresh = 0
    torchvision.attach(detector, model, names=names)
    (result,) = test_torchvision.run(detector, "images/val/picture00.jpg")
    assert [model.names[key] for key in result["labels"].tolist()] == best(model, found, 8)[0]
    if kind == "MaskRCNN":
        # Only the detector's dog has a mask.
        predictor = head.mask_predictor.mask_fcn_logits
        predictor.weight.data.zero_(), predictor.bias.data.copy_(torch.tensor([-20, -20, 20]))
        (result,) = test_torchvision.run(detector, "images/val/picture00.jpg")
        raw = found.boxes[found.rows_of(0)], found.scores[found.rows_of(0)], found.labels[found.rows_of(0)]
        proposers = raw[2][model(*raw, found.sizes[0], max_boxes=8).index]
        assert (result["masks"].amax((1, 2, 3)) > 0.01).tolist() == (proposers == 2).tolist()


def test_a_transformers_pipeline_gives_the_labelled_names(pictures, linked):
    torch.manual_seed(0)
    labels = {"id2label": {0: "cat", 1: "dog"}, "label2id": {"cat": 0, "dog": 1}}
    detector = transformers.RTDetrForObjectDetection(transformers.RTDetrConfig(num_queries=30, **labels)).eval()
    for module in detector.modules():
        if isinstance(module, torch.nn.Linear) and module.out_features == 2:
            torch.nn.init.normal_(module.weight, std=0.1)
    processor = transformers.RTDetrImageProcessor(size={"height": 128, "width": 160})
    found = hugging_face.raw_boxes(detector, processor, sorted(Path("images/val").iterdir())[:12])
    model = linked(found)[0]
    pipeline = transformers.pipeline("object-detection", model=detector, image_processor=copy.copy(processor))
    boxes = hugging_face.attach(pipeline, model)(Image.open("images/val/picture00.jpg"), threshold=0)
    assert [box["label"] for box in boxes[:5]] == best(model, found)[0]
    assert detector.config.id2label == labels["id2label"]


@pytest.mark.parametrize("named", [False, True])
def test_supervision_gets_the_labelled_ids_and_names(named):
    found, truth = stock()
    model, rows = boxwise.Layout().fit(found, truth), found.rows_of(int(found.counts.argmax()))
    names, data = np.array(STOCK_NAMES)[found.labels[rows]], {"row": np.arange(found.counts.max())}
    data |= {"class_name": names} if named else {}
    raw = sv.Detections(found.boxes[rows], confidence=found.scores[rows], class_id=found.labels[rows], data=data)
    kept = supervision.apply(model, raw)
    assert kept["class_name"].tolist() == [COARSE[name] for name in names[kept["row"]]]
    assert kept["class_name"].tolist() == [truth.classes.names[key] for key in kept.class_id]
    tracked = supervision.VideoTracker(model.video(min_score=0.1))(raw)
    assert len(tracked) and tracked["class_name"].tolist() == [COARSE[name] for name in names[tracked["row"]]]
