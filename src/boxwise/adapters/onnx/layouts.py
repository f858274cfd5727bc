"""Telling an export's output layout from its names, shapes and values. A layout that is in doubt is refused."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.adapters import heads
from boxwise.adapters.onnx.description import Description
from boxwise.adapters.onnx.pixels import DetrInput, YoloInput
from boxwise.adapters.onnx.session import Outputs
from boxwise.adapters.raw import Frame, RawBoxes, Size, from_class_scores, from_labelled

YOLO_LAYOUTS = ("yolov5", "yolov8", "end-to-end", "ultralytics-rt-detr")
DETR_LAYOUTS = ("detr", "deformable-detr", "rt-detr")

_SOFTMAX_TYPES = ("detr", "table-transformer", "yolos")
_UNNORMALISED_TYPES = ("rt_detr", "rt_detr_v2", "d_fine")
# The names of the box and logit outputs in transformers, in DETR's own code, and in RF-DETR.
_QUERY_OUTPUTS = (("pred_boxes", "logits"), ("pred_boxes", "pred_logits"), ("dets", "labels"))
_STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
# Shares of the image and YOLOX's undecoded offsets stay below this. Pixels do not.
_FEWEST_PIXELS = 8
# Up to here, a count of rows that equals a count of grid cells may be chance.
_MOST_QUERIES = 1000
_RT_DETR_INPUT = DetrInput((640, 640), mean=(0, 0, 0), std=(1, 1, 1))


@dataclass(frozen=True)
class OutputLayout:
    """How to feed a network and read it.

    Attributes:
        classes: how many classes it scores, or 0 where the outputs do not show that.
        in_shares: its boxes are shares of the image, not pixels of the input.
    """

    name: str
    prepare: Callable[[np.ndarray], tuple[np.ndarray, Frame]]
    decode: Callable[[Outputs], RawBoxes]
    classes: int
    in_shares: bool = False


def is_detr(output_names: list[str]) -> bool:
    return any({*names} <= {*output_names} for names in (*_QUERY_OUTPUTS, ("labels", "boxes", "scores")))


def detr_layout(outputs: Outputs, told: Description, size: Size | None, asked: str | None) -> OutputLayout:
    """Recognise a DETR from its outputs for a blank image. `size` overrides the description's."""
    ports = next((names for names in _QUERY_OUTPUTS if {*names} <= {*outputs}), None)
    if ports is None:
        return _selected_queries(outputs, told, size)
    boxes, logits = (outputs[name] for name in ports)
    if logits.ndim != 2 or not logits.size or boxes.shape != (len(logits), 4):
        raise _unknown(outputs)
    name = asked or _detr_kind(logits, told, ports[0] == "dets")
    if name not in DETR_LAYOUTS:
        raise BoxwiseError(f"its outputs are a DETR's. Give --layout one of {', '.join(DETR_LAYOUTS)}.")
    decode = heads.softmax_queries if name == "detr" else heads.sigmoid_queries
    usual = _RT_DETR_INPUT if name == "rt-detr" else DetrInput(None)
    prepare = told.preparation or usual
    return OutputLayout(
        name,
        replace(prepare, canvas=size or prepare.canvas),
        lambda found: decode(found[ports[0]], found[ports[1]]),
        logits.shape[1] - (name == "detr"),
        in_shares=True,
    )


def _detr_kind(logits: np.ndarray, told: Description, is_rf_detr: bool) -> str:
    if told.model_type:
        softmax = told.model_type in _SOFTMAX_TYPES
    elif is_rf_detr:
        return "deformable-detr"
    elif told.names:
        softmax = logits.shape[1] == max(told.names) + 2
    else:
        # Shown nothing, a softmax model is sure of "no object", and a sigmoid model has only negative logits.
        softmax = bool(np.median(logits.max(axis=1)) > 0)
    if softmax:
        return "detr"
    if not (told.model_type or told.preparation):
        raise BoxwiseError(
            "it does not say whether its pixels are normalised. Put its config.json and preprocessor_config.json "
            "beside it, or run boxwise detect with --layout rt-detr (plain pixels) "
            "or --layout deformable-detr (ImageNet's mean and spread)."
        )
    return "rt-detr" if told.model_type in _UNNORMALISED_TYPES else "deformable-detr"


def _selected_queries(outputs: Outputs, told: Description, size: Size | None) -> OutputLayout:
    """The export of RT-DETR's and D-FINE's own code, which picks the best queries in the graph."""
    scores = outputs["scores"]
    if scores.ndim != 1 or outputs["labels"].shape != scores.shape or outputs["boxes"].shape != (len(scores), 4):
        raise _unknown(outputs)
    return OutputLayout(
        "rt-detr",
        replace(_RT_DETR_INPUT, canvas=size or _RT_DETR_INPUT.canvas),
        lambda found: from_labelled(found["boxes"], found["scores"], found["labels"]),
        max(told.names, default=-1) + 1,
    )


def yolo_layout(outputs: Outputs, told: Description, prepare: YoloInput, asked: str | None) -> OutputLayout:
    """Recognise a YOLO from its outputs for a blank image that fills the canvas."""
    # Old YOLOv5 exports add their feature maps, which have more axes.
    tables = [name for name, output in outputs.items() if output.ndim == 2 and output.size]
    if len(tables) != 1:
        raise _unknown(outputs)
    port, table = tables[0], outputs[tables[0]]
    prototypes = [output for output in outputs.values() if output.ndim == 3]
    trailing = told.keypoint_columns or (len(prototypes[0]) if len(prototypes) == 1 else 0)
    known = max(told.names, default=-1) + 1
    readings = _yolo_readings(table, port, trailing, known, prepare)
    if wanted := asked or ("ultralytics-rt-detr" if told.is_rt_detr else "end-to-end" if told.end_to_end else None):
        readings = [reading for reading in readings if reading.name == wanted]
    else:
        readings = _likeliest(readings, table, prepare.canvas)
    if not readings:
        raise _unknown(outputs, wanted, known)
    if len({reading.name for reading in readings}) > 1:
        options = " or ".join(f"--layout {name}" for name in dict.fromkeys(reading.name for reading in readings))
        raise BoxwiseError(
            f"its output, {_shape(table)}, can be read in several ways. Run boxwise detect with {options}."
        )
    return readings[0]


def _yolo_readings(table: np.ndarray, port: str, trailing: int, known: int, prepare: YoloInput) -> list[OutputLayout]:
    """Return every layout that the table's shape and values allow, the more particular first."""
    readings = []

    def consider(name: str, rows: np.ndarray, first_score: int, decode: Callable[[np.ndarray, int], RawBoxes]) -> None:
        classes = rows.shape[1] - first_score - trailing
        if classes > 0 and known in (0, classes) and _are_probabilities(rows[:, 4 : first_score + classes]):
            add(name, rows, lambda output: decode(output, classes), classes)

    def add(name: str, rows: np.ndarray, decode: Callable[[np.ndarray], RawBoxes], classes: int) -> None:
        in_shares, reach = name == "ultralytics-rt-detr", np.abs(rows[:, :4]).max()
        # An export with NMS inside gives only zeros for a blank image.
        if _are_probabilities(rows[:, :4]) if in_shares else reach >= _FEWEST_PIXELS or not rows.any():
            feed = replace(prepare, stretch=in_shares)
            readings.append(OutputLayout(name, feed, lambda found: decode(found[port]), classes, in_shares))

    if table.shape[1] == 6 + trailing and _are_probabilities(table[:, 4]) and _are_class_ids(table[:, 5], known):
        if _are_corners(table):
            add("end-to-end", table, heads.end_to_end, known)
        add("ultralytics-rt-detr", table, heads.centred_end_to_end, known)
    # Without class names, only the longer axis can be taken for the anchors.
    if known or table.shape[1] >= table.shape[0]:
        consider("yolov8", table.T, 4, heads.yolov8)
    if known or table.shape[0] >= table.shape[1]:
        consider("yolov5", table, 5, heads.yolov5)
        consider("yolov8", table, 4, lambda output, classes: heads.yolov8(output.T, classes))
        consider("ultralytics-rt-detr", table, 4, lambda output, _: from_class_scores(output[:, :4], output[:, 4:]))
    return readings


def _likeliest(readings: list[OutputLayout], table: np.ndarray, canvas: Size) -> list[OutputLayout]:
    """Settle between readings by the count of rows: YOLOv8 has one for each grid cell, YOLOv5 three."""
    cells = {sum(math.ceil(canvas[0] / s) * math.ceil(canvas[1] / s) for s in strides) for strides in _STRIDE_SETS}
    if len(table) in cells or len(table) / 3 in cells or table.shape[1] in cells:
        dense = [reading for reading in readings if reading.name in ("yolov5", "yolov8")]
        readings = dense if dense or len(table) > _MOST_QUERIES else readings
    # Corners as shares of the image would pass for RT-DETR's centres and sides.
    if _are_corners(table):
        readings = [reading for reading in readings if not reading.in_shares]
    names = {reading.name for reading in readings}
    if "end-to-end" in names:
        return readings[:1]
    if "yolov5" in names and len(table) not in cells and table.shape[1] not in cells:
        return [reading for reading in readings if reading.name == "yolov5"]
    return readings


def _are_probabilities(values: np.ndarray) -> bool:
    return bool(np.all((values >= -0.001) & (values <= 1.001)))


def _are_corners(table: np.ndarray) -> bool:
    return table.shape[1] > 4 and bool(np.mean(table[:, 2:4] >= table[:, :2]) > 0.9)


def _are_class_ids(values: np.ndarray, known: int) -> bool:
    return bool(np.all((values == np.floor(values)) & (values >= 0) & (values < (known or np.inf))))


def _shape(output: np.ndarray) -> str:
    return " × ".join(map(str, output.shape))


def _unknown(outputs: Outputs, wanted: str | None = None, classes: int = 0) -> BoxwiseError:
    listed = ", ".join(f"{name} ({_shape(output)})" for name, output in outputs.items())
    return BoxwiseError(
        f"its outputs, {listed}, do not fit {f'the layout {wanted}' if wanted else 'any known layout'}"
        f"{f' with {classes} classes' if classes else ''}. Export it so that it gives decoded boxes in pixels, "
        "and probabilities, without NMS; or run it yourself and save its boxes as a table."
    )
