import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import boxwise
from boxwise.adapters.detecting import detect
from boxwise.adapters.transformers import raw_boxes, wrap

SMALL = {"shortest_edge": 96, "longest_edge": 160}
LABELS = {"id2label": {0: "cat", 1: "dog"}, "label2id": {"cat": 0, "dog": 1}}


@pytest.fixture(scope="module")
def detr():
    name = "facebook/detr-resnet-50"
    detector = transformers.AutoModelForObjectDetection.from_pretrained(name)
    return detector, transformers.AutoImageProcessor.from_pretrained(name, size=SMALL)


@pytest.fixture(scope="module")
def rt_detr():
    torch.manual_seed(0)
    detector = transformers.RTDetrForObjectDetection(transformers.RTDetrConfig(num_queries=30, **LABELS))
    for module in detector.modules():
        if isinstance(module, torch.nn.Linear) and module.out_features == 2:
            torch.nn.init.normal_(module.weight, std=0.1)
    return detector.eval(), transformers.RTDetrImageProcessor(size={"height": 128, "width": 160})


@pytest.mark.parametrize("family", ["detr", "rt_detr"])
def test_the_processors_own_boxes_are_among_the_raw_ones(pictures, plain_nms, request, family):
    detector, processor = request.getfixturevalue(family)
    model = plain_nms()
    wrapped = wrap(detector, wrap(detector, processor, plain_nms()), model)
    with torch.inference_mode():
        outputs = detector(**wrapped(images=Image.open("photo.jpg"), return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(outputs, 0.01, [(120, 160)])
    (ours,) = wrapped.post_process_object_detection(outputs, 0.01, torch.tensor([[120, 160]]), top_k=3000)
    assert len(theirs["scores"]) and ours["scores"].min() > 0.01
    for score, label, box in zip(theirs["scores"], theirs["labels"], theirs["boxes"], strict=True):
        alike = (ours["labels"] == label) & ((ours["scores"] - score).abs() < 1e-5)
        clipped = box.clamp(torch.zeros(4), torch.tensor([160.0, 120, 160, 120]))
        assert (ours["boxes"][alike] - clipped).abs().amax(dim=1).min() < 1e-3
    assert np.array_equal(model.given[0][0], raw_boxes(detector, processor, "photo.jpg").boxes)
    assert copy.deepcopy(wrapped).to_dict() == processor.to_dict()
    with pytest.raises(boxwise.BoxwiseError, match="target_sizes"):
        wrapped.post_process_object_detection(outputs)


@pytest.mark.parametrize("with_configs", [True, False])
def test_an_export_gives_the_raw_boxes_of_its_weights(pictures, detr, with_configs):
    detector, processor = detr

    class Bare(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.detector = detector

        def forward(self, pixel_values, pixel_mask):
            outputs = self.detector(pixel_values, pixel_mask)
            return outputs.logits, outputs.pred_boxes

    example = (torch.rand(1, 3, 96, 128), torch.ones(1, 96, 128, dtype=torch.int64))
    ports = {"input_names": ["pixel_values", "pixel_mask"], "output_names": ["logits", "pred_boxes"]}
    free = {"pixel_values": {2: "height", 3: "width"}, "pixel_mask": {1: "height", 2: "width"}}
    torch.onnx.export(
        Bare().eval(), example, "detr.onnx", dynamo=False, dynamic_axes=free if with_configs else None, **ports
    )
    if with_configs:
        detector.config.save_pretrained(".")
        processor.save_pretrained(".")
    ours, theirs = detect("detr.onnx", "photo.jpg"), raw_boxes(detector, processor, "photo.jpg")
    assert ours.classes == (theirs.classes if with_configs else boxwise.Catalog(theirs.classes.ids))
    for box, score, label in zip(ours.boxes[:10], ours.scores, ours.labels, strict=False):
        alike = (theirs.labels == label) & (np.abs(theirs.scores - score) < 0.03)
        assert np.abs(theirs.boxes[alike] - box).max(axis=1).min() < 1
    assert len(ours) == pytest.approx(len(theirs), rel=0.05) and len(ours) > 10


def test_a_folder_or_a_name_is_opened_by_the_commands(pictures, detr, cli):
    for part in detr:
        part.save_pretrained("my-detr")
    expected = raw_boxes(*detr, "photo.jpg")
    for source in (["my-detr"], ["facebook/detr-resnet-50", "--input-size", "96"]):
        assert cli("detect", *source, "photo.jpg", "-o", "raw.parquet").status == 0
        found = boxwise.read_detections("raw.parquet")
        assert found.boxes == pytest.approx(expected.boxes, abs=0.01) and found.origin == expected.origin
    Path("my-detr/model.safetensors").unlink()
    assert "cannot open it as a detector" in cli("detect", "my-detr", "photo.jpg", "-o", "raw.parquet").err


def test_the_page(pictures, detr, truth_near, run_page):
    for part in detr:
        part.save_pretrained("my-detr")
    boxwise.write_truth(truth_near(raw_boxes(*detr, "images/val")), "val.json")
    page = run_page("adapters/transformers.md")
    raw = raw_boxes(*detr, "photo.jpg")
    kept = boxwise.load("model.boxwise")(raw.boxes, raw.scores, raw.labels, size=(160, 120), min_score=0.3)
    assert len(kept.boxes) and page["result"]["boxes"].numpy() == pytest.approx(kept.boxes, abs=0.05)
    assert [found["score"] for found in page["objects"]] == pytest.approx(kept.scores, abs=1e-3)
