"""Where the image lies in a detector's input, and how large it was, worked out in the graph."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import setting, whole_number
from boxwise.adapters.onnx.detector import Detector
from boxwise.adapters.raw import Size
from boxwise.export.onnx.operators import positions
from boxwise.export.onnx.wires import FLOAT, Wire, floats
from boxwise.ops.geometry import Box
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.learned.weights import Weights


class FrameWires(NamedTuple):
    """As `adapters.raw.Frame`, with a wire or a number for each axis."""

    size: tuple[Any, Any]
    extent: tuple[Any, Any]
    corner: tuple[Any, Any] = (0.0, 0.0)

    def _each_edge(self, box: Box) -> Any:
        scale = self.extent[0] / self.size[0], self.extent[1] / self.size[1]
        return zip(box, self.corner * 2, scale * 2, self.size * 2, strict=True)

    def to_image(self, box: Box) -> Box:
        return tuple(((edge - corner) / scale).clip(0.0, size) for edge, corner, scale, size in self._each_edge(box))

    def to_network(self, box: Box) -> Box:
        return tuple(edge * scale + corner for edge, corner, scale, _ in self._each_edge(box))


def inside_padding(pixels: Wire, padding: np.ndarray, tolerance: float) -> tuple[tuple[Wire, Wire], tuple[Wire, Wire]]:
    """Return the extent and the corner of a (channels, height, width) input, less the borders that are all `padding`.

    An input that is nothing but padding is all image.
    """
    extent, corner = [], []
    for across in (1, 2):
        # A line's means tell it from padding, in one pass over the input.
        strays = abs(pixels.sum(axis=across) / pixels.side(across) - padding[:, None])
        filled = (strays.max(axis=0) > tolerance).astype(FLOAT)
        first, last = ((filled * filled.side() + way * positions(filled)).argmax() for way in (-1, 1))
        extent.append((last + 1 - first).astype(FLOAT))
        corner.append(first.astype(FLOAT))
    return (extent[0], extent[1]), (corner[0], corner[1])


def units_of(detector: Detector) -> Any:
    """A YOLO's boxes stay as its applications expect them. A DETR's come in the image's pixels."""
    if detector.layout == "ultralytics-rt-detr":
        return "shares"
    return "image" if detector.origin.kind == "detr" else "input"


@dataclass(frozen=True)
class Framing:
    """What a whole graph assumes of the image behind its input. The model weighs sizes in the image's own pixels.

    Attributes:
        size_input: the graph is told each image's size, and assumes none.
        usual_size: or else images are like this: in their longer side, or where they are `stretched`, in both.
    """

    size_input: bool
    usual_size: Size
    stretched: bool

    @classmethod
    def of(cls, model: Fitted, detector: Detector, image_size: Size | None, size_input: bool | None) -> "Framing":
        size_input = bool(size_input) or units_of(detector) == "image"
        if image_size is not None and (np.shape(image_size) != (2,) or size_input):
            raise BoxwiseError(
                f"{setting('image_size')} takes a width and a height, for a graph that has no input for the size."
            )
        usual = model.summary.usual_size if image_size is None else image_size
        if usual is None and not size_input and isinstance(model.scorer, Weights):
            warn(
                "The model does not say how large its images were, so the graph takes them to be as large as its "
                f"input. Give their size with {setting('image_size')}."
            )
        width, height = (
            whole_number("image_size", np.ceil(side), 1) for side in (detector.input_size if usual is None else usual)
        )
        return cls(size_input, (width, height), detector.preparation.placing == "stretched")

    @property
    def assumed_side(self) -> int | None:
        return None if self.size_input else max(self.usual_size)

    def assumed(self, extent: tuple[Any, Any]) -> tuple[Any, Any]:
        """Return the size of the image that covers this much of the input."""
        if self.stretched:
            return floats(self.usual_size[0]), floats(self.usual_size[1])
        longer = np.maximum(*extent)
        width, height = (np.maximum(np.rint(side * max(self.usual_size) / longer), 1.0) for side in extent)
        return width, height
