import numpy as np
import pytest

from boxwise import BoxwiseError, Catalog, Detections, Truth, evaluate, pair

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


def five_boxes():
    boxes = [[at, 0, at + 10, 10] for at in range(5)]
    return Detections.from_arrays(["a", "a", "b", "c", "c"], boxes, [0.1, 0.2, 0.3, 0.4, 0.5], [0] * 5)


@pytest.mark.parametrize("rows", [[4, 2, 1, 0], np.array([-1, 2, -4, 0])])
def test_boxes_taken_in_any_order_stay_in_their_images(rows):
    taken = five_boxes().take(rows, scores=np.array([4, 2, 1, 0]))
    assert taken.counts.tolist() == [2, 1, 1]
    assert taken.boxes[:, 0].tolist() == taken.scores.tolist() == [1, 0, 2, 4]


def test_images_are_taken_by_a_mask_or_from_the_end():
    for images in (np.array([True, False, True]), [0, -1]):
        assert five_boxes().take_images(images).boxes[:, 0].tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize("rows", [[5], [0.5], [True, False], [[0]]])
def test_rows_that_do_not_exist_are_refused(rows):
    with pytest.raises(BoxwiseError, match="There are 5 boxes"):
        five_boxes().take(rows)


def test_ids_in_an_array_of_objects_are_ids():
    assert Catalog.of(np.array([10, 2], object))[0] == Catalog((2, 10))
    assert Catalog.of(np.array([b"cat"]))[0] == Catalog(names=("cat",))
    with pytest.raises(BoxwiseError, match="Row 1 has None"):
        Catalog.of(np.array([1, None]))


def test_false_boxes_on_empty_images_are_never_dropped_in_silence():
    found = Detections.from_arrays(["a.jpg", "b.jpg"], [[0, 0, 10, 10]] * 2, [0.5, 0.9], ["cat"] * 2)
    objects = ["a.jpg"], [[0, 0, 10, 10]], ["cat"]
    with pytest.raises(BoxwiseError, match="extra_images='empty'"):
        evaluate(found, Truth.from_arrays(*objects))
    assert pytest.approx(0.5) == evaluate(found, Truth.from_arrays(*objects, background=["b.jpg"]))["AP"]
    assert pytest.approx(0.5) == evaluate(*pair(found, Truth.from_arrays(*objects), extra_images="empty"))["AP"]
