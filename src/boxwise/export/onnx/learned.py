"""The learned model's stages in the graph. The formulas are its own; only the traversal is written here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boxwise._jit.values import WIDTH
from boxwise.export.onnx.boxes import BoxWires, four_rows
from boxwise.export.onnx.keeping import Depth
from boxwise.export.onnx.merging import merged_views
from boxwise.export.onnx.operators import best_first, changes_in, look_up, run_starts, spread, totals, unsorted
from boxwise.export.onnx.pairs import touching
from boxwise.export.onnx.search import greedy_search
from boxwise.export.onnx.suppress import survives
from boxwise.export.onnx.wires import FLOAT, INT, Wire, concatenate, rank_of, take
from boxwise.ops.geometry import intersection
from boxwise.runtime.calibration import WORTH_SEARCHING
from boxwise.runtime.learned import SEARCH, candidate_count, room_for
from boxwise.runtime.learned.features import LOGIT_SCALE, log_odds
from boxwise.runtime.learned.network import Network
from boxwise.runtime.learned.subjects import LOOKED_AT, Candidate, Item, Pair, Provenance, Reduction, Scene, Standing
from boxwise.runtime.learned.weights import Weights


def learned_gains(found: BoxWires, size: Wire, weights: Weights, max_boxes: int, depth: Depth) -> BoxWires:
    """Return the candidates and the tail, with gains for scores. `found` comes best first."""
    declared, views = weights.declared, None
    if len(weights.source_scores):
        found, views = merged_views(found, size, weights.source_scores)
    ranks = np.flatnonzero(survives(found, weights.prune_ious))
    kept = found[ranks]
    strong, sure = ((kept.scores >= floor).sum() for floor in (weights.tail[0], max(weights.tail[0], WORTH_SEARCHING)))
    count = candidate_count(np.ceil(strong / WIDTH) * WIDTH, sure, room_for(max_boxes)).astype(INT)
    candidates, kinds = kept[:count], look_up(weights.kinds, kept.labels)
    gains = log_odds(kept.scores) + weights.tail[1] * (kinds >= 0)
    reached = depth._replace(most=room_for(depth.most)).reaches(kept.places, gains)
    tail = replace(kept, scores=gains).only(reached & (kept.places >= count))
    kinds, learned = np.maximum(kinds[:count], 0), (kinds >= 0)[:count].astype(FLOAT)

    scene = _scene(found, size, weights.prune_ious[-1])
    it = Candidate(_item(candidates, ranks[:count]), scene, _reducer(candidates, ranks[:count], found, views))
    it.moves = four_rows(learned * _moves(weights, it, kinds, candidates.count))
    it.standing = _standing(candidates)

    evidence = _inputs(weights.scorer, [it[feature] for feature in declared.evidence.values()], candidates.count)
    outputs = _outputs(weights.scorer, evidence, kinds).T * learned
    local = sum(outputs[row] * it[term] for row, term in enumerate(declared.local_terms.values()))
    local = local + (1.0 - learned) * it[declared.local_terms["log-odds"]] / LOGIT_SCALE

    refined = replace(candidates, box=it.refined)
    own_weights = [outputs[row] for row in range(len(declared.local_terms), len(declared.score_terms))]
    return replace(refined, scores=greedy_search(refined, local, own_weights, weights.table, SEARCH)).joined(tail)


def _scene(found: BoxWires, size: Wire, nms_iou: float) -> Scene:
    known = size.min() > 0.0
    width, height = (np.where(known, size[axis], np.maximum(found.box[axis + 2].max(), 1.0)) for axis in range(2))
    return Scene(width, height, known.astype(FLOAT), found.scores.min(), nms_iou)


def _item(boxes: BoxWires, ranks: Wire) -> Item:
    return Item(boxes.box, boxes.scores, boxes.labels, ranks, boxes.origin and Provenance(*boxes.origin))


def _reducer(candidates: BoxWires, ranks: Wire, found: BoxWires, views: BoxWires | None) -> Callable[[Reduction], Wire]:
    def pairs_with(others: BoxWires, their_ranks: Wire, same_class: bool) -> tuple[Wire, Pair]:
        owners, places = touching(candidates, others, same_class=same_class)
        return owners, Pair(_item(candidates[owners], ranks[owners]), _item(others[places], their_ranks[places]))

    among = {"raw boxes": pairs_with(found, found.places, True), "candidates": pairs_with(candidates, ranks, False)}
    if views is not None:
        among["views"] = pairs_with(views, views.places, False)

    def reduced(reduction: Reduction) -> Wire:
        owners, pair = among[reduction.over.among]
        values = np.where(pair[reduction.over.condition], pair[reduction.term], 0.0)
        values = values * pair[reduction.times] if reduction.times else values
        return totals(values, owners, candidates.count, "add" if reduction.kind == "sum" else "max")

    return reduced


def _standing(candidates: BoxWires) -> Standing:
    labels, scores, by_class = candidates.labels, candidates.scores, best_first(candidates.labels)
    starts = unsorted(run_starts(changes_in(labels[by_class])), by_class)
    class_rank = unsorted(candidates.places, by_class) - starts + 1.0
    # Past its class's end, a row holds a box of another class, or the class's last again.
    first = candidates[by_class[np.minimum(starts + np.arange(LOOKED_AT)[:, None], candidates.count - 1)]]
    apart = (first.labels == labels) & (intersection(candidates.box, first.box) <= 0.0)
    leads = labels == labels[0]
    other_best = np.where(leads, np.where(leads, 0.0, scores).max(), scores[0])
    elsewhere = np.where(apart, first.scores, 0.0).max(axis=0)
    return Standing(class_rank, candidates.places + 1.0, first.scores[0], elsewhere, other_best)


def _inputs(network: Network, columns: Sequence[Any], count: Wire) -> Wire:
    """Return a row for each sample, in the network's range. A single number serves all `count` candidates."""
    whole = concatenate([column if rank_of(column) else spread(column, count) for column in columns]).astype(FLOAT)
    return whole.reshape(len(network.hidden_weights), -1).T.clip(network.ranges[1], network.ranges[2])


def _outputs(network: Network, inputs: Wire, kinds: Wire) -> Wire:
    hidden = np.maximum(inputs @ network.hidden_weights + take(network.hidden_offsets, kinds), 0.0)
    hidden = hidden * take(network.shares, kinds)
    return hidden @ network.output_weights + take(network.output_offsets, kinds)


def _moves(weights: Weights, it: Candidate, kinds: Wire, count: Wire) -> Wire:
    """Return a row for each edge. The terms that the refiner mixes are its first inputs."""
    refiner, edges = weights.refiner, weights.declared.describe_edges(it)
    inputs = _inputs(refiner, [value for feature in zip(*edges, strict=True) for value in feature], count)
    mix, terms = (
        _outputs(refiner, inputs, (kinds * 4 + np.arange(4)[:, None]).ravel()),
        len(weights.declared.edge_terms),
    )
    return (mix[:, :terms] * inputs[:, :terms]).sum(axis=1).reshape(4, -1)
