"""Written libraries, in C, C++ and JavaScript, and on other processors. BOXWISE_FUZZ sets each model's wild calls."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import tiny_onnx as tiny
from altered import altered
from building import EXAMPLES, STRICT, ZIG, output
from exported import CASES, RULES, for_pets, linked
from moving import video_model

from boxwise.adapters.onnx import detect
from boxwise.export.feeds import called


@pytest.fixture(scope="module")
def case():
    model, feeds = linked("learned", others=True)
    feeds = [
        feed for feed in feeds if len(feed["scores"]) <= 3000 and not np.any(feed["boxes"][:, 2] < feed["boxes"][:, 0])
    ]
    return model.set_rules(**RULES), feeds


def assert_the_models(case, results):
    """Each result has a row for each box: its index, class, score and edges."""
    model, feeds = case
    assert sum(map(len, results)) > 250
    for feed, rows in zip(feeds, results, strict=True):
        kept, rows = called(model.fitted, feed), np.reshape(rows, (-1, 7))
        expected = np.column_stack([kept.index, kept.classes, kept.scores, kept.boxes])
        ours, theirs = (each[np.lexsort(each.T[:2])] for each in (rows, expected))
        assert ours.shape == theirs.shape and np.all(np.abs(ours - theirs) <= [0, 0, 1e-4, *[0.01] * 4])


def by_c_example(case, *command):
    def as_text(feed):
        rows = (
            f"{' '.join(map(str, box))} {score} {key}"
            for box, score, key in zip(*map(feed.get, ("boxes", "scores", "classes")), strict=True)
        )
        return f"{feed['size'][0]} {feed['size'][1]} {len(feed['scores'])} {' '.join(rows)}"

    rows = np.array(
        [line.split()[:8] for line in output(*command, input="\n".join(map(as_text, case[1]))).splitlines()], float
    )
    return [rows[rows[:, 0] == image, 1:] for image in range(len(case[1]))]


def test_the_c_example_on_this_processor_and_on_an_old_one_and_beside_another_model(case, tmp_path):
    done = case[0].export(tmp_path / "libmodel.a")
    assert done.ran and done.agreeing == done.checked > 100 and (tmp_path / "libmodel.a").stat().st_size < 500_000
    for_pets("hand-made").export(tmp_path / "pets.o", name="pets")
    (tmp_path / "both.c").write_text(
        '#include "model.h"\n#include "pets.h"\nconst char *dog(void) { return pets_class_name(1); }\n'
    )
    output(
        "cc",
        *STRICT,
        "-std=c99",
        EXAMPLES / "c/keep.c",
        "both.c",
        "pets.o",
        "-I.",
        "libmodel.a",
        "-lm",
        "-o",
        "keep",
        cwd=tmp_path,
    )
    assert_the_models(case, by_c_example(case, tmp_path / "keep"))
    assert_the_models(case, by_c_example(case, "qemu-x86_64", "-cpu", "qemu64", tmp_path / "keep"))
    needed = {line.split()[-1] for line in output("nm", "-u", "libmodel.a", cwd=tmp_path).splitlines() if " U " in line}
    assert needed <= {"exp", "expf", "log", "logf", "memcpy", "memmove", "memset", "_GLOBAL_OFFSET_TABLE_"}


def test_the_c_example_on_aarch64(case, tmp_path):
    assert not case[0].export(tmp_path / "libmodel.a", target="aarch64-linux").ran
    output(
        *ZIG, "-target", "aarch64-linux-musl", EXAMPLES / "c/keep.c", "-I.", "libmodel.a", "-o", "keep", cwd=tmp_path
    )
    assert_the_models(case, by_c_example(case, "qemu-aarch64", tmp_path / "keep"))


def test_the_javascript_example(case, tmp_path):
    assert case[0].export(tmp_path / "model.wasm").ran
    images = json.dumps([{name: column.ravel().tolist() for name, column in feed.items()} for feed in case[1]])
    results = json.loads(output("node", EXAMPLES / "javascript/keep.mjs", tmp_path / "model.wasm", input=images))
    assert_the_models(
        case, [[[box["index"], box["classId"], box["score"], *box["box"]] for box in boxes] for boxes in results]
    )
    assert {box["name"] for box in results[0]} >= set(case[0].classes)


@pytest.mark.parametrize(
    ("name", "target", "start"),
    [
        ("libm.dylib", "aarch64-macos", b"\xcf\xfa\xed\xfe"),
        ("libm.dylib", "x86_64-macos", b"\xcf\xfa\xed\xfe"),
        ("m.dll", None, b"MZ"),
        ("libm.so", "aarch64-linux", b"\x7fELF"),
        ("m.o", "aarch64-android", b"\x7fELF"),
        ("libm.a", "aarch64-ios", b"!<arch>"),
    ],
)
def test_other_machines_files_link_and_are_said_to_be_unchecked(cli, tmp_path, name, target, start):
    for_pets("hand-made").save(tmp_path / "model")
    done = cli("export", tmp_path / "model", "-o", tmp_path / name, *["--target", target] * bool(target))
    assert "Not checked" in done.out and (tmp_path / name).read_bytes().startswith(start)
    assert b"boxwise_run_sources" in (tmp_path / name).read_bytes() and (tmp_path / "m.h").is_file()
    assert (tmp_path / "m.lib").is_file() == name.endswith(".dll")


def redness_detector(path):
    """A YOLOv8's output from one convolution, which any version of OpenCV runs: a dog on each red cell."""
    weights, cells = np.zeros((7, 3, 8, 8), "f4"), np.zeros((1, 7, 64), "f4")
    weights[5, 0], weights[5, 1], weights[2:4, 0] = 0.4 / 64, -0.4 / 64, 4 / 64
    cells[0, 1], cells[0, 0] = 8 * np.array(np.divmod(np.arange(64), 8)) + 4
    cells[0, 2:4], cells[0, 5] = 20, 0.41 + np.arange(64) / 1000
    text = """<ir_version: 7, opset_import: ["" : 12]>
    redness (float[1, 3, 64, 64] images) => (float[1, 7, 64] output0) {
        map = Conv<kernel_shape = [8, 8], strides = [8, 8]>(images, weights)
        rows = Reshape(map, shape)
        output0 = Add(rows, cells)
    }"""
    graph, constants = (
        onnx.parser.parse_model(text),
        {"weights": weights, "cells": cells, "shape": np.array([1, 7, 64])},
    )
    graph.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    onnx.helper.set_model_props(graph, {"names": str(tiny.NAMES), "stride": "32"})
    onnx.save(graph, path)
    return path


def test_the_opencv_example_gives_the_boxes_of_detect_for_a_photograph_and_tracks_for_a_video(tmp_path):
    detector, model = redness_detector(tmp_path / "d.onnx"), for_pets("learned")
    tiny.picture((200, 150), (60, 40, 130, 100)).save(photograph := tmp_path / "photo.png")
    assert model.export(tmp_path / "libmodel.so", detector=detector, max_boxes=5, lookahead=2).checked == 80
    output("cmake", "-S", EXAMPLES / "opencv", "-B", "build", f"-DMODEL_FOLDER={tmp_path}", cwd=tmp_path)
    output("cmake", "--build", "build", cwd=tmp_path)
    rows = np.array([line.split() for line in output(tmp_path / "build/detect", detector, photograph).splitlines()])
    expected = detect(detector, [photograph], model=model, max_boxes=5)
    assert rows[:, 5].tolist() == ["dog"] * 5
    np.testing.assert_allclose(rows[:, :5].astype(float), np.column_stack([expected.scores, expected.boxes]), atol=0.02)

    # OpenCV reads numbered pictures as a video.
    for frame in range(1, 5):
        shutil.copy(photograph, tmp_path / f"{frame}.png")
    lines = output(tmp_path / "build/detect", detector, tmp_path / "%d.png").splitlines()
    expected = [[str(frame), str(track), *row] for frame in range(1, 5) for track, row in enumerate(rows, 1)]
    assert [line.split() for line in lines] == expected


@pytest.mark.parametrize(
    "name", ["a detector", "learned video", "the learned merge", "sources with their own ids", "seams and fusion"]
)
def test_no_input_crashes_it_and_threads_agree(tmp_path, name):
    rules = RULES
    if name == "a detector":
        names = dict(enumerate(("tabby", "hound", "conger")))
        model, options = (
            linked("learned", others=True)[0],
            {"detector": tiny.export(tmp_path / "d.onnx", tiny.yolov8, names=names), "lookahead": 1},
        )
    elif name == "learned video":
        model, options, rules = altered(video_model()), {"lookahead": 3}, {"exclusive": [("person", "car")]}
    else:
        model, options = CASES[name]()[0], {}
    done = model.set_rules(**rules).export(tmp_path / "model.o", **options)
    assert done.agreeing == done.checked > 0
    output(
        "cc", "-O1", Path(__file__).with_name("fuzz.c"), "-I.", "model.o", "-lm", "-pthread", "-o", "fuzz", cwd=tmp_path
    )
    calls = int(os.environ.get("BOXWISE_FUZZ", 50_000))
    print(report := output(tmp_path / "fuzz", str(calls), "1"))
    counts = {word: int(number) for word, number in map(str.split, report.splitlines())}
    assert min(counts["answered"], counts["refused"], counts["tracked"]) > calls / 10 and counts["stack"] < 64_000
