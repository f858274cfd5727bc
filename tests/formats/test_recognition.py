"""Text formats are told apart by what their files hold, whatever those are called."""

import warnings
from collections import Counter
from itertools import product

import numpy as np
import polars as pl
import pytest

from boxwise import BoxwiseError, read_detections, read_pair
from boxwise.formats.reading import Hints
from boxwise.formats.registry import read_boxes
from boxwise.formats.text import FORMATS

SIDE, COUNT = 500, 24
_random = np.random.default_rng(0)
_sides = _random.integers(20, 160, (COUNT, 2))
_starts = _random.integers(2, SIDE - _sides)
BOXES = np.hstack([_starts, _starts + _sides])
SCORES = _random.uniform(0.05, 0.99, COUNT).round(2)
NAMES = "ant", "bee", "moth"

_SHARES, _KITTI = "{id} {sx} {sy} {sw} {sh}", "{name} 0 0 1.2 {x1} {y1} {x2} {y2} 1.5 1.6 3.7 2.1 1.7 21.3 -1.1"
# Each sample's line, and what must come back apart from the boxes: s for scores, c for classes, i for images.
SAMPLES = {
    "YOLO labels": (_SHARES, "c"),
    "YOLO predictions": (_SHARES + " {score}", "sc"),
    "YOLO tracks": (_SHARES + " {score} {track}", "sc"),
    "YOLO polygons": ("{id} {l} {t} {r} {t} {r} {b} {sx} {b} {l} {sy}", "c"),
    "YOLO poses": (_SHARES + " {sx} {sy} 2 {sx} {sy} 2", "c"),
    "YOLO, score second": ("{id} {score} {sx} {sy} {sw} {sh}", "sc"),
    "corners as shares": ("{id} {l} {t} {r} {b} {score}", "sc"),
    "centres and an angle": (_SHARES + " 0.3 {score}", None),
    "corners": ("{name} {x1} {y1} {x2} {y2}", "c"),
    "score and corners": ("{name} {score} {x1} {y1} {x2} {y2}", "sc"),
    "id, score and corners": ("{id} {score} {x1} {y1} {x2} {y2}", "s"),
    "corners and score": ("{name} {x1} {y1} {x2} {y2} {score}", "sc"),
    "score and sides": ("{name} {score} {x1} {y1} {w} {h}", "sc"),
    "centres in pixels": ("{id} {cx} {cy} {w} {h} {score}", "sc"),
    "KITTI labels": (_KITTI, "c"),
    "KITTI results": (_KITTI + " {score}", "sc"),
    "KITTI tracks": ("{frame} {track} " + _KITTI, None),
    "VOC results": ("{image} {score} {u} {v} {x2} {y2}", "si"),
    "MOT results": ("{frame},-1,{u},{v},{w},{h},{score},-1,-1,-1", "s"),
    "MOT truth": ("{frame},{track},{u},{v},{w},{h},1,1,1", ""),
    "VisDrone": ("{x1},{y1},{w},{h},1,{track},0,1", ""),
    "VisDrone results": ("{x1},{y1},{w},{h},{score},{track},-1,-1", "s"),
    "VisDrone video": ("{frame},{track},{x1},{y1},{w},{h},1,{track},0,1", None),
    "DOTA": ("{x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2} {name} 0", "c"),
    "DOTA results": ("{image} {score} {x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2}", None),
    "a table without its header": ("{image} {name} {score} {x1} {y1} {x2} {y2}", None),
}
# The name of the file that holds line `at`, and what is given to the reader.
NAMINGS = {
    "images": ("found/{image}.txt", "found"),
    "a run's labels": ("run/labels/{image}.txt", "run"),
    "KITTI": ("training/label_2/{frame:06}.txt", "training"),
    "VOC results": ("found/comp4_det_test_{name}.txt", "found"),
    "classes": ("found/{name}.txt", "found"),
    "MOT results": ("found/MOT17-0{id}.txt", "found"),
    "MOT truth": ("MOT17-02/gt/gt.txt", "MOT17-02"),
    "MOT detections": ("MOT17-02/det/det.txt", "MOT17-02"),
    "one file": ("found.txt", "found.txt"),
}


def fields(at):
    x1, y1, x2, y2 = BOXES[at].tolist()
    pixels = {"x1": x1, "y1": y1, "x2": x2, "y2": y2, "u": x1 + 1, "v": y1 + 1, "w": x2 - x1, "h": y2 - y1}
    pixels |= {"cx": (x1 + x2) / 2, "cy": (y1 + y2) / 2}
    shares = zip(
        ["l", "t", "r", "b", "sx", "sy", "sw", "sh"], ["x1", "y1", "x2", "y2", "cx", "cy", "w", "h"], strict=True
    )
    keys = {"id": at % 3, "name": NAMES[at % 3], "frame": at // 4 + 1, "image": f"img{at // 4:03}", "track": at % 4 + 1}
    return pixels | keys | {share: pixels[key] / SIDE for share, key in shares} | {"score": SCORES[at]}


def write(folder, line, naming="images", odd=None):
    pattern, given = NAMINGS[naming]
    for at in range(COUNT):
        (file := folder / pattern.format(**fields(at))).parent.mkdir(parents=True, exist_ok=True)
        with file.open("a") as lines:
            print(odd if odd and at == 0 else line.format(**fields(at)), file=lines)
    return folder / given


def outcome(path, wanted):
    try:
        with warnings.catch_warnings(action="ignore"):
            boxes = read_boxes(path, Hints())
    except BoxwiseError:
        return "refused"
    corners = np.rint(boxes.boxes * (SIDE if boxes.normalised else 1))
    order, own = np.lexsort(corners.T), np.lexsort(BOXES.T)
    if wanted is None or not np.array_equal(corners[order], BOXES[own]):
        return "misread"
    classes = [boxes.classes.keys[at] for at in boxes.labels[order]]
    right = {
        "s": lambda: np.allclose(getattr(boxes, "scores", np.zeros(COUNT))[order], SCORES[own]),
        "c": lambda: classes in ([NAMES[at % 3] for at in own], (own % 3).tolist()),
        "i": lambda: [boxes.images.keys[at] for at in boxes.image_index[order]] == [fields(at)["image"] for at in own],
    }
    return "right" if all(right[part]() for part in wanted) else "misread"


def test_every_sample_under_every_formats_names_is_read_right_or_refused(tmp_path):
    outcomes = {
        (sample, naming): outcome(write(tmp_path / str(at), SAMPLES[sample][0], naming), SAMPLES[sample][1])
        for at, (sample, naming) in enumerate(product(SAMPLES, NAMINGS))
    }
    print(Counter(outcomes.values()))
    # Class ids in files that are named as VOC results are image ids, by every rule of that format.
    same_bytes = [("id, score and corners", "VOC results")]
    assert [key for key, result in outcomes.items() if result == "misread"] == same_bytes
    never_read = {sample for sample in SAMPLES if all(outcomes[sample, naming] == "refused" for naming in NAMINGS)}
    in_doubt = {"corners as shares", "centres in pixels", "score and sides"}
    assert never_read - in_doubt == {sample for sample, (_, wanted) in SAMPLES.items() if wanted is None}


@pytest.mark.parametrize(
    ("sample", "odd"),
    [
        ("YOLO predictions", "0 0.99 0.5 0.5 0.4 0.3"),
        ("YOLO, score second", "0 0.5 0.99 0.5 0.4 0.3"),
        ("score and corners", "ant 0.5 300 300 20 20"),
        ("corners and score", "ant 0 0 1 1 0.5"),
    ],
)
def test_one_odd_box_changes_no_other(tmp_path, sample, odd):
    with warnings.catch_warnings(action="ignore"):
        clean, changed = (
            read_detections(write(tmp_path / str(bool(o)), SAMPLES[sample][0], odd=o)) for o in (None, odd)
        )
    np.testing.assert_array_equal(clean.boxes[1:], changed.boxes[1:])


@pytest.mark.parametrize("sample", ["YOLO predictions", "score and corners", "KITTI results", "MOT results"])
def test_one_broken_line_is_named(tmp_path, sample):
    with pytest.raises(BoxwiseError, match=r"img000.txt, line 1: '7 0.5 12'"):
        read_detections(write(tmp_path, SAMPLES[sample][0], odd="7 0.5 12"))


def test_a_doubt_names_the_formats_and_is_settled_by_an_option_or_by_the_truth(tmp_path):
    folder = write(tmp_path, SAMPLES["centres in pixels"][0])
    with pytest.raises(BoxwiseError, match="format='text-xywh' or format='text-cxcywh'"):
        read_detections(folder)
    truth = pl.DataFrame([fields(at) for at in range(COUNT)]).select("image", "x1", "y1", "x2", "y2", class_id="id")
    told = read_detections(folder, format="text-cxcywh"), read_detections(folder, box_format="cxcywh")
    for found in (*told, read_pair(folder, truth)[0]):
        np.testing.assert_array_equal(found.boxes, BOXES)


def test_unclipped_raw_predictions_are_yolo(tmp_path):
    lines = [f"0 {0.1 + at / 100} 0.5 0.5 0.4 0.00{at + 1}\n" for at in range(9)]
    (tmp_path / "a.txt").write_text("".join(lines))
    assert read_detections(tmp_path).scores.max() < 0.01


def test_names_with_spaces_and_the_difficult_flag(tmp_path):
    (tmp_path / "img1.txt").write_text("potted plant 1 2 30 40 difficult\ndog 5 6 70 80\n")
    truth = read_boxes(tmp_path, Hints(scored=False))
    assert ([truth.classes.keys[at] for at in truth.labels], truth.ignored.tolist()) == (
        ["potted plant", "dog"],
        [True, False],
    )


def test_an_unknown_format_lists_the_known_ones(tmp_path):
    with pytest.raises(BoxwiseError, match=f"Choose from coco.*{FORMATS[0].name}"):
        read_detections(write(tmp_path, SAMPLES["corners"][0]), format="pascal")
