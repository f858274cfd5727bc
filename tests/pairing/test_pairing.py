"""Each mismatch is either resolved to the clean pairing, or stopped with the option that resolves it."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic import made_up

from boxwise import BoxwiseError, BoxwiseWarning, Catalog, Detections, Truth, pair
from boxwise.data.classes import match_class_names
from boxwise.data.conventions import from_corners
from boxwise.formats import read_pair
from boxwise.pairing.coco_classes import COCO91_IDS, COCO_NAMES
from boxwise.pairing.names import match_image_names

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*inverted or empty")

FOUND, TRUTH = made_up(images=60, classes=4)
NAMES = TRUTH.classes.names
NUMBERED = replace(TRUTH, classes=Catalog((1, 2, 3, 4), NAMES))


def assert_paired(found, truth=NUMBERED, clean=(FOUND, TRUTH), **options):
    found, truth = read_pair(found, truth, **options)
    assert found.images is truth.images and found.classes is truth.classes and found.sizes is truth.sizes
    for boxes, wanted in zip((found, truth), clean, strict=True):
        np.testing.assert_array_equal(boxes.offsets, wanted.offsets)
        np.testing.assert_array_equal(
            np.array(boxes.classes.names)[boxes.labels], np.array(wanted.classes.names)[wanted.labels]
        )
        np.testing.assert_allclose(boxes.boxes, wanted.boxes, atol=1e-3)


def test_paired_input_is_returned_as_it_is():
    found, truth = pair(FOUND, NUMBERED)
    again = pair(found, truth)
    assert again[0] is found and again[1] is truth


def test_images_take_the_truths_order():
    assert_paired(FOUND.take_images(np.arange(60)[::-1]))


def test_the_detectors_classes_come_first_and_keep_their_ids():
    some = FOUND.take(FOUND.labels > 1)
    some = replace(some, labels=3 - some.labels, classes=Catalog((4, 3, 9)))
    found, truth = pair(some, NUMBERED)
    assert found.classes == Catalog((4, 3, 9, 1, 2), (NAMES[3], NAMES[2], "9", NAMES[0], NAMES[1]))
    np.testing.assert_array_equal(found.labels, some.labels)
    np.testing.assert_array_equal(np.array(found.classes.ids)[truth.labels], TRUTH.labels + 1)


@pytest.mark.parametrize(("ids", "offset"), [((0, 1, 2, 3), 1), ((2, 3, 4, 5), -1)])
def test_shifted_class_ids_are_stopped(ids, offset):
    shifted = replace(FOUND, classes=Catalog(ids))
    with pytest.raises(BoxwiseError, match=f"class_offset={offset}"):
        pair(shifted, NUMBERED)
    assert_paired(shifted, class_offset=offset)
    assert read_pair(shifted, NUMBERED, class_offset=0)[0].classes.ids[:4] == ids


def test_a_shift_is_noticed_even_where_every_id_exists():
    truth = replace(TRUTH, classes=Catalog((1, 2, 3, 4, 0), (*NAMES, "project")))
    with pytest.raises(BoxwiseError, match="class_offset=1"):
        pair(replace(FOUND, classes=Catalog((0, 1, 2, 3))), truth)
    assert_paired(replace(FOUND, classes=Catalog((0, 1, 2, 3), counted_from=0)), truth)


@pytest.mark.parametrize("ids", [None, (1, 2, 3, 4), (0, 1, 2, 3), (5, 20, 21, 90)])
def test_yolo_ids_count_the_truths_classes(ids):
    assert_paired(
        replace(FOUND, classes=Catalog((0, 1, 2, 3), counted_from=0)), replace(TRUTH, classes=Catalog(ids, NAMES))
    )


def test_cocos_80_ids_against_its_91():
    found, truth = made_up(images=60, classes=80)
    clean = [replace(boxes, classes=Catalog(COCO91_IDS, COCO_NAMES)) for boxes in (found, truth)]
    counted = replace(found, classes=Catalog(tuple(range(80))))
    with pytest.raises(BoxwiseError, match="class_names='coco80'"):
        pair(counted, clean[1])
    assert_paired(counted, clean[1], clean, class_names="coco80")
    assert_paired(replace(found, classes=Catalog(tuple(range(80)), counted_from=0)), clean[1], clean)
    assert_paired(
        replace(found, classes=Catalog(COCO91_IDS)),
        replace(truth, classes=Catalog(range(80), COCO_NAMES, counted_from=0)),
        clean,
    )


@pytest.mark.parametrize("truth", [TRUTH, NUMBERED])
def test_classes_in_another_order_are_stopped(truth):
    swapped = replace(FOUND, classes=Catalog((0, 2, 1, 3), counted_from=0))
    with pytest.raises(BoxwiseError, match="class_names="):
        pair(swapped, truth)
    assert_paired(swapped, truth, class_names=[NAMES[at] for at in (0, 2, 1, 3)])
    with pytest.raises(BoxwiseError, match="wrong order"):
        read_pair(swapped, truth, class_names=NAMES)


def test_a_class_under_another_name_is_pointed_out():
    renamed = replace(FOUND, classes=Catalog(names=("motorcycle", *NAMES[1:])))
    with pytest.warns(BoxwiseWarning, match="class_map={'motorcycle': 'class 0000'}"):
        pair(renamed, TRUTH)
    assert_paired(renamed, class_map={"motorcycle": NAMES[0]})
    with pytest.raises(BoxwiseError, match="No class"):
        pair(replace(FOUND, classes=Catalog(names=tuple("abcd"))), TRUTH)


@pytest.mark.parametrize("box_format", ["xywh", "cxcywh", "yxyx"])
def test_misread_boxes_are_stopped(box_format):
    with pytest.raises(BoxwiseError, match=f"box_format='{box_format}'"):
        pair(replace(FOUND, boxes=from_corners(FOUND.boxes, box_format)), NUMBERED)


def test_boxes_of_the_resized_image_are_stopped():
    with pytest.raises(BoxwiseError, match="resized to 320"):
        pair(replace(FOUND, boxes=FOUND.boxes / 2, sizes=()), NUMBERED)


def test_normalised_boxes_take_their_sizes_from_either_side():
    assert_paired(replace(FOUND, boxes=FOUND.boxes / 640, normalised=True, sizes=()))
    assert_paired(FOUND, replace(NUMBERED, boxes=TRUTH.boxes / 640, normalised=True, sizes=()))


def test_image_ids_may_be_the_numbers_in_file_names():
    assert_paired(replace(FOUND, images=Catalog(tuple(range(60)))))


@pytest.mark.parametrize("offset", [1, -1])
def test_shifted_image_ids_are_stopped(offset):
    truth = replace(NUMBERED, images=Catalog(TRUTH.images.ids))
    shifted = replace(FOUND, images=Catalog(tuple(key - offset for key in TRUTH.images.ids)))
    with pytest.raises(BoxwiseError, match=f"image_offset={offset}"):
        pair(shifted, truth)
    assert_paired(shifted, truth, image_offset=offset)


@pytest.mark.parametrize("images", [FOUND.images, Catalog(FOUND.images.ids)])
def test_a_truth_may_cover_only_some_of_the_images(images):
    some = np.arange(0, 60, 3)
    with pytest.warns(BoxwiseWarning, match="40 images .* left out"):
        assert_paired(
            replace(FOUND, images=images),
            NUMBERED.take_images(some),
            (FOUND.take_images(some), TRUTH.take_images(some)),
        )


def test_images_that_were_numbered_anew_are_stopped():
    ids = np.random.default_rng(0).permutation(TRUTH.images.ids)
    with pytest.raises(BoxwiseError, match="numbered anew"):
        pair(replace(FOUND, images=Catalog(ids)), replace(NUMBERED, images=Catalog(TRUTH.images.ids)))


def test_names_that_only_partly_agree_are_stopped():
    names = [name if at % 2 else f"copy of {name}" for at, name in enumerate(FOUND.images.names)]
    with pytest.raises(BoxwiseError, match="extra_images='ignore'"):
        pair(replace(FOUND, images=Catalog(names=names)), TRUTH)


@pytest.mark.parametrize("seed", range(1, 5))
def test_a_useless_detector_is_scored_with_a_warning(seed):
    useless, _ = made_up(images=60, classes=4, seed=seed)
    with pytest.warns(BoxwiseWarning, match="by chance"):
        found, _ = pair(useless, NUMBERED)
    assert len(found) == len(useless)


def test_swapped_arguments_are_stopped():
    with pytest.raises(BoxwiseError, match="order"):
        pair(TRUTH, FOUND)


@pytest.mark.parametrize(
    ("names", "known", "places"),
    [
        (["C:\\val\\A.JPG", "site.a", "7"], ["007.png", "site.a.jpg", "a.jpg", "site.jpg"], [2, 1, 0]),
        (["/x/b/1.jpg", "/x/a/1.jpg"], ["a/1.jpg", "b/1.jpg"], [1, 0]),
        (["a/1.jpg", "b/1.jpg", "b/2.jpg"], ["a/1.jpg", "a/2.jpg"], [0, -1, -1]),
        (["a.png", "/x/a.jpg"], ["a.jpg", "a.png"], [1, 0]),
    ],
)
def test_folders_and_suffixes_count_only_where_they_tell_images_apart(names, known, places):
    assert match_image_names(names, known, "", "").tolist() == places


@pytest.mark.parametrize("sides", [(["1.jpg"], ["a/1.jpg", "b/1.jpg"]), (["a/1.jpg", "b/1.jpg"], ["1.jpg"])])
def test_an_ambiguous_image_name_is_stopped(sides):
    with pytest.raises(BoxwiseError, match=r"a/1.jpg or b/1.jpg"):
        match_image_names(*sides, "", "")


def test_class_names_match_loosely_unless_that_is_ambiguous():
    names, known = ["Hard_Hat", "gru\u0301a", "a", "A", "TV", "B"], ["A", "a", "grúa", "hard hat", "tv", "Tv", "b"]
    assert match_class_names(names, known).tolist() == [3, 2, 1, 0, -1, -1]


def test_swapped_sizes_stop_only_where_the_boxes_are_turned_too():
    names, stored = ["a.jpg", "b.jpg"], np.tile([10.0, 20, 50, 80], (2, 1))
    truth = replace(Truth.from_arrays(names, stored, ["x"] * 2), sizes=np.tile([400, 300], (2, 1)))
    found = replace(Detections.from_arrays(names, stored, [0.9] * 2, ["x"] * 2), sizes=[[400, 300], [300, 400]])
    assert len(pair(found, truth)[0]) == 2
    with pytest.raises(BoxwiseError, match=r"1 images \(b.jpg\) are turned.*EXIF"):
        pair(replace(found, boxes=[stored[0], [220, 10, 280, 50]]), truth)
