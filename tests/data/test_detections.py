import numpy as np
import pytest

from boxwise import BoxwiseError, Catalog, Detections, Truth

BOXES = [[0, 0, 1, 1], [0, 0, 2, 2], [0, 0, 3, 3]]


def test_rows_in_any_order_are_grouped_by_image():
    found = Detections.from_arrays(["b", "a", "b"], BOXES, [0.1, 0.2, 0.3], [7, 9, 7])
    assert (found.images.names, found.classes.ids, found.counts.tolist()) == (("a", "b"), (7, 9), [1, 2])
    assert found.boxes[:, 2].tolist() == [2, 1, 3]
    assert found.take_images([1]).labels.tolist() == [0, 0]
    assert found.take(found.scores > 0.25).counts.tolist() == [0, 1]


def test_truth_has_areas_and_no_crowds_by_default():
    truth = Truth.from_arrays([2, 1, 2], BOXES, ["a", "a", "b"])
    assert (truth.areas.tolist(), truth.ignored.any()) == ([4, 1, 9], False)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scores": [0.1, np.nan, 0.3]}, "box 1 of image 6 has a score"),
        ({"boxes": [*BOXES[:2], [0, 0, np.inf, 1]]}, "box 2 of image 6 has a coordinate"),
        ({"scores": [0.1]}, "one per box"),
        ({"labels": [0, 0, 1]}, "positions"),
        ({"offsets": [0, 5, 3]}, "offsets"),
        ({"sizes": [[1, 1]]}, "width and height"),
    ],
)
def test_arrays_that_a_kernel_could_not_trust_are_refused(change, cause):
    fields = {"boxes": BOXES, "scores": [0.1, 0.2, 0.3], "labels": [0, 0, 0], "offsets": [0, 1, 3]}
    with pytest.raises(BoxwiseError, match=cause):
        Detections(images=Catalog((5, 6)), classes=Catalog((0,)), **fields | change)
