import ast
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tiny_onnx as tiny
from altered import altered
from exported import for_pets, in_onnxruntime, with_links
from onnxruntime.quantization import quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16
from tiny_onnx import NAMES, picture

from boxwise import BoxwiseError, BoxwiseWarning
from boxwise.adapters.detecting import detect
from boxwise.adapters.onnx import Detector
from boxwise.data.origin import Origin
from boxwise.runtime.checks import Fingerprint

BOX = (16, 24, 80, 56)
FREE = ("batch", 3, "height", "width")


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for at, size in enumerate([(128, 64), (96, 128), (128, 128)]):
        picture(size, BOX).save(folder / f"{at}.png")
    return folder


def whole_of(folder, outputs, name="hand-made", exporting=None, **options):
    detector, model = tiny.export(folder / "detector.onnx", outputs, **{"names": NAMES} | options), for_pets(name)
    model.export(folder / "whole.onnx", detector=detector, **exporting or {})
    return folder / "whole.onnx", detector, model


def assert_detects_alike(photos, whole, detector, model, **reading):
    ours, theirs = detect(whole, photos), detect(detector, photos, model=model, **reading)
    assert ours.counts.tolist() == theirs.counts.tolist() == [1, 1, 1]
    assert ours.classes.names[ours.labels[0]] == "dog"
    assert ours.boxes == pytest.approx(theirs.boxes, abs=0.05)
    assert ours.scores == pytest.approx(theirs.scores, abs=1e-3)


def last_logit_is_the_dog(box, shares):
    return tiny.rf_detr(box, shares) | {"labels": tiny.table(10, [-9, -9, np.log(4)], [-9, -9, -9])}


def fed(detector, *images):
    return {"images": np.stack([Detector(detector).preparation(np.array(image))[0] for image in images])}


@pytest.mark.parametrize(
    ("outputs", "options"),
    [
        (tiny.yolov5, {}),
        (tiny.end_to_end, {"dtype": np.float16}),
        (tiny.yolov9, {"shape": (1, 3, 64, 96)}),
        (tiny.yolo_nas, {}),
        (tiny.deepstream, {}),
        (tiny.deepstream_apart, {}),
        (last_logit_is_the_dog, {"names": {0: "pets", 1: "cat", 2: "dog"}}),
        (tiny.yolox, {"colours": "bgr-255"}),
        (tiny.rt_detr_rows, {}),
        (tiny.detr, {"inputs": [("pixel_mask", ("batch", 64, 64))]}),
        (tiny.selected_queries, {"inputs": [("orig_target_sizes", ("N", 2))], "shape": ("N", 3, 64, 64)}),
        (tiny.yolov8, {"shape": (2, 3, 64, 64)}),
        (tiny.yolov8, {"shape": FREE, "imgsz": [64, 64], "stride": 32}),
    ],
)
def test_each_layout_gives_what_detect_gives_with_the_model(tmp_path, photos, outputs, options):
    assert_detects_alike(photos, *whole_of(tmp_path, outputs, **options))


def backwards(path):
    model = onnx.load(path)
    model.graph.node.reverse()
    onnx.save(model, path)


def in_16_bits(path):
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), path)


def in_8_bits(path):
    feeds = iter([fed(path, picture((128, 128), (0, 0, 128, 128)))])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    # As in a real export, the head stays in floats: one scale cannot hold both pixels and scores.
    quantize_static(path, path, reader, op_types_to_quantize=["Conv"])
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize("opset", [17, 18])
@pytest.mark.parametrize("convert", [backwards, in_16_bits, in_8_bits])
def test_a_detector_may_be_converted_first(tmp_path, photos, convert, opset):
    weights = onnx.numpy_helper.from_array(np.eye(3, dtype=np.float32)[:, :, None, None], "weights")
    network = onnx.load(detector := tiny.export(tmp_path / "d.onnx", tiny.yolov8, names=NAMES))
    for node in network.graph.node:
        node.input[:] = ["mixed" if name == "images" else name for name in node.input]
        if node.op_type == "ReduceMax" and opset == 17:
            node.attribute.append(onnx.helper.make_attribute("axes", [1 if "down" in node.input.pop() else 2]))
    network.graph.node.insert(0, onnx.helper.make_node("Conv", ["images", "weights"], ["mixed"]))
    network.graph.initializer.append(weights)
    for at, node in enumerate(network.graph.node):
        node.name = f"node{at}"
    network.opset_import[0].version = opset
    onnx.save(network, detector)
    convert(detector)
    (model := for_pets("hand-made")).export(whole := tmp_path / "whole.onnx", detector=detector)
    assert_detects_alike(photos, whole, detector, model)


def test_the_learned_model_is_told_where_the_image_lies_and_how_large_it_is(tmp_path, photos):
    assert_detects_alike(photos, *whole_of(tmp_path, tiny.yolov8, "learned", {"check": photos}))


def test_images_of_other_sizes_are_exact_with_an_input_for_the_size(tmp_path, photos):
    picture((500, 250), (60, 100, 320, 220)).save(photos / "0.png")
    assert_detects_alike(photos, *whole_of(tmp_path, tiny.yolov8, "learned", {"size_input": True}))


def test_a_yolo_keeps_its_input_and_gets_the_output_and_metadata_of_an_export_with_nms(tmp_path):
    shape, exporting = ("batch", 3, 64, 64), {"max_boxes": 7, "padding": 0}
    whole, detector, _ = whole_of(tmp_path, tiny.yolov8, exporting=exporting, shape=shape, args={"half": False})
    graph, pixels = onnx.load(whole), np.zeros((3, 3, 64, 64), np.float32)
    onnx.checker.check_model(graph, full_check=True)
    assert graph.graph.input == onnx.load(detector).graph.input
    entries = {entry.key: entry.value for entry in graph.metadata_props}
    assert ast.literal_eval(entries["args"]) == {"half": False, "dynamic": True, "nms": True}
    assert (ast.literal_eval(entries["names"]), entries["task"], entries["imgsz"]) == (NAMES, "detect", "[64, 64]")
    pixels[:, :, :40] = 0.3
    pixels[0, 0, 8:20, 10:30] = pixels[2, 0, 20:30, 40:60] = 1
    (([first, _, last],),) = in_onnxruntime(whole, [{"images": pixels}])
    assert first.shape == (7, 6)
    assert not first[1:].any()
    assert np.array([first[0], last[0]])[:, [0, 1, 2, 3, 5]].tolist() == [[10, 8, 30, 20, 1], [40, 20, 60, 30, 1]]


def test_masks_and_keypoints_follow_their_boxes(tmp_path):
    whole, detector, _ = whole_of(tmp_path, tiny.with_masks(tiny.yolov8))
    ((rows, prototypes),) = in_onnxruntime(whole, [fed(detector, picture((128, 64), BOX))])
    assert (rows.shape, rows[0, 0, 6:].tolist(), prototypes.shape) == ((1, 300, 8), [-3, 7], (1, 2, 16, 16))
    whole, *_ = whole_of(tmp_path, lambda *given: tiny.yolov8(*given, [5, 6, 1]), kpt_shape=[1, 3])
    ((rows,),) = in_onnxruntime(whole, [fed(detector, picture((128, 64), BOX))])
    assert rows[0, :2, 6:].tolist() == [[5, 6, 1], [0, 0, 0]]


def test_an_image_without_boxes_gives_zeros(tmp_path):
    rows = tiny.table(84, [30, 30, 9, 9, 1e-4, 0, 0], [30, 30, 9, 9, 1e-4, 0, 0])
    whole, detector, _ = whole_of(tmp_path, lambda *_: {"output0": rows.T})
    assert not in_onnxruntime(whole, [fed(detector, picture((128, 64), (0, 0, 0, 0)))])[0][0].any()


def test_classes_are_matched_by_name(tmp_path, photos):
    whole, detector, model = whole_of(tmp_path, tiny.yolov8, names=["eel", "dog", "cat"])
    assert_detects_alike(photos, whole, detector, model)
    model.set_rules(at_most={"cat": 0}).export(whole, detector=detector, names=["eel", "cat", "dog"])
    assert not len(detect(whole, photos))


@pytest.mark.parametrize("others", [False, True])
def test_a_model_with_links_answers_in_its_own_classes(tmp_path, photos, others):
    detector = tiny.export(tmp_path / "d.onnx", tiny.yolov8, names=["conger", "hound", "newt"])
    model = with_links(for_pets("hand-made"), others)
    model.export(tmp_path / "whole.onnx", detector=detector)
    assert_detects_alike(photos, tmp_path / "whole.onnx", detector, model)


def test_a_whole_graph_is_never_post_processed_again(tmp_path, photos, cli):
    whole, _, model = whole_of(tmp_path, tiny.yolov8)
    with pytest.raises(BoxwiseError, match="has a boxwise model inside"):
        detect(whole, photos, model=model)
    with pytest.raises(BoxwiseError, match="has a boxwise model inside"):
        model.export(tmp_path / "again.onnx", detector=whole)
    assert "Wrote 3 boxes" in cli("detect", whole, photos, "-o", tmp_path / "kept.csv").out
    assert "when you export it" in cli("detect", whole, photos, "-o", tmp_path / "k.csv", "--min-score", 0.5).err


def test_another_detector_is_refused_and_an_unknown_size_is_told(tmp_path):
    detector, model = tiny.export(tmp_path / "d.onnx", tiny.yolov8, names=NAMES), for_pets("learned", None)
    model = altered(model, fingerprint=Fingerprint(Origin("detr")))
    with pytest.warns(BoxwiseWarning, match="image_size="), pytest.raises(BoxwiseError, match="its kind is yolo"):
        model.export(tmp_path / "whole.onnx", detector=detector)
