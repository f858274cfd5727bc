"""`export` of an Ultralytics model that has a boxwise model attached."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import boxwise
from boxwise._support.errors import BoxwiseError

# What Ultralytics builds into an export with NMS, unless told otherwise.
_USUAL_CONF = 0.25


class WholeExport:
    """Stands in for `yolo.export`, and writes one graph with the model inside."""

    def __init__(self, yolo: Any, model: Any, if_unlike: str) -> None:
        self.yolo, self.model, self.if_unlike = yolo, model, "model" if if_unlike == "model" else "stop"

    def __call__(self, **options: Any) -> str:
        if str(options.get("format")).lower() != "onnx":
            raise BoxwiseError(
                'Only format="onnx" can hold the attached boxwise model; OpenVINO reads that file too. For the '
                "detector alone, export a YOLO that has no model attached."
            )
        conf = options.pop("conf", None)
        if options.get("nms"):
            del options["nms"]
            conf = _USUAL_CONF if conf is None else conf
        # Left in, `max_det` would cut an NMS-free head's raw boxes.
        keeping = {"min_score": conf, "max_boxes": options.pop("max_det", None), "if_unlike": self.if_unlike}
        path = type(self.yolo).export(self.yolo, **options)
        # Moved first, so that a failure leaves no file that lacks the model.
        with tempfile.TemporaryDirectory() as scratch:
            boxwise.export.export(
                self.model, path, detector=shutil.move(path, Path(scratch, Path(path).name)), **keeping
            )
        return path
