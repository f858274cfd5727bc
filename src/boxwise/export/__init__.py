"""A model as an ONNX graph, alone or joined to its detector."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxwise._support.errors import BoxwiseError, import_extra
from boxwise._support.files import AnyPath, refuse_overwrite, staged
from boxwise._support.progress import progress
from boxwise._support.settings import either, setting
from boxwise.adapters.classes import ClassNames
from boxwise.adapters.raw import Size
from boxwise.runtime.file import NO_JOINT_EXPORT, fitted_of, open_model
from boxwise.runtime.fitted import Fitted

if TYPE_CHECKING:
    import onnx

# What Ultralytics' exports hold, and so what applications make room for.
_USUAL_ROWS = 300


@dataclass(frozen=True)
class Exported:
    """What was written.

    Attributes:
        inputs, outputs: each one's shape, by name. A free side has a name in place of a number.
        checked: how many of the model's and the graph's boxes were compared.
        agreeing: how many of those had a like one on the other side.
        assumed_side: the longer side that a whole graph takes images to have, if it must assume one.
    """

    inputs: dict[str, tuple[int | str, ...]]
    outputs: dict[str, tuple[int | str, ...]]
    checked: int
    agreeing: int
    assumed_side: int | None = None


def export(
    model: Any,
    path: AnyPath,
    *,
    detector: AnyPath | None = None,
    min_score: float | None = None,
    max_boxes: int | None = None,
    operating_point: str | None = None,
    per_class: bool = False,
    check: Any = None,
    image_size: Size | None = None,
    size_input: bool = False,
    padding: int | None = None,
    if_unlike: str = "stop",
    names: ClassNames | None = None,
    size: Size | int | None = None,
    layout: str | None = None,
    pixels: str | None = None,
) -> Exported:
    """Write a model, or the one at a path, as an ONNX graph. Nothing is written unless the graph agrees with it.

    The four options of a call are built in. The keywords from `image_size` on need a `detector`; `names`, `size`,
    `layout` and `pixels` say how to read it, as for `detect`.

    Args:
        detector: an ONNX export or Ultralytics' weights, to make one graph from pixels to final boxes.
        check: what to compare on, beside made-up input: images with a `detector`, or else detections or their file.
        image_size: the (width, height) that images will have, where that is not as in the fitted ones.
        size_input: give the graph a second input, for each image's size. A DETR's graph always has it.
        padding: the grey, from 0 to 255, that your application pads images with, if it is not 114.
        if_unlike: "model" joins the model to a detector that is unlike the one it was fitted on.
    """
    given = [source for source in (model, detector, check) if isinstance(source, str | os.PathLike)]
    refuse_overwrite(path, *given)
    _check_name(Path(path))
    model = _exportable(model)
    for module in ("onnxruntime", "onnx", "spox"):
        import_extra(module, "export")
    from boxwise.export.onnx import checking
    from boxwise.export.onnx.detectors import open_as_onnx
    from boxwise.export.onnx.frames import Framing
    from boxwise.export.onnx.keeping import Keeping
    from boxwise.export.onnx.post import post_processor
    from boxwise.export.onnx.whole import WholeBuilder

    framing = {"image_size": image_size, "size_input": size_input or None, "padding": padding}
    reading = {"names": names, "size": size, "layout": layout, "pixels": pixels}
    if detector is None and (
        idle := next((key for key, value in (framing | reading).items() if value is not None), "")
    ):
        idle = either(idle, {"names": "class_names", "size": "input_size"}.get(idle, idle))
        raise BoxwiseError(f"{setting(idle)} is for a graph with its detector. Add {setting('detector')}.")
    if detector is not None and max_boxes is None:
        max_boxes = max(_USUAL_ROWS, model.max_boxes)
    options = {"min_score": min_score, "max_boxes": max_boxes, "operating_point": operating_point}
    keeping = Keeping.of(model, per_class=per_class, **options)

    with tempfile.TemporaryDirectory() as scratch, progress("Exporting", None):
        builder = None
        if detector is not None:
            opened = open_as_onnx(Path(detector), Path(scratch), model.fingerprint.origin, padding, reading)
            builder = WholeBuilder(opened, model, keeping, Framing.of(model, opened, image_size, size_input), if_unlike)
        graph = post_processor(model, keeping)
        agreed = checking.check_post_processor(graph, model, keeping, None if builder else check)
        if builder:
            graph = builder.model()
        with staged(path) as draft:
            draft.write_bytes(_serialised(graph))
            if builder:
                agreed += checking.check_whole(draft, builder, check)
    inputs, outputs = _shapes(graph.graph.input), _shapes(graph.graph.output)
    return Exported(inputs, outputs, agreed.boxes, agreed.agreeing, builder.framing.assumed_side if builder else None)


def _check_name(path: Path) -> None:
    from boxwise.adapters.onnx.description import mentions

    if path.suffix.lower() != ".onnx":
        raise BoxwiseError(f"{path} is no name for an ONNX graph. Give one that ends in .onnx.")
    if path.is_file() and path.stat().st_size and not mentions(path, rb"boxwise/"):
        raise BoxwiseError(f"{path} was not exported by boxwise, and would be lost. Choose another name.")


def _exportable(model: Any) -> Fitted:
    is_path = isinstance(model, str | os.PathLike)
    if (open_model(model, None, lambda file: file.kind) if is_path else getattr(model, "kind", None)) == "joint":
        raise BoxwiseError(NO_JOINT_EXPORT)
    return fitted_of(model)


def _serialised(graph: "onnx.ModelProto") -> bytes:
    try:
        return graph.SerializeToString()
    except Exception as error:
        # Protobuf's exception depends on how it was built.
        raise BoxwiseError(
            f"The graph is past the 2 GB that one ONNX file holds ({error}). Export the model without its detector."
        ) from error


def _shapes(ports: Any) -> dict[str, tuple[int | str, ...]]:
    return {
        port.name: tuple(side.dim_value or side.dim_param or "any" for side in port.type.tensor_type.shape.dim)
        for port in ports
    }
