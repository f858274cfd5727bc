import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import boxwise
from boxwise import BoxwiseError, BoxwiseWarning, Catalog, JointDetector, evaluate
from boxwise._support.archive import read_archive, write_archive
from boxwise.joint import training
from boxwise.joint.pictures import links


def guest_ap(model, scenes, weights=None):
    return evaluate(model.apply(scenes.folder, scenes.found, weights=weights), scenes.truth).class_ap50["guest"]


def test_a_planted_dependency_is_found(model, new_scenes):
    assert links(model.weight_matrix)[0][:2] == (0, 1) and model.weight_matrix[1].argmax() == 1
    assert model.duality_gaps.max() <= training.GAP
    assert guest_ap(model, new_scenes) > 0.95 and guest_ap(model, new_scenes, "separate") < 0.8


def test_held_out_figures_do_not_flatter_a_class_that_cannot_be_seen(fit):
    figures = fit(cost=100).held_out
    assert figures["separate"].class_ap50[1] < 0.75 and figures["learned"].class_ap50[1] > 0.95


def test_it_holds_out_groups_however_few(fit, scenes):
    halves = {key: at % 2 for at, key in enumerate(scenes.truth.images.keys)}
    model = fit(given={"groups": halves})
    assert "2 groups" in model.grouping and model.held_out["learned"].class_ap50[1] > 0.8


def test_it_lists_the_classes_of_each_image(model, new_scenes):
    findings, truth = model.detect(new_scenes.folder, new_scenes.found)["learned"], new_scenes.truth
    expected = [{truth.classes.names[at] for at in truth.labels[truth.rows_of(image)]} for image in range(40)]
    assert [set(held) for held in findings.present().values()] == expected
    assert findings.image_ap(truth).min() == 1


def test_given_weights_decide_what_a_class_can_see(fit, new_scenes):
    assert guest_ap(fit({"guest": {"host": 1}}), new_scenes) > 0.95
    assert guest_ap(fit({"guest": {"loner": 1}}), new_scenes) < 0.8


def test_the_detectors_score_is_an_input(fit, scenes, new_scenes):
    def telling(scenes):
        has_guest = np.isin(scenes.found.image_index, scenes.truth.image_index[scenes.truth.labels == 1])
        return replace(scenes.found, scores=scenes.found.scores + 5 * (has_guest & (scenes.found.labels == 1)) - 9)

    found = fit("separate", found=telling(scenes)).apply(new_scenes.folder, telling(new_scenes))
    blind = fit("separate").apply(new_scenes.folder, new_scenes.found)
    told, untold = (evaluate(kept, new_scenes.truth).class_ap50["guest"] for kept in (found, blind))
    assert told > max(untold + 0.2, 0.85)


@pytest.mark.parametrize("settings", [{"memory": 1.8e-4}, {"train_on": "candidates"}])
def test_other_ways_of_training_find_the_dependency_too(fit, new_scenes, settings):
    other = fit(rivals=False, **settings)
    assert (other._references.counts.shape[1] < 90) == ("memory" in settings) and guest_ap(other, new_scenes) > 0.95


def test_rows_past_the_limit_are_sampled(fit, new_scenes, monkeypatch):
    monkeypatch.setattr(training, "_MOST_ROWS", 30)
    sampled = fit(rivals=False)
    assert np.count_nonzero(sampled._scorers["learned"].classifiers.coefficients[1, :, 1, 0]) <= 30
    assert guest_ap(sampled, new_scenes) > 0.95


def test_it_finds_objects_with_no_detector(fit, new_scenes):
    found = fit(found=None).apply(new_scenes.folder)
    assert found.counts.tolist() == [3] * 40 and evaluate(found, new_scenes.truth).class_ap50["loner"] > 0.9


def test_missing_candidates_are_ordinary(fit, scenes, new_scenes):
    fewer, new = (s.found.take((s.found.scores > 0.3) & (s.found.image_index != 5)) for s in (scenes, new_scenes))
    new = replace(new, extras={"row": np.arange(len(new))})
    model = fit(found=fewer)
    findings = model.detect(new_scenes.folder, new)["learned"]
    kept = findings.detections
    assert np.array_equal(kept.counts, new.counts) and np.array_equal(kept.boxes, new.boxes[kept.extras["row"]])
    assert np.isfinite(findings.presence).all()
    assert not len(model.apply(new_scenes.folder, new.take(new.scores > 9)))


def test_only_the_best_candidate_of_a_class_is_kept(model, new_scenes):
    found = new_scenes.found
    doubled = found.take(np.repeat(np.arange(len(found)), 2))
    doubled.scores[::2] /= 2
    doubled.boxes[::2] += 9
    ours, expected = (model.apply(new_scenes.folder, each) for each in (doubled, found))
    assert np.array_equal(ours.boxes, expected.boxes) and np.array_equal(ours.scores, expected.scores)


def test_an_images_result_depends_on_neither_its_company_nor_the_order_of_classes(model, new_scenes):
    found = new_scenes.found
    turned = replace(found, classes=Catalog(names=found.classes.names[::-1]), labels=2 - found.labels)
    alone, among = model.apply(new_scenes.folder / "007.png", turned), model.apply(new_scenes.folder, found)
    np.testing.assert_allclose(alone.scores, among.scores[among.rows_of(7)], atol=1e-5)


def test_featureless_images_and_a_class_with_one_object_are_ordinary(fit, scenes, tmp_path):
    truth = scenes.truth.take_images(range(8))
    truth = truth.take((truth.labels < 2) | (np.cumsum(truth.labels == 2) == 1))
    for name in truth.images.names:
        Image.new("L", (96, 72), 200).save(tmp_path / name)
    found = fit(truth=truth, found=None, folder=tmp_path).apply(tmp_path)
    assert len(found) == 24 and found.scores.min() > 0 and found.scores.max() < 0.9


def test_scaled_copies_of_the_images_serve_too(fit, scenes, tmp_path):
    for path in scenes.folder.iterdir():
        Image.open(path).resize((192, 144), Image.Resampling.NEAREST).save(tmp_path / path.name)
    truth = replace(scenes.truth, sizes=np.tile([96, 72], (90, 1)))
    assert fit(truth=truth, folder=tmp_path).held_out["learned"].ap50 > 0.95


def test_boxes_that_ignore_an_images_rotation_are_refused(fit, scenes):
    with pytest.raises(BoxwiseError, match="EXIF"):
        fit(truth=replace(scenes.truth, sizes=np.tile([72, 96], (90, 1))))


def test_a_detector_that_is_never_wrong_is_doubted(fit, scenes):
    shared = {name: getattr(scenes.truth, name) for name in ("boxes", "labels", "offsets", "images", "classes")}
    with pytest.warns(BoxwiseWarning, match="trained on these images"):
        fit(found=boxwise.Detections(scores=np.ones(len(scenes.truth)), **shared))


def test_threads_do_not_change_the_model(fit, model, tmp_path):
    model.save(tmp_path / "a")
    boxwise.set_threads(3)
    try:
        fit(rivals=False).save(tmp_path / "b")
    finally:
        boxwise.set_threads(None)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_saved_model_gives_the_same_boxes(fit, new_scenes, tmp_path):
    model = fit({"guest": {"host": 1}}, found=None, also=["correlation"])
    model.save(tmp_path / "m")
    loaded = boxwise.load(tmp_path / "m")
    for weights in (None, "separate", "correlation"):
        assert np.array_equal(*(m.apply(new_scenes.folder, weights=weights).scores for m in (model, loaded)))
    assert loaded.held_out["given"].ap50 == model.held_out["given"].ap50


def test_every_array_of_a_model_file_is_checked(model, tmp_path):
    model.save(tmp_path / "m")
    archive = read_archive(tmp_path / "m")
    for name, array in archive.arrays.items():
        write_archive(tmp_path / "bad", replace(archive, arrays={**archive.arrays, name: array[..., None]}))
        with pytest.raises(BoxwiseError, match="damaged"):
            boxwise.load(tmp_path / "bad")


def test_a_model_knows_its_own_images(model, scenes, new_scenes):
    assert model.share_fitted_on(scenes.truth) == 1 and model.share_fitted_on(new_scenes.truth) < 0.3


def test_misuse_gets_a_message(model, fit, scenes, tmp_path):
    shutil.copy(scenes.folder / "000.png", tmp_path / "other.png")
    found = scenes.found
    for message, call in {
        "not fitted": lambda: JointDetector().apply(scenes.folder),
        "words": lambda: JointDetector(words=1),
        "neither a file": lambda: JointDetector("learnt"),
        "candidates=": lambda: model.apply(scenes.folder),
        "no uniform weights": lambda: model.apply(scenes.folder, found, weights="uniform"),
        "No image of": lambda: model.apply(tmp_path / "other.png", found),
        "none of the classes": lambda: model.apply(scenes.folder, replace(found, classes=Catalog(names="abc"))),
        "outside 0 to 1": lambda: model.apply(scenes.folder, replace(found, scores=found.scores * 100)),
        "image files": lambda: model.apply(np.zeros((9, 9, 3)), found),
        "Cannot find the image 000": lambda: fit(folder=tmp_path),
        "do not fit": lambda: fit(memory=1e-6),
    }.items():
        with pytest.raises(BoxwiseError, match=message):
            call()
