import numpy as np
import pytest
from ensemble_boxes import weighted_boxes_fusion

import boxwise
from boxwise import BoxwiseError
from boxwise.data.sources import EVERYWHERE
from boxwise.ops.seams import cut_edges, on_tile, size_seen


def scene(seed, objects, sources=3):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0.05, 0.75, (objects, 2))
    owner = rng.integers(0, objects, 2 * objects)
    boxes = np.hstack([corners, corners + rng.uniform(0.07, 0.2, (objects, 2))])[owner]
    boxes = (boxes + rng.uniform(-0.02, 0.02, boxes.shape)).astype(np.float32)
    return boxes, rng.uniform(0.01, 1, len(owner)).astype(np.float32), owner % 3, rng.integers(0, sources, len(owner))


# Past 512 boxes, the spatial tree is used.
@pytest.mark.parametrize("objects", [1, 5, 40, 400])
@pytest.mark.parametrize(
    ("weights", "iou", "floor"), [([1, 1, 1], 0.55, 0), ([2, 1, 0.5], 0.2, 0.1), ([1, 3, 1], 0.8, 0)]
)
def test_fuse_gives_what_ensemble_boxes_gives(objects, weights, iou, floor):
    boxes, scores, classes, sources = scene(objects, objects)
    lists = ([column[sources == source] for source in range(3)] for column in (boxes, scores, classes))
    expected = weighted_boxes_fusion(*lists, weights, iou, floor)
    fused = boxwise.fuse(boxes * 1000, scores, classes, sources, weights, iou, floor)
    np.testing.assert_allclose(fused.scores, expected[1], atol=1e-5)
    np.testing.assert_allclose(fused.boxes / 1000, expected[0], atol=1e-5)
    assert fused.classes.tolist() == expected[2].tolist() == classes[fused.index].tolist()


def test_fuse_takes_names_and_counts_a_source_that_found_nothing():
    arguments = [[0, 0, 10, 10], [1, 0, 11, 10]], [0.6, 0.9], ["cat", "cat"], ["yolo", "detr"]
    boxes, scores, classes, index = boxwise.fuse(*arguments)
    np.testing.assert_allclose(boxes, [[0.6, 0, 10.6, 10]], rtol=1e-6)
    assert scores == pytest.approx([0.75]) and classes.tolist() == ["cat"] and index.tolist() == [1]
    assert boxwise.fuse(*arguments, {"yolo": 1, "detr": 1, "rcnn": 1}).scores == pytest.approx([0.5])
    assert boxwise.fuse([], [], [], []).boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sources": [0]}, "one per box"),
        ({"weights": [1]}, "source 1 has no weight"),
        ({"weights": [1, -1]}, "above 0"),
        ({"weights": 2}, "above 0"),
        ({"scores": [50, 60]}, "from 0 to 1"),
    ],
)
def test_fuse_refuses_what_cannot_be_right(changes, words):
    arguments = {"boxes": [[0, 0, 9, 9]] * 2, "scores": [0.5, 0.6], "classes": None, "sources": [0, 1]}
    with pytest.raises(BoxwiseError, match=words):
        boxwise.fuse(**arguments | changes)


@pytest.mark.parametrize("size", [(200, 100), (0, 0)])
def test_only_a_window_s_inner_edges_cut(size):
    left, right = [0, 0, 120, 100], [80, 0, 200, 100]
    cases = [
        ([0, 0, 50, 100], left, []),
        ([90, 10, 118, 40], left, [2]),
        ([90, 10, 117, 40], left, []),
        ([5, 10, 117, 40], left, [2]),
        ([81, 10, 200, 100], right, [0]),
        ([0, 0, 200, 100], [0, 0, 200, 100], []),
        ([0, 0, 200, 100], EVERYWHERE, []),
    ]
    boxes, windows, expected = zip(*cases, strict=True)
    seen, windows = size_seen(np.float32(windows), size), np.float32(windows).T
    cuts = np.transpose(cut_edges(np.float32(boxes).T, windows, seen))
    assert [np.flatnonzero(edges).tolist() for edges in cuts] == list(expected)
    assert on_tile(windows, seen).tolist() == [True] * 5 + [False] * 2
