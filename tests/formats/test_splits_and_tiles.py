import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from boxwise import BoxwiseError, read_detections, read_truth
from boxwise.data.sources import windows_of
from boxwise.formats import convert, find_images, read_pair

INPUTS = Path(__file__).parent / "inputs"
DARKNET = INPUTS / "darknet-valid-list/set"


@pytest.mark.parametrize("folder", [DARKNET, DARKNET / "obj"], ids=["set", "obj"])
def test_darknets_lists_are_splits(folder):
    def letters(images):
        return "".join(name[-5] for name in images.names)

    assert letters(read_truth(folder, split="train").images) == "bdfhjl"
    assert letters(read_truth(folder, split="val").images) == letters(find_images(folder, "valid")[0]) == "acegik"
    assert len(read_truth(folder).images) == 12
    with pytest.raises(BoxwiseError, match="Choose from train, valid"):
        read_truth(folder, split="test")


def test_converting_keeps_darknets_splits(tmp_path):
    convert(DARKNET, tmp_path / "set")
    assert [len(read_truth(tmp_path / "set", split=name).images) for name in ("train", "val")] == [6, 6]


def test_detecting_a_split_that_does_not_exist_stops(cli, tmp_path):
    run = cli("detect", "any.onnx", tmp_path, "--split", "night", "-o", tmp_path / "found.csv")
    assert run.status == 2 and "no split named 'night'" in run.err


@pytest.mark.parametrize(
    "truth",
    [
        "coco/truth.json",
        "csv-video-path-and-frame/truth.csv",
        "cvat-xml/annotations.xml",
        "mot-results-cvat-video/annotations.xml",
        "label-studio-video/truth.json",
        "labelme-folder",
        "kitti-lower-case/label_2",
        "mot-score-last/lane",
        "mot-score-last/lane/gt/gt.txt",
        "voc/Annotations",
        "yolo",
    ],
)
def test_a_split_that_does_not_exist_stops(truth):
    with pytest.raises(BoxwiseError, match="no split named 'night'"):
        read_truth(INPUTS / truth, split="night")


def test_a_split_may_be_the_files_name_a_column_or_that_of_the_images(tmp_path):
    file = shutil.copy(INPUTS / "coco/truth.json", tmp_path / "instances_val2017.json")
    assert len(read_truth(file, split="val")) == len(read_truth(file))
    assert len(read_truth(INPUTS / "exif-truth-in-stored-pixels/truth.json", split="valid", images=DARKNET))
    rows = pl.DataFrame({"image": ["a", "b"], "split": ["train", "valid"], "x1": 1, "y1": 1, "x2": 9, "y2": 9})
    assert read_truth(rows, split="val").images.names == ("b",)


def tile_files(folder, names):
    for name in names:
        for window, line in {"0_0_100_100": "0.9 0.5 0.2 0.2", "60_0_160_100": "0.3 0.5 0.2 0.2"}.items():
            (folder / f"{name}_{window}.txt").write_text(f"0 {line} 0.8\n")
    return folder


@pytest.mark.parametrize("added", [("", ""), ("_0", "_1")], ids=["images", "coco"])
@pytest.mark.parametrize("names", [("field", "yard"), ("IMG_1", "IMG_2")], ids=str)
def test_sahis_tiles_join_where_the_truth_is_of_whole_images(tmp_path, names, added):
    folder = tile_files(tmp_path, [name + more for name, more in zip(names, added, strict=True)])
    truth = pl.DataFrame({"image": [f"{name}.jpg" for name in names], "x1": 80, "y1": 40, "x2": 100, "y2": 60})
    found, _ = read_pair(folder, truth)
    assert found.counts.tolist() == [2, 2] and np.allclose(found.boxes, [80, 40, 100, 60])
    assert windows_of(found)[:2].tolist() == [[0, 0, 100, 100], [60, 0, 160, 100]]
    assert np.array_equal(read_detections(folder, **found.read_with.layout).boxes, found.boxes)


def test_tiles_stay_images_where_they_were_labelled_so(tmp_path):
    names = ["field_0_0_100_100.png", "field_60_0_160_100.png"]
    truth = pl.DataFrame({"image": names, "x1": [80, 20], "y1": 40, "x2": [100, 40], "y2": 60})
    found, labelled = read_pair(tile_files(tmp_path, ["field"]), truth, image_size=(100, 100))
    assert np.allclose(found.boxes, labelled.boxes) and windows_of(found) is None
