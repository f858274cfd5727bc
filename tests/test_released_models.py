"""Model files of each released format must go on giving the same output. Never regenerate these files."""

from pathlib import Path

import numpy as np
import pytest
from synthetic import stock

import boxwise
from boxwise.runtime.applying import stand_in

FOLDER = Path(__file__).parent / "models" / "format-1"


def assert_as_saved(kept, name, folder=FOLDER):
    expected = boxwise.read_detections(folder / f"{name}.csv")

    def table(found):
        """Near scores may swap places on another processor, so order by image, class and edges."""
        names = np.char.add(np.take(found.images.names, found.image_index), np.take(found.classes.names, found.labels))
        order = np.lexsort((found.boxes.sum(axis=1), names))
        return names[order].tolist(), found.boxes[order], found.scores[order]

    (names, boxes, scores), (saved_names, saved_boxes, saved_scores) = table(kept), table(expected)
    assert names == saved_names
    np.testing.assert_allclose(boxes, saved_boxes, atol=0.01)
    np.testing.assert_allclose(scores, saved_scores, atol=0.01 if name == "joint" else 1e-4)


@pytest.mark.parametrize("name", ["learned", "hand-made", "max-margin"])
def test_a_layout_model_opens_whole_with_the_same_output(name, tmp_path):
    model = boxwise.load(FOLDER / f"{name}.boxwise")
    model.save(tmp_path / "again")
    for opened in (model, boxwise.load(tmp_path / "again")):
        assert_as_saved(opened.apply(boxwise.read_detections(FOLDER / "input.csv", image_size=(640, 640))), name)
        assert opened.rules.at_most == (("class 0002", 4),)
        assert opened.summary.images == 150
        assert opened.operating_point("best F1").met


@pytest.mark.parametrize(("version", "name"), [(2, "linked"), (2, "merged"), (3, "linked")])
def test_a_model_of_a_later_format_gives_the_same_output(version, name):
    folder = FOLDER.with_name(f"format-{version}")
    found = boxwise.read_detections(folder / f"{name}-input.csv", image_size=(640, 640))
    assert_as_saved(boxwise.load(folder / f"{name}.boxwise").apply(found), name, folder)


@pytest.mark.parametrize("lookahead", [0, 8])
def test_a_model_of_video_gives_the_same_tracks(lookahead):
    folder = FOLDER.with_name("format-4")
    found = boxwise.read_detections(folder / "video-input.csv")
    kept = boxwise.load(folder / "video.boxwise").apply(found, min_score=0.5, lookahead=lookahead)
    assert_as_saved(kept, f"video-{lookahead}", folder)
    assert sorted(kept.extras["track"]) == sorted(
        boxwise.read_detections(folder / f"video-{lookahead}.csv").extras["track"]
    )


def test_a_joint_model_opens_whole_with_the_same_output():
    model = boxwise.load(FOLDER / "joint.boxwise")
    assert_as_saved(model.apply(FOLDER / "page.png", cache=False), "joint")
    np.testing.assert_allclose(model.weight_matrix.sum(axis=1), 1, atol=1e-4)


def test_a_model_of_format_2_still_knows_its_detector(tmp_path):
    folder = FOLDER.with_name("format-2")
    boxwise.load(folder / "linked.boxwise").save(tmp_path / "again")
    own = stock(60, seed=1)[0]
    for model in (boxwise.load(folder / "linked.boxwise"), boxwise.load(tmp_path / "again")):
        assert stand_in(model.fitted, own) is None
        with pytest.raises(boxwise.BoxwiseError, match="boxes on an object"):
            model.apply(own.take(np.repeat(np.arange(len(own)), 8)))
