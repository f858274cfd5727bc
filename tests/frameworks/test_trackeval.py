import json
import subprocess
import sys

import numpy as np
import pytest

import boxwise
from boxwise import stream
from boxwise.stream import table

FIGURES = "HOTA", "IDF1", "MOTA"


def write(path, rows, last):
    """Each row is an image, a class, a box's left edge, a track id and the column `last`."""
    lines = [f"{image},{name},{x},10,{x + 40},50,{track},{value}" for image, name, x, track, value in rows]
    path.write_text("\n".join([f"image,class,x1,y1,x2,y2,track_id,{last}", *lines]))
    return path


def walk(name, x, track, value, frames=range(1, 13), sequence="lane"):
    return [(f"{sequence}_{frame}.jpg", name, x + frame, track, value) for frame in frames]


@pytest.fixture
def files(tmp_path):
    """A cat and a dog for 12 frames. The cat's id changes half way; frames are not padded, and come in no order."""

    def make(boxes=(), objects=()):
        found = walk("cat", 0, 7, 0.9, range(1, 7)) + walk("cat", 0, 8, 0.9, range(7, 13)) + walk("dog", 100, 7, 0.8)
        truth = [*walk("cat", 0, 1, 0), *walk("dog", 100, 2, 0), *objects]
        truth = [truth[at] for at in np.random.default_rng(0).permutation(len(truth))]
        return write(tmp_path / "found.csv", [*found, *boxes], "score"), write(tmp_path / "truth.csv", truth, "iscrowd")

    return make


def figures(*given, **options):
    result = boxwise.evaluate(*given, **options)
    return [result[name] for name in FIGURES]


ONE_SWITCH = pytest.approx([0.75**0.5, 0.75, 23 / 24])


def test_text_json_and_python_give_the_figures_of_one_switch(files, cli):
    assert figures(*files()) == ONE_SWITCH
    plain, done = json.loads(cli("eval", *files(), "--json").out), cli("eval", *files())
    assert [plain[name] for name in FIGURES] == ONE_SWITCH and plain["at_threshold"]["threshold"] == pytest.approx(0.8)
    assert "HOTA tracks, of boxes from score 0.8 86.60" in " ".join(done.out.split()) and not done.err


def test_boxes_count_from_the_threshold(files):
    given = files(walk("cat", 300, 9, 0.1))
    assert figures(*given) == ONE_SWITCH
    assert figures(*given, threshold=0) == pytest.approx([0.5**0.5, 0.6, 11 / 24])


@pytest.mark.parametrize(("track", "crowd"), [(3, 1), (-1, 0)])
def test_an_ignored_region_or_an_object_without_an_id_excuses_a_box(files, track, crowd):
    assert figures(*files(walk("cat", 300, 9, 0.9), walk("cat", 300, track, crowd))) == ONE_SWITCH


def test_an_id_means_another_object_in_another_sequence(files):
    given = files(walk("dog", 0, 7, 0.9, sequence="yard"), walk("dog", 0, 5, 0, sequence="yard"))
    assert figures(*given) == pytest.approx([(30 / 36) ** 0.5, 30 / 36, 35 / 36])


def test_an_id_twice_in_a_frame_leaves_the_other_figures(files):
    with pytest.warns(boxwise.BoxwiseWarning, match="frame 3 of lane, 2 boxes of the detections have the track id 7"):
        result = boxwise.evaluate(*files(walk("cat", 300, 7, 0.85, [3])))
    assert result.ap == 1 and "HOTA" not in result.figures


def test_a_streamed_table_gives_the_same(files, tmp_path, monkeypatch):
    found, truth = files(walk("cat", 300, 9, 0.1))
    boxwise.write_detections(boxwise.read_detections(found), tmp_path / "found.parquet")
    monkeypatch.setattr(stream, "MOST_ROWS_READ_WHOLE", 0)
    monkeypatch.setattr(table, "BATCH_ROWS", 9)
    result = stream.evaluate_file(tmp_path / "found.parquet", truth)
    assert [result[name] for name in FIGURES] == ONE_SWITCH


def test_trackeval_is_imported_only_for_ids_and_loads_no_opencv(files, tmp_path):
    found, truth = files()
    untracked = write(tmp_path / "untracked.csv", walk("cat", 0, -1, 0.9) + walk("dog", 100, -1, 0.9), "score")
    program = """import sys, boxwise
for found in sys.argv[2:]:
    print("HOTA" in boxwise.evaluate(found, sys.argv[1]).figures, "trackeval" in sys.modules, "cv2" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", program, truth, untracked, found], text=True)
    assert printed == "False False False\nTrue True False\n"
