from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import boxwise
from boxwise import Catalog, Detections, Truth
from boxwise.layout.max_margin.cutting_planes import Plane, minimise
from boxwise.layout.max_margin.inference import RANK_ALL, Windows
from boxwise.layout.max_margin.losses import loss_changes, true_windows
from boxwise.layout.max_margin.problem import Examples, LayoutProblem
from boxwise.layout.max_margin.weights import WeightSpace
from boxwise.runtime.linear import UNTIL_NO_GAIN
from boxwise.runtime.relations import RELATIONS, PairTable

seeds = st.integers(0, 10_000)
CLASSES = 3


def overlap(a, b):
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def relations(frame, box):
    """The paper's Figure 3, spelt out."""
    x, y = (box[:2] + box[2:] - frame[:2] - frame[2:]) / 2 / (frame[2:] - frame[:2])
    near, in_column, in_row = max(abs(x), abs(y)) <= 1.5, abs(x) <= 0.5, abs(y) <= 0.5
    places = [in_column and y < -0.5, in_column and in_row, in_column and y > 0.5, in_row and not in_column]
    return np.array([not near, near, *(near and place for place in places), overlap(frame, box) > 0.5], float)


def windows_of(boxes, labels, local, weights):
    first, second = np.indices(weights.shape[:2]).reshape(2, -1)
    rows = np.zeros((len(first), 16))
    rows[:, :7], rows[:, 8:15] = weights[first, second], weights[second, first]
    table = PairTable.of(len(weights), first, second, rows)
    return Windows(
        np.array(boxes, "f4"), np.array(labels, "i4"), np.array(local, "f4"), np.array([0, len(local)]), table
    )


def random_boxes(rng, count):
    corners = rng.integers(0, 30, (count, 2))
    return np.hstack([corners, corners + rng.integers(10, 30, (count, 2))])


def random_image(seed, count=14):
    rng = np.random.default_rng(seed)
    boxes, weights = random_boxes(rng, count), rng.normal(-0.05, 0.2, (CLASSES, CLASSES, 7))
    boxes[-3:] = boxes[:3]
    return windows_of(boxes, rng.integers(0, CLASSES, count), rng.normal(0.5, 1, count), weights), weights


def full_score(windows, weights, rows):
    boxes, labels = windows.boxes.astype(float), windows.labels
    pairs = sum(weights[labels[i], labels[j]] @ relations(boxes[i], boxes[j]) for i, j in permutations(rows, 2))
    return windows.local[list(rows)].sum() + pairs


@pytest.mark.parametrize("search", [UNTIL_NO_GAIN, RANK_ALL])
@pytest.mark.parametrize("seed", range(5))
def test_incremental_gains_equal_differences_of_the_full_score(seed, search):
    windows, weights = random_image(seed, 10)
    chosen, expected, waiting = [], np.full(10, -np.inf), set(range(10))
    while waiting:
        before = full_score(windows, weights, chosen)
        gains = {row: full_score(windows, weights, [*chosen, row]) - before for row in waiting}
        best = max(gains, key=gains.get)
        if gains[best] <= search.floor:
            expected[list(gains)] = list(gains.values())
            break
        chosen.append(best)
        expected[best] = gains[best]
        waiting = {row for row in waiting if (windows.boxes[row] != windows.boxes[best]).any()}
    assert windows.gains(search) == pytest.approx(expected, abs=1e-4)


@given(seeds)
def test_the_energy_is_the_full_score(seed):
    windows, weights = random_image(seed)
    chosen = (np.random.default_rng(seed).random(14) < 0.5) & (np.arange(14) >= 3)
    assert windows.energy().score(chosen) == pytest.approx(
        full_score(windows, weights, np.flatnonzero(chosen)), abs=1e-4
    )


@pytest.mark.parametrize("ranking", ["greedy", "max-marginal"])
@given(seeds)
def test_each_window_points_to_its_best_label(ranking, seed):
    windows, _ = random_image(seed)
    gains, best = windows.ranked(ranking)
    same = (windows.boxes[:, None] == windows.boxes).all(axis=2)
    assert np.array_equal(gains[best], np.where(same, gains, -np.inf).max(axis=1))
    assert np.array_equal(best[:, None] == best, same)


@given(seeds)
def test_with_hand_set_weights_the_model_is_nms(seed):
    rng = np.random.default_rng(seed)
    boxes, labels, scores = np.unique(random_boxes(rng, 60), axis=0)[:50], rng.integers(0, CLASSES, 50), rng.random(50)
    weights = np.zeros((CLASSES, CLASSES, 7))
    weights[:, :, RELATIONS.index("overlap")] = -1e3 * np.eye(CLASSES)
    kept = np.flatnonzero(windows_of(boxes, labels, scores, weights).gains(UNTIL_NO_GAIN) > 0)
    assert set(kept) == set(boxwise.nms(boxes, scores, labels, iou=0.5))


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (0, 0, "near, on top, overlap"),
        (9.75, 0, "near, on top, overlap"),
        (10, 0, "near, on top"),
        (15, 10, "near, on top"),
        (-15, -10, "near, on top"),
        (15.25, 10, "near, next to"),
        (-15.25, -10, "near, next to"),
        (45, 0, "near, next to"),
        (45.25, 0, "far"),
        (-45.25, 0, "far"),
        (15, -10.25, "near, above"),
        (0, -30, "near, above"),
        (0, -30.25, "far"),
        (-15, 10.25, "near, below"),
        (0, 30, "near, below"),
        (0, 30.25, "far"),
        (15.25, 10.25, "near"),
        (45, -30, "near"),
    ],
)
def test_the_edges_of_each_relation(x, y, expected):
    weights = np.zeros((2, 2, 7))
    weights[0, 1] = 2 ** np.arange(7)
    windows = windows_of([[0, 0, 30, 20], [x, y, x + 30, y + 20]], [0, 1], [999, 0], weights)
    found = int(windows.gains(RANK_ALL._replace(one_label=False))[1])
    assert ", ".join(name for at, name in enumerate(RELATIONS) if found >> at & 1) == expected


def one_image(boxes, labels, scores):
    return Detections.from_arrays([0] * len(labels), boxes, scores, labels)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [("zero-one", [-1, 1, 1, 0, 1]), ("overlap", [-1, 0, 1, 0, 1]), ("soft", [-1, 0.2, 0.7, 0, 1])],
)
def test_what_each_loss_charges(loss, expected):
    boxes = [[0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 3], [0, 0, 10, 10], [0, 0, 10, 9]]
    found = one_image(boxes, [0, 0, 0, 1, 1], [0.9, 0.8, 0.7, 0.6, 0.5])
    is_true, _ = true_windows(*boxwise.pair(found, Truth.from_arrays([0], [[0, 0, 10, 9]], [0])))
    assert loss_changes(found, is_true, loss) == pytest.approx(expected)


def test_a_window_is_true_for_one_class_at_most_and_ignored_objects_do_not_count():
    boxes = [[0, 0, 10, 10], [0, 0, 10, 10], [50, 50, 60, 60]]
    truth = Truth.from_arrays([0] * 3, boxes, [0, 1, 1], ignored=[False, False, True])
    is_true, counted = true_windows(*boxwise.pair(one_image(boxes, [0, 1, 1], [0.9, 0.8, 0.7]), truth))
    assert is_true.tolist() == [True, False, False]
    assert counted.tolist() == [True, True, False]


class Enumerated:
    """Small images, and the same problem with every labelling of each written out."""

    def __init__(self, seed, images=6, each=5):
        rng, count = np.random.default_rng(seed), images * each
        found = Detections(
            boxes=random_boxes(rng, count),
            scores=rng.random(count),
            labels=rng.integers(0, CLASSES, count),
            offsets=np.arange(images + 1) * each,
            images=Catalog(tuple(range(images))),
            classes=Catalog(tuple(range(CLASSES))),
        )
        is_true = found.scores + rng.normal(0, 0.2, count) > 0.6
        features = np.column_stack([found.scores, np.ones(count), rng.normal(1, 1, count)]).astype("f4")
        changes, space = loss_changes(found, is_true, "soft"), WeightSpace(found, features, is_true)
        self.greedy = LayoutProblem(Examples.of(found, features, is_true, changes), space, np.arange(images))
        self.space, self.dimension, self.examples = space, space.dimension, images
        pairs = {pair: at for at, pair in enumerate(zip(space.pairs.chosen, space.pairs.others, strict=True))}

        def summed(rows):
            local, pair = np.zeros(space.local_shape), np.zeros(space.pair_shape)
            np.add.at(local, found.labels[rows], features[rows])
            for i, j in permutations(rows, 2):
                if (at := pairs.get((found.labels[i], found.labels[j]))) is not None:
                    pair[at] += relations(found.boxes[i].astype(float), found.boxes[j].astype(float))
            return space.collapse(local, pair)

        def planes(rows):
            true, masks = rows[is_true[rows]], np.array(list(product([False, True], repeat=each)))
            return np.array([[*summed(rows[on]) - summed(true), len(true) + changes[rows[on]].sum()] for on in masks])

        self.planes = [planes(rows) for rows in np.arange(count).reshape(images, each)]

    def most_violated(self, weights, first, enough):
        total = sum(planes[np.argmax(planes @ [*weights, 1])] for planes in self.planes)
        return Plane(total[:-1], total[-1], self.examples)


@pytest.mark.parametrize("seed", range(3))
def test_loss_augmented_search_finds_the_worst_labelling_where_greedy_search_is_exact(seed):
    problem = Enumerated(seed)
    weights = np.random.default_rng(seed).normal(0, 0.05, problem.dimension)
    # Without pair weights, each window is decided alone.
    weights[2:16] = weights[-np.prod(problem.space.pair_shape) :] = 0
    greedy, exact = (each.most_violated(weights, 0, np.inf) for each in (problem.greedy, problem))
    assert greedy.gradient == pytest.approx(exact.gradient, abs=1e-5)
    assert greedy.offset == pytest.approx(exact.offset)


def test_collapsing_a_gradient_is_the_transpose_of_expanding_weights():
    space, rng = Enumerated(0).space, np.random.default_rng(0)
    vector, local, pair = (rng.normal(size=shape) for shape in (space.dimension, space.local_shape, space.pair_shape))
    expanded = space.expand(vector)
    assert space.collapse(local, pair) @ vector == pytest.approx(
        np.vdot(expanded[0], local) + np.vdot(expanded[1], pair)
    )


@pytest.mark.parametrize("online", [False, True])
def test_training_with_greedy_search_keeps_its_lower_bound_below_the_exact_optimum(online):
    problem = Enumerated(0)
    exact = minimise(problem, 0.03, tolerance=1e-4).steps[-1]
    greedy = minimise(problem.greedy, 0.03, online=online, tolerance=1e-4)
    assert greedy.converged
    assert 0.9 * exact.lower < greedy.steps[-1].lower <= exact.upper
