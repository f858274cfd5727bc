"""Opening the detector that an export is for."""

import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting, whole_number
from boxwise.adapters.onnx.detector import Detector
from boxwise.adapters.opening import is_detector, is_for_ultralytics, open_detector
from boxwise.data.origin import Origin

# Of the graphs that boxwise writes, and of the detectors in them.
OPSET = 18


def open_as_onnx(path: Path, scratch: Path, like: Origin, padding: int | None, reading: dict[str, Any]) -> Detector:
    """Open an export as `detect` would, but for the grey of its `padding`."""
    if padding is not None and whole_number("padding", padding, 0) > 255:
        raise BoxwiseError(f"{setting('padding')} is {padding}. Give a grey from 0 to 255.")
    detector = _opened(path, scratch, like, reading)
    if padding is not None:
        detector.preparation = replace(detector.preparation, grey=int(padding))
    return detector


def _opened(path: Path, scratch: Path, like: Origin, reading: dict[str, Any]) -> Detector:
    """Ultralytics' weights are exported into `scratch` first."""
    if is_detector(path) and path.suffix.lower() not in (".onnx", ".pt", ".pth"):
        advice = f"Export it first (optimum-cli export onnx --model {path} FOLDER), and give FOLDER/model.onnx"
        if is_for_ultralytics(path):
            advice = "Give the .pt weights that it was made from, or their ONNX export"
        raise BoxwiseError(f"{path} is no ONNX file, which an export needs. {advice}.")
    finder = open_detector(path, like=like, **reading)
    if isinstance(finder, Detector):
        return finder
    from ultralytics import YOLO

    # Ultralytics writes beside the weights, where it could replace an export of the user's.
    options = {"imgsz": finder.input_size[::-1], "opset": OPSET, "simplify": bool(find_spec("onnxslim"))}
    try:
        exported = YOLO(shutil.copy(path, scratch)).export(format="onnx", **options)
    except Exception as error:
        raise BoxwiseError(f"Ultralytics cannot export {path} ({error}). Export it to ONNX, and give that.") from error
    return Detector(exported, names=reading["names"])
