import copy
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7
from torchvision.transforms.functional import to_tensor

import boxwise
from boxwise.adapters.torchvision import attach, raw_boxes

NAMES = ["__background__", "cat", "dog"]
KINDS = ["FasterRCNN", "MaskRCNN", "KeypointRCNN", "RetinaNet", "FCOS", "SSDlite"]


def untrained(kind):
    """Return a small detector with random weights, scaled so that its scores vary."""
    torch.manual_seed(0)
    sizes = {"num_classes": 3, "min_size": 96, "max_size": 128}
    if kind == "SSDlite":
        detector = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3, detections_per_img=8)
    elif kind.endswith("RCNN"):
        backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d)
        detector = getattr(detection, kind)(backbone, rpn_post_nms_top_n_test=40, box_detections_per_img=8, **sizes)
    else:
        levels = {"returned_layers": [2, 3, 4], "extra_blocks": LastLevelP6P7(256, 256)}
        backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, **levels)
        detector = getattr(detection, kind)(backbone, score_thresh=0.005, detections_per_img=8, **sizes)
    if kind == "FCOS":
        # Otherwise many of its boxes are empty, and those are not raw boxes.
        torch.nn.init.constant_(detector.head.regression_head.bbox_reg.bias, 3)
    for module in detector.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        detector.backbone.train()(torch.randn(2, 3, 128, 128))
    return detector.eval()


def run(detector, *paths):
    with torch.inference_mode():
        return detector([to_tensor(Image.open(path)) for path in paths])


@pytest.mark.parametrize("kind", KINDS)
def test_with_nms_as_the_model_results_are_as_they_were(pictures, plain_nms, kind):
    detector = untrained(kind)
    before, keys = run(detector, "photo.jpg", "square.png"), list(detector.state_dict())
    attach(detector, plain_nms(getattr(detector, "roi_heads", detector).nms_thresh))
    after = run(detector, "photo.jpg", "square.png")
    assert len(after[0]["boxes"]) == 8 and list(detector.state_dict()) == keys
    torch.testing.assert_close(after, before, atol=2e-3, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_is_given_the_raw_boxes_whatever_is_asked(pictures, plain_nms, kind):
    detector, model = untrained(kind), plain_nms()
    found = raw_boxes(detector, "square.png", names=NAMES)
    getattr(detector, "roi_heads", detector).score_thresh = 1.0
    (result,) = run(attach(detector, model), "square.png")
    ((boxes, _, classes, size),) = model.given
    assert size == (128, 128) and len(boxes) > 8 and result["boxes"].shape == (0, 4)
    assert np.allclose(boxes, found.boxes, atol=1e-3) and np.array_equal(classes, found.labels)


def test_a_crowd_comes_back_whole_unless_a_limit_is_set(pictures, plain_nms):
    detector = untrained("RetinaNet")
    detector.detections_per_img = 300
    scorer = detector.head.classification_head.cls_logits
    scorer.weight.data.fill_(0), scorer.bias.data.fill_(-9), scorer.bias.data[1::3].fill_(1)
    attach(detector, plain_nms())
    # Nine anchors in each cell of five grids. The first has more than `topk_candidates`.
    assert len(run(detector, "square.png")[0]["boxes"]) == 9 * (12**2 + 6**2 + 3**2 + 2**2 + 1)
    detector.detections_per_img = 300
    assert len(run(detector, "square.png")[0]["boxes"]) == 300


def test_other_modules_are_refused(plain_nms):
    with pytest.raises(boxwise.BoxwiseError, match="not one of torchvision's detectors"):
        attach(torch.nn.Linear(1, 1), plain_nms())


def test_the_page(pictures, truth_near, run_page):
    detector = untrained("FasterRCNN")
    boxwise.write_truth(truth_near(raw_boxes(detector, "images/val", names=NAMES)), "val.json")
    result = run_page("adapters/torchvision.md", detector=detector, names=NAMES)["result"]
    raw = raw_boxes(detector, "photo.jpg", names=NAMES)
    model = boxwise.load("model.boxwise")
    kept = model(raw.boxes, raw.scores, raw.labels, size=(160, 120), min_score=0.05, max_boxes=8)
    assert len(kept.boxes) and result["boxes"].numpy() == pytest.approx(kept.boxes, abs=0.05)
    for twin in (copy.deepcopy(detector), pickle.loads(pickle.dumps(detector))):
        torch.testing.assert_close(run(twin, "photo.jpg")[0], result)
