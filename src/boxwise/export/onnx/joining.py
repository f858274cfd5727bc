"""A detector's graph and ours, joined into one model."""

from collections.abc import Collection
from graphlib import TopologicalSorter
from pathlib import Path

import onnx

from boxwise._support.errors import BoxwiseError
from boxwise.export.detectors import OPSET
from boxwise.export.onnx.building import bodies, needs, set_nodes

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
    _put_in_order(detector.graph)
    detector, ours = _at_one_opset(detector, ours)
    graph, weights = detector.graph, {weight.name for weight in detector.graph.initializer}
    inner = {x.name.removeprefix(INNER): x.name for x in (*ours.graph.input, *ours.graph.output) if INNER in x.name}
    _rename(graph, inner)
    # Old exports list their weights as inputs too.
    inputs = {port.name: port for port in graph.input if port.name not in weights}
    outputs = [port for port in ours.graph.output if INNER not in port.name]
    whole = onnx.helper.make_graph(
        [*graph.node, *ours.graph.node],
        graph.name or ours.graph.name,
        [*inputs.values(), *(port for port in ours.graph.input if port.name not in inputs and INNER not in port.name)],
        outputs + [port for port in graph.output if port.name in passed_on],
        [*graph.initializer, *ours.graph.initializer],
        value_info=[port for port in graph.value_info if port.name not in inner],
    )
    _put_in_order(whole)
    graph.CopyFrom(whole)
    detector.ir_version = max(detector.ir_version, ours.ir_version)
    return detector


def _put_in_order(graph: onnx.GraphProto) -> None:
    """Put each node after those that feed it. Converters to half precision leave their casts at the end."""
    makers = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    sources = {at: sorted(makers[name] for name in needs(node) & makers.keys()) for at, node in enumerate(graph.node)}
    set_nodes(graph, [graph.node[at] for at in TopologicalSorter(sources).static_order()])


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
