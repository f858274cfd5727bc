"""Models of several sources, through the library and the command line."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from altered import altered
from merged import ensemble, tiles

import boxwise
from boxwise import BoxwiseError, BoxwiseWarning, Catalog, evaluate, join_sources
from boxwise.data.source_map import SourceMap
from boxwise.data.sources import WINDOW, source_keywords, sources_of
from boxwise.formats.several import source_names
from boxwise.runtime.hand_made import HandMade
from boxwise.training.learned.pairs import NO_PAIRS


def in_percent(parts):
    return parts | {"detr": replace(parts["detr"], scores=parts["detr"].scores * 100)}


@pytest.fixture(scope="module")
def model():
    parts, truth = ensemble()
    return boxwise.Layout().fit(join_sources(in_percent(parts)), truth)


@pytest.fixture(scope="module")
def tiled():
    return boxwise.Layout().fit(*tiles())


def call(model, image, method="__call__", **changes):
    keywords = source_keywords(image) | changes
    return getattr(model, method)(image.boxes, image.scores, image.labels, tuple(image.sizes[0]), **keywords)


def busiest(found):
    return found.take_images([int(found.counts.argmax())])


def test_joining_matches_images_and_classes_by_name():
    first = boxwise.Detections.from_arrays(["a.jpg", "b.jpg"], [[0, 0, 5, 5]] * 2, [0.9, 0.8], ["cat", "hot dog"])
    second = boxwise.Detections.from_arrays(["x/b.png", "x/c.png"], [[0, 0, 7, 7]] * 2, [70, 60], ["Hot_Dog", "eel"])
    frame = boxwise.to_frame(join_sources({"one": first, "two": second}))
    assert frame.select("image", "class", "source", "x2").rows() == [
        ("a.jpg", "cat", "one", 5),
        ("b.jpg", "hot dog", "one", 5),
        ("b.jpg", "hot dog", "two", 7),
        ("x/c.png", "eel", "two", 7),
    ]
    with pytest.raises(BoxwiseError, match="same images"):
        join_sources({"one": first, "two": replace(second, images=Catalog(names=("y", "z")))})


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "json"])
def test_sources_and_windows_survive_a_file(tmp_path, suffix):
    found = tiles(4)[0]
    boxwise.write_detections(found, tmp_path / f"found.{suffix}")
    again = source_keywords(boxwise.read_detections(tmp_path / f"found.{suffix}"))
    for name, column in source_keywords(found).items():
        np.testing.assert_array_equal(again[name], column)


def test_a_column_that_describes_whole_images_is_no_source():
    parts, truth = ensemble(50)
    found = replace(parts["yolo"], extras={"source": np.char.add("camera ", parts["yolo"].image_index.astype(str))})
    assert not SourceMap.fit(found, truth)


@pytest.mark.parametrize(
    ("paths", "known", "names"),
    [
        ("yolo-val.json rt-detr-val.json", "", "yolo rt-detr"),
        ("runs/a/predictions.json runs/b/predictions.json", "", "a b"),
        ("fold_1.csv fold_2.csv", "", "fold_1 fold_2"),
        ("new/detr_test.csv old/yolo_test2.csv", "yolo detr rcnn", "detr yolo"),
    ],
)
def test_files_name_their_sources(paths, known, names):
    assert source_names(list(map(Path, paths.split())), known.split()) == names.split()


def test_files_of_other_names_are_taken_in_order_only_if_all_are_there():
    with pytest.warns(BoxwiseWarning, match="in the order of the fit"):
        assert source_names([Path("a.csv"), Path("b.csv")], ["yolo", "detr"]) == ["yolo", "detr"]
    with pytest.raises(BoxwiseError, match="none of the model's sources"):
        source_names([Path("a.csv"), Path("b.csv")], ["yolo", "detr", "rcnn"])


def test_a_model_merges_at_least_as_well_as_the_hand_made_methods(model, tiled):
    parts, truth = ensemble(seed=1)
    for fitted, found, labelled in ((model, join_sources(in_percent(parts)), truth), (tiled, *tiles(seed=1))):
        methods = fitted, fitted.summary.best_hand_made, fitted.summary.tuned_nms
        ours, hand_made, nms = (evaluate(method.apply(found), labelled).ap for method in methods)
        assert ours >= hand_made - 0.02 and ours > nms + 0.05


def test_a_call_and_a_saved_model_give_what_apply_gives(model, tiled, tmp_path):
    for fitted, found in ((model, join_sources(in_percent(ensemble(seed=1)[0]))), (tiled, tiles(seed=1)[0])):
        image = busiest(found)
        fitted.save(tmp_path / "model.boxwise")
        opened, expected = boxwise.load(tmp_path / "model.boxwise"), fitted.apply(image)
        positions = [opened.sources.names.index(name) for name in source_keywords(image)["sources"]]
        for kept in (call(opened, image), call(opened, image, sources=positions), opened.apply(image)):
            np.testing.assert_array_equal(kept.boxes, expected.boxes)
            np.testing.assert_array_equal(kept.scores, expected.scores)


def test_the_order_of_the_sources_does_not_matter_and_one_may_be_missing(model):
    parts, truth = ensemble(seed=1)
    parts = in_percent(parts)
    full, backwards = (
        evaluate(model.apply(join_sources(each)), truth).ap for each in (parts, dict(reversed(parts.items())))
    )
    assert backwards == pytest.approx(full, abs=1e-3)
    two = model.apply(join_sources({name: parts[name] for name in ("rcnn", "yolo")}), min_score=0.25)
    assert evaluate(two, truth).ap > evaluate(HandMade().apply(parts["yolo"]), truth).ap


def test_unknown_unnamed_or_swapped_sources_are_refused(model):
    parts = in_percent(ensemble(5)[0])
    image = busiest(join_sources(parts))
    with pytest.raises(BoxwiseError, match="'ssd', but the model was fitted on yolo, detr, rcnn"):
        model.apply(join_sources({"yolo": parts["yolo"], "ssd": parts["rcnn"]}))
    with pytest.raises(BoxwiseError, match="which source is which"):
        model.apply(join_sources({"yolo": parts["detr"], "detr": parts["yolo"]}))
    for sources, words in ((None, "Pass sources="), (["yolo"], "one per box"), (3, "position among")):
        with pytest.raises(BoxwiseError, match=words):
            call(model, image, sources=sources)
    assert not len(model([], [], []).boxes)


def test_tiles_need_windows_in_the_image_s_pixels(tiled):
    found = tiles(seed=1)[0]
    image, windows = busiest(found), source_keywords(found)["windows"]
    with pytest.raises(BoxwiseError, match="no windows"):
        call(tiled, image, windows=None)
    with pytest.raises(BoxwiseError, match="x1 y1 x2 y2 in the image's pixels"):
        call(tiled, image, windows=[300, 300, 100, 100])
    with pytest.raises(BoxwiseError, match="add each tile's corner"):
        tiled.apply(replace(found, boxes=found.boxes - np.tile(windows[:, :2], 2)))
    with pytest.raises(BoxwiseError, match="needs all of"):
        tiled.apply(replace(found, extras={name: found.extras[name] for name in ("source", WINDOW[0])}))
    whole = image.take(source_keywords(image)["sources"] == "whole")
    np.testing.assert_array_equal(call(tiled, whole, sources=None, windows=None).scores, tiled.apply(whole).scores)


def test_explanations_add_up_to_the_scores(model, tiled):
    for fitted, found in ((model, join_sources(in_percent(ensemble(seed=1)[0]))), (tiled, tiles(seed=1)[0])):
        image = busiest(found)
        kept, explained = call(fitted, image), call(fitted, image, "explain")
        assert [explained[row].score for row in kept.index] == pytest.approx(kept.scores, abs=1e-4)
        assert [box.source for box in explained] == source_keywords(image)["sources"].tolist()
        assert [box.input_score for box in explained] == image.scores.tolist()


def test_result_files_that_number_their_classes_differently(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part, seed in (("val", 0), ("test", 1)):
        parts, truth = ensemble(seed=seed)
        truth = replace(truth, classes=Catalog((1, 2, 3), ("zebra", "ant", "mole")))
        boxwise.write_truth(truth, f"{part}.json")
        boxwise.write_detections(replace(parts["yolo"], classes=Catalog((0, 1, 2))), f"yolo-{part}", to="yolo")
        boxwise.write_detections(replace(in_percent(parts)["detr"], classes=Catalog((1, 2, 3))), f"detr-{part}.csv")
        boxwise.write_detections(
            replace(parts["rcnn"], classes=Catalog(names=("Zebra", "emmet", "mole"))), f"rcnn-{part}.parquet"
        )
    fitted = cli(
        "fit", "yolo-val", "detr-val.csv", "rcnn-val.parquet", "val.json", "--class-map", "emmet=ant", "-o", "m.boxwise"
    )
    assert fitted.status == 0, fitted.err
    files = "rcnn-test.parquet", "yolo-test", "detr=detr-test.csv"
    assert cli("apply", "m.boxwise", *files, "-o", "kept.csv").status == 0
    kept = boxwise.read_detections("kept.csv")
    assert set(sources_of(kept).names) == {"yolo", "detr", "rcnn"}
    compared = cli("compare", *files, "test.json", "--class-map", "emmet=ant", "--model", "m.boxwise", "--json")
    rows = {row["method"]: row["AP"] for row in json.loads(compared.out)}
    assert evaluate(kept, truth).ap == pytest.approx(rows["m.boxwise"], abs=1e-3)
    assert min(rows["m.boxwise"], rows["weighted boxes fusion"]) > rows["tuned NMS"] + 0.05
    explained = cli("explain", "m.boxwise", *files, "--image", busiest(kept).images.keys[0], "--all").out
    assert " from detr" in explained and " from yolo" in explained
    assert cli("report", "m.boxwise", *files, "test.json").status == 0
    for name in ("detr-test.csv", "rcnn-test.parquet"):
        assert cli("apply", "m.boxwise", name, "-o", "detr-alone.csv").status == 0
        assert sources_of(boxwise.read_detections("detr-alone.csv")).names == (name[:4],)
    # A column outranks the path.
    assert cli("apply", "m.boxwise", "detr-alone.csv", "-o", "again.csv").status == 0
    assert sources_of(boxwise.read_detections("again.csv")).names == ("rcnn",)
    assert "would be lost" in cli("apply", "m.boxwise", *files, "-o", "detr-test.csv").err


@pytest.mark.parametrize(
    "settings",
    [{"fuse": 0.5, "weights": (0.5, 1)}, {"method": "soft", "seam": 0.1, "tiles": 0.5}, {"weights": (0, 1)}],
)
def test_hand_made_merges_are_saved_and_explained(tiled, tmp_path, settings):
    method, image = HandMade(**settings, sources=tiled.sources), busiest(tiles(seed=1)[0])
    altered(tiled, scorer=method, pair_counts=NO_PAIRS).save(tmp_path / "model.boxwise")
    opened = boxwise.load(tmp_path / "model.boxwise")
    kept, explained = call(opened, image), call(opened, image, "explain")
    np.testing.assert_array_equal(kept.boxes, method.apply(image).boxes)
    assert [explained[row].score for row in kept.index] == pytest.approx(kept.scores, abs=1e-4)
    assert {box.fate for box in explained} <= {"kept", "suppressed"}


def test_stock_detectors_are_merged_in_the_labelled_classes():
    def stock(seed):
        parts, truth = ensemble(seed=seed)
        names = {"yolo": ("car", "cat", "kite"), "detr": ("auto", "kitten", "kite")}
        found = {name: replace(parts[name], classes=Catalog(names=names[name])) for name in names}
        return in_percent(found), replace(truth, classes=Catalog(names=("vehicle", "animal", "kite")))

    model, (parts, truth) = boxwise.Layout().fit(*boxwise.read_pair(*stock(0))), stock(1)
    kept, alone = model.apply(join_sources(parts)), replace(parts["yolo"], classes=truth.classes)
    assert kept.classes.names == truth.classes.names
    assert evaluate(kept, truth).ap > evaluate(HandMade().apply(alone), truth).ap + 0.05
