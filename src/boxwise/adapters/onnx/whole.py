"""A graph from `boxwise export --detector`, which gives final boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.threads import thread_count
from boxwise.adapters.classes import catalog_of
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.onnx.description import mentions
from boxwise.adapters.onnx.pixels import Preparation
from boxwise.adapters.onnx.session import Session
from boxwise.adapters.raw import Frame, RawBoxes, Size
from boxwise.data.conventions import to_corners
from boxwise.data.origin import Origin

METADATA_KEY = "boxwise_whole_graph"
OUTPUT = "output0"


@dataclass(frozen=True)
class Usage:
    """What a whole graph says of itself, as JSON under `METADATA_KEY`.

    Attributes:
        units: its boxes are corners in the pixels of the "input" or of the "image", or `cx cy w h` in "shares".
    """

    preparation: Preparation
    units: Literal["input", "image", "shares"]
    names: dict[int, str]
    origin: Origin


def is_whole_graph(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0 and mentions(path, METADATA_KEY.encode())


def already_final(path: object) -> BoxwiseError:
    return BoxwiseError(
        f"{path} has a boxwise model inside, so its boxes are final. Run it as it is, or give the detector that it "
        "was made from."
    )


class WholeGraph(BoxFinder):
    """Runs a whole graph as a detector is run. Its boxes are final, not raw."""

    resizable, runs_side_by_side = False, True

    def __init__(self, path: Path, threads: int | None = None) -> None:
        self._session = Session(path, threads or thread_count())
        try:
            self.usage = msgspec.json.decode(self._session.metadata.get(METADATA_KEY, ""), type=Usage)
        except msgspec.DecodeError as error:
            raise BoxwiseError(f"{path}: the entry {METADATA_KEY} is damaged ({error}). Export it again.") from error
        self.names, self.classes = self.usage.names, catalog_of(self.usage.names)
        self.origin = replace(self.usage.origin, head="boxwise")
        self.input_size, self.batch = self.usage.preparation.canvas, self._session.batch

    def run(self, images: Sequence[np.ndarray], size: Size | None = None) -> list[RawBoxes]:
        found = []
        for first in range(0, len(images), self.batch):
            inputs, frames = zip(*map(self.usage.preparation, images[first : first + self.batch]), strict=True)
            outputs = self._session.run(list(inputs), [frame.size for frame in frames])
            found += [self._read(output[OUTPUT], frame) for output, frame in zip(outputs, frames, strict=True)]
        return found

    def _read(self, table: np.ndarray, frame: Frame) -> RawBoxes:
        rows = np.flatnonzero(table[:, 4] > 0)
        units, boxes = self.usage.units, table[rows, :4]
        frame = {"input": frame, "image": Frame(frame.size, frame.size), "shares": Frame(frame.size)}[units]
        boxes = to_corners(boxes, "cxcywh" if units == "shares" else "xyxy")
        return frame.to_image(RawBoxes(boxes, table[rows, 4], table[rows, 5].astype(np.int64), rows))
