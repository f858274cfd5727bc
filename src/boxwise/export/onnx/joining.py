"""A detector's graph and ours, joined into one model."""

from collections.abc import Collection
from pathlib import Path

import onnx

from boxwise._support.errors import BoxwiseError
from boxwise.export.detectors import OPSET
from boxwise.export.onnx.building import bodies

# What a detector's port is called once it is inside the whole graph.
INNER = "boxwise/detector/"
_STANDARD = ("", "ai.onnx")


def read_model(path: Path) -> onnx.ModelProto:
    """Read a detector, with any weights that lie beside it."""
    try:
        return onnx.load(path, format="protobuf")
    except Exception as error:
        # Protobuf's and ONNX's exceptions share no base class.
        raise BoxwiseError(f"Cannot read {path} as ONNX ({error}). Export the detector again.") from error


def joined(detector: onnx.ModelProto, ours: onnx.ModelProto, passed_on: Collection[str]) -> onnx.ModelProto:
    """Join at our ports under `INNER`: inputs that the detector's outputs feed, and outputs that feed its inputs.

    We share its other inputs, and may add some. Its outputs `passed_on` follow ours.
    """
    detector, ours = _at_one_opset(detector, ours)
    graph, weights = detector.graph, {weight.name for weight in detector.graph.initializer}
    inner = {x.name.removeprefix(INNER): x.name for x in (*ours.graph.input, *ours.graph.output) if INNER in x.name}
    _rename(graph, inner)
    # Old exports list their weights as inputs too.
    inputs = {port.name: port for port in graph.input if port.name not in weights}
    outputs = [port for port in ours.graph.output if INNER not in port.name]
    needed = {port.name for port in ours.graph.output if INNER in port.name}
    before: list[onnx.NodeProto] = []
    after: list[onnx.NodeProto] = []
    for node in reversed(ours.graph.node):
        if needed & {*node.output}:
            needed.update(node.input)
        (before if needed & {*node.output} else after).append(node)
    whole = onnx.helper.make_graph(
        [*before[::-1], *graph.node, *after[::-1]],
        graph.name or ours.graph.name,
        [*inputs.values(), *(port for port in ours.graph.input if port.name not in inputs and INNER not in port.name)],
        outputs + [port for port in graph.output if port.name in passed_on],
        [*graph.initializer, *ours.graph.initializer],
        value_info=[port for port in graph.value_info if port.name not in inner],
    )
    graph.CopyFrom(whole)
    detector.ir_version = max(detector.ir_version, ours.ir_version)
    return detector


def opset_of(model: onnx.ModelProto) -> int:
    return max(opset.version for opset in model.opset_import if opset.domain in _STANDARD)


def _at_one_opset(detector: onnx.ModelProto, ours: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    if (opset := opset_of(detector)) == OPSET:
        return detector, ours
    try:
        converted = onnx.version_converter.convert_version(detector, OPSET)
        # The converter passes some later operators through as they are, and drops functions.
        onnx.checker.check_model(converted)
        return converted, ours
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.checker.ValidationError) as error:
        if opset > OPSET:
            return detector, onnx.version_converter.convert_version(ours, opset)
        raise BoxwiseError(
            f"The detector cannot be brought from opset {opset} to {OPSET} ({error}). Export it with opset {OPSET}."
        ) from error


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for weight in graph.initializer:
        weight.name = names.get(weight.name, weight.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for body in bodies(node):
            _rename(body, names)
