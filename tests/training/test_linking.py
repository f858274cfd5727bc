import pickle
from dataclasses import replace

import numpy as np
import pytest
from synthetic import COARSE, COARSE_CLASSES, STOCK_NAMES, made_up, stock

import boxwise
from boxwise import BoxwiseError, Catalog, Detections, Layout, MaxMarginLayout
from boxwise.data.batch import Batch
from boxwise.data.groups import Groups
from boxwise.pairing import pair
from boxwise.runtime.applying import stand_in
from boxwise.runtime.link_table import LARGEST, LEADS, OVERSIZE, SLOPE, TERM_COUNT, LinkStage, LinkTable
from boxwise.runtime.run import Runner, Stages
from boxwise.training.links.fitting import link_classes


@pytest.fixture(scope="module")
def model():
    return Layout().fit(*stock())


@pytest.fixture(scope="module")
def new():
    return stock(60, seed=1)


def image(found, at=0):
    rows = found.rows_of(at)
    return found.boxes[rows], found.scores[rows], found.labels[rows]


def standing(model):
    return {link.detected: link.labelled for link in model.links.listing if link.role == "stands for"}


def with_twins(images=100, seed=0):
    """A detector out of its domain: it calls objects birds and kites at once, and lookalikes only one of the two."""
    found, truth = made_up(images, 2, 4, seed)
    real = np.flatnonzero(found.labels == 0)
    fake = np.flatnonzero(found.labels == 1)
    rows = np.concatenate([real, real, fake, fake])
    side = (found.image_index[fake] % 2) + 1
    found = Detections.from_rows(
        found.image_index[rows],
        boxes=found.boxes[rows],
        scores=found.scores[rows],
        labels=np.concatenate([np.full(len(real), 1), np.full(len(real), 2), side, np.zeros(len(fake))]),
        images=found.images,
        classes=Catalog((0, 1, 2), ("leaf", "bird", "kite")),
        sizes=found.sizes,
    )
    return found, truth.take(truth.labels == 0, classes=Catalog((7,), ("drone",)))


def test_fit_finds_which_classes_stand_for_which_and_says_so(model):
    assert standing(model) == COARSE
    assert model.classes == list(COARSE_CLASSES.names)
    printed = repr(model.summary)
    assert "vehicle  <-" in printed and "Nothing finds these labelled classes: ghost." in printed


def test_calls_answer_in_the_labelled_classes_only(model, new):
    for at in range(20):
        boxes, scores, ids = image(new[0], at)
        by_id, by_name = (model(boxes, scores, given, (640, 640)) for given in (ids, np.array(STOCK_NAMES)[ids]))
        assert [model.names[key] for key in by_id.classes] == by_name.classes.tolist()
        assert [COARSE[STOCK_NAMES[key]] for key in ids[by_id.index]] == by_name.classes.tolist()
    assert len(model(np.empty((0, 4)), [], [])) == 0


def test_apply_gives_what_calls_give_and_extras_follow(model, new):
    found = replace(new[0], extras={"row": np.arange(len(new[0]))})
    kept = model.apply(found)
    assert kept.classes == COARSE_CLASSES
    for at in range(10):
        one, rows = model(*image(found, at), (640, 640)), kept.rows_of(at)
        assert (one.classes.tolist(), one.scores.tolist()) == (kept.labels[rows].tolist(), kept.scores[rows].tolist())
        np.testing.assert_array_equal(kept.extras["row"][rows], one.index + found.offsets[at])


def test_the_figures_count_all_labelled_classes_and_hold_on_new_images(model, new):
    found, truth = new
    assert boxwise.evaluate(model.apply(found), truth).ap == pytest.approx(model.summary.model_figures.ap, abs=0.04)
    nms = model.summary.tuned_nms.apply(model.links.mapped(found))
    assert boxwise.evaluate(nms, truth).ap == pytest.approx(model.summary.nms_figures.ap, abs=0.04)


def test_a_fold_is_linked_without_its_own_labels():
    found, truth = with_twins()
    groups = Groups.singles(len(truth.images))
    held = groups.folds(0) == 0
    changed = replace(truth, boxes=truth.boxes + 9 * held[truth.image_index, None])
    before, after = (link_classes(*pair(found, each, linking=True), groups).proposals for each in (truth, changed))
    np.testing.assert_array_equal(*(each.scores[held[each.image_index]] for each in (before, after)))
    assert not np.array_equal(*(each.scores[~held[each.image_index]] for each in (before, after)))


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("blank", [Layout(), MaxMarginLayout(C=0.03)], ids=["learned", "max-margin"])
def test_other_classes_on_the_same_box_are_evidence(blank, logits, tmp_path):
    (found, truth), (new, new_truth) = with_twins(), with_twins(60, 1)
    if logits:
        found, new = (replace(each, scores=np.log(each.scores / (1 - each.scores))) for each in (found, new))
    blank.fit(found, truth).save(tmp_path / "model.boxwise")
    model = boxwise.load(tmp_path / "model.boxwise")
    assert {link.detected: link.weight for link in model.links.listing}["leaf"] < 0
    kept = model.apply(new)
    np.testing.assert_array_equal(kept.scores, pickle.loads(pickle.dumps(blank)).apply(new).scores)
    assert set(model(*image(new)).classes) == {7}
    assert model.summary.gain.ap50 > 0.08
    assert boxwise.evaluate(kept, new_truth).ap50 == pytest.approx(model.summary.model_figures.ap50, abs=0.06)


def test_one_detected_class_may_serve_two_labels():
    found, truth = made_up(120, 2)
    wide = (truth.boxes[:, 2] - truth.boxes[:, 0]) > (truth.boxes[:, 3] - truth.boxes[:, 1])
    labels = np.where(truth.labels == 0, 2 * wide, 1)
    truth = replace(truth, labels=labels, classes=Catalog(names=("class 0000", "class 0001", "lying")))
    model = Layout().fit(found, truth)
    assert ("class 0000", "lying") in {(link.detected, link.labelled) for link in model.links.listing}
    kept = model([[0, 0, 130, 50]], [0.9], ["class 0000"], (640, 640))
    assert kept.classes[0] == "lying" and set(kept.index) == {0}


def test_a_name_that_matches_holds_without_objects_and_falls_to_clear_evidence():
    found, truth = stock()
    truth = replace(truth, classes=Catalog(names=("keyboard", "Person", "vehicle", "cat")))
    listing = Layout().fit(found, truth.take(truth.labels != 3)).links.listing
    links = {(link.detected, link.labelled) for link in listing if link.role != "informs"}
    assert {("dog", "keyboard"), ("cat", "cat")} <= links and ("keyboard", "keyboard") not in links


def test_ids_without_names_are_linked_too():
    found, truth = stock()
    model = Layout().fit(replace(found, classes=Catalog(found.classes.ids)), truth)
    assert standing(model) == {STOCK_NAMES.index(name): label for name, label in COARSE.items()}


def test_matching_classes_get_no_links_and_a_stock_detectors_others_are_dropped():
    found, truth = (replace(part, classes=Catalog(names=("bus", "car", "cat"))) for part in made_up(60))
    model = Layout().fit(found, replace(truth, classes=Catalog((5, 6, 7), truth.classes.names)))
    assert model.links is None
    boxes = [[0, 0, 50, 50], [100, 100, 150, 150]]
    for options in ({}, {"operating_point": "best F1", "per_class": True}):
        assert model(boxes, [0.99, 0.99], ["car", "orange"], **options).index.tolist() in ([0], [])
    assert model(boxes, [0.9, 0.9], [1, 9]).classes.tolist() == [1]
    assert model.explain(boxes, [0.9, 0.9], [1, 9], index=1).fate == "unlinked"


def test_other_classes_can_be_kept_under_the_detectors_ids(new):
    model = Layout().fit(*stock(), keep_other_classes=True)
    boxes = np.array([[0, 0, 50, 50], [1, 1, 51, 51], [100, 100, 150, 150], [200, 200, 250, 250], [300, 0, 350, 50]])
    kept = model(boxes, [0.9, 0.8, 0.7, 0.6, 0.5], [4, 4, 0, 5, 77])
    answers = dict(zip(kept.index.tolist(), kept.classes.tolist(), strict=True))
    assert {row: model.names.get(key, key) for row, key in answers.items()} == {
        0: "keyboard",
        2: "vehicle",
        3: "person",
        4: 77,
    }
    assert (answers[0], answers[3]) == (4, 5)
    renamed = replace(new[0], classes=Catalog(names=(*STOCK_NAMES[:4], "a mouse", "person")))
    kept = model.apply(renamed)
    assert {kept.classes.names[label] for label in kept.labels} == {"animal", "vehicle", "person", "a mouse"}


def test_rules_and_operating_points_are_in_the_labelled_classes(model, new):
    ruled = pickle.loads(pickle.dumps(model)).set_rules(at_most={"vehicle": 1})
    kept = ruled.apply(new[0])
    assert np.bincount(kept.image_index[kept.labels == 2]).max() == 1
    with pytest.raises(BoxwiseError, match="no class 'car'"):
        ruled.set_rules(at_most={"car": 1})
    assert model.operating_point("precision at least 0.9", "vehicle").met
    sure = model.apply(new[0], operating_point="precision at least 0.9")
    assert boxwise.metrics.matching.match(*pair(sure, new[1])).hits.astype(bool).mean() > 0.85


@pytest.mark.parametrize("data", [stock, with_twins])
def test_explanations_are_of_the_input_rows(data):
    model, found = Layout().fit(*data()), data(10, 2)[0]
    given = image(found, int(found.counts.argmax()))
    kept, explained = model(*given), model.explain(*given)
    assert [box.index for box in explained] == list(range(len(given[0])))
    assert {box.index: (box.answer, np.float32(box.score)) for box in explained if box.fate == "kept"} == {
        row: (model.names[key], pytest.approx(score, abs=1e-4))
        for row, key, score in zip(kept.index, kept.classes, kept.scores, strict=True)
    }
    assert "unlinked" in {box.fate for box in explained}
    for box in explained:
        assert box.input_score == given[1][box.index] == box.parts[0].amount and repr(box)
        assert sum(part.amount for part in box.parts) == pytest.approx(box.score, abs=1e-5)
        if box.fate == "suppressed":
            assert len(boxwise.nms(given[0][[box.index, box.parts[-1].box]], [1, 0.5], iou=0.29)) == 1


def test_nms_that_stands_in_for_the_model_answers_in_its_classes(model, new):
    with pytest.warns(Warning, match="NMS stands in"):
        kept = model.apply(replace(new[0], scores=new[0].scores * 100), if_unlike="nms")
    assert kept.classes == COARSE_CLASSES and set(kept.labels) == {0, 1, 2}


def test_several_sources_are_linked_together(new):
    def sources(found):
        return {"a": found, "b": replace(found, boxes=found.boxes + 1, scores=found.scores * 100)}

    found, truth = stock()
    model = Layout().fit(*boxwise.read_pair(sources(found), truth))
    assert standing(model) == COARSE and model.sources.names == ("a", "b")
    kept = model.apply(boxwise.read_detections(sources(new[0])))
    assert boxwise.evaluate(kept, new[1]).ap == pytest.approx(model.summary.model_figures.ap, abs=0.05)


def test_a_detector_that_finds_nothing_is_refused_and_unlinked_classes_are_not_evaluated():
    found, truth = stock(40)
    truth = replace(truth, classes=Catalog(names=tuple("abcd")))
    with pytest.raises(BoxwiseError, match="No class of"):
        boxwise.evaluate(*boxwise.read_pair(found, truth))
    with pytest.raises(BoxwiseError, match="finds the objects"), pytest.warns(Warning, match="by chance"):
        Layout().fit(found, replace(truth, boxes=np.tile([0, 0, 3, 3], (len(truth), 1))))


@pytest.mark.parametrize("array", ["link_targets", "link_starts", "link_map"])
def test_damaged_links_are_refused(model, tmp_path, array):
    from boxwise._support.archive import read_archive, write_archive

    model.save(path := tmp_path / "model.boxwise")
    archive = read_archive(path)
    write_archive(path, replace(archive, arrays=archive.arrays | {array: archive.arrays[array] + 50}))
    with pytest.raises(BoxwiseError, match="damaged"):
        boxwise.load(path)


def test_a_map_that_merges_twins_raises_no_false_alarm():
    found, truth = with_twins(200)
    model = Layout().fit(*boxwise.read_pair(found, truth, class_map={"bird": "drone", "kite": "drone"}))
    new = with_twins(200, 1)[0]
    assert stand_in(model.fitted, new) is None
    merged = model.links.class_map.merged(new)
    assert len(set(merged.labels[new.labels > 0])) == 1 and len(set(merged.labels)) == 2


def test_an_image_of_unknown_size_is_taken_to_be_like_the_fitted_ones():
    terms = np.zeros((1, TERM_COUNT))
    terms[0, [SLOPE, OVERSIZE, LARGEST]] = 1, -2, -4
    runner = Runner(Stages(LinkStage.of(LinkTable.of(1, terms, ([0], 0, LEADS, 0)), usual_area=640 * 480)))
    columns = np.float32([[0, 0, 400, 400]]), np.float32([0.9]), np.zeros(1, np.int32), np.array([0, 1])
    sizes = (0, 0), (640, 480), (6400, 4800)
    unknown, usual, large = (runner.ranked(Batch(*columns, np.float32([size])), 0).scores[0] for size in sizes)
    assert unknown == usual < 0.5 < large
