"""Fits on few images, or none: no harm, no class lost without a word, and one story."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from merged import detector
from synthetic import COARSE, STOCK_NAMES, made_up, stock

import boxwise
from boxwise import BoxwiseError, Catalog, Layout, MaxMarginLayout, Truth, join_sources
from boxwise.pairing.coco_classes import COCO_NAMES
from boxwise.runtime.hand_made import CUSTOMARY_NMS, HandMade
from boxwise.runtime.link_table import RENAMES
from boxwise.training import fitting
from boxwise.training.learned.selection import select

pytestmark = pytest.mark.filterwarnings("ignore::boxwise.BoxwiseWarning")
FAR_APART = [[0, 0, 60, 60], [200, 200, 260, 260], [400, 400, 460, 460]]


def as_stock(found):
    """Give the boxes of `stock` all of COCO's classes."""
    labels = np.array([COCO_NAMES.index(name) for name in STOCK_NAMES])[found.labels]
    return replace(found, labels=labels, classes=Catalog(tuple(range(80)), COCO_NAMES))


def labelled(truth, names):
    """Keep some classes, with no trace of the others."""
    places = np.array([names.index(name) if name in names else -1 for name in truth.classes.names])[truth.labels]
    return truth.take(places >= 0, labels=places[places >= 0], classes=Catalog(names=tuple(names)))


def by_stock_names(images, seed):
    found, truth = made_up(images, len(STOCK_NAMES), 4, seed)
    return as_stock(found), replace(truth, classes=Catalog(names=STOCK_NAMES))


def test_small_random_jobs_do_no_harm_and_claim_no_more_than_they_gain():
    (new, new_truth), gains = by_stock_names(400, 99), []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        found, truth = by_stock_names(int(rng.choice([4, 8, 20, 40])), seed)
        names = rng.permutation(np.take(STOCK_NAMES, np.unique(truth.labels)))[: rng.choice([1, 2, 6])].tolist()
        model, own, judged = (
            Layout().fit(found, labelled(truth, names)),
            labelled(new, names),
            labelled(new_truth, names),
        )
        outputs = model.apply(new), CUSTOMARY_NMS.apply(own), model.summary.tuned_nms.apply(own)
        ours, usual, tuned = (boxwise.evaluate(kept, judged) for kept in outputs)
        gains.append(ours.ap - usual.ap)
        assert all(ours.class_ap[name] > 0.9 * usual.class_ap[name] for name in names)
        assert model.summary.gain.low < ours.ap - tuned.ap + 0.01
    assert min(gains) > -0.01 and np.mean(gains) > 0.01


def test_a_namesake_keeps_its_scores_though_another_class_finds_its_one_object():
    found, truth = by_stock_names(60, 0)
    cats = np.flatnonzero(truth.labels == STOCK_NAMES.index("cat"))
    truth = truth.take(~np.isin(np.arange(len(truth)), cats[1:]))
    mistaken = (found.image_index == truth.image_index[cats[0]]) & (found.labels == COCO_NAMES.index("cat"))
    found = replace(found, labels=np.where(mistaken, COCO_NAMES.index("dog"), found.labels))
    links = Layout().fit(found, labelled(truth, ["person", "cat"])).links
    assert [link.detected for link in links.listing if link.labelled == "cat"] == ["cat"]
    assert np.all(links.table.roles[links.table.targets == 1] == RENAMES)


def test_names_link_the_classes_that_the_few_labels_do_not_show():
    found, truth = stock(4)
    model = Layout().fit(as_stock(found), truth)
    kept = model(FAR_APART, [0.9] * 3, ["truck", "zebra", "pizza"], (640, 640))
    assert dict(zip(kept.index.tolist(), kept.classes, strict=True)) == {0: "vehicle", 1: "animal"}


def test_sure_boxes_on_a_few_objects_link_a_class_without_a_telling_name():
    found, truth = made_up(40, 2, 2)
    few = np.flatnonzero(truth.labels == 1)[3:]
    rare = found.labels == 1
    found = found.take(~rare | ~np.isin(found.image_index, truth.image_index[few]) & (found.scores > 0.3))
    truth = truth.take(~np.isin(np.arange(len(truth)), few))
    listing = (
        Layout().fit(found, replace(truth, labels=0 * truth.labels, classes=Catalog(names=("part",)))).links.listing
    )
    assert {link.detected for link in listing if link.role == "stands for"} == set(found.classes.names)


@pytest.mark.parametrize("weak_boxes", [True, False])
def test_a_fine_tuned_class_that_did_not_occur_is_kept(weak_boxes):
    found, truth = made_up(30)
    names = list(truth.classes.names[:2])
    found = replace(found, scores=np.where(found.labels == 2, found.scores / 10, found.scores))
    model = Layout().fit(found if weak_boxes else labelled(found, names), labelled(truth, names))
    assert sorted(model(FAR_APART, [0.9] * 3, found.classes.names).classes) == list(found.classes.names)
    assert ("with no labelled object: class 0002" in repr(model.summary)) == weak_boxes


def test_dropped_classes_are_named_surest_first_and_one_can_be_kept():
    found, truth = by_stock_names(30, 0)
    weight = np.array([{"dog": 1, "bus": 0.8}.get(name, 0.5) for name in COCO_NAMES], np.float32)
    found, truth = replace(found, scores=found.scores * weight[found.labels]), labelled(truth, ["car"])
    words = repr(Layout().fit(found, truth).summary)
    assert (
        "Dropped 79 of the detector's classes, but for what they add to these links. Most confident first: dog, bus,"
        in words
    )
    assert "class_map={'dog': 'dog'}" in words
    model = Layout().fit(*boxwise.read_pair(found, truth, class_map={"dog": "dog"}))
    assert sorted(model(FAR_APART, [0.9] * 3, ["car", "dog", "bus"]).classes) == ["car", "dog"]


def test_links_are_learned_where_both_sides_share_their_classes_and_sizes():
    found, truth = stock()
    both = Catalog(names=(*STOCK_NAMES, "beast", "Person", "ride", "ghost"))
    model = Layout().fit(replace(found, classes=both), replace(truth, classes=both, labels=truth.labels + 6))
    links = {link.detected: link.labelled for link in model.links.listing if link.role == "stands for"}
    wanted = {"animal": "beast", "vehicle": "ride", "Person": "Person"}
    assert {name: links[name] for name in COARSE} == {name: wanted[label] for name, label in COARSE.items()}


@pytest.mark.parametrize("step", ["summarise", "calibration_and_counts"])
def test_an_interrupted_refit_leaves_the_model_as_it_was(monkeypatch, tmp_path, step):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    model = Layout().fit(*made_up(20))
    model.save(tmp_path / "before")
    monkeypatch.setattr(fitting, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*stock(20))
    model.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


@pytest.mark.parametrize(("images", "shift", "replaced"), [(150, 4, True), (3, 2, False)])
def test_a_model_that_is_behind_is_replaced_with_its_links_or_kept_with_a_reason(monkeypatch, images, shift, replaced):
    def spoilt(*arguments):
        selected = select(*arguments)
        return replace(selected, held_out=replace(selected.held_out, boxes=selected.held_out.boxes + shift))

    monkeypatch.setattr(fitting, "select", spoilt)
    found, truth = stock(images)
    model = Layout().fit(found, truth)
    summary = model.summary
    assert isinstance(model.chosen, HandMade) == replaced
    assert "AP more than the learned model" in summary.choice and ("is kept" in summary.choice) != replaced
    if replaced:
        assert model.links.table.only_renames and summary.gain.ap >= 0
        assert boxwise.evaluate(model.apply(found), truth).ap == pytest.approx(summary.model_figures.ap, abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_the_baseline_of_an_ensemble_is_no_worse_than_a_member_alone(seed):
    truth = made_up(16, seed=seed)[1]
    members = {f"d{at}": detector(truth, 9 * seed + at, 0.05) for at in range(3)}
    members["d1"] = replace(members["d1"], scores=members["d1"].scores / 50)
    alone = max(boxwise.evaluate(HandMade().apply(found), truth).ap for found in members.values())
    assert Layout().fit(join_sources(members), truth).summary.nms_figures.ap > alone - 0.015


def test_one_object_gives_a_wide_interval_and_says_so():
    found, truth = made_up(10, 1)
    summary = Layout().fit(found, truth.take([0]), empty_images="background").summary
    assert summary.gain.high - summary.gain.low > 0.2 and "too few" in repr(summary)


def test_without_labels_the_model_is_the_starting_rule(tmp_path):
    found, truth = made_up(200)
    Layout().fit(found.take_images([0, 1])).save(tmp_path / "model")
    model = boxwise.load(tmp_path / "model")
    assert "No labels were given" in repr(model.summary)
    with warnings.catch_warnings(action="error"):
        kept = model.apply(found)
    assert boxwise.evaluate(kept, truth).ap > boxwise.evaluate(CUSTOMARY_NMS.apply(found), truth).ap
    lone = model(FAR_APART, [0.9, 0.5, 0.1], ["class 0000", "class 0001", "unheard of"], (640, 640))
    np.testing.assert_allclose(lone.scores, [0.9, 0.5, 0.1], atol=1e-5)
    np.testing.assert_array_equal(lone.boxes, FAR_APART)
    exported = model.export(tmp_path / "post.onnx", check=found)
    assert exported.agreeing > 0.995 * exported.checked
    with pytest.raises(BoxwiseError, match="without labels"):
        model.apply(found, operating_point="best F1")


def test_a_model_without_labels_serves_the_other_commands(cli, tmp_path):
    found, truth = by_stock_names(30, 0)
    boxes, labels, model = (tmp_path / name for name in ("boxes.parquet", "truth.json", "model"))
    boxwise.write_detections(found, boxes)
    boxwise.write_truth(truth, labels)
    fitted = cli("fit", boxes, "-o", model, "--class-map", "bus=car")
    assert fitted.status == 0 and "starting rule" in fitted.out
    kept = boxwise.load(model)([FAR_APART[0]] * 3, [0.9, 0.8, 0.7], ["bus", "car", "dog"])
    assert kept.classes.tolist() == ["car", "dog"]
    assert cli("apply", model, boxes, "-o", tmp_path / "kept.csv").status == 0
    assert cli("explain", model, boxes, "--image", "00001.jpg").status == 0
    assert cli("compare", boxes, labels, "--model", model).status == 0
    assert cli("report", model, boxes, labels, "-o", tmp_path / "report.html").status == 0
    picture = boxwise.draw(np.zeros((640, 640, 3), np.uint8), FAR_APART, [0.9] * 3, ["car"] * 3, boxwise.load(model))
    assert np.asarray(picture)[:, 640:].any()


def test_several_sources_need_no_labels_either():
    truth = made_up(60)[1]
    found = join_sources({f"d{at}": detector(truth, at, 0.05) for at in range(3)})
    pooled = CUSTOMARY_NMS.apply(found)
    assert boxwise.evaluate(Layout().fit(found).apply(found), truth).ap > boxwise.evaluate(pooled, truth).ap + 0.02


@pytest.mark.parametrize(
    ("blank", "change", "cause"),
    [(Layout, 10, "scores outside 0 to 1"), (MaxMarginLayout, 1, "no starting rule")],
)
def test_what_needs_labels_says_so(blank, change, cause):
    found = made_up(5)[0]
    with pytest.raises(BoxwiseError, match=cause):
        blank().fit(replace(found, scores=found.scores * change))
    with pytest.raises(BoxwiseError, match="Expected Detections"):
        Layout().fit(Truth.from_arrays([0], FAR_APART[:1], [0]))
