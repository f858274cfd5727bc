import json
from types import SimpleNamespace

import numpy as np
import pytest
from altered import altered
from hypothesis import given
from hypothesis import strategies as st
from tiny_onnx import NAMES, export, picture, yolov8

import boxwise
from boxwise import BoxwiseError, BoxwiseWarning, Catalog
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.detecting import detect
from boxwise.adapters.onnx import Detector
from boxwise.adapters.views import Viewer
from boxwise.adapters.views.finder import ViewFinder
from boxwise.adapters.views.looks import tile_windows
from boxwise.adapters.views.trials import best_within, fit_views
from boxwise.data.origin import Views
from boxwise.runtime.hand_made import HandMade

SIZE = 320, 256


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A data set of small rectangles, whose edges one pass at 64 pixels finds only roughly."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for kind in ("images", "labels"):
        (tmp_path / kind / "val").mkdir(parents=True)
    for at in range(24):
        corner, sides = rng.integers(5, (270, 210)), rng.integers(24, 40, 2)
        picture(SIZE, (*corner.tolist(), *(corner + sides).tolist())).save(f"images/val/{rng.bytes(4).hex()}x{at}.png")
        stem = next((tmp_path / "images/val").glob(f"*x{at}.png")).stem
        shares = " ".join(map(str, [*(corner + sides / 2) / SIZE, *sides / SIZE]))
        (tmp_path / f"labels/val/{stem}.txt").write_text(f"1 {shares}\n")
    (tmp_path / "data.yaml").write_text("val: images/val\nnames: [cat, dog, eel]\n")
    export("d.onnx", only_when_red, names=NAMES)
    return tmp_path


def only_when_red(box, shares):
    """With no red in sight the box is the whole input, so let the score fall as the box grows."""
    outputs = yolov8(box, shares)
    outputs["output0"][5, 0] = 0.9 * (1 - (shares[2] - shares[0]))
    return outputs


@given(st.tuples(*[st.integers(1, 3000)] * 2), st.tuples(*[st.integers(150, 900)] * 2), st.floats(0, 0.75))
def test_tiles_cover_the_image_with_the_overlap_asked_for(size, tile, overlap):
    windows = np.array(tile_windows(size, tile, overlap))
    for axis in (0, 1):
        starts, side = np.unique(windows[:, axis]), min(tile[axis], size[axis])
        assert set(windows[:, axis + 2] - windows[:, axis]) == {side}
        assert starts[0] == 0 and starts[-1] + side == size[axis]
        assert np.all(np.diff(starts) <= side * (1 - overlap) + 1)
        assert len(starts) == 1 or (len(starts) - 2) * side * (1 - overlap) < size[axis] - side + 1e-6


@pytest.mark.parametrize("shape", [(1, 3, 64, 64), (4, 3, 64, 64), ("batch", 3, "height", "width")])
def test_every_view_puts_its_boxes_in_the_image_s_pixels(tmp_path, shape):
    detector = Detector(export(tmp_path / "d.onnx", only_when_red, shape, names=NAMES), size=64)
    boxes = (200, 40, 260, 90), (20, 170, 70, 230)
    images = [np.asarray(picture(SIZE, box)) for box in boxes]
    found = ViewFinder(detector, Views.of("flip,larger,tiles", 160), at_once=2).run(images)
    for raw, box in zip(found, boxes, strict=True):
        near = np.abs(raw.boxes - box).max(axis=1) <= 5
        assert set(raw.sources[near]) == {"whole", "flipped", "larger", "tile"}
        assert np.sum(raw.sources == "larger") == 1
        tiles = raw.take(raw.sources == "tile")
        assert np.all((tiles.boxes[:, :2] >= tiles.windows[:, :2]) & (tiles.boxes[:, 2:] <= tiles.windows[:, 2:]))


def test_a_model_remembers_its_views(folder, cli):
    options = "--views", "tiles,flip", "--tile-size", "96", "--overlap", "0.45"
    assert cli("fit", "d.onnx", "data.yaml", "-o", "m.boxwise", *options).status == 0
    model = boxwise.load("m.boxwise")
    assert model.sources.views == Views(("flip", "tiles"), (96, 96), 0.45)
    assert cli("detect", "d.onnx", "data.yaml", "-o", "raw.parquet", *options).status == 0
    assert cli("detect", "d.onnx", "data.yaml", "-o", "kept.parquet", "--model", "m.boxwise").status == 0
    raw, kept = map(boxwise.read_detections, ("raw.parquet", "kept.parquet"))
    assert raw.origin.views == model.sources.views
    np.testing.assert_array_equal(model.apply(raw).boxes, kept.boxes)
    first = f"images/val/{kept.images.names[0]}"
    np.testing.assert_array_equal((seen := Viewer("d.onnx", "m.boxwise")(first)).boxes, kept.boxes[kept.rows_of(0)])
    assert len(seen) == kept.counts[0] and len(seen.take(np.arange(0))) == 0

    truth, plain = boxwise.read_truth("data.yaml"), detect("d.onnx", "data.yaml", model=model, views="none")
    assert boxwise.evaluate(kept, truth).ap > boxwise.evaluate(plain, truth).ap + 0.1
    with pytest.raises(BoxwiseError, match="without the view larger"):
        Viewer("d.onnx", model, views="larger")
    with pytest.warns(BoxwiseWarning, match="gets one pass here"):
        Chooser(model, Catalog((0, 1, 2), tuple(NAMES.values())))(Detector("d.onnx")(first), None, None)
    weights = tuple(float(name == "flipped") for name in model.sources.names)
    model = altered(model, scorer=HandMade(weights=weights, sources=model.sources))
    assert Viewer("d.onnx", model).views.names == ("flip",)


def test_auto_prints_each_set_and_finds_that_tiles_help(folder, cli):
    done = cli("fit", "d.onnx", "data.yaml", "-o", "m.boxwise", "--views", "auto", "--tile-size", "96")
    rows = [line.split()[0] for line in done.out.split("\n\n")[0].splitlines()]
    assert {"none", "flip", "larger", "tiles", "flip,larger", "flip,larger,tiles"} <= set(rows)
    views = boxwise.load("m.boxwise").sources.views
    assert "tiles" in views.names and f"{views}  (chosen)" in done.out


def test_the_library_chooses_views_within_a_budget_and_prints_nothing(folder, capsys):
    tables = []
    with pytest.warns(BoxwiseWarning, match="over the budget"):
        model = boxwise.fit("d.onnx", "data.yaml", views="auto", tile_size=96, budget=0, on_trials=tables.append)
    (trials,) = tables
    assert model is trials.chosen.model is trials[0].model
    assert "tiles" in max(trials, key=lambda trial: trial.ap).views.names
    assert len(str(trials).splitlines()) == 1 + len(trials) and capsys.readouterr() == ("", "")


def test_the_library_runs_detectors_on_labels_in_memory(folder):
    truth, detectors = boxwise.read_truth("data.yaml"), ["d.onnx", export("e.onnx", only_when_red, names=NAMES)]
    assert boxwise.fit(detectors, truth, images="images/val").sources.names == ("d", "e")
    with pytest.raises(BoxwiseError, match="with images="):
        boxwise.fit("d.onnx", truth)


def test_compare_and_report_run_each_detector_with_its_model_s_views(folder, cli):
    views = "--views", "tiles", "--tile-size", "96", "--overlap", "0.45"
    cli("fit", "d.onnx", "data.yaml", "-o", "tiles.boxwise", *views)
    cli("fit", "d.onnx", "data.yaml", "-o", "plain.boxwise")
    pipelines = "--model", "plain.boxwise", "--against", "tiles.boxwise", "--against-boxes", "d.onnx"
    done = cli("compare", "d.onnx", "data.yaml", *pipelines, "--check", "--json")
    truth = boxwise.read_truth("data.yaml")
    for row in json.loads(done.out)[-2:]:
        assert row["AP"] == pytest.approx(
            boxwise.evaluate(detect("d.onnx", "data.yaml", model=row["method"]), truth).ap
        )
    assert done.status == 1
    assert cli("report", "tiles.boxwise", "d.onnx", "data.yaml").status == 0
    assert "detector passes an image" in (folder / "report.html").read_text(encoding="utf-8")


def test_a_detector_is_run_on_the_images_of_each_truth(folder, cli):
    for kind in ("images", "labels"):
        (folder / "more" / kind / "val").mkdir(parents=True)
        for path in sorted((folder / kind / "val").iterdir())[:10]:
            path.rename(folder / "more" / kind / "val" / path.name)
    (folder / "more/data.yaml").write_text((folder / "data.yaml").read_text())
    done = cli("fit", "d.onnx", "data.yaml", "more/data.yaml", "-o", "m.boxwise", "--views", "tiles", "--tile-size", 96)
    model = boxwise.load("m.boxwise")
    assert (model.summary.images, model.sources.views.names) == (24, ("tiles",)) and "no detections" not in done.err


def test_the_choice_keeps_to_the_budget_and_pays_for_no_noise():
    def on(objects):
        model = SimpleNamespace(summary=SimpleNamespace(steady_objects=objects))
        figures = (0.5, 10), (0.52, 20), (0.55, 50), (0.5505, 90)
        return [SimpleNamespace(model=model, ap=ap, milliseconds=ms) for ap, ms in figures]

    trials = on(500)
    assert [best_within(trials, budget).milliseconds for budget in (None, 49, 10)] == [50, 20, 10]
    assert best_within(on(20), None).milliseconds == 10
    with pytest.warns(BoxwiseWarning, match="over the budget"):
        assert best_within(trials, 5) is trials[0]


def test_views_that_add_nothing_leave_a_model_that_exports_with_its_detector(folder):
    def fit(part):
        model = boxwise.Layout().fit(part, boxwise.read_truth("data.yaml"))
        if names := model.sources.names:
            weights = tuple(float(name == "whole") for name in names)
            return altered(model, scorer=HandMade(weights=weights, sources=model.sources))
        return model

    model = fit_views(detect("d.onnx", "data.yaml", views="flip"), fit)
    assert not model.sources
    model.export("whole.onnx", detector="d.onnx")
    assert len(detect("whole.onnx", "data.yaml")) == 24


@pytest.mark.parametrize("images", [(), ("--images", "images/val")])
def test_a_detector_alone_gives_a_model_that_detects_and_exports(folder, cli, images):
    done = cli("fit", "d.onnx", "-o", "m.boxwise", "--class-map", "dog=pet", *images)
    assert done.status == 0 and "starting rule" in done.out
    assert boxwise.load("m.boxwise").summary.usual_size == (SIZE if images else None)
    assert cli("export", "m.boxwise", "--detector", "d.onnx", "-o", "whole.onnx").status == 0
    kept, exported = detect("d.onnx", "data.yaml", model="m.boxwise", min_score=0.25), detect("whole.onnx", "data.yaml")
    assert len(kept) == 24 and set(np.take(kept.classes.names, kept.labels)) == {"pet"}
    np.testing.assert_allclose(exported.boxes, kept.boxes, atol=0.01)


def test_two_detectors_are_fitted_as_an_ensemble(folder, cli):
    export("e.onnx", only_when_red, (1, 3, 128, 128), names=NAMES)
    assert cli("fit", "d.onnx", "e.onnx", "data.yaml", "-o", "m.boxwise").status == 0
    assert boxwise.load("m.boxwise").sources.names == ("d", "e")
    assert "not views of one" in cli("detect", "d.onnx", "data.yaml", "-o", "k.csv", "--model", "m.boxwise").err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("d.onnx --views mirror", "no view 'mirror'"),
        ("d.onnx --views flip --tile-size 64", "--tile-size is for tiles"),
        ("d.onnx --views tiles --tile-size 8", "32 pixels or more"),
        ("d.onnx --views tiles --overlap 20", "--overlap is 20"),
        ("d.onnx --views flip --budget 50", "Add --views auto"),
        ("raw.csv --views flip", "need a detector"),
    ],
)
def test_options_that_cannot_be_right_are_refused(folder, cli, options, words):
    detector, *rest = options.split()
    done = cli("fit", detector, "data.yaml", "-o", "m.boxwise", *rest)
    assert done.status == 2 and words in done.err


def test_too_many_tiles_are_refused():
    with pytest.raises(BoxwiseError, match="the limit is 10,000"):
        tile_windows((8000, 8000), (32, 32), 0.2)
