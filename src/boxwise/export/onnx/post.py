"""The post-processor: a model's stages in order, and the graph that is just those."""

from dataclasses import replace

import msgspec
import numpy as np
import onnx

from boxwise.export.feeds import labels_by_source
from boxwise.export.onnx.boxes import BoxWires
from boxwise.export.onnx.building import build, placeholder
from boxwise.export.onnx.hand_made import hand_made_gains
from boxwise.export.onnx.keeping import Keeping, finished
from boxwise.export.onnx.labels import answered, labels_of
from boxwise.export.onnx.learned import learned_gains
from boxwise.export.onnx.links import proposed
from boxwise.export.onnx.max_margin import max_margin_gains
from boxwise.export.onnx.sources import settled
from boxwise.export.onnx.wires import FLOAT, INT, Wire, stack
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.learned.weights import Weights

OUTPUTS = ("kept_boxes", "kept_scores", "kept_classes", "kept_index")


def post_process(model: Fitted, found: BoxWires, size: Wire, keeping: Keeping) -> BoxWires:
    """Do what a call of the model does, on boxes in any order."""
    found, depth, scorer = settled(found, model.sources), keeping.depth(model), model.sheltered
    if len(model.settled.scales):
        found = replace(found, scores=model.squash(found.scores))
    if model.links:
        found = proposed(found, size, model.links)
    if isinstance(scorer, Weights):
        ranked = learned_gains(found.sorted(), size, scorer, model.max_boxes, depth)
    elif isinstance(scorer, HandMade):
        ranked = hand_made_gains(found.sorted(), size, scorer, model, depth)
    else:
        ranked = max_margin_gains(found.sorted(), scorer, depth)
    return finished(ranked, model, keeping)


def post_processor(model: Fitted, keeping: Keeping) -> onnx.ModelProto:
    inputs = {
        "boxes": placeholder(FLOAT, "n", 4),
        "scores": placeholder(FLOAT, "n"),
        "classes": placeholder(INT, "n"),
        "size": placeholder(FLOAT, 2),
    }
    if model.sources.names:
        inputs["sources"] = placeholder(INT, "n")
    if model.sources.windows:
        inputs["windows"] = placeholder(FLOAT, "n", 4)
    found = BoxWires.of(*(inputs.get(name) for name in ("boxes", "scores", "classes", "sources", "windows")))
    kept = post_process(model, _labelled(found, model), inputs["size"], keeping)
    count = (kept.rows >= 0).sum().astype(INT)
    columns = stack(kept.box, axis=1), kept.scores, kept.classes, kept.rows
    outputs = {name: (x[:count], ("kept", 4)[: x.ndim]) for name, x in zip(OUTPUTS, columns, strict=True)}
    graph = build(inputs, outputs)
    listed = {"input_classes": model.links.detector.by_number, "classes": model.catalog.by_number}
    listed |= {"sources": dict(enumerate(model.sources.names))}
    onnx.helper.set_model_props(graph, {key: msgspec.json.encode(value).decode() for key, value in listed.items()})
    return graph


def _labelled(found: BoxWires, model: Fitted) -> BoxWires:
    tables, count = labels_by_source(model), len(model.links.detector)
    if len(tables) == 1:
        return replace(found, labels=labels_of(found.classes, tables[0], count))
    known = {key * len(tables) + at: label for at, table in enumerate(tables) for key, label in table.items()}
    found = replace(found, labels=labels_of(found.classes * len(tables) + found.sources, known, count))
    # No one source's ids would do for the answer.
    return replace(found, classes=answered(found, np.array(model.links.detector.numbers)))
