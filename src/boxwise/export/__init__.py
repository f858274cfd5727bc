"""A model as a C library or an ONNX graph, alone or for its detector."""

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
from boxwise.adapters.onnx.description import mentions
from boxwise.adapters.onnx.detector import Detector
from boxwise.adapters.raw import Size
from boxwise.export.detectors import open_as_onnx
from boxwise.export.targets import SUFFIXES, target_for
from boxwise.runtime.file import NO_JOINT_EXPORT, fitted_of, open_model
from boxwise.runtime.fitted import Fitted

if TYPE_CHECKING:
    import onnx

    from boxwise.export.native import Library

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
        lacks_video: the model has a learned video stage, and the graph has the per-frame model only.
    """

    inputs: dict[str, tuple[int | str, ...]]
    outputs: dict[str, tuple[int | str, ...]]
    checked: int
    agreeing: int
    assumed_side: int | None = None
    lacks_video: bool = False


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
    target: str | None = None,
    name: str | None = None,
    lookahead: int = 0,
    image_size: Size | None = None,
    size_input: bool = False,
    padding: int | None = None,
    if_unlike: str = "stop",
    names: ClassNames | None = None,
    size: Size | int | None = None,
    layout: str | None = None,
    pixels: str | None = None,
) -> "Exported | Library":
    """Write a model, or the one at a path, as the suffix says. Nothing is written unless the export agrees with it.

    `.onnx` is a graph. `.so`, `.dylib`, `.dll`, `.a`, `.o` and `.wasm` are a C library, with a header beside it.
    The four options of a call are built in. The keywords from `image_size` on need a `detector`; `names`, `size`,
    `layout` and `pixels` say how to read it, as for `detect`.

    Args:
        detector: an ONNX export or Ultralytics' weights. A graph then holds it, and a library reads its outputs.
        check: what to compare on, beside made-up input: images with a `detector`, or else detections or their file.
        target: the machine that a library is for, such as "aarch64-linux". By default it is this kind.
        name: the prefix of a library's names, in place of "boxwise".
        lookahead: how many frames a library's video functions look ahead. A graph has the per-frame model only.
        image_size: the (width, height) that a graph's images will have, where that is not as in the fitted ones.
        size_input: give the graph a second input, for each image's size. A DETR's graph always has it.
        padding: the grey, from 0 to 255, that your application pads a graph's images with, if it is not 114.
        if_unlike: "model" joins the model to a detector that is unlike the one it was fitted on.
    """
    given = [source for source in (model, detector, check) if isinstance(source, str | os.PathLike)]
    refuse_overwrite(path, *given)
    path, is_graph = Path(path), Path(path).suffix.lower() == ".onnx"
    if not is_graph and path.suffix.lower() not in SUFFIXES:
        raise BoxwiseError(f"{path} is no name for an export. End it in .onnx, or for C in {', '.join(SUFFIXES)}.")
    framing = {"image_size": image_size, "size_input": size_input or None, "padding": padding}
    reading = {"names": names, "size": size, "layout": layout, "pixels": pixels}
    if is_graph:
        _refuse_idle({"target": target, "name": name}, "is for a C library, and not for an ONNX graph. Leave it out")
        _refuse_idle({"lookahead": lookahead or None}, "is for a C library: an ONNX graph has the per-frame model only")
    else:
        _refuse_idle(framing, "is for an ONNX graph. A library is told each image's size: leave it out")
    if detector is None:
        _refuse_idle(framing | reading, f"is for an export with its detector. Add {setting('detector')}")
    model = _exportable(model)
    options = {
        "min_score": min_score,
        "max_boxes": max_boxes,
        "operating_point": operating_point,
        "per_class": per_class,
    }
    machine = None if is_graph else target_for(path, target)
    # Windows cannot remove a library that has been loaded.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, progress("Exporting", None):
        opened = (
            None
            if detector is None
            else open_as_onnx(Path(detector), Path(scratch), model.fingerprint.origin, padding, reading)
        )
        if machine is None:
            return _write_graph(model, path, options, opened, image_size, size_input, if_unlike, check)
        from boxwise.export.native import write_library

        prefix = "boxwise" if name is None else name
        return write_library(model, path, Path(scratch), machine, prefix, options, lookahead, opened, if_unlike, check)


def _refuse_idle(options: dict[str, Any], why: str) -> None:
    if idle := next((key for key, value in options.items() if value is not None), ""):
        spelled = either(idle, {"names": "class_names", "size": "input_size"}.get(idle, idle))
        raise BoxwiseError(f"{setting(spelled)} {why}.")


def _write_graph(
    model: Fitted,
    path: Path,
    options: dict[str, Any],
    detector: "Detector | None",
    image_size: Size | None,
    size_input: bool,
    if_unlike: str,
    check: Any,
) -> Exported:
    if path.is_file() and path.stat().st_size and not mentions(path, rb"boxwise/"):
        raise BoxwiseError(f"{path} was not exported by boxwise, and would be lost. Choose another name.")
    for module in ("onnxruntime", "onnx", "spox"):
        import_extra(module, "export")
    from boxwise.export.onnx import checking
    from boxwise.export.onnx.frames import Framing
    from boxwise.export.onnx.keeping import Keeping
    from boxwise.export.onnx.post import post_processor
    from boxwise.export.onnx.whole import WholeBuilder

    if detector and options["max_boxes"] is None:
        options = options | {"max_boxes": max(_USUAL_ROWS, model.max_boxes)}
    keeping = Keeping.of(model, **options)
    builder = detector and WholeBuilder(
        detector, model, keeping, Framing.of(model, detector, image_size, size_input), if_unlike
    )
    graph = post_processor(model, keeping)
    agreed = checking.check_post_processor(graph, model, keeping, None if builder else check)
    if builder:
        graph = builder.model()
    with staged(path) as draft:
        draft.write_bytes(_serialised(graph))
        if builder:
            agreed += checking.check_whole(draft, builder, check)
    inputs, outputs = _shapes(graph.graph.input), _shapes(graph.graph.output)
    assumed_side = builder.framing.assumed_side if builder else None
    return Exported(inputs, outputs, agreed.boxes, agreed.agreeing, assumed_side, bool(model.tracking.outlooks))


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
