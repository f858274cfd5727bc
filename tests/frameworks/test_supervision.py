from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import supervision as sv
from synthetic import made_up

import boxwise
from boxwise.adapters.supervision import apply, from_supervision, to_supervision
from boxwise.data.arrays import Kept


def detections(count, side):
    rng = np.random.default_rng(count)
    labels = rng.choice([3, 7], count)
    return sv.Detections(
        xyxy=np.sort(rng.uniform(0, side, (count, 2, 2)), axis=1).reshape(-1, 4).astype(np.float32),
        confidence=rng.random(count, np.float32),
        class_id=labels,
        mask=rng.random((count, side, side)) > 0.5,
        tracker_id=np.arange(count),
        data={
            "class_name": np.where(labels == 3, "cat", "dog"),
            "embedding": rng.random((count, 5)),
            "note": [f"note {at}" for at in range(count)],
        },
    )


def test_there_and_back_keeps_everything():
    given = {"a.jpg": detections(9, 20), "empty.jpg": sv.Detections.empty(), "b.jpg": detections(4, 30)}
    found = from_supervision(given, sizes=[(20, 20), (0, 0), (30, 30)])
    back = to_supervision(found)
    assert found.classes == boxwise.Catalog((3, 7), ("cat", "dog"))
    assert back["a.jpg"] == given["a.jpg"] and back["b.jpg"] == given["b.jpg"] and not len(back["empty.jpg"])
    assert to_supervision(found.take(found.scores > 0.5))["a.jpg"] == given["a.jpg"][given["a.jpg"].confidence > 0.5]
    assert len(from_supervision({4: sv.Detections.empty()})) == len(from_supervision({})) == 0


def test_apply_keeps_each_boxs_own_data(plain_nms):
    given = detections(40, 20)
    kept = apply(plain_nms(0.3), given)
    assert 0 < len(kept) < 40 and kept == given[kept.tracker_id]
    assert sorted(kept.tracker_id) == sorted(replace(given, mask=None).with_nms(0.3).tracker_id)


def test_scores_for_a_tracker_are_never_below_the_models(plain_nms):
    class Even(plain_nms):
        def __call__(self, boxes, scores, classes, **options):
            return Kept(boxes[::-1], np.float32([0.5, 0.5]), classes[::-1], np.array([1, 0]))

    given = replace(detections(2, 20), confidence=np.float32([0.9, 0.1]))
    assert apply(Even(), given, tracking=True).confidence == pytest.approx([0.5, 0.7])


def test_what_cannot_be_joined_is_refused():
    with pytest.raises(boxwise.BoxwiseError, match="image a have no confidence"):
        from_supervision({"a": replace(detections(3, 9), confidence=None)})
    with pytest.raises(boxwise.BoxwiseError, match="that others lack"):
        from_supervision({"a": replace(detections(3, 9), mask=None), "b": detections(3, 9)})


def test_the_page(pictures, run_page):
    found, truth = made_up(images=30, side=160)
    names = boxwise.Catalog(names=tuple(sorted(path.name for path in Path("images/val").iterdir())))
    boxwise.write_truth(replace(truth, images=names), "val.json")
    raw = to_supervision(replace(found, images=names, extras={"row": np.arange(len(found))}))
    page = run_page("adapters/supervision.md", detect=lambda path: raw.get(Path(path).name, raw["picture00.jpg"]))
    rows = found.rows_of(0)
    kept = page["model"](found.boxes[rows], found.scores[rows], found.labels[rows], size=(160, 120), min_score=0.3)
    assert len(kept.index) and np.array_equal(page["kept"]["row"], kept.index)
    assert np.array_equal(page["kept"].xyxy, kept.boxes)
    assert np.array_equal(page["by_image"]["picture00.jpg"].xyxy[: len(kept.boxes)], kept.boxes)
