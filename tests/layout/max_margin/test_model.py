import zipfile
from dataclasses import replace

import numpy as np
import pytest
from synthetic import made_up

import boxwise
from boxwise import BoxwiseError, Catalog, Detections, MaxMarginLayout, Truth
from boxwise.runtime.hand_made import HandMade


@pytest.fixture(scope="module")
def data():
    return made_up(images=80)


@pytest.fixture(scope="module")
def model(data):
    return MaxMarginLayout().fit(*data)


def image_of(found, image=0):
    rows = found.rows_of(image)
    return found.boxes[rows], found.scores[rows], found.labels[rows]


def planted(images, seed):
    """Bottles stand on tables. The detector likes a false bottle below the table as much as the true one."""
    rng = np.random.default_rng(seed)
    table = np.tile(rng.uniform(100, 400, (images, 2)), 2) + np.array([0, 0, 100, 60])
    above, below = table + np.array([30, -50, -30, -60]), table + np.array([30, 60, -30, 50])
    scores = np.concatenate([rng.uniform(0.8, 0.95, images), rng.uniform(0.3, 0.6, 2 * images)])
    names, ids = np.repeat(["table", "bottle", "bottle"], images), np.tile(np.arange(images), 3)
    found = Detections.from_arrays(ids, np.vstack([table, above, below]), scores, names)
    return found, Truth.from_arrays(ids[: 2 * images], np.vstack([table, above]), names[: 2 * images])


@pytest.mark.parametrize("trainer", ["standard", "online"])
@pytest.mark.parametrize("loss", ["overlap", "soft", "zero-one"])
def test_a_planted_rule_appears_in_the_weights(loss, trainer):
    model, (found, truth) = MaxMarginLayout(C=0.1, loss=loss, trainer=trainer).fit(*planted(30, 0)), planted(30, 1)
    bottle_from_table = model.pair_weights("table", "bottle")
    assert max(bottle_from_table, key=bottle_from_table.get) == "above"
    assert bottle_from_table["above"] > 0 > bottle_from_table["below"]
    assert boxwise.evaluate(found, truth).ap50 < 0.85
    assert boxwise.evaluate(model.apply(found), truth).ap50 == pytest.approx(1)


def test_the_model_learns_to_suppress_duplicates(model):
    found, truth = made_up(images=80, seed=1)
    assert all(model.pair_weights(name, name)["overlap"] < 0 for name in model.classes)
    loose, learned = (
        boxwise.evaluate(kept, truth).ap50 for kept in (HandMade("nms", 0.7).apply(found), model.apply(found))
    )
    assert learned > loose + 0.05


def test_c_is_chosen_unless_given_and_the_bounds_close(model):
    assert model.C is None and f"C = {model.chosen_C:g} (best on held-out" in model.summary.choice
    assert model.bounds[-1].lower == pytest.approx(model.bounds[-1].upper, rel=0.002)
    assert MaxMarginLayout(C=0.07).fit(*planted(10, 0)).chosen_C == 0.07


def test_one_image_gives_what_the_data_set_gives(model, data):
    whole = model.apply(data[0])
    for image in range(5):
        kept = model(*image_of(data[0], image))
        assert np.array_equal(kept.boxes, whole.boxes[whole.rows_of(image)])
        assert np.array_equal(kept.scores, whole.scores[whole.rows_of(image)])
    assert len(model([], [], []).index) == 0


@pytest.mark.parametrize("score", [0.99, 0.01])
def test_a_window_takes_one_label(model, score):
    boxes, scores = [[10, 10, 90, 90]] * 3, [score / 100, score, score / 100]
    assert model(boxes, scores, [0, 1, 2]).index.tolist() == [1]
    assert "duplicate of box 1" in model.explain(boxes, scores, [0, 1, 2], index=0).reason


@pytest.mark.parametrize("ranking", ["greedy", "max-marginal"])
def test_a_link_takes_no_box_from_the_class_that_it_comes_from(ranking, tmp_path):
    def with_sheep(images, seed):
        """The detector calls everything a cow, and a third of the objects are sheep."""
        found, truth = made_up(images, 1, seed=seed)
        sheep = np.arange(len(truth)) % 3 == 0
        truth = replace(truth, labels=sheep, classes=Catalog(names=("cow", "sheep")))
        return replace(found, classes=Catalog(names=("cow",))), truth

    MaxMarginLayout(C=0.03, ranking=ranking).fit(*with_sheep(80, 0)).save(tmp_path / "model")
    model, (found, truth) = boxwise.load(tmp_path / "model"), with_sheep(40, 1)
    assert ("cow", "sheep") in {(link.detected, link.labelled) for link in model.links.listing}
    ours, nms = (
        boxwise.evaluate(kept, truth).class_ap for kept in (model.apply(found), HandMade("nms", 0.5).apply(found, 100))
    )
    assert ours["cow"] > nms["cow"] - 0.03
    assert ours["sheep"] > 0.3 * ours["cow"]
    assert sorted(model([[0, 0, 80, 80]], [0.9], ["cow"], (640, 640)).classes) == ["cow", "sheep"]


def test_a_box_that_is_linked_to_two_learned_classes_may_keep_both():
    found, truth = made_up(80, 2)
    rows = np.concatenate([np.arange(len(truth)), np.flatnonzero(truth.labels == 0)])
    labels = np.where(np.arange(len(rows)) < len(truth), truth.labels[rows], 1)
    # Each truck is labelled as a vehicle too.
    truth = truth.take(rows, labels=labels, classes=Catalog(names=("truck", "vehicle")))
    model = MaxMarginLayout(C=0.03).fit(replace(found, classes=Catalog(names=("truck", "car"))), truth)
    assert sorted(model([[0, 0, 80, 80]], [0.9], ["truck"], (640, 640)).classes) == ["truck", "vehicle"]


def test_classes_without_truth_or_never_seen_go_through_the_tuned_nms(data):
    found, truth = data
    model = MaxMarginLayout(C=0.03).fit(found, truth.take(truth.labels < 2), keep_other_classes=True)
    boxes, scores, labels = image_of(found, int(found.counts.argmax()))
    expected = boxwise.nms(boxes, scores, iou=model.summary.tuned_nms.setting).tolist()
    for label in (2, 7):
        assert model(boxes, scores, np.full_like(labels, label), if_unlike="model").index.tolist() == expected


def test_truth_that_the_detector_never_finds_or_has_no_class_for_is_harmless(data, tmp_path):
    found, truth = data[0].take_images(range(12)), data[1].take_images(range(12))
    classes = Catalog(names=(*truth.classes.names, "unheard of"))
    truth = replace(truth, classes=classes, labels=np.where(truth.labels == 2, 3, truth.labels))
    MaxMarginLayout(C=0.03).fit(found, truth).save(tmp_path / "model")
    assert len(boxwise.load(tmp_path / "model").apply(found)) > 12


@pytest.mark.parametrize("settings", [{"trainer": "online"}, {"ranking": "max-marginal", "loss": "soft"}])
def test_a_saved_model_is_the_same_model_and_explains_its_scores(data, tmp_path, settings):
    found = data[0].take_images(range(15))
    model = MaxMarginLayout(C=0.03, **settings).fit(found, data[1].take_images(range(15)))
    model.save(tmp_path / "model")
    loaded = boxwise.load(tmp_path / "model")
    assert (loaded.bounds, loaded.ranking, loaded.loss, loaded.C) == (model.bounds, model.ranking, model.loss, 0.03)
    assert np.array_equal(loaded.apply(found).scores, model.apply(found).scores)
    image = image_of(found, int(found.counts.argmax()))
    kept, explanations = loaded(*image), loaded.explain(*image)
    assert [explanations[row].score for row in kept.index] == pytest.approx(kept.scores, abs=1e-4)
    assert {explanation.fate for explanation in explanations} == {"kept", "suppressed"}


def test_the_same_input_gives_the_same_file_on_any_number_of_threads(model, data, tmp_path):
    boxwise.set_threads(1)
    try:
        MaxMarginLayout().fit(*data).save(tmp_path / "again")
    finally:
        boxwise.set_threads(None)
    model.save(tmp_path / "first")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "again").read_bytes()


def test_a_file_with_too_few_local_weights_is_refused(model, tmp_path):
    model.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as whole, zipfile.ZipFile(tmp_path / "damaged", "w") as damaged:
        for name in set(whole.namelist()) - {"local_weights.npy"}:
            damaged.writestr(name, whole.read(name))
        with damaged.open("local_weights.npy", "w") as member:
            np.save(member, model.local_weights[:, :1])
    with pytest.raises(BoxwiseError, match="damaged"):
        boxwise.load(tmp_path / "damaged")


def with_telling_features(seed):
    """Scores say nothing. One feature of each class tells hits from misses: the first of one, or the third of three."""
    rng = np.random.default_rng(seed)
    corners, labels, hits = np.arange(240)[:, None] % 6 * 500 + [0, 0], rng.integers(0, 2, 240), rng.random(240) < 0.4
    boxes, images = np.hstack([corners, corners + 50]), np.arange(240) // 6
    features = np.empty(240, object)
    for row, (label, hit) in enumerate(zip(labels, hits, strict=True)):
        features[row] = [*rng.normal(size=2 * label), 1000 + 100 * (hit + rng.normal(0, 0.1)) * (-1) ** label]
    found = replace(Detections.from_arrays(images, boxes, np.full(240, 0.5), labels), extras={"features": features})
    return found, replace(found.take(hits), extras={})


def test_features_of_a_different_length_for_each_class_are_learned():
    def as_truth(hits):
        return Truth(**{name: getattr(hits, name) for name in ("boxes", "labels", "offsets", "images", "classes")})

    (found, hits), (fresh, fresh_hits) = with_telling_features(0), with_telling_features(1)
    model = MaxMarginLayout(C=0.1).fit(found, as_truth(hits))
    assert boxwise.evaluate(model.apply(fresh), as_truth(fresh_hits)).ap50 > 0.98
    assert model.local_weights[0, 2] > 0 > model.local_weights[1, 4]
    assert not model.local_weights[0, 3:].any()
    assert len(model(*image_of(fresh), features=np.ones((6, 3))).index) == 6
    for features in (None, np.ones((6, 2)), np.ones((5, 3)), np.full((6, 3), np.nan), np.full((6, 3), "a")):
        with pytest.raises(BoxwiseError, match="feature"):
            model(*image_of(fresh), features=features)


@pytest.mark.parametrize("settings", [{"C": 0}, {"C": np.nan}, {"loss": "hinge"}, {"trainer": "x"}, {"ranking": "x"}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(BoxwiseError, match=next(iter(settings))):
        MaxMarginLayout(**settings)
