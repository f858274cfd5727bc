import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from altered import altered
from hypothesis import given
from obvious import scenes
from synthetic import made_up

import boxwise
from boxwise import BoxwiseError, BoxwiseWarning, Catalog, Layout
from boxwise.metrics.matching import match
from boxwise.runtime.hand_made import HandMade


@pytest.fixture(scope="module")
def model():
    return Layout().fit(*made_up(400))


@pytest.fixture(scope="module")
def fresh():
    return made_up(600, seed=1)


@pytest.fixture
def copy(model):
    return pickle.loads(pickle.dumps(model))


def image(found, at=0):
    rows = found.rows_of(at)
    return found.boxes[rows], found.scores[rows], found.labels[rows], tuple(found.sizes[at])


def ap(kept, truth):
    return boxwise.evaluate(kept, truth).ap


def test_it_beats_the_best_hand_made_rule_on_fresh_images_by_about_what_it_said(model, fresh):
    found, truth = fresh
    assert ap(model.apply(found), truth) > ap(model.summary.best_hand_made.apply(found), truth) + 0.03
    assert ap(model.apply(found), truth) == pytest.approx(model.summary.model_figures.ap, abs=0.03)


def test_it_still_gains_without_sizes_and_on_cut_scores(model, fresh):
    found, truth = fresh
    cut = replace(found.take(found.scores > 0.25), sizes=())
    with pytest.warns(BoxwiseWarning, match="cut off higher"):
        assert ap(model.apply(cut), truth) > ap(model.summary.tuned_nms.apply(cut), truth) + 0.03


def test_one_image_gives_what_the_data_set_gives(model, fresh):
    found = fresh[0]
    whole = model.apply(replace(found, extras={"row": np.arange(len(found))}))
    for at in range(20):
        kept, rows = model(*image(found, at)), whole.rows_of(at)
        np.testing.assert_array_equal(kept.boxes, whole.boxes[rows])
        np.testing.assert_array_equal(kept.scores, whole.scores[rows])
        np.testing.assert_array_equal(kept.index + found.offsets[at], whole.extras["row"][rows])
        assert np.all(np.diff(kept.scores) <= 0)


def test_names_lists_and_floats_mean_the_same_classes(model, fresh):
    boxes, scores, labels, size = image(fresh[0])
    expected = model(boxes, scores, labels, size).scores
    for classes in ([model.classes[label] for label in labels], labels.astype(float), labels.tolist()):
        np.testing.assert_array_equal(model(boxes.tolist(), scores.tolist(), classes, size).scores, expected)


def test_integers_are_the_fitted_ids():
    found, truth = made_up(100)
    ids = Catalog((7, 90, 3))
    model = Layout().fit(replace(found, classes=ids), replace(truth, classes=ids))
    boxes, scores, labels, size = image(found)
    kept = model(boxes, scores, np.array(ids.ids)[labels], size)
    np.testing.assert_array_equal(kept.scores, model.apply(replace(found, classes=ids).take_images([0])).scores)
    assert set(kept.classes) <= {7, 90, 3}


def test_a_detector_without_names_takes_the_truths():
    found, truth = made_up(30)
    named = replace(truth, classes=Catalog((1, 2, 3), ("a", "b", "c")))
    model = Layout().set_rules(at_most={"b": 0}).fit(replace(found, classes=Catalog((1, 2, 3))), named)
    assert model([[0, 0, 9, 9]] * 2, [0.5, 0.5], [2, 3]).classes.tolist() == [3]


def test_the_same_seed_gives_the_same_file_on_any_number_of_threads(model, tmp_path, monkeypatch):
    model.save(tmp_path / "a")
    monkeypatch.setenv("BOXWISE_THREADS", "1")
    Layout().fit(*made_up(400)).save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_it_loses_nothing_where_nothing_can_be_gained():
    def exact(seed):
        found, truth = made_up(60, seed=seed)
        scores = np.full(len(truth), 0.9)
        return replace(found, boxes=truth.boxes, labels=truth.labels, offsets=truth.offsets, scores=scores), truth

    model, (found, truth) = Layout().fit(*exact(0)), exact(1)
    assert ap(model.apply(found), truth) > 0.995
    assert "within chance" in repr(model.summary)


@pytest.mark.parametrize("fallback", [None, HandMade("soft", 0.3, 0.7), HandMade("agnostic", 0.3)])
def test_classes_without_truth_or_never_seen_go_through_plain_nms(fallback):
    found, truth = made_up(200)
    model = Layout().fit(found, truth.take(truth.labels != 2), keep_other_classes=True)
    assert not isinstance(model.chosen, HandMade)
    iou = model.summary.tuned_nms.setting if fallback else float(model.chosen.prune_ious[-1])
    model = altered(model, scorer=fallback or model.chosen)
    for at in range(30):
        boxes, scores, labels, size = image(found, at)
        labels = np.where(labels == 1, 50 + np.arange(len(labels)) % 2, labels)
        kept, plain = (
            model(boxes, scores, labels, size),
            boxwise.nms(boxes, scores, labels, iou),
        )
        assert kept.index[kept.classes > 1].tolist() == plain[labels[plain] > 1].tolist()
        np.testing.assert_array_equal(kept.boxes[kept.classes > 1], boxes[kept.index[kept.classes > 1]])


@pytest.mark.parametrize("shape", [{"classes": 1}, {"classes": 1200}, {"images": 4, "objects": 1500, "side": 9000}])
def test_it_gains_with_any_number_of_classes_and_objects(shape):
    model, (found, truth) = Layout().fit(*made_up(**shape)), made_up(**shape, seed=1)
    rows = {row.method: row.AP for row in boxwise.compare(found, truth, {"model": model})}
    assert rows["model"] > rows["tuned NMS"] + 0.03
    assert model.max_boxes > truth.counts.max()


def test_signed_margins_work_like_probabilities(model, fresh):
    def margins(found):
        return replace(found, scores=np.log(found.scores / (1 - found.scores)))

    found, truth = made_up(400)
    signed = Layout().fit(margins(found), truth)
    assert ap(signed.apply(margins(fresh[0])), fresh[1]) == pytest.approx(ap(model.apply(fresh[0]), fresh[1]), abs=0.02)
    with pytest.raises(BoxwiseError, match="0 to 1"):
        model.apply(margins(found))


@given(scenes())
def test_any_boxes_give_finite_output_and_explanations_that_add_up(model, scene):
    kept = model(*scene, if_unlike="model")
    assert np.isfinite(kept.boxes).all()
    assert np.all((kept.scores >= 0) & (kept.scores <= 1))
    assert len(set(kept.index)) == len(kept.index) <= max(100, (kept.scores >= 0.5).sum())
    scores = dict(zip(kept.index.tolist(), kept.scores.tolist(), strict=True))
    for explanation in model.explain(*scene, index=np.arange(0, len(scene[1]), 7)):
        assert (explanation.fate == "kept") == (explanation.index in scores)
        assert sum(part.amount for part in explanation.parts) == pytest.approx(explanation.score, abs=1e-6)
        assert explanation.score == pytest.approx(scores.get(explanation.index, explanation.score), abs=1e-4)


def test_an_explanation_names_the_box_that_suppressed_or_lowered_another(model):
    boxes = [[100, 100, 200, 200], [101, 100, 201, 200], [100, 127, 200, 227]]
    _, duplicate, lowered = model.explain(boxes, [0.9, 0.8, 0.7], [0, 0, 0])
    assert (duplicate.fate, duplicate.parts[-1].box, duplicate.score) == ("suppressed", 0, 0)
    assert [part.box for part in lowered.parts if part.box is not None and part.amount < 0] == [0]


def test_soft_nms_as_the_fallback_is_explained_too(copy, fresh):
    copy = altered(copy, scorer=HandMade("soft", 0.3, 0.7))
    kept = copy(*image(fresh[0]))
    explained = copy.explain(*image(fresh[0]), index=kept.index)
    np.testing.assert_allclose([box.score for box in explained], kept.scores, atol=1e-4)


def test_scores_are_probabilities_and_operating_points_hold_on_fresh_images(model, fresh):
    found, truth = fresh
    kept = model.apply(found)
    hits = match(kept, truth).hits & 1
    shown = kept.scores >= 0.05
    gaps = np.bincount((kept.scores[shown] * 5).astype(int), kept.scores[shown] - hits[shown])
    assert abs(gaps).sum() / shown.sum() < 0.04
    for per_class in (False, True):
        hits = match(model.apply(found, operating_point="precision at least 0.9", per_class=per_class), truth).hits & 1
        assert hits.mean() == pytest.approx(0.9, abs=0.03)
    hits = match(model.apply(found, operating_point="recall>=70%"), truth).hits & 1
    assert hits.sum() / len(truth) == pytest.approx(0.7, abs=0.04)
    assert model.operating_point("best F1").f1 >= model.operating_point("recall at least 0.7").f1


def test_a_goal_that_cannot_be_met_says_what_can():
    found, truth = made_up(100)
    model = Layout().fit(found.take(found.image_index < 50), truth)
    with pytest.raises(BoxwiseError, match=r"cannot be met.*recall 0\.[45]"):
        model.apply(found, operating_point="recall at least 0.9")


def test_rules_are_kept_and_saved(copy, tmp_path):
    a, b, c = copy.classes
    copy.set_rules(exclusive=[(a, b)], at_most={c: 1}).save(tmp_path / "model")
    model, box, far = boxwise.load(tmp_path / "model"), [100, 100, 200, 200], [400, 400, 500, 500]
    arguments = [box, box, box, far, far], [0.99, 0.3, 0.9, 0.02, 0.9], [a, b, c, c, b]
    assert sorted(model(*arguments).index) == [0, 2, 4]
    assert [box.fate for box in model.explain(*arguments, index=[1, 3])] == ["excluded", "over quota"]
    with pytest.raises(BoxwiseError, match="no class 'dog'"):
        model.set_rules(at_most={"dog": 1})


def test_a_class_that_may_lie_inside_another_is_not_lowered_by_it(copy):
    a, b, _ = copy.classes
    copy = altered(copy, scorer=copy.chosen._replace(table=copy.table.of(3, [0], [1], np.full((1, 7), -2.0))))
    arguments = [[100, 100, 300, 300], [150, 150, 200, 200], [320, 100, 370, 150]], [0.99, 0.5, 0.5], [a, b, b]

    def effects(**rules):
        explained = copy.set_rules(**rules).explain(*arguments, index=[1, 2])
        return [sum(part.gain for part in box.parts if part.box == 0) for box in explained]

    inside, beside = effects()
    assert inside < -0.1
    assert effects(nested=[(b, a)]) == [0, beside]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "start", ["threads", *sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))]
)
def test_threads_and_worker_processes_get_the_same_boxes(model, fresh, start):
    jobs = [image(fresh[0], at) for at in range(40)]
    if start == "threads":
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(model, *zip(*jobs, strict=True)))
    else:
        with multiprocessing.get_context(start).Pool(1) as pool:
            results = pool.starmap_async(model, jobs).get(120)
    assert [kept.scores.tolist() for kept in results] == [model(*job).scores.tolist() for job in jobs]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"classes": None}, "3 classes"),
        ({"classes": [0.5]}, "whole number"),
        ({"scores": [3.0]}, "from 0 to 1"),
        ({"boxes": [[0, 0, 9, np.nan]]}, "Row 0"),
        ({"size": (480, 640, 3)}, "width, height"),
        ({"max_boxes": 0}, "1 or more"),
        ({"min_score": 25}, "probabilities"),
        ({"operating_point": "precision 90"}, "no operating point"),
    ],
)
def test_a_bad_call_names_its_cause(model, options, cause):
    with pytest.raises(BoxwiseError, match=cause):
        model(**{"boxes": [[0, 0, 9, 9]], "scores": [0.5], "classes": [0]} | options)


def test_an_unfitted_model_says_so():
    with pytest.raises(BoxwiseError, match="not fitted"):
        Layout()([], [], [])
