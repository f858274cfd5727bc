"""Every declared feature, vote and pair term: the kernel against dense NumPy, and against worked scenes."""

from math import log

import numpy as np
import pytest
from hypothesis import given, settings
from merged import tiles
from obvious import areas, intersections, ious, scenes

import boxwise
from boxwise._jit.workspace import HEAP
from boxwise.data.batch import Batch
from boxwise.data.source_map import SourceMap
from boxwise.runtime.learned import SEARCH
from boxwise.runtime.learned.features import LOCAL_TERMS, ONE_SOURCE
from boxwise.runtime.learned.merging import NO_SOURCE_SCORES, ORIGIN_ROWS, merged_batch, view_table
from boxwise.runtime.learned.network import Network
from boxwise.runtime.learned.source_features import SEVERAL_SOURCES
from boxwise.runtime.learned.subjects import LOOKED_AT, Candidate, Item, Pair, Provenance, Scene, Standing
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.relations import PAIR_TERMS, PairTable, meet
from boxwise.runtime.run import learned_runner, trace_of
from boxwise.training.learned.source_scores import fit_source_scores


def traced(batch, mix=None, source_scores=NO_SOURCE_SCORES):
    """Run a model that mixes the edge terms by `mix`, and whose gain is the detector's log-odds."""
    declared = SEVERAL_SOURCES if len(source_scores) else ONE_SOURCE
    weights = Weights(
        np.full(301, 0.5, np.float32),
        np.zeros(301, np.int64),
        np.zeros(2, np.float32),
        Network.linear(len(declared.edge_inputs), 4, np.zeros(len(declared.edge_terms)) if mix is None else mix),
        Network.linear(len(declared.evidence), 1, 4.0 * (np.array(declared.score_terms) == "log-odds")),
        PairTable.empty(300),
        source_scores,
    )
    return trace_of(learned_runner(weights, 2000), batch, edges=True)


def one_image(boxes, scores, labels, size=(500, 500)):
    return Batch(boxes, scores, labels, np.array([0, len(scores)]), np.float32([size]))


def dense(batch, rows, views=None):
    """Return the candidates `rows`, compared with every other box."""
    boxes, scores, labels = batch[:3]
    ranks = np.argsort(np.argsort(-scores, kind="stable"))

    def items(at):
        return Item(
            tuple(boxes[at, edge] for edge in range(4)),
            scores[at],
            labels[at],
            ranks[at],
            views and Provenance(*views.origins[:ORIGIN_ROWS, at]),
        )

    pairs = {"raw boxes": Pair(items(rows[:, None]), items(np.arange(len(boxes))))}
    pairs["candidates"] = Pair(items(rows[:, None]), items(rows))

    if views:
        pairs["views"] = Pair(items(rows[:, None]), Item(tuple(views.windows.T), views.channels, 0, 0))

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


def assert_inputs_are_their_formulas(batch, declared, source_scores=NO_SOURCE_SCORES):
    mix = np.random.default_rng(0).normal(0, 0.3, len(declared.edge_terms))
    (rows, refined, *_), trace = traced(batch, mix, source_scores)
    views = view_table(HEAP, source_scores, batch.image(0)) if len(source_scores) else None
    batch = merged_batch(batch, source_scores)[0] if views else batch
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
    source_scores = fit_source_scores(found, truth, 2)
    for image in np.flatnonzero(found.counts):
        assert_inputs_are_their_formulas(Batch.of(found.take_images([image])), SEVERAL_SOURCES, source_scores)


@given(scenes(most=200).filter(lambda scene: len(scene[1])))
def test_every_pair_term_is_its_formula_summed_over_the_boxes_chosen_before(scene):
    (rows, boxes, gains, _), trace = traced(one_image(*scene))
    order, labels = np.argsort(np.argsort(-gains, kind="stable")), scene[2][rows]
    acts = (order < order[:, None]) & (gains > SEARCH.floor) & ((order < SEARCH.reach) | (ious(boxes, boxes) > 0))
    pair = meet(tuple(boxes.T), tuple(boxes.T[..., None]), labels == labels[:, None], acts / (1 + np.exp(-gains)))
    for sums, (name, term) in zip(trace.terms[len(LOCAL_TERMS) :], PAIR_TERMS.items(), strict=True):
        np.testing.assert_allclose(sums, term(pair).sum(1), atol=1e-4, err_msg=name)


@given(scenes())
def test_evidence_is_what_its_names_say(scene):
    boxes, scores, labels = scene
    (rows, *_), trace = traced(one_image(*scene))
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
    (_, refined, *_), _ = traced(one_image(boxes, scores, np.zeros(2, np.int32)), mix)
    np.testing.assert_allclose(refined, [[104, 100, 204, 200]], atol=1e-3)


SQUARE = [100, 100, 200, 200]


def part(percent):
    """Return the left part of SQUARE that has this IoU with it."""
    return [100, 100, 100 + percent, 200]


def worked(boxes, expected, size=(400, 400)):
    """`boxes` are (corners, score, class). `expected` is the first one's evidence, with each logarithm's floor."""
    corners, scores, labels = zip(*boxes, strict=True)
    return one_image(np.float32(corners), np.float32(scores), np.int32(labels), size), expected


WORKED_SCENES = {
    "a box of 80 × 50 about (80, 35), in an image of 400 × 200": worked(
        [([40, 10, 120, 60], 0.8, 0), ([300, 100, 320, 150], 0.05, 0)],
        {
            "the detector's log-odds": log(4),
            "the detector's score": 0.8,
            "width": log(1 / 5 + 0.001),
            "height": log(1 / 4 + 0.001),
            "aspect": log(8 / 5),
            "size in pixels": 32 / 50,
            # In halves of the image: 120 of 200 pixels aside, and 65 of 100 above.
            "distance from the middle": 0.6,
            "height in the image": -0.65,
            # The top is the nearest, at 5% of the height.
            "nearness to the border": log(0.05 + 0.01),
            "lying on the left or right border": 0,
            "lying on the top border": 0,
            "lying on the bottom border": 0,
            "whether the image size is known": 1,
            "lowest score in the image": log(0.05 + 0.001),
        },
        size=(400, 200),
    ),
    "the same boxes in an image of unknown size, where they reach to (320, 150)": worked(
        [([40, 10, 120, 60], 0.8, 0), ([300, 100, 320, 150], 0.05, 0)],
        {"whether the image size is known": 0, "width": log(1 / 4 + 0.001), "height": log(1 / 3 + 0.001)},
        size=(0, 0),
    ),
    "a box 0.5% from the right, 1% from the top and 1.5% from the bottom, where 2% is off the border": worked(
        [([100, 2, 398, 197], 0.8, 0)],
        {
            "lying on the left or right border": 0.75,
            "lying on the top border": 0.5,
            "lying on the bottom border": 0.25,
            "nearness to the border": log(0.005 + 0.01),
        },
        size=(400, 200),
    ),
    "a sliver over the left border": worked(
        [([-2, 100, 3, 300], 0.8, 0)],
        {
            "lying on the left or right border": 1,
            "nearness to the border": log(0.01),
            "aspect": -3,
            "size in pixels": 3,
        },
    ),
    "one to four boxes in each band of IoU, beside one that is too far and one of another class": worked(
        [
            (SQUARE, 0.8, 0),
            (part(40), 0.4, 0),
            *[(part(60), 0.1, 0)] * 2,
            *[(part(80), score, 0) for score in (0.3, 0.2, 0.1)],
            *[(part(90), 0.2, 0)] * 4,
            (part(25), 0.7, 0),
            (part(90), 0.7, 1),
        ],
        {
            "count of boxes at IoU 0.3 to 0.5": log(1 + 1),
            "count of boxes at IoU 0.5 to 0.7": log(2 + 1),
            "count of boxes at IoU 0.7 to 0.85": log(3 + 1),
            "count of boxes at IoU over 0.85": log(4 + 1),
            # A mass is in multiples of the box's own score.
            "score mass at IoU 0.3 to 0.5": log(1 / 2 + 0.1),
            "score mass at IoU 0.5 to 0.7": log(1 / 4 + 0.1),
            "score mass at IoU 0.7 to 0.85": log(3 / 4 + 0.1),
            "score mass at IoU over 0.85": log(1 + 0.1),
            # Only boxes at IoU over 0.7 run.
            "runner-up in its cluster": log(0.301 / 0.699),
            "IoU with a better box": 0,
        },
    ),
    "a box of half the score at IoU 0.72, one tenth inside the left edge and two inside the bottom": worked(
        [(SQUARE, 0.8, 0), ([110, 100, 200, 180], 0.4, 0)],
        {
            # A prior distance of 1 weighs 1 to that box's 10, so the edges' spreads are 11, 1, 1 and 21 elevenths.
            "spread of its cluster": log(34 / 11 + 0.1),
            "spread of its least sure edge": log(21 / 11 + 0.03),
            # It is 0.6 as far above IoU 0.3 as the box itself, and so weighs 0.6² × 0.5³ = 0.045 times as much.
            "size of the vote": log(3 * 0.045 / 1.045 + 0.1),
        },
    ),
    "the same box in another class, with a quarter of the score, and a twin that has no vote": worked(
        [(SQUARE, 0.64, 0), ([110, 100, 200, 180], 0.16, 1), (SQUARE, 0.5, 2)],
        {
            # It weighs √0.16 × 0.72 = 0.288, and the box itself √0.64 / 2 = 0.4.
            "score mass of other classes on it": log(0.288 + 0.1),
            "size of the other classes' vote": log(3 * 0.288 / 0.688 + 0.1),
            "size of the vote": log(0.1),
        },
    ),
    "other classes, whose scores rise as their IoU falls": worked(
        [(SQUARE, 0.8, 0), (SQUARE, 0.1, 1), (part(90), 0.2, 2), (part(60), 0.3, 3), (part(40), 0.5, 4)],
        {
            "another class with the same box": log(0.1 + 0.01),
            "another class at IoU over 0.8": log(0.2 + 0.01),
            "another class at IoU over 0.5": log(0.3 + 0.01),
            "best score of another class": log(0.5 + 0.01),
            "best score of its class elsewhere": log(0.01),
        },
    ),
    "a vote that moves the left edge 2 pixels in and the bottom 8 out, which leaves 98 × 108": worked(
        [(SQUARE, 0.6, 0), ([105, 100, 200, 220], 0.4, 0)],
        {
            "aspect": 0,
            "refined aspect": log(108 / 98),
            # In tenths of the side.
            "size of the refinement": log(1 + 0.2),
            "growth by refinement": 0.6,
        },
    ),
    "better and worse boxes around it, inside it and elsewhere": worked(
        [
            (SQUARE, 0.5, 0),
            # Around it, at IoU 0.4, 0.5 and 0.25. The first suppresses the second, which is thus no candidate.
            ([100, 100, 300, 225], 0.9, 0),
            ([100, 100, 300, 200], 0.6, 0),
            ([0, 0, 200, 200], 0.2, 0),
            ([50, 50, 350, 350], 0.3, 1),
            # Inside it.
            ([110, 110, 130, 130], 0.7, 0),
            ([150, 150, 190, 190], 0.1, 0),
            ([110, 150, 140, 190], 0.4, 1),
            # Elsewhere.
            ([360, 0, 400, 40], 0.45, 0),
            ([0, 360, 40, 400], 0.95, 1),
        ],
        {
            "IoU with a better box": 0.5,
            "IoU with a better candidate": 0.4,
            "IoU × score of a better box": 0.36,
            "lying inside a better box": 0.9,
            "holding a better box": 0.7,
            "score mass of its class around it": log(0.9 + 0.2 + 0.02),
            "score mass of its class inside it": log(0.7 + 0.1 + 0.02),
            "another class around it": 0.3,
            "another class inside it": 0.4,
            "rank in its class": log(3 + 0.01),
            "rank in the image": log(4 + 0.01),
            "best score of its class": log(0.9 + 0.01),
            "best score of its class elsewhere": log(0.45 + 0.01),
            "best score of another class": log(0.95 + 0.01),
        },
    ),
}


@pytest.mark.parametrize("scene", WORKED_SCENES)
def test_evidence_has_the_values_of_a_worked_scene(scene):
    batch, expected = WORKED_SCENES[scene]
    (rows, *_), trace = traced(batch, np.array(list(ONE_SOURCE.edge_terms)) == "vote at IoU 0.7 to 0.85")
    evidence = dict(zip(ONE_SOURCE.evidence, trace.evidence[:, list(rows).index(0)], strict=True))
    assert {name: evidence[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_every_item_of_evidence_has_a_worked_value_other_than_zero():
    named = {name for _, expected in WORKED_SCENES.values() for name, value in expected.items() if value}
    assert named == set(ONE_SOURCE.evidence)
