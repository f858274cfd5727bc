"""A written library's video functions give what `model.video()` does."""

import ctypes
import io
from functools import cache

import numpy as np
import pytest
from altered import altered
from building import EXAMPLES, STRICT, ZIG, output
from moving import frames_of, moving, video_model

import boxwise
from boxwise.export.native.calling import BOX
from boxwise.export.native.video import NOT_DUE
from boxwise.runtime.intake import BAD_NUMBER

FOUND = moving(clips=2, frames=40, objects=8, seed=3, shake=2.0)[0]
# The second clip's numbers begin again, and some frames are dropped.
IMAGES = [image for image in range(80) if image % 13 not in (7, 8)]
FRAMES = [(frame, image % 40 + 1) for frame, image in zip(frames_of(FOUND, IMAGES), IMAGES, strict=True)]
OPTIONS = {"live": {"operating_point": "best F1"}, "lookahead": {"lookahead": 3, "min_score": 0.1}, "stills": {}}


def model_for(name):
    return altered(video_model(), of_video=None) if name == "stills" else video_model()


class Camera:
    def __init__(self, path, most_boxes=200):
        self.library = ctypes.CDLL(str(path))
        self.library.boxwise_video_size.restype = self.library.boxwise_workspace_size.restype = ctypes.c_size_t
        self.video = np.full(self.library.boxwise_video_size(most_boxes) + 1, 0xA5, "u1")[1:]
        self.workspace = np.empty(self.library.boxwise_workspace_size(1000), "u1")
        self.start()

    def start(self):
        assert self.library.boxwise_video_start(*self.memory(self.video)) == 0

    def memory(self, array):
        return array.ctypes, ctypes.c_size_t(len(array))

    def call(self, name, *arguments):
        kept = np.empty(1000, BOX)
        count = getattr(self.library, f"boxwise_{name}")(*arguments, kept.ctypes, len(kept))
        return count if count < 0 else kept[:count]

    def image(self, boxes, scores, classes, size):
        arrays = (np.ascontiguousarray(*each).ctypes for each in ((boxes, "f4"), (scores, "f4"), (classes, "i4")))
        return *arrays, len(scores), *map(ctypes.c_float, size), *self.memory(self.workspace)

    def __call__(self, frame, number=-1):
        return self.call("video_run", *self.memory(self.video), number, *self.image(*frame))

    def flush(self):
        return self.call("video_flush", *self.memory(self.video))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    @cache
    def exported(name):
        path = tmp_path_factory.mktemp(name) / "libmodel.so"
        done = model_for(name).export(path, **OPTIONS[name])
        assert done.agreeing == done.checked > 100
        return path

    return exported


def in_python(name):
    video = model_for(name).video(**OPTIONS[name])
    return [*(video(*frame, frame=number) for frame, number in FRAMES), *video.flush()]


def assert_same(boxes, kept):
    for name, column in {"class_id": kept.classes, "index": kept.index, "track": kept.track}.items():
        assert boxes[name].tolist() == column.tolist()
    np.testing.assert_allclose(boxes["score"], kept.scores, atol=1e-4)
    np.testing.assert_allclose(boxes["box"], kept.boxes, atol=0.01)


@pytest.mark.parametrize("name", OPTIONS)
def test_its_boxes_scores_and_ids_are_the_models_also_after_errors_and_a_new_start(library, name):
    camera, expected, lookahead = Camera(library(name)), in_python(name), OPTIONS[name].get("lookahead", 0)
    for frame, _ in FRAMES[:9]:
        camera(frame)
    camera.start()
    results = []
    for (boxes, *rest), number in FRAMES:
        assert camera((boxes * np.nan, *rest), number) == BAD_NUMBER
        results.append(camera((boxes, *rest), number))
    results += [camera.flush() for _ in range(lookahead)]
    assert results[:lookahead] == [NOT_DUE] * lookahead and camera.flush() == NOT_DUE
    for boxes, kept in zip(results[lookahead:], expected[lookahead:], strict=True):
        assert_same(boxes, kept)
    boxes = np.concatenate(results[lookahead:])
    assert np.any(boxes["index"] < 0) == (name != "stills") and np.bincount(boxes["track"] + 1)[1:].max() > 25


def test_a_model_of_stills_keeps_the_boxes_of_run(library):
    camera = Camera(library("stills"))
    for frame, _ in FRAMES:
        tracked, still = camera(frame), camera.call("run", *camera.image(*frame))
        assert np.all(still["track"] == -1) and tracked["track"][0] > 0
        tracked["track"] = -1
        assert tracked.tobytes() == still.tobytes()


@pytest.mark.parametrize("most_boxes", [0, 600])
def test_a_crowd_that_overfills_the_video_loses_its_weakest_boxes(library, most_boxes):
    camera, corners = Camera(library("stills"), most_boxes), 50.0 * np.indices((30, 30)).reshape(2, -1).T
    crowd = np.hstack([corners, corners + 40]), np.linspace(0.99, 0.9, 900), np.zeros(900), (1500, 1500)
    best = camera.call("run", *camera.image(*crowd))
    for _ in range(3):
        kept = camera(crowd)
        assert most_boxes < len(kept) <= most_boxes + 8 < len(best)
        assert kept["index"].tolist() == best["index"][: len(kept)].tolist()
        assert kept["track"].tolist() == list(range(1, len(kept) + 1))


@pytest.mark.parametrize("target", [None, "aarch64-linux"])
def test_the_c_example_prints_the_tracks_of_a_csv_file(library, tmp_path, target):
    boxwise.write_detections(FOUND.take(np.flatnonzero(np.isin(FOUND.image_index, IMAGES))), tmp_path / "raw.csv")
    if target:
        video_model().export(path := tmp_path / "libmodel.a", target=target, **OPTIONS["lookahead"])
        compiler, runner = (*ZIG, "-target", "aarch64-linux-musl"), ["qemu-aarch64"]
    else:
        path = library("lookahead")
        compiler, runner = ("cc", *STRICT, "-std=c99", f"-Wl,-rpath,{path.parent}"), []
    output(*compiler, EXAMPLES / "c/track.c", f"-I{path.parent}", path, "-lm", "-o", tmp_path / "track")
    printed = output(*runner, tmp_path / "track", input=(tmp_path / "raw.csv").read_text().replace("clip1", '"a,b"'))
    expected = np.vstack(
        [
            np.column_stack([np.full(len(kept.track), number), kept.track, kept.scores, kept.boxes])[kept.track > 0]
            for kept, (_, number) in zip(in_python("lookahead")[3:], FRAMES, strict=True)
        ]
    )
    rows = np.loadtxt(io.StringIO(printed), delimiter=",", skiprows=1, usecols=range(7))
    assert rows.shape == expected.shape and np.all(np.abs(rows - expected) <= [0, 0, 1e-4, *[0.02] * 4])
    assert printed.count(",person\n") > 100 < printed.count(",car\n")


def test_webassembly_is_checked_on_video_too(tmp_path):
    done = video_model().export(tmp_path / "model.wasm", lookahead=2)
    assert done.ran and done.agreeing == done.checked > 100
