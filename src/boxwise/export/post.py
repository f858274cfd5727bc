"""The post-processor: a model's stages in order, and the graph that is just those."""

from dataclasses import replace

import numpy as np
import onnx

from boxwise.export.boxes import BoxWires
from boxwise.export.building import build, placeholder
from boxwise.export.hand_made import depth_for, hand_made_gains
from boxwise.export.keeping import Keeping, finished
from boxwise.export.labels import labels_of
from boxwise.export.learned import learned_gains
from boxwise.export.max_margin import max_margin_gains
from boxwise.export.sources import settled
from boxwise.export.wires import FLOAT, INT, Wire
from boxwise.layout.base import LayoutModel
from boxwise.layout.learned.model import Layout
from boxwise.layout.learned.rankers import HandMadeRanker
from boxwise.layout.max_margin.model import MaxMarginLayout

OUTPUTS = ("kept_boxes", "kept_scores", "kept_classes", "kept_index")


def post_process(model: LayoutModel, found: BoxWires, size: Wire, keeping: Keeping) -> BoxWires:
    """Do what a call of the model does, on boxes in any order."""
    found = settled(found, model.sources)
    if isinstance(model, MaxMarginLayout):
        return finished(max_margin_gains(found.sorted(), model._scorer), model, keeping)
    assert isinstance(model, Layout)
    found, ranker = replace(found, scores=model.squash(found.scores)).sorted(), model._ranker
    if isinstance(ranker, HandMadeRanker):
        return finished(hand_made_gains(found, size, ranker, depth_for(model, keeping)), model, keeping)
    return finished(learned_gains(found, size, ranker.weights, model.max_boxes), model, keeping)


def post_processor(model: LayoutModel, keeping: Keeping) -> onnx.ModelProto:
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
    known = dict(model._class_map.known_ids.T.tolist())
    kept = post_process(
        model, replace(found, labels=labels_of(found.classes, known, len(known))), inputs["size"], keeping
    )
    count = (kept.rows >= 0).sum().astype(INT)
    columns = np.stack(kept.box, axis=1), kept.scores, kept.classes, kept.rows
    outputs = {name: (x[:count], ("kept", 4)[: x.ndim]) for name, x in zip(OUTPUTS, columns, strict=True)}
    return build(inputs, outputs)
