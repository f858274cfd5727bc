"""From a path or a frame to the reader of its format, which is imported when it is needed."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import one_of
from boxwise.data.detections import BoxSet, Detections, Truth
from boxwise.formats.reading import Hints, collector_paused, failures_worded
from boxwise.formats.recognise import READERS, recognise
from boxwise.pairing.joining import join_parts


def is_readable(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | BoxSet) or hasattr(source, "columns")


def read_boxes(source: Any, hints: Hints) -> BoxSet:
    """Read a path or a frame, or a list of those that are on different images."""
    if isinstance(source, BoxSet):
        return source
    if isinstance(source, list | tuple) and source and all(map(is_readable, source)):
        return join_parts([read_boxes(part, hints) for part in source])
    if hasattr(source, "columns"):
        with failures_worded("the table"):
            return import_module("boxwise.formats.frames").from_frame(source, hints)
    if not isinstance(source, str | os.PathLike):
        raise BoxwiseError(
            f"Cannot read boxes from a {type(source).__name__}. Give a path, or a Polars or pandas frame."
        )
    with failures_worded(source), collector_paused():
        kind, path = recognise(Path(source), hints.scored)
        if hints.format is not None:
            texts = [each.name for each in import_module("boxwise.formats.text").FORMATS if callable(each.read)]
            one_of(hints.format_keyword, hints.format, [*READERS, *texts])
            kind = READERS.get(hints.format, "yolo_set" if kind == "yolo_set" else "text")
        if kind == "text":
            return import_module("boxwise.formats.yolo_set").read_texts(path, hints)
        return import_module(f"boxwise.formats.{kind}").read(path, hints)


def as_detections(source: Any, hints: Hints) -> Detections:
    found = read_boxes(source, hints)
    if not isinstance(found, Detections):
        raise BoxwiseError(
            f"{found.source} has no scores, so it looks like truth. Check the order: detections come before truth. "
            "A table needs a score column, and Ultralytics writes scores only with save_conf=True."
        )
    return found


def as_truth(source: Any, hints: Hints) -> Truth:
    truth = read_boxes(source, hints)
    if not isinstance(truth, Truth):
        raise BoxwiseError(
            f"{truth.source} has scores, so it looks like detections. Check the order: detections come before truth. "
            "If it is the truth, remove the scores."
        )
    return truth
