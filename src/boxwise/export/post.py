"""The post-processor: a model's stages in order, and the graph that is just those."""

from dataclasses import replace

import msgspec
import onnx

from boxwise.data.detections import Catalog
from boxwise.data.scales import Squash, without_overshoot
from boxwise.export.boxes import BoxWires
from boxwise.export.building import build, placeholder
from boxwise.export.hand_made import hand_made_gains
from boxwise.export.keeping import Keeping, finished
from boxwise.export.labels import answered, ids_of, labels_by_source, labels_of
from boxwise.export.learned import learned_gains
from boxwise.export.links import proposed
from boxwise.export.max_margin import max_margin_gains
from boxwise.export.sources import settled
from boxwise.export.wires import FLOAT, INT, Wire, stack
from boxwise.layout.base import LayoutModel
from boxwise.layout.learned.model import Layout
from boxwise.layout.learned.rankers import HandMadeRanker
from boxwise.layout.learned.weights import Weights
from boxwise.layout.max_margin.model import MaxMarginLayout

OUTPUTS = ("kept_boxes", "kept_scores", "kept_classes", "kept_index")


def post_process(model: LayoutModel, found: BoxWires, size: Wire, keeping: Keeping) -> BoxWires:
    """Do what a call of the model does, on boxes in any order."""
    found, squash, depth = settled(found, model.sources), model.squash, keeping.depth(model)
    if model.links:
        found, squash = proposed(replace(found, scores=model.links.squash(found.scores)), size, model.links), Squash()
    if isinstance(model, MaxMarginLayout):
        found = found if squash.slope else replace(found, scores=without_overshoot(found.scores))
        return finished(max_margin_gains(found.sorted(), model._scorer, depth), model, keeping)
    assert isinstance(model, Layout)
    found, ranker = replace(found, scores=squash(found.scores)).sorted(), model._ranker
    if isinstance(ranker, HandMadeRanker):
        return finished(hand_made_gains(found, size, ranker, depth), model, keeping)
    assert isinstance(model.chosen, Weights)
    weights = model.chosen._replace(table=model._search_table)
    return finished(learned_gains(found, size, weights, model.max_boxes, depth), model, keeping)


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
    kept = post_process(model, _labelled(found, model), inputs["size"], keeping)
    count = (kept.rows >= 0).sum().astype(INT)
    columns = stack(kept.box, axis=1), kept.scores, kept.classes, kept.rows
    outputs = {name: (x[:count], ("kept", 4)[: x.ndim]) for name, x in zip(OUTPUTS, columns, strict=True)}
    graph = build(inputs, outputs)
    listed = {"input_classes": _by_id(model.detector_classes), "classes": _by_id(model.catalog)}
    listed |= {"sources": dict(enumerate(model.sources.names))}
    onnx.helper.set_model_props(graph, {key: msgspec.json.encode(value).decode() for key, value in listed.items()})
    return graph


def _by_id(catalog: Catalog) -> dict[int, str]:
    return dict(zip(ids_of(catalog).tolist(), map(str, catalog.keys), strict=True))


def _labelled(found: BoxWires, model: LayoutModel) -> BoxWires:
    tables, count = labels_by_source(model), len(model.detector_classes)
    if len(tables) == 1:
        return replace(found, labels=labels_of(found.classes, tables[0], count))
    known = {key * len(tables) + at: label for at, table in enumerate(tables) for key, label in table.items()}
    found = replace(found, labels=labels_of(found.classes * len(tables) + found.sources, known, count))
    # No one source's ids would do for the answer.
    return replace(found, classes=answered(found, ids_of(model.detector_classes)))
