"""The layouts of the YOLOs, and of Ultralytics' RT-DETR."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise.adapters import heads
from boxwise.adapters.onnx.description import Description
from boxwise.adapters.onnx.forms.base import OutputLayout, shape_of, unknown_layout
from boxwise.adapters.onnx.pixels import COLOURS, Preparation
from boxwise.adapters.onnx.session import Outputs
from boxwise.adapters.raw import Proposals
from boxwise.data.scales import are_probabilities

NAMES = ("yolov5", "yolov8", "yolox", "yolo-nas", "end-to-end", "ultralytics-rt-detr", "deepstream")

# Shares of the image stay below this. Pixels do not.
_FEWEST_PIXELS = 8
# Up to here, a count of rows that equals a count of grid cells may be chance.
_MOST_QUERIES = 1000
# On a blank image, plain class scores stay below this at most anchors. Scores given an object do not.
_BLANK_SCORE = 0.005
# DeepStream-Yolo's outputs from June 2023 to November 2024. Before and since, it joins them into one.
_DEEPSTREAM_APART, _DEEPSTREAM_JOINED = ("boxes", "scores", "classes"), "output"


def recognise(outputs: Outputs, told: Description, usual: Preparation, asked: str | None) -> OutputLayout:
    """Recognise a YOLO from its outputs for a blank image that fills the canvas."""
    # Old YOLOv5 exports add their feature maps, which have more axes.
    tables = {name: output for name, output in outputs.items() if output.ndim == 2 and output.size}
    known = max(told.names, default=-1) + 1
    wanted = asked or ("ultralytics-rt-detr" if told.is_rt_detr else "end-to-end" if told.end_to_end else None)
    readings = _split_readings(tables, known, usual) or _deepstream_apart(tables, known, usual)
    if not readings and len({table.shape for table in tables.values()}) == 1:
        # YOLOv9 gives the heads that help in training first, and its own scripts take the last.
        port = list(tables)[-1]
        prototypes = [output for output in outputs.values() if output.ndim == 3]
        trailing = told.keypoint_columns or (len(prototypes[0]) if len(prototypes) == 1 else 0)
        readings = _table_readings(tables[port], port, trailing, known, usual)
        readings = readings if wanted else _likeliest(readings, tables[port], told, usual)
    readings = [reading for reading in readings if wanted in (None, reading.name)]
    if not readings:
        raise unknown_layout(outputs, wanted, known)
    if len(names := dict.fromkeys(reading.name for reading in readings)) > 1:
        options = " or ".join(setting("layout", name) for name in names)
        raise BoxwiseError(f"its output, {shape_of(tables[port])}, can be read in several ways. Give {options}.")
    # Ultralytics' exporters, and those copied from them, note the stride.
    return replace(readings[0], colours_guessed=not told.stride)


def _split_readings(tables: Outputs, known: int, usual: Preparation) -> list[OutputLayout]:
    """YOLO-NAS gives corners and class scores apart, under names that differ from export to export."""

    def reading(boxes: str, scores: str) -> OutputLayout:
        classes = tables[scores].shape[1]
        return OutputLayout("yolo-nas", usual, lambda found: Proposals(found[boxes], False, found[scores]), classes)

    return [
        reading(boxes, scores)
        for boxes, scores in permutations(tables, 2)
        if len(tables) == 2
        and tables[boxes].shape == (len(tables[scores]), 4)
        and known in (0, tables[scores].shape[1])
        and _are_corners(tables[boxes])
        and _are_pixels(tables[boxes])
        and are_probabilities(tables[scores])
    ]


def _deepstream_apart(tables: Outputs, known: int, usual: Preparation) -> list[OutputLayout]:
    if tables.keys() != {*_DEEPSTREAM_APART}:
        return []
    boxes, scores, classes = (tables[name] for name in _DEEPSTREAM_APART)
    shaped = boxes.shape[1] == 4 and scores.shape == classes.shape == (len(boxes), 1)
    if not (shaped and _are_pixels(boxes) and are_probabilities(scores) and _are_class_ids(classes, known)):
        return []
    # Each family's boxes are passed on as they are.
    centred = not _are_corners(boxes)

    def read(found: Outputs) -> Proposals:
        return Proposals(found["boxes"], centred, found["scores"][:, 0], found["classes"][:, 0])

    return [OutputLayout("deepstream", usual, read, known)]


def _table_readings(table: np.ndarray, port: str, trailing: int, known: int, usual: Preparation) -> list[OutputLayout]:
    """Return every layout that the table's shape and values allow, the more particular first."""
    readings = []
    preparations = {
        "ultralytics-rt-detr": replace(usual, placing="stretched"),
        "yolox": replace(usual, placing="corner", colours=COLOURS["bgr-255"]),
    }

    def add(name: str, read: Callable[[np.ndarray], Proposals], classes: int) -> None:
        in_shares, proposals = name == "ultralytics-rt-detr", read(table)
        in_pixels = proposals.grid or _are_pixels(proposals.boxes)
        # An export with NMS inside gives only zeros for a blank image.
        if are_probabilities(proposals.boxes) if in_shares else in_pixels or not table.any():
            preparation = preparations.get(name, usual)
            readings.append(OutputLayout(name, preparation, lambda found: read(found[port]), classes, in_shares))

    def consider(name: str, rows: np.ndarray, first_score: int, read: Callable[[np.ndarray, int], Proposals]) -> None:
        classes = rows.shape[1] - first_score - trailing
        if classes > 0 and known in (0, classes) and are_probabilities(rows[:, 4 : first_score + classes]):
            add(name, lambda output: read(output, classes), classes)

    if table.shape[1] == 6 + trailing and are_probabilities(table[:, 4]) and _are_class_ids(table[:, 5], known):
        if corners := _are_corners(table):
            add("end-to-end", heads.labelled, known)
        # Where scores are rounded to 0, a last column of zeros may be scores too.
        if corners or (port == _DEEPSTREAM_JOINED and table[:, 4].all()):
            add("deepstream", lambda output: heads.labelled(output, centred=not corners), known)
        add("ultralytics-rt-detr", lambda output: heads.labelled(output, centred=True), known)
    # Without class names, only the longer axis can be taken for the anchors.
    if known or table.shape[1] >= table.shape[0]:
        consider("yolov8", table.T, 4, lambda output, classes: heads.class_scores(output.T, classes))
    if known or table.shape[0] >= table.shape[1]:
        if (strides := _strides_of(len(table), usual)) and not usual.multiple and _are_offsets(table):
            grid = usual.canvas, strides
            consider(
                "yolox", table, 5, lambda output, classes: heads.with_objectness(output, classes)._replace(grid=grid)
            )
            return readings
        consider("yolov5", table, 5, heads.with_objectness)
        consider("yolox", table, 5, heads.with_objectness)
        consider("yolov8", table, 4, heads.class_scores)
        consider("ultralytics-rt-detr", table, 4, heads.class_scores)
    return readings


def _likeliest(
    readings: list[OutputLayout], table: np.ndarray, told: Description, usual: Preparation
) -> list[OutputLayout]:
    """Settle between readings by the count of rows: YOLOv8 and YOLOX have one for each grid cell, YOLOv5 three."""
    by_row, by_column, by_threes = (_strides_of(count, usual) for count in (*table.shape, len(table) / 3))
    labelled = [reading for reading in readings if reading.name == "deepstream"]
    if labelled and (by_row or by_threes or len(table) > _MOST_QUERIES or not _are_corners(table)):
        # Centred boxes and a last column of ones also fit a YOLOv5 of one class.
        doubtful = by_threes and np.all(table[:, 5] == 1) and not _are_corners(table)
        return labelled + [reading for reading in readings if doubtful and reading.name == "yolov5"]
    if by_row or by_column or by_threes:
        dense = [reading for reading in readings if reading.name in ("yolov5", "yolov8", "yolox")]
        readings = dense if dense or len(table) > _MOST_QUERIES else readings
    # Corners as shares of the image would pass for RT-DETR's centres and sides.
    if _are_corners(table):
        readings = [reading for reading in readings if not reading.in_shares]
    if any(reading.name == "end-to-end" for reading in readings):
        return readings[:1]
    # YOLOv6 has YOLOX's rows with an objectness of 1 throughout, and is fed as YOLOv5 is.
    is_yolov6 = table.shape[1] > 4 and bool(np.all(table[:, 4] == 1))
    own, other = ("yolox", "yolov5") if by_row and not (is_yolov6 or told.stride) else ("yolov5", "yolox")
    readings = [reading for reading in readings if reading.name != other]
    with_objectness = [reading for reading in readings if reading.name == own]
    if with_objectness and (not (by_row or by_column) or is_yolov6 or np.median(table[:, 5:].max(1)) > _BLANK_SCORE):
        return with_objectness
    return readings


def _strides_of(rows: float, usual: Preparation) -> tuple[int, ...] | None:
    return next((strides for strides in heads.STRIDE_SETS if heads.cell_count(usual.canvas, strides) == rows), None)


def _are_pixels(boxes: np.ndarray) -> bool:
    return bool(np.abs(boxes).max() >= _FEWEST_PIXELS)


def _are_offsets(table: np.ndarray) -> bool:
    """Say whether the boxes are YOLOX's undecoded ones: small, yet not shares of the image, which stay near 0 to 1."""
    boxes = table[:, :4]
    return bool(np.median(np.abs(boxes)) < _FEWEST_PIXELS / 2 and np.mean((boxes < 0) | (boxes > 1.1)) > 0.05)


def _are_corners(table: np.ndarray) -> bool:
    return table.shape[1] >= 4 and bool(np.mean(table[:, 2:4] >= table[:, :2]) > 0.9)


def _are_class_ids(values: np.ndarray, known: int) -> bool:
    return bool(np.all((values == np.floor(values)) & (values >= 0) & (values < (known or np.inf))))
