import numpy as np
import pytest
from synthetic import made_up

import boxwise
from boxwise.adapters import drawing

BLACK = np.zeros((640, 640, 3), np.uint8)


@pytest.fixture(scope="module")
def model():
    return boxwise.Layout().fit(*made_up(60))


def test_a_box_is_drawn_on_its_edges_and_a_weak_one_is_not():
    picture = np.asarray(boxwise.draw(BLACK, [[100, 200, 300, 400], [400, 200, 500, 400]], [0.9, 0.1], ["a\n猫", "b"]))
    lit = np.flatnonzero(picture[300 - 640].any(axis=1))
    assert (lit[0], lit[-1], len(lit)) == (100, 300, 4)
    assert not BLACK.any()


def test_each_panel_is_drawn_alike_and_a_label_gives_way_to_a_better_one():
    def picture(*scores):
        panel = drawing.Drawn("title", np.float32([[100, 200, 300, 400]] * 2), np.float32(scores), ["cat", "cat"])
        return np.asarray(drawing.side_by_side(BLACK, [panel, panel]))

    both = picture(0.5, 0.9)
    np.testing.assert_array_equal(both[:, :640], both[:, -640:])
    np.testing.assert_array_equal(both, picture(0.9, 0.3))
    assert (both != picture(0.5, 0.8)).any()


@pytest.mark.parametrize("keeping", [{}, {"min_score": 0.1}])
def test_the_panels_hold_what_nms_and_the_model_keep(model, monkeypatch, keeping):
    monkeypatch.setattr(drawing, "side_by_side", lambda pixels, panels: panels)
    found = made_up(9, seed=1)[0].take_images([2])
    before, after = boxwise.draw(BLACK, found.boxes, found.scores, found.labels, model, **keeping)
    usual = model.summary.tuned_nms.apply(found.take(found.scores >= 0.25))
    kept = model.apply(found, **keeping or {"operating_point": "best F1"})
    for panel, expected in ((before, usual), (after, kept)):
        assert panel.boxes.tolist() == expected.boxes.tolist() != []
        assert panel.names == [expected.classes.keys[label] for label in expected.labels]


def test_no_boxes_odd_boxes_and_odd_images_give_a_picture(model):
    assert boxwise.draw(BLACK, [], [], [], model).width > 1280
    assert boxwise.draw(BLACK[:1, :1], [[1e9, 5, -1e9, 0]], [0.9]).width == 480
    with pytest.raises(boxwise.BoxwiseError, match="uint8 RGB"):
        boxwise.draw(BLACK / 255, [], [])


def test_a_model_prints_its_classes_and_figures(model):
    assert repr(model).startswith("Layout of 3 classes: class 0000, class 0001, class 0002\n")
    assert str(model.summary) in repr(model)
    assert (repr(boxwise.Layout()), repr(boxwise.JointDetector())) == (
        "Layout, not fitted",
        "JointDetector, not fitted",
    )
