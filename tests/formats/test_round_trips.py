"""Writing and then reading gives back all that a format can hold."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxwise import Catalog, Detections, Truth, read_detections, read_truth, write_detections, write_truth

SIZE = (1280, 720)
WORDS = st.sampled_from(
    ["grúa", "hard hat", "=1+1", "-x", "'@a", 'a"b', "a,b;c", "007", "12", "NA", "null", "<&>", "猫", "no"]
)
STEMS = st.sampled_from(["0001", "2", "site.a", "=cmd", "a b", "é", "a,b", "x&y", "1e5", "IMG_7"])
QUICK = settings(max_examples=15)


@st.composite
def box_sets(draw, kind):
    stems = draw(st.lists(STEMS, min_size=1, max_size=4, unique=True))
    names = draw(st.lists(WORDS, min_size=1, max_size=4, unique=True))
    ids = st.integers(0, 5000)
    rng, count = np.random.default_rng(draw(ids)), draw(st.integers(0, 12))
    corner = rng.uniform(0, 500, (count, 2))
    own = {"scores": rng.normal(0, 1, count)} if kind is Detections else {"ignored": rng.random(count) < 0.3}
    return kind.from_rows(
        rng.integers(0, len(stems), count),
        boxes=np.hstack([corner, corner + rng.uniform(5, 200, (count, 2))]),
        labels=rng.integers(0, len(names), count),
        images=Catalog(draw(st.permutations(range(len(stems)))), [f"{stem}.jpg" for stem in stems]),
        classes=Catalog(draw(st.lists(ids, min_size=len(names), max_size=len(names), unique=True)), names),
        sizes=np.tile(SIZE, (len(stems), 1)),
        **own,
    )


def through(boxes, name, **options):
    write, read = (write_truth, read_truth) if isinstance(boxes, Truth) else (write_detections, read_detections)
    with TemporaryDirectory() as folder:
        write(boxes, Path(folder, name))
        return read(Path(folder, name), **options)


def assert_same_rows(back, boxes, images="names", classes="names", tolerance=0.0):
    def rows(boxes):
        image_keys, class_keys = getattr(boxes.images, images), getattr(boxes.classes, classes)
        keys = [
            (str(image_keys[i]).removesuffix(".jpg"), class_keys[c])
            for i, c in zip(boxes.image_index, boxes.labels, strict=True)
        ]
        values = np.column_stack([boxes.boxes, boxes.ignored if isinstance(boxes, Truth) else boxes.scores])
        order = sorted(range(len(keys)), key=keys.__getitem__)
        return [keys[at] for at in order], values[order]

    (keys, values), (wanted_keys, wanted) = rows(back), rows(boxes)
    assert keys == wanted_keys
    np.testing.assert_allclose(values, wanted, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.tsv", "a.jsonl", "a.parquet"])
@QUICK
@given(boxes=st.sampled_from([Detections, Truth]).flatmap(box_sets))
def test_single_files_keep_names_ids_and_exact_values(name, boxes):
    back = through(boxes, name)
    assert_same_rows(back, boxes)
    assert_same_rows(back, boxes, "ids", "ids")
    if isinstance(boxes, Truth):
        assert sorted(back.images.names) == sorted(boxes.images.names)
        np.testing.assert_array_equal(back.sizes, boxes.sizes)


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize("part", ["ids", "names"])
@QUICK
@given(found=box_sets(Detections))
def test_ids_stay_ids_and_names_stay_names(name, part, found):
    images, classes = (Catalog(**{part: getattr(catalog, part)}) for catalog in (found.images, found.classes))
    found = replace(found, images=images, classes=classes)
    assert_same_rows(through(found, name), found, part, part)


@QUICK
@given(boxes=st.sampled_from([Detections, Truth]).flatmap(box_sets))
def test_parquet_keeps_classes_and_images_without_boxes(boxes):
    back = through(boxes, "a.parquet")
    assert (back.images, back.classes) == (boxes.images, boxes.classes)
    np.testing.assert_array_equal(back.sizes, boxes.sizes)
    np.testing.assert_array_equal(back.offsets, boxes.offsets)


@QUICK
@given(found=box_sets(Detections))
def test_yolo_predictions(found):
    back = through(found, "labels", image_size=SIZE)
    assert_same_rows(back, found, tolerance=1e-3)
    assert_same_rows(back, found, classes="ids", tolerance=1e-3)
    assert len(back.images) == len(found.images)


@QUICK
@given(truth=box_sets(Truth))
def test_yolo_data_sets(truth):
    truth = truth.take(~truth.ignored)
    back = through(truth, "set/data.yaml", image_size=SIZE)
    assert_same_rows(back, truth, tolerance=1e-3)
    assert (len(back.images), set(back.classes.names)) == (len(truth.images), set(truth.classes.names))


@pytest.mark.parametrize("name", ["set.voc", "Annotations"])
@QUICK
@given(boxes=st.sampled_from([Detections, Truth]).flatmap(box_sets))
def test_voc(name, boxes):
    assert_same_rows(through(boxes, name), boxes)


@pytest.mark.parametrize("name", ["a.txt", "a.mot"])
@QUICK
@given(boxes=st.sampled_from([Detections, Truth]).flatmap(box_sets))
def test_mot(name, boxes):
    folder = "sequence/" if name == "a.mot" else ""
    frames = Catalog(boxes.images.ids, [f"{folder}{key:06}" for key in boxes.images.ids])
    boxes = replace(boxes, images=frames, extras={"track": np.arange(len(boxes))})
    back = through(boxes, name)
    assert_same_rows(back, boxes, "names" if folder else "ids", "ids")
    assert sorted(back.extras.get("track", ())) == list(range(len(boxes)))
