"""Every declared feature, vote and pair term: the kernel against a dense NumPy evaluation."""

import numpy as np
import pytest
from hypothesis import given, settings
from merged import tiles
from obvious import areas, intersections, ious, scenes

import boxwise
from boxwise.data.batch import Batch
from boxwise.data.source_map import SourceMap
from boxwise.layout.learned.features import LOCAL_TERMS, ONE_SOURCE
from boxwise.layout.learned.network import Network
from boxwise.layout.learned.pipeline import SEARCH, Pipeline
from boxwise.layout.learned.source_features import SEVERAL_SOURCES
from boxwise.layout.learned.subjects import LOOKED_AT, Candidate, Item, Pair, Scene, Standing
from boxwise.layout.learned.trust import fit_trust
from boxwise.layout.learned.views import NO_TRUST, by_views
from boxwise.layout.learned.weights import Weights
from boxwise.layout.relations import PAIR_TERMS, PairTable, meet


def traced(batch, mix=None, trust=NO_TRUST):
    """Run a model that mixes the edge terms by `mix`, and whose gain is the detector's log-odds."""
    declared = SEVERAL_SOURCES if len(trust) else ONE_SOURCE
    weights = Weights(
        np.full(301, 0.5, np.float32),
        np.zeros(301, np.int64),
        np.zeros(2, np.float32),
        Network.linear(len(declared.edge_inputs), 4, np.zeros(len(declared.edge_terms)) if mix is None else mix),
        Network.linear(len(declared.evidence), 1, 4.0 * (np.array(declared.score_terms) == "log-odds")),
        PairTable.empty(300),
        trust,
    )
    return Pipeline(weights, 2000).traced(batch, edges=True)


def one_image(boxes, scores, labels, size=(500, 500)):
    return Batch(boxes, scores, labels, np.array([0, len(scores)]), np.float32([size]))


def dense(batch, rows, views=None):
    """Return the candidates `rows`, compared with every other box."""
    boxes, scores, labels = batch[:3]
    ranks = np.argsort(np.argsort(-scores, kind="stable"))

    def items(at):
        return Item(
            tuple(boxes[at, edge] for edge in range(4)), scores[at], labels[at], ranks[at], views and views.origin(at)
        )

    pairs = {"raw boxes": Pair(items(rows[:, None]), items(np.arange(len(boxes))))}
    pairs["candidates"] = Pair(items(rows[:, None]), items(rows))

    if views:
        windows = slice(*views.offsets)
        pairs["views"] = Pair(
            items(rows[:, None]), Item(tuple(views.windows[windows].T), views.channels[windows], 0, 0)
        )

    def reduced(reduction):
        pair = pairs[reduction.over.among]
        terms = np.where(pair[reduction.over.condition], pair[reduction.term], 0.0).astype(float)
        terms = terms * pair[reduction.times] if reduction.times else terms
        return terms.sum(1) if reduction.kind == "sum" else terms.max(1, initial=0)

    known = batch.sizes.all()
    size = batch.sizes[0] if known else boxes[:, 2:].max(0, initial=1)
    it, pair = Candidate(items(rows), Scene(*size, float(known), scores.min(), 0.5), reduced), pairs["candidates"]
    class_rank = (pair.same_class & pair.other_is_better).sum(1) + 1
    elsewhere = pair.same_class & (pair.shared_area == 0) & (class_rank <= LOOKED_AT)
    bests = (pair.score_if(among).max(1) for among in (pair.same_class, elsewhere, ~pair.same_class))
    it.standing = Standing(class_rank, pair.other_is_better.sum(1) + 1, *bests)
    return it


def assert_rows(table, subject, features):
    for row, (name, feature) in zip(table, features.items(), strict=True):
        np.testing.assert_allclose(row, np.broadcast_to(subject[feature], row.shape), 1e-3, 2e-3, err_msg=name)


def assert_inputs_are_their_formulas(batch, declared, trust=NO_TRUST):
    mix = np.random.default_rng(0).normal(0, 0.3, len(declared.edge_terms))
    (rows, refined, _), trace = traced(batch, mix, trust)
    batch, views = by_views(batch, trust) if len(trust) else (batch, None)
    it, inputs = dense(batch, rows, views), trace.edges.reshape(4, -1, len(rows))
    for edge in it.edges:
        assert_rows(inputs[edge.number], edge, declared.edge_inputs)
    it.moves = tuple(mix @ inputs[:, : len(mix)])
    np.testing.assert_allclose(refined, np.transpose(it.refined), atol=1e-3)
    assert_rows(trace.evidence, it, declared.evidence)
    assert_rows(trace.terms[: len(declared.local_terms)], it, declared.local_terms)


@pytest.mark.parametrize("size", [(500, 400), (0, 0)])
@settings(max_examples=15)
@given(scene=scenes(most=700).filter(lambda scene: len(scene[1])))
def test_every_input_of_the_networks_is_its_formula(scene, size):
    assert_inputs_are_their_formulas(one_image(*scene, size), ONE_SOURCE)


def test_every_input_of_a_model_of_several_sources_is_its_formula():
    found, truth = tiles(20)
    found = SourceMap.fit(found, truth).settled(found)
    trust = fit_trust(found, truth, 2)
    for image in np.flatnonzero(found.counts):
        assert_inputs_are_their_formulas(Batch.of(found.take_images([image])), SEVERAL_SOURCES, trust)


@given(scenes(most=200).filter(lambda scene: len(scene[1])))
def test_every_pair_term_is_its_formula_summed_over_the_boxes_chosen_before(scene):
    (rows, boxes, gains), trace = traced(one_image(*scene))
    order, labels = np.argsort(np.argsort(-gains, kind="stable")), scene[2][rows]
    acts = (order < order[:, None]) & (gains > SEARCH.floor) & ((order < SEARCH.reach) | (ious(boxes, boxes) > 0))
    pair = meet(tuple(boxes.T), tuple(boxes.T[..., None]), labels == labels[:, None], acts / (1 + np.exp(-gains)))
    for sums, (name, term) in zip(trace.terms[len(LOCAL_TERMS) :], PAIR_TERMS.items(), strict=True):
        np.testing.assert_allclose(sums, term(pair).sum(1), atol=1e-4, err_msg=name)


@given(scenes())
def test_evidence_is_what_its_names_say(scene):
    boxes, scores, labels = scene
    (rows, _, _), trace = traced(one_image(*scene))
    assert sorted(rows) == sorted(boxwise.nms(*scene))
    overlaps, same = ious(boxes[rows], boxes).astype(np.float32), labels[rows, None] == labels
    kin, ranks = same & (rows[:, None] != np.arange(len(boxes))), np.argsort(np.argsort(-scores, kind="stable"))
    better, other = kin & (ranks < ranks[rows, None]), ~same & np.isin(np.arange(len(boxes)), rows)
    within = intersections(boxes[rows], boxes).astype("f4") > areas(boxes[rows]).astype("f4")[:, None] * np.float32(0.8)
    band = kin & (overlaps > 0.5) & (overlaps <= 0.7)
    expected = {
        "the detector's score": scores[rows],
        "count of boxes at IoU 0.5 to 0.7": np.log(band.sum(1) + 1),
        "score mass at IoU 0.5 to 0.7": np.log(band @ scores / scores[rows] + 0.1),
        "IoU with a better box": (better * overlaps).max(1, initial=0),
        "lying inside a better box": (better * within * scores)[:, rows].max(1, initial=0),
        "rank in its class": np.log(better[:, rows].sum(1) + 1.01),
        "best score of its class": np.log((same * scores).max(1, initial=0) + 0.01),
        "best score of another class": np.log((other * scores).max(1, initial=0) + 0.01),
        "another class at IoU over 0.5": np.log((other * (overlaps > 0.5) * scores).max(1, initial=0) + 0.01),
    }
    evidence = dict(zip(ONE_SOURCE.evidence, trace.evidence, strict=True))
    for name, values in expected.items():
        np.testing.assert_allclose(evidence[name], values, atol=1e-4, err_msg=name)


def test_a_full_vote_moves_a_box_to_the_weighted_mean():
    boxes, scores = np.float32([[100, 100, 200, 200], [110, 100, 210, 200]]), np.float32([0.6, 0.4])
    mix = np.array(list(ONE_SOURCE.edge_terms)) == "vote at IoU 0.7 to 0.85"
    (_, refined, _), _ = traced(one_image(boxes, scores, np.zeros(2, np.int32)), mix)
    np.testing.assert_allclose(refined, [[104, 100, 204, 200]], atol=1e-3)
