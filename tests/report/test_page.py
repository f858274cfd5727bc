import re
from dataclasses import replace

import numpy as np
import pytest
from altered import altered
from merged import tiles
from reported import AWKWARD, awkwardly_named, save_photos, without_some_labels
from synthetic import made_up

from boxwise import (
    BoxwiseError,
    BoxwiseWarning,
    Catalog,
    Detections,
    JointDetector,
    Layout,
    evaluate,
    write_detections,
    write_truth,
)
from boxwise.data.sources import source_keywords
from boxwise.demo.scenes import draw_scenes
from boxwise.report import Study, write_report
from boxwise.report.photos import as_data_url, photo_files
from boxwise.report.shares import merge_of
from boxwise.report.wording import findings


@pytest.fixture
def page(tmp_path):
    def written(*arguments, images=None):
        write_report(*arguments, tmp_path / "report.html", images)
        text = (tmp_path / "report.html").read_text(encoding="utf-8")
        assert not re.search(r"\b(nan|inf|None)\b", re.sub(r"base64,[^)\"]*", "", text))
        return text

    return written


def test_the_command_writes_the_page_and_prints_the_verdict(cli, model, fresh, tmp_path):
    found, truth = fresh
    files = [tmp_path / name for name in ("model.boxwise", "found.parquet", "truth.json")]
    model.save(files[0])
    write_detections(found, files[1])
    write_truth(without_some_labels(truth), files[2])
    photos = save_photos(truth, tmp_path / "photos", (640, 640))
    result = cli("report", *files, "--images", photos, "-o", tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert result.status == 0 and result.out.splitlines()[0] in text
    assert "data:image/jpeg" in text and str(tmp_path) not in text
    assert AWKWARD not in text and "&lt;script&gt;$x$[b]" in text

    before = files[2].read_bytes()
    for output in (files[2], tmp_path / "other.json", tmp_path):
        assert cli("report", *files, "-o", output).status == 2
    assert files[2].read_bytes() == before and not (tmp_path / "other.json").exists()


def test_missing_and_damaged_photographs_become_blank_frames(model, fresh, page, tmp_path):
    found, truth = fresh
    photos = save_photos(truth, tmp_path / "photos")
    for at, file in enumerate(sorted(photos.iterdir())):
        file.unlink() if at % 2 else file.write_bytes(b"not a picture")
    with pytest.warns(BoxwiseWarning, match="blank frame"):
        assert "data:image/jpeg" not in page(model, found, truth, images=photos)
    with pytest.raises(BoxwiseError, match="nowhere"):
        page(model, found, truth, images=tmp_path / "nowhere")


def test_photographs_come_from_the_split_that_has_the_labels(model, tmp_path):
    for seed, split in enumerate(("val", "test")):
        # Both splits use the same file names.
        found, truth = (replace(boxes, classes=model.catalog) for boxes in made_up(12, seed=seed + 5))
        (tmp_path / "images").mkdir(exist_ok=True)
        (tmp_path / "labels" / split).mkdir(parents=True)
        save_photos(truth, tmp_path / "images" / split, (640, 640))
        for image, name in enumerate(truth.images.keys):
            rows = truth.rows_of(image)
            low, high = np.hsplit(truth.boxes[rows] / 640, 2)
            lines = np.column_stack([truth.labels[rows], (low + high) / 2, high - low])
            np.savetxt(tmp_path / "labels" / split / name.replace(".jpg", ".txt"), lines, "%g")
    (tmp_path / "data.yaml").write_text("val: images/val\ntest: images/test\nnames: [a, b, c]\n")
    study = Study(model, found, truth, tmp_path / "data.yaml")
    files = photo_files(study.truth, [3], study.images, study.split)
    assert files[3].args[0].parts[-2:] == ("test", "00003.jpg")


def test_a_page_that_disowns_its_figures_gives_the_whole_held_out_result(model, page):
    seen = awkwardly_named(seed=0)
    gain, ap = replace(model.summary.gain, ap=0.0144, low=-0.0088, high=0.0377), model.summary.model_figures
    assert "a classical method beat" not in page(model, *seen)
    summary = replace(model.summary, gain=gain, hand_made_figures=replace(ap, ap=ap.ap + 0.007))
    text = page(altered(model, summary=summary), *seen)
    assert "+1.44 AP (95% interval −0.88 to +3.77), which is within chance" in text
    assert "a classical method beat the model by 0.70 AP" in text


def test_groups_are_units_of_the_intervals_and_nothing_is_said_to_be_held_out(model, fresh, tmp_path):
    names = Catalog(names=tuple(f"clip{at // 15}/{at % 15:03}.png" for at in range(150)))
    write_report(model, *(replace(boxes, images=names) for boxes in fresh), tmp_path / "a.html", groups=r"clip(\d+)")
    text = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "the 150 images count as 10 groups" in text and "held out" not in text


def test_the_first_screen_promises_what_the_threshold_to_ship_gives(study):
    sentence, stored = findings(study, None)[-1], study.model.operating_point("precision at least 0.95")
    assert f"the threshold to ship is {stored.threshold:g}." in sentence
    shipped = evaluate(
        study.model.apply(study.run.found, operating_point="precision at least 0.95"), study.truth, threshold=0
    )
    assert f"Here it finds {shipped.point.recall:.1%}" in sentence


def test_a_missed_goal_comes_with_a_threshold_that_meets_it(model, fresh, page):
    found, truth = fresh[0], without_some_labels(without_some_labels(fresh[1]))
    advice = re.search(
        r"For precision at least 0.8,\s+these images need <code>--min-score (\S+)<", page(model, found, truth)
    )
    assert evaluate(model.apply(found), truth, threshold=float(advice[1])).point.precision >= 0.8


def test_tiles_are_told_apart_from_the_model_with_their_cost(page):
    model, (found, truth) = Layout().fit(*tiles()), tiles(seed=1)
    study = Study(model, found, truth)
    merge, whole = merge_of(study), found.take(source_keywords(found)["sources"] == "whole")
    assert {share.name: share.passes for share in merge.shares} == {"whole": 1, "tile": 4}
    assert merge.others_add.ap == pytest.approx(
        study.after.ap.mean() - evaluate(model.apply(whole), truth).ap, abs=1e-3
    )
    text = page(model, found, truth)
    assert "needs 5 detector passes" in text
    assert f"The other passes add +{100 * merge.others_add.ap:.2f} AP (95% interval" in text


def test_a_huge_photograph_is_scaled_down():
    noise = np.random.default_rng(0).integers(0, 255, (1500, 3000, 3), np.uint8)
    assert len(as_data_url(noise, np.array([0.0, 0, 1, 1]), 900)) < 300_000


def test_a_max_margin_page_shows_its_weights(margin_model, fresh, page):
    text = page(margin_model, *fresh)
    assert "the model's weights" in text and 'id="matrix"' in text


def test_one_image_has_no_interval(model, fresh, page):
    image = [int(fresh[1].counts.argmax())]
    assert "on this one image" in page(model, *(boxes.take_images(image) for boxes in fresh))


@pytest.mark.filterwarnings("ignore::boxwise.BoxwiseWarning")
def test_a_detector_that_finds_nothing_still_gets_a_page(model, page):
    found, truth = awkwardly_named(seed=1, images=8)
    lone = found.take(found.offsets[:-1], boxes=np.tile([600, 600, 590, 600], (8, 1)), scores=np.full(8, 0.01))
    text = page(model, lone, truth)
    assert "no clear difference" in text and "no relations to show" in text


def test_one_class_ids_alone_margins_and_unknown_sizes(page):
    def bare(seed):
        unnamed = {"images": Catalog(tuple(range(100 * seed, 100 * seed + 40))), "classes": Catalog((7,)), "sizes": ()}
        found, truth = (replace(boxes, **unnamed) for boxes in made_up(40, 1, seed=seed))
        return replace(found, scores=10 * found.scores - 5), truth

    text = page(Layout().fit(*bare(0)), *bare(1))
    assert "of 1 class." in text and "through a sigmoid" in text


@pytest.mark.filterwarnings("ignore::boxwise.BoxwiseWarning")
@pytest.mark.parametrize(
    ("weights", "with_candidates", "baseline"),
    [
        ("learned", False, "separate classifiers"),
        ("learned", True, "separate classifiers"),
        ("separate", True, "the detector's ranking"),
        ("separate", False, "raw SVM margins"),
    ],
)
def test_a_joint_model_gets_its_own_pictures(weights, with_candidates, baseline, tmp_path):
    scenes, folder = draw_scenes(24), tmp_path / "images"
    scenes.save_images(folder)
    truth = scenes.truth
    columns = {name: getattr(truth, name) for name in ("boxes", "offsets", "images", "classes", "sizes")}
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(len(truth)) < 0.7, truth.labels, rng.integers(0, 6, len(truth)))
    found = Detections(labels=labels, scores=rng.random(len(truth)), **columns) if with_candidates else None
    model = JointDetector(weights, words=16, side=96).fit(folder, truth, found, cache=False)

    study = write_report(model, found, truth, tmp_path / "report.html", folder)
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "was fitted on these images" in text
    assert study.before.name == baseline and "Kernel weight" in text and 'id="matrix"' not in text
    assert study.after.ap.mean() == pytest.approx(evaluate(model.apply(folder, found, cache=False), truth).ap)
    with pytest.raises(BoxwiseError, match="images="):
        write_report(model, found, truth, tmp_path / "report.html")
