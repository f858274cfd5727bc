"""From wires to an ONNX model that is small, and quick to load and run."""

from collections.abc import Iterator, Mapping
from itertools import count

import numpy as np
import onnx
import spox

from boxwise.export.onnx.wires import GraphArray, Wire

# The version that came with `OPSET`. Later ones would shut out older runtimes for nothing.
IR_VERSION = 8

Sides = tuple[int | str | None, ...]


def placeholder(dtype: np.dtype, *sides: int | str | None) -> Wire:
    return GraphArray(spox.argument(spox.Tensor(dtype, sides)))


def build(inputs: Mapping[str, Wire], outputs: Mapping[str, tuple[Wire, Sides]]) -> onnx.ModelProto:
    """Return the model that computes `outputs`, each of which comes with the shape to declare for it."""
    model = spox.build(
        {name: value.var for name, value in inputs.items()}, {name: value.var for name, (value, _) in outputs.items()}
    )
    graph = model.graph
    for port, (value, sides) in zip(graph.output, outputs.values(), strict=True):
        port.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), sides))
    _hoist(graph)
    _copy_overwritten(graph)
    _rename(graph, {name: name for name in (*inputs, *outputs)} | _share_constants(graph), count())
    model.ir_version, model.producer_name, graph.name = IR_VERSION, "boxwise", "boxwise"
    return model


def bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def needs(node: onnx.NodeProto) -> set[str]:
    """Return the names of a node's inputs, and of what its loops and branches take from around them."""
    names = {*node.input}
    for body in bodies(node):
        own = {port.name for port in body.input} | {name for inner in body.node for name in inner.output}
        names |= set().union(*map(needs, body.node)) - own
    return names


def _hoist(graph: onnx.GraphProto) -> None:
    """Move what is the same in every turn out of each loop. Spox puts a node in the innermost scope that uses it."""
    ordered = []
    for node in graph.node:
        for body in bodies(node):
            _hoist(body)
            if node.op_type != "Loop":
                continue
            varying, results, staying = {port.name for port in body.input}, {port.name for port in body.output}, []
            for inner in body.node:
                if needs(inner) & varying or results & {*inner.output}:
                    varying.update(inner.output)
                    staying.append(inner)
                else:
                    ordered.append(inner)
            set_nodes(body, staying)
        ordered.append(node)
    set_nodes(graph, ordered)


def _copy_overwritten(graph: onnx.GraphProto, in_loop: bool = False) -> None:
    """Give a node its own copy of an input that some runtime would overwrite.

    OpenCV runs a loop in the memory of its inputs. OpenVINO scatters in place, and a loop's next turn sees it.
    """
    own, nodes = {port.name for port in graph.input} | {name for node in graph.node for name in node.output}, []
    for node in graph.node:
        for body in bodies(node):
            _copy_overwritten(body, in_loop or node.op_type == "Loop")
        spoils = in_loop and node.op_type == "ScatterElements" and node.input[0] not in own
        for at in range(len(node.input) if node.op_type == "Loop" else spoils):
            # An Identity would be optimised away. A loop's second input is its condition.
            nodes.append(
                onnx.helper.make_node("And" if at == 1 else "Max", [node.input[at]] * 2, [f"{node.output[0]}_copy{at}"])
            )
            node.input[at] = nodes[-1].output[0]
        nodes.append(node)
    set_nodes(graph, nodes)


def set_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    copies = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def _share_constants(graph: onnx.GraphProto) -> dict[str, str]:
    """Turn constants into one initializer for each distinct value. Return their new names."""
    names: dict[bytes, str] = {}
    renamed = {}
    for node in graph.node:
        if node.op_type == "Constant":
            array = onnx.numpy_helper.to_array(node.attribute[0].t)
            if (key := onnx.numpy_helper.from_array(array).SerializeToString()) not in names:
                names[key] = f"boxwise/c{len(names)}"
                graph.initializer.append(onnx.numpy_helper.from_array(array, names[key]))
            renamed[node.output[0]] = names[key]
    set_nodes(graph, [node for node in graph.node if node.op_type != "Constant"])
    return renamed


def _rename(graph: onnx.GraphProto, names: dict[str, str], numbers: Iterator[int]) -> None:
    """Give all else a short name that no detector's graph holds."""

    def named(old: str) -> str:
        if old and old not in names:
            names[old] = f"boxwise/{next(numbers)}"
        return old and names[old]

    for port in (*graph.input, *graph.output):
        port.name = named(port.name)
    for node in graph.node:
        node.input[:], node.output[:] = list(map(named, node.input)), list(map(named, node.output))
        node.name = f"boxwise/{node.op_type}_{next(numbers)}"
        for body in bodies(node):
            _rename(body, names, numbers)
