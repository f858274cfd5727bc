import json
from functools import partial

import numpy as np
import pytest
from tiny_onnx import (
    NAMES,
    centred,
    deepstream,
    deepstream_apart,
    detr,
    end_to_end,
    export,
    on_grid,
    picture,
    rf_detr,
    rt_detr_rows,
    rt_detr_scores,
    selected_queries,
    sigmoid_detr,
    table,
    transposed,
    with_feature_maps,
    with_masks,
    yolo_nas,
    yolov5,
    yolov6,
    yolov8,
    yolov9,
    yolox,
)

from boxwise import BoxwiseError, BoxwiseWarning
from boxwise.adapters.onnx import Detector

BOX = (16, 24, 80, 56)
FREE = ("batch", 3, "height", "width")


def assert_finds_the_dog(detector, label=1):
    for size in [(128, 64), (96, 128), (128, 128)]:
        raw = detector(picture(size, BOX))
        assert raw.classes.tolist() == [label]
        assert raw.scores == pytest.approx([0.8], abs=1e-3)
        assert raw.boxes[0] == pytest.approx(BOX, abs=2.1)


@pytest.mark.parametrize("metadata", [{}, {"names": NAMES}, {"names": list(NAMES.values())}])
@pytest.mark.parametrize(
    ("outputs", "layout"),
    [
        (yolov8, "yolov8"),
        (yolov5, "yolov5"),
        (with_feature_maps, "yolov5"),
        (end_to_end, "end-to-end"),
        (with_masks(yolov8), "yolov8"),
        (with_masks(yolov5), "yolov5"),
        (with_masks(end_to_end), "end-to-end"),
        (rt_detr_rows, "ultralytics-rt-detr"),
        (rt_detr_scores, "ultralytics-rt-detr"),
        (detr, "detr"),
        (yolov9, "yolov8"),
        (yolo_nas, "yolo-nas"),
        (deepstream, "deepstream"),
        (partial(deepstream, last=2), "deepstream"),
        (partial(deepstream, rows=252, last=1), "deepstream"),
        (partial(deepstream, rows=252, as_centres=True), "deepstream"),
        (deepstream_apart, "deepstream"),
        (partial(deepstream_apart, as_centres=False), "deepstream"),
    ],
)
def test_each_layout_is_recognised(tmp_path, outputs, layout, metadata):
    detector = Detector(export(tmp_path / "d.onnx", outputs, **metadata))
    assert detector.layout == layout
    assert detector.names == (NAMES if metadata else {})
    assert_finds_the_dog(detector)


@pytest.mark.parametrize("outputs", [yolov8, yolov5, end_to_end, detr])
@pytest.mark.parametrize(
    "options",
    [
        {"shape": (1, 3, 64, 96)},
        {"shape": (1, 3, 96, 64)},
        {"shape": (4, 3, 64, 64)},
        {"shape": FREE, "imgsz": [64, 96], "stride": 32},
        {"dtype": np.float16},
    ],
)
def test_any_input_shape_and_precision(tmp_path, outputs, options):
    assert_finds_the_dog(Detector(export(tmp_path / "d.onnx", outputs, names=NAMES, **options)))


def test_a_graph_that_selects_its_queries_is_told_the_size(tmp_path):
    path = export(tmp_path / "d.onnx", selected_queries, inputs=[("orig_target_sizes", ("N", 2))])
    assert_finds_the_dog(Detector(path))


@pytest.mark.parametrize("mask", [("batch", "height", "width"), ("batch", 64, 64)])
def test_detr_is_given_its_mask(tmp_path, mask):
    assert_finds_the_dog(Detector(export(tmp_path / "d.onnx", detr, FREE, inputs=[("pixel_mask", mask)]), size=128))


def test_keypoints_are_not_read_as_classes(tmp_path):
    pose = partial(yolov8, trailing=[20, 30, 0.9])
    assert_finds_the_dog(Detector(export(tmp_path / "d.onnx", pose, names=NAMES, task="pose", kpt_shape=[1, 3])))
    with pytest.raises(BoxwiseError, match="do not fit any known layout"):
        Detector(export(tmp_path / "d.onnx", pose))


@pytest.mark.parametrize("metadata", [{}, {"names": {0: "dog"}}])
def test_six_columns_of_a_one_class_yolov5_are_not_end_to_end(tmp_path, metadata):
    def one_class(box, shares):
        return {"output0": on_grid(box, 252, 1, as_centres=True)}

    assert_finds_the_dog(Detector(export(tmp_path / "d.onnx", one_class, **metadata)), label=0)


def test_centres_and_a_column_of_ones_may_be_deepstreams_or_a_one_class_yolov5s(tmp_path):
    path = export(tmp_path / "d.onnx", partial(deepstream, rows=252, last=1, as_centres=True))
    with pytest.raises(BoxwiseError, match="layout='deepstream' or layout='yolov5'"):
        Detector(path)
    assert_finds_the_dog(Detector(path, layout="deepstream"))
    assert_finds_the_dog(Detector(path, names=["dog"]), label=0)


def test_a_doubtful_layout_is_settled_by_names_or_by_asking(tmp_path):
    path = export(tmp_path / "d.onnx", transposed)
    with pytest.raises(BoxwiseError, match="layout='yolox' or layout='yolov8'"):
        Detector(path)
    assert_finds_the_dog(Detector(path, layout="yolov8"))
    assert_finds_the_dog(Detector(path, names=NAMES))


def test_a_sigmoid_detr_needs_to_say_how_it_is_fed(tmp_path):
    (tmp_path / "onnx").mkdir()
    path = export(tmp_path / "onnx/model.onnx", sigmoid_detr, FREE)
    with pytest.raises(BoxwiseError, match="whether its pixels are normalised"):
        Detector(path)
    assert_finds_the_dog(Detector(path, layout="rt-detr"))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "rt_detr", "id2label": NAMES}))
    (tmp_path / "preprocessor_config.json").write_text('{"size": {"height": 64, "width": 96}, "do_normalize": false}')
    assert Detector(path).names == NAMES
    assert_finds_the_dog(Detector(path))


def test_nms_inside_is_read_with_a_warning(tmp_path):
    path = export(tmp_path / "d.onnx", end_to_end, names=NAMES, args={"nms": True})
    with pytest.warns(BoxwiseWarning, match="NMS inside.*no nms argument"):
        assert_finds_the_dog(Detector(path))


def fed(detector, size=(128, 64)):
    """Return the input for an image of the colour (255, 51, 0), at its first and its last pixel."""
    pixels, _ = detector.preparation(np.full((size[1], size[0], 3), (255, 51, 0), np.uint8))
    return pixels[:, 0, 0], pixels[:, -1, -1]


IMAGENET = (np.array([1, 0.2, 0]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


@pytest.mark.parametrize("names", [None, NAMES])
def test_yolox_is_fed_bgr_bytes_from_the_corner(tmp_path, names):
    detector = Detector(export(tmp_path / "d.onnx", yolox, colours="bgr-255"), names=names)
    assert detector.layout == "yolox" and [list(values) for values in fed(detector)] == [[0, 51, 255], [114] * 3]
    assert_finds_the_dog(detector)


def test_yolov6_is_not_taken_for_yolox(tmp_path):
    assert_finds_the_dog(Detector(export(tmp_path / "d.onnx", yolov6)))


def test_an_undecoded_yolox_is_read_on_its_grid(tmp_path):
    rows = np.tile([0.3, -0.2, 1.5, 2, 1e-4, 0.3, 0.1, 0.1], (84, 1))
    # The second grid, of stride 16, starts at row 64. This is its column 2 and row 1.
    rows[64 + 4 + 2] = [0.5, -0.25, np.log(2), np.log(0.5), 0.9, 0, 8 / 9, 0]
    raw = Detector(export(tmp_path / "d.onnx", lambda box, shares: {"output": rows}))(picture((128, 64), BOX))
    assert raw.classes.tolist() == [1] and raw.boxes[0] == pytest.approx([48, 16, 112, 32])


def test_yolo_nas_with_its_own_scaling_is_fed_bytes(tmp_path):
    assert_finds_the_dog(Detector(export(tmp_path / "d.onnx", yolo_nas, dtype=np.uint8, colours="rgb-255")))


@pytest.mark.parametrize(
    ("name", "layout", "expected"),
    [
        ("model/backbone/stem", None, [1, 0.2, 0]),
        ("model/backbone/stem", "deformable-detr", IMAGENET),
        ("model/backbone/dinov3", None, IMAGENET),
        ("model/backbone/dinov3", "rt-detr", [1, 0.2, 0]),
    ],
)
def test_the_larger_deimv2_models_are_normalised(tmp_path, name, layout, expected):
    path = export(tmp_path / "d.onnx", selected_queries, inputs=[("orig_target_sizes", ("N", 2))], scope=name)
    assert fed(Detector(path, layout=layout))[0] == pytest.approx(expected, abs=1e-5)


def test_rf_detr_says_its_classes_and_pixels_and_has_a_no_object_logit(tmp_path):
    entry = {"input_shape": [1, 3, 64, 64], "means": [0.5] * 3, "stds": [0.5] * 3, "class_names": list(NAMES.values())}
    detector = Detector(export(tmp_path / "d.onnx", rf_detr, rfdetr_inference=json.dumps(entry)))
    assert detector.names == NAMES and fed(detector)[0] == pytest.approx([1, -0.6, -1])
    assert_finds_the_dog(detector)
    with pytest.raises(BoxwiseError, match="rfdetr_inference is damaged"):
        Detector(export(tmp_path / "d.onnx", rf_detr, rfdetr_inference="{}"))


@pytest.mark.parametrize(("names", "label"), [(["pets", "cat", "dog"], 2), (["dog", "cat", "unused"], 0)])
def test_an_rf_detr_without_metadata_keeps_every_logit_and_no_offset_is_guessed(tmp_path, names, label):
    def outputs(box, shares):
        return rf_detr(box, shares) | {"labels": table(10, np.roll([np.log(4), -9, -9], label), [-9, -9, -9])}

    path = export(tmp_path / "d.onnx", outputs)
    assert_finds_the_dog(Detector(path), label)
    assert_finds_the_dog(Detector(path, names=names), label)
    assert_finds_the_dog(Detector(path, names={1: "cat", 2: "dog"}), label)
    with pytest.raises(BoxwiseError, match=r"3 logits for 2 class names.*Give 3 names"):
        Detector(path, names=["cat", "dog"])


def test_other_names_do_not_shift_the_ids_in_rf_detrs_metadata(tmp_path):
    entry = {"input_shape": [1, 3, 64, 64], "means": [0.5] * 3, "stds": [0.5] * 3, "class_names": ["a", "b", "c"]}
    path = export(tmp_path / "d.onnx", rf_detr, rfdetr_inference=json.dumps(entry))
    assert_finds_the_dog(Detector(path, names=NAMES))
    export(path, rf_detr, rfdetr_inference=json.dumps(entry | {"class_id_to_name": {1: "a", 2: "b", 3: "c"}}))
    assert 3 in Detector(path)(picture((128, 64), BOX)).classes
    with pytest.raises(BoxwiseError, match="which logit is unused"):
        Detector(path, names=NAMES)


def in_shares(box, shares):
    return {"output0": table(84, [centred(shares), 0, 0.8, 0], [0.5, 0.5, 0.1, 0.1, 0, 0, 0]).T}


@pytest.mark.parametrize(
    ("outputs", "made", "asked", "message"),
    [
        (lambda box, shares: {"rows": table(30, [shares, 0.8, 1], [0.1, 0.1, 0.3, 0.3, 0, 2])}, {}, {}, "in pixels"),
        (
            lambda box, shares: {"rows": np.full((1008, 8), 0.5) - np.eye(8)[2] / 4},
            {"shape": (1, 3, 128, 128)},
            {},
            "in pixels",
        ),
        (in_shares, {"names": NAMES}, {}, "decoded boxes in pixels"),
        (lambda box, shares: {"scores": np.zeros(10)}, {}, {}, r"scores \(10\), do not fit"),
        (yolov8, {"task": "obb"}, {}, "no upright boxes"),
        (yolov8, {"names": "{0: cat"}, {}, "entry names is damaged"),
        (yolov8, {"names": {"cat": 0}}, {}, "does not map class ids"),
        (yolov8, {}, {"names": ["cat"]}, "with 1 classes"),
        (detr, {}, {"names": ["cat"], "layout": "detr"}, "has 3 classes, not 1"),
        (yolov8, {}, {"layout": "yolov5"}, "do not fit the layout yolov5"),
        (yolov8, {}, {"layout": "yolo"}, "no layout yolo"),
        (detr, {}, {"layout": "yolov8"}, "are a DETR's"),
        (yolov8, {"shape": FREE}, {}, "size=640"),
        (yolov8, {"shape": FREE}, {"size": 10**6}, "sides from 1 to"),
        (yolov8, {}, {"size": 128}, "Leave out size="),
        (yolov8, {"shape": (1, 64, 64, 3)}, {}, "batch × 3 × height × width"),
        (yolov8, {"dtype": np.int32}, {}, "one image input"),
        (yolov8, {}, {"pixels": "cmyk"}, "no scaling of pixels"),
        (selected_queries, {}, {"layout": "yolov8"}, "are a DETR's"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, outputs, made, asked, message):
    with pytest.raises(BoxwiseError, match=message):
        Detector(export(tmp_path / "d.onnx", outputs, **made), **asked)
