"""Tiny ONNX detectors. Each finds the red rectangle in its input, and reports it in some family's layout."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

NAMES = {0: "cat", 1: "dog", 2: "eel"}

_FIND_RED = """
<ir_version: 9, opset_import: ["" : 18]>
finder (float[1] unused) => (float[1] features) {
    zero = Constant<value = int64 {0}>()
    one = Constant<value = int64 {1}>()
    down = Constant<value_ints = [1]>()
    across = Constant<value_ints = [2]>()
    half = Constant<value = float {0.5}>()
    pixels = Cast<to = 1>(images)
    red = Gather<axis = 1>(pixels, zero)
    green = Gather<axis = 1>(pixels, one)
    redness = Sub(red, green)
    is_red = Greater(redness, half)
    mask = Cast<to = 1>(is_red)
    columns = ReduceMax<keepdims = 0>(mask, down)
    rows = ReduceMax<keepdims = 0>(mask, across)
    x1 = ArgMax<axis = 1>(columns)
    y1 = ArgMax<axis = 1>(rows)
    last_x = ArgMax<axis = 1, select_last_index = 1>(columns)
    last_y = ArgMax<axis = 1, select_last_index = 1>(rows)
    x2 = Add(last_x, one)
    y2 = Add(last_y, one)
    whole = Concat<axis = 1>(x1, y1, x2, y2)
    box = Cast<to = 1>(whole)
    shape = Shape(pixels)
    order = Constant<value_ints = [3, 2, 3, 2]>()
    whole_sides = Gather(shape, order)
    sides = Cast<to = 1>(whole_sides)
    shares = Div(box, sides)
    features = Concat<axis = 1>(box, shares)
}
"""


def export(path, outputs, shape=(1, 3, 64, 64), dtype=np.float32, inputs=(), colours="rgb-1", scope="in", **metadata):
    """Save a detector. `outputs(box, shares)` gives one image's arrays by name, and must be affine.

    With `colours` in 0 to 255, it finds nothing in pixels that are scaled or ordered otherwise.
    """
    finder = _FIND_RED.replace("{0.5}", "{127.5}") if "255" in colours else _FIND_RED
    finder = finder.replace("int64 {0}", "int64 {2}") if "bgr" in colours else finder
    nodes = list(onnx.parser.parse_model(finder).graph.node)
    given = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    kind = given if np.dtype(dtype).kind == "f" else onnx.TensorProto.FLOAT
    weights, ports = [], []
    for name, offset in outputs(np.zeros(4), np.zeros(4)).items():
        slopes = [(outputs(unit[:4], unit[4:])[name] - offset).ravel() for unit in np.eye(8)]
        weights += [
            numpy_helper.from_array(np.float32(slopes), f"{name}.slopes"),
            numpy_helper.from_array(np.float32(offset).ravel(), f"{name}.offset"),
            numpy_helper.from_array(np.int64([-1, *offset.shape]), f"{name}.shape"),
        ]
        nodes += [
            helper.make_node("Gemm", ["features", f"{name}.slopes", f"{name}.offset"], [f"{name}.flat"]),
            helper.make_node("Reshape", [f"{name}.flat", f"{name}.shape"], [f"{name}.wide"]),
            helper.make_node("Cast", [f"{name}.wide"], [f"{name}.out"], to=kind),
        ]
        ports.append(name)
    for node in nodes:
        node.input[:] = [wire if wire == "images" else f"{scope}.{wire}" for wire in node.input]
        node.output[:] = [wire[:-4] if wire.endswith(".out") else f"{scope}.{wire}" for wire in node.output]
    for weight in weights:
        weight.name = f"{scope}.{weight.name}"
    declared = [helper.make_tensor_value_info("images", given, shape)]
    declared += [helper.make_tensor_value_info(name, onnx.TensorProto.INT64, sides) for name, sides in inputs]
    results = [helper.make_tensor_value_info(name, kind, None) for name in ports]
    graph = helper.make_graph(nodes, "detector", declared, results, weights)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def table(rows, first, rest):
    """Return `first`, then rows of `rest`."""
    return np.array([np.hstack(first)] + [np.hstack(rest)] * (rows - 1), float)


def centred(box):
    return np.hstack([(box[:2] + box[2:]) / 2, box[2:] - box[:2]])


# A 64 × 64 input has 84 grid cells. Every layout says: a dog at 0.8, where the rectangle is.
def yolov8(box, shares, trailing=()):
    return {"output0": table(84, [centred(box), 0, 0.8, 0, trailing], [30, 30, 9, 9, 1e-4, 0, 0, trailing]).T}


def yolov5(box, shares, trailing=()):
    return {"output0": table(252, [centred(box), 0.9, 0, 8 / 9, 0, trailing], [30, 30, 9, 9, 1e-4, 1, 1, 1, trailing])}


def end_to_end(box, shares, trailing=()):
    return {"output0": table(30, [box, 0.8, 1, trailing], [3, 3, 9, 9, 1e-4, 2, trailing])}


def detr(box, shares):
    logits = table(10, np.log([1e-6, 0.8, 1e-6, 0.2]) + 5, [-9, -9, -9, 5])
    return {"logits": logits, "pred_boxes": table(10, [centred(shares)], [0.5, 0.5, 0.1, 0.1])}


def sigmoid_detr(box, shares):
    return detr(box, shares) | {"logits": table(10, [-9, np.log(4), -9], [-9, -9, -9])}


def with_masks(layout):
    return lambda box, shares: layout(box, shares, [-3, 7]) | {"output1": np.zeros((2, 16, 16))}


def transposed(box, shares):
    return {"output0": yolov8(box, shares)["output0"].T}


def with_feature_maps(box, shares):
    return yolov5(box, shares) | {"map": np.zeros((3, 8, 8, 8))}


def rt_detr_rows(box, shares):
    return {"output0": table(30, [centred(shares), 0.8, 1], [0.5, 0.5, 0.1, 0.1, 1e-4, 2])}


def rt_detr_scores(box, shares):
    return {"output0": table(30, [centred(shares), 0, 0.8, 0], [0.5, 0.5, 0.1, 0.1, 1e-4, 1e-4, 1e-4])}


def selected_queries(box, shares):
    rows = end_to_end(box, shares)["output0"]
    return {"labels": rows[:, 5], "boxes": rows[:, :4], "scores": rows[:, 4]}


def rf_detr(box, shares):
    return {"dets": detr(box, shares)["pred_boxes"], "labels": table(10, [-9, np.log(4), -9, -1], [-9, -9, -9, -1])}


def yolov9(box, shares):
    return yolov8(box + 9, shares) | {"1876": yolov8(box, shares)["output0"]}


def yolo_nas(box, shares):
    return {"913": table(84, [box], [3, 3, 9, 9]), "904": table(84, [0, 0.8, 0], [1e-4, 0, 0])}


def yolox(box, shares):
    return {"output": table(84, [centred(box), 0.9, 0, 8 / 9, 0], [30, 30, 9, 9, 1e-4, 0.3, 0.1, 0.1])}


def yolov6(box, shares):
    return {"outputs": table(84, [centred(box), 1, 0, 0.8, 0], [30, 30, 9, 9, 1, 1e-4, 0, 0])}


def on_grid(box, rows=84, last=0, as_centres=False):
    """Return a dense head's rows of a box, a score and `last`: the dog, and then weak boxes all over the input."""
    places = np.indices((8, 8)).reshape(2, -1).T * 8.0
    boxes = [box, *np.resize(np.hstack([places - 6, places + 14]), (rows - 1, 4))]
    rest = table(rows, [0.8, 1], [1e-4, last])
    return np.hstack([[centred(box) for box in boxes] if as_centres else boxes, rest])


def deepstream(box, shares, **options):
    return {"output": on_grid(box, **options)}


def deepstream_apart(box, shares, as_centres=True):
    rows = on_grid(box, last=2, as_centres=as_centres)
    return {"boxes": rows[:, :4], "scores": rows[:, 4:5], "classes": rows[:, 5:]}


def picture(size, box):
    """Return a green image with a red rectangle."""
    image = Image.new("RGB", size, (0, 90, 0))
    image.paste((255, 0, 0), box)
    return image
