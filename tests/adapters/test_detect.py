import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from synthetic import made_up
from tiny_onnx import NAMES, end_to_end, export, picture, yolov5, yolov8

import boxwise
from boxwise import BoxwiseError, Catalog
from boxwise.adapters.classes import catalog_of
from boxwise.adapters.detecting import detect
from boxwise.adapters.onnx import Detector
from boxwise.adapters.opening import is_detector, open_detector
from boxwise.data.origin import Origin
from boxwise.runtime.links import NoLinks

BOXES = {"a.png": (16, 24, 80, 56), "b/a.png": (2, 4, 30, 60), "c.png": (60, 10, 120, 30)}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images/val/b").mkdir(parents=True)
    for name, box in BOXES.items():
        picture((128, 64), box).save(f"images/val/{name}")
    export("d.onnx", yolov8, names=NAMES)
    return tmp_path


@pytest.mark.parametrize("batch", [1, 2, "free"])
def test_the_command_saves_boxes_sizes_and_every_class(folder, cli, batch):
    export("d.onnx", yolov8, (batch, 3, 64, 64), names=NAMES)
    assert cli("detect", "d.onnx", "images/val", "-o", "raw.parquet").status == 0
    found = boxwise.read_detections("raw.parquet")
    assert found.images.names == tuple(BOXES) and found.classes == Catalog((0, 1, 2), ("cat", "dog", "eel"))
    assert found.boxes.tolist() == [list(box) for box in BOXES.values()]
    assert found.sizes.tolist() == [[128, 64]] * 3


def test_boxes_are_in_the_upright_image(folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture((128, 64), BOXES["a.png"]).rotate(90, expand=True).save("turned.jpg", exif=exif, subsampling=0)
    raw = Detector("d.onnx")("turned.jpg")
    assert raw.size == (128, 64) and raw.boxes.tolist() == [list(BOXES["a.png"])]


def test_a_data_set_and_a_list_name_their_images(folder):
    (folder / "data.yaml").write_text("val: images/val\nnames: [cat, dog, eel]\n")
    assert len(detect("d.onnx", "data.yaml").images) == 3
    assert detect("d.onnx", ["images/val/c.png", "images/val/b/a.png"]).images.names == ("c.png", "b/a.png")


def test_an_export_without_names_gives_ids_unless_told(folder, cli):
    export("d.onnx", end_to_end)
    assert detect("d.onnx", "images/val").classes == Catalog((1,))
    (folder / "names.txt").write_text("cat\ndog\neel\n")
    assert cli("detect", "d.onnx", "images/val", "--class-names", "names.txt", "-o", "raw.csv").status == 0
    assert boxwise.read_detections("raw.csv").classes.names == ("dog",)


def test_nothing_found_is_an_empty_file_that_lists_the_images(folder, cli):
    export("d.onnx", lambda box, shares: {"output0": np.zeros((30, 6))})
    assert cli("detect", "d.onnx", "images/val", "-o", "raw.parquet").status == 0
    found = boxwise.read_detections("raw.parquet")
    assert len(found) == 0 and len(found.images) == 3


def test_a_model_on_the_way_gives_what_apply_gives(folder, cli):
    found, truth = made_up(images=40)
    model = boxwise.Layout().fit(found, truth)
    model.save("model.boxwise")
    export("d.onnx", yolov8, names=list(found.classes.names[::-1]))
    assert cli("detect", "d.onnx", "images/val", "--model", "model.boxwise", "-o", "kept.parquet").status == 0
    kept, expected = boxwise.read_detections("kept.parquet"), model.apply(detect("d.onnx", "images/val"))
    assert (
        len(kept) == 3 and np.array_equal(kept.boxes, expected.boxes) and np.array_equal(kept.scores, expected.scores)
    )
    assert len(detect("d.onnx", "images/val", model=model, min_score=1)) == 0


def test_the_command_runs_in_a_new_process(folder):
    subprocess.run([sys.executable, "-m", "boxwise", "detect", "d.onnx", "images/val", "-o", "raw.csv"], check=True)
    assert len(boxwise.read_detections("raw.csv")) == 3


def test_pictures_are_saved_for_each_image_and_replace_nothing(folder, cli):
    found, truth = made_up(images=40)
    boxwise.Layout().fit(found, truth).save("model.boxwise")
    export("d.onnx", yolov8, names=list(found.classes.names))
    run = "detect", "d.onnx", "images/val", "-o", "kept.csv", "--pictures"
    assert cli(*run, "raw").status == cli(*run, "both", "--model", "model.boxwise", "--min-score", 0).status == 0
    for name in BOXES:
        assert Image.open(f"both/{name}.jpg").width > 2 * Image.open(f"raw/{name}.jpg").width
    assert "new or empty folder" in cli(*run, "images").err


def test_the_file_says_which_detector_it_is_from(folder, cli):
    assert cli("detect", "d.onnx", "images/val", "-o", "raw.parquet").status == 0
    assert boxwise.read_detections("raw.parquet").origin == Origin("yolo", "raw", 64)


def test_a_detector_of_free_size_runs_at_any(folder):
    images = [np.asarray(picture(size, BOXES["a.png"])) for size in [(128, 64), (128, 64), (96, 128)]]
    with pytest.raises(BoxwiseError, match=r"\(64, 64\) alone"):
        open_detector("d.onnx").run(images, (128, 128))
    export("d.onnx", yolov8, (2, 3, "height", "width"), names=NAMES, imgsz=32, stride=32)
    found = open_detector("d.onnx").run(images, (128, 128))
    assert [raw.boxes.tolist() for raw in found] == [[list(BOXES["a.png"])]] * 3


@pytest.fixture
def labelled(folder):
    (folder / "set/images/val").mkdir(parents=True)
    (folder / "set/labels/val").mkdir(parents=True)
    (folder / "set/data.yaml").write_text("val: images/val\nnames: [cat, dog, eel]\n")
    for at in range(6):
        picture((128, 64), (16, 16, 80, 48)).save(f"set/images/val/{at}.png")
        (folder / f"set/labels/val/{at}.txt").write_text("1 0.375 0.5 0.5 0.5")


def test_fit_takes_the_detectors_options_and_the_model_remembers_its_pixels(labelled, cli):
    export("d.onnx", yolov5, (1, 3, "height", "width"), colours="bgr-255")
    fit = ("fit", "d.onnx", "set/data.yaml", "--groups", "off", "-o", "model.boxwise")
    assert "--input-size 640" in cli(*fit).err
    assert cli(*fit, "--input-size", "64").status == 0
    assert boxwise.load("model.boxwise").origin == Origin("yolov5", "raw", 64, "bgr-255")
    assert len(detect("d.onnx", "set/images/val/0.png", model="model.boxwise", size=64)) == 1


@pytest.mark.parametrize(("colours", "remembered"), [("rgb-1", None), ("bgr-255", "bgr-255")])
def test_a_guess_at_the_pixels_is_checked_against_labels(labelled, recwarn, colours, remembered):
    export("d.onnx", yolov5, colours=colours)
    found = detect("d.onnx", "set/data.yaml")
    assert found.boxes.tolist() == [[16, 16, 80, 48]] * 6
    assert found.origin.pixels == remembered and len(recwarn) == bool(remembered)
    assert open_detector("d.onnx", like=found.origin)("set/images/val/0.png").boxes.tolist() == [[16, 16, 80, 48]]


@pytest.mark.parametrize(
    ("source", "expected"),
    [("best.pt", True), ("owner/detr-v1.5", True), ("images/vall", False), ("runs/a.json", False), ("images", False)],
)
def test_detectors_are_told_from_boxes(folder, source, expected):
    assert is_detector(source) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx", "images/val"], "missing.onnx is not a file"),
        (["broken.onnx", "images/val"], "cannot open broken.onnx"),
        (["best.pt", "images/val"], "Export it to ONNX first"),
        (["d.onnx", "missing"], "missing"),
        (["d.onnx", "."], "broken.jpg is not an image"),
        (["d.onnx", "images/val", "--min-score", "0.3"], "Add --model"),
        (["d.onnx", "images/val", "--input-size", "big"], "Write it like 640"),
        (["d.onnx", "images/val", "--model", "d.onnx"], "not a boxwise model"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(folder, cli, arguments, message):
    for name in ("broken.onnx", "best.pt", "broken.jpg"):
        (folder / name).write_text("something else")
    result = cli("detect", *arguments, "-o", "raw.parquet")
    assert result.status == 2 and message in result.err and not (folder / "raw.parquet").exists()


@pytest.mark.parametrize(
    ("names", "fitted", "label"),
    [
        (NAMES, Catalog((0, 1, 2), ("cat", "hound", "eel")), 1),
        (NAMES, Catalog((1, 2, 3), ("cat", "dog", "eel")), 1),
        (NAMES, Catalog(names=("dog", "eel")), 0),
        (NAMES, Catalog((1, 2)), 0),
        (None, Catalog((0, 1, 2), ("cat", "dog", "eel")), 1),
        (NAMES, Catalog((1, 2, 3)), BoxwiseError),
        (NAMES, Catalog(names=("ant", "bee")), BoxwiseError),
        (None, Catalog(names=("dog", "eel")), BoxwiseError),
    ],
)
def test_classes_reach_the_model_as_it_knows_them(names, fitted, label):
    if label is BoxwiseError:
        with pytest.raises(BoxwiseError, match="The model"):
            NoLinks(fitted).numbering(catalog_of(names, 3))
        return
    ids, dog = NoLinks(fitted).numbering(catalog_of(names, 3)), np.array([1])
    assert ids.labels(dog, len(fitted)).tolist() == [label] and ids.reported(np.array([label]), dog).tolist() == [1]
