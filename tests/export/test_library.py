"""The C library's entries and its export. `tests/native` has all that needs compilers."""

import itertools
import struct

import numpy as np
import pytest
import tiny_onnx as tiny
from exported import for_pets, pinned

from boxwise import BoxwiseError
from boxwise._jit.compiling import bare_kernel
from boxwise._jit.tensors import ITEM_TYPES
from boxwise._jit.workspace import returns_errors
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.decoding import BAD_SCORE
from boxwise.adapters.onnx import Detector
from boxwise.export import targets
from boxwise.export.native import entries
from boxwise.export.native.calling import BOX
from boxwise.export.native.contents import contents_of
from boxwise.runtime.intake import BAD_NUMBER

pytestmark = pytest.mark.filterwarnings("ignore::boxwise.BoxwiseWarning")
RED, SIZE = (60, 40, 130, 100), (200, 150)
decode = returns_errors(entries.decode)


@bare_kernel
def decoded_at(detector, tensors, frame, workspace, size, raw, capacity):
    return decode(detector, tensors, frame, workspace, size, raw, capacity)


def raw_boxes(detector, convert):
    """Return what the library reads from a picture's outputs. `convert` gives each one's array and last 3 fields."""
    model = for_pets("hand-made").fitted
    contents = contents_of(model, model.cut(), detector, Chooser(model, detector.classes), 8)
    pixels, frame = detector.preparation(np.asarray(tiny.picture(SIZE, RED)))
    outputs = detector.outputs([pixels])[0]
    given = [convert(outputs[name].reshape(len(outputs[name]), -1)) for name in contents.tensor_names]
    packed = (struct.pack("Qiiifii", x.ctypes.data, ITEM_TYPES.index(x.dtype), *x.shape, *rest) for x, *rest in given)
    tensors, place = (
        np.frombuffer(b"".join(packed), "u1"),
        np.float32([SIZE, frame.corner, frame.extent, pixels.shape[:0:-1]]),
    )
    workspace, raw = np.empty(1 << 20, "u1"), np.empty(50, BOX)
    count = decoded_at(
        contents.tensors,
        tensors.ctypes.data,
        place.ctypes.data,
        workspace.ctypes.data,
        len(workspace),
        raw.ctypes.data,
        50,
    )
    return count if count < 0 else raw[:count], detector.decoded(outputs, frame)


@pytest.mark.parametrize(
    ("outputs", "options"),
    [
        *((outputs, {}) for outputs in (tiny.yolov8, tiny.transposed, tiny.yolov5, tiny.end_to_end, tiny.yolo_nas)),
        *((outputs, {}) for outputs in (tiny.with_masks(tiny.yolov8), tiny.deepstream, tiny.deepstream_apart)),
        (tiny.yolox, {"colours": "bgr-255"}),
        (tiny.rt_detr_scores, {"layout": "ultralytics-rt-detr"}),
        (tiny.detr, {"layout": "detr"}),
        (tiny.sigmoid_detr, {"layout": "rt-detr"}),
        (tiny.selected_queries, {"layout": "rt-detr"}),
    ],
)
def test_each_layout_is_read_as_detect_reads_it_in_either_order_and_in_half_precision(tmp_path, outputs, options):
    path = tiny.export(tmp_path / "d.onnx", outputs, colours=options.get("colours", "rgb-1"), names=tiny.NAMES)
    detector = Detector(path, layout=options.get("layout"), names=tiny.NAMES)
    for turn, dtype in itertools.product((np.asarray, np.transpose), ("f4", "f2")):
        ours, theirs = raw_boxes(
            detector, lambda x, turn=turn, dtype=dtype: (np.ascontiguousarray(turn(x), dtype), 0, 0, 0)
        )
        assert ours["index"].tolist() == theirs.rows.tolist() and ours[
            "class_id"
        ].tolist() == theirs.classes.tolist() == [1]
        np.testing.assert_allclose(ours["box"], theirs.boxes, atol=0.001 if dtype == "f4" else 0.3)
        np.testing.assert_allclose(ours["score"], theirs.scores, atol=1e-6 if dtype == "f4" else 2e-3)


@pytest.mark.parametrize(("dtype", "zero_point"), [("u1", 3), ("i1", -125)])
def test_eight_bits_with_boxes_as_shares_of_the_input(tmp_path, dtype, zero_point):
    def quantised(table):
        shares = table / np.float32([[64]] * 4 + [[1]] * 3)
        return np.rint(shares * 250 + zero_point).astype(dtype), 1 / 250, zero_point, 1

    ours, theirs = raw_boxes(Detector(tiny.export(tmp_path / "d.onnx", tiny.yolov8, names=tiny.NAMES)), quantised)
    np.testing.assert_allclose(ours["box"], theirs.boxes, atol=0.7)
    np.testing.assert_allclose(ours["score"], [0.8], atol=1e-6)


@pytest.mark.parametrize(
    ("convert", "error"),
    [
        (lambda table: (table[:6].copy(), 0, 0, 0), entries.BAD_TENSOR),
        (lambda table: (table.astype("u1"), 0, 0, 0), entries.BAD_TENSOR),
        (lambda table: (table * 100, 0, 0, 0), BAD_SCORE),
        (lambda table: (table * np.float32([[np.nan]] + [[1]] * 6), 0, 0, 0), BAD_NUMBER),
    ],
)
def test_a_tensor_that_cannot_be_right_gives_its_error(tmp_path, convert, error):
    assert raw_boxes(Detector(tiny.export(tmp_path / "d.onnx", tiny.yolov8, names=tiny.NAMES)), convert)[0] == error


def test_an_object_file_needs_no_tool_and_replaces_only_its_own(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(targets, "find_spec", lambda name: None)
    for_pets("hand-made").save(model := tmp_path / "model.boxwise")
    assert '".[native]"' in cli("export", model, "-o", tmp_path / "libpets.so").err
    (tmp_path / "pets.h").write_text("mine")
    assert "would be lost" in cli("export", model, "-o", tmp_path / "pets.o").err
    (tmp_path / "pets.h").write_text("/* Made by boxwise */")
    done = cli("export", model, "-o", tmp_path / "pets.o", "--name", "zoo")
    assert done.status == 0 and "Not checked" in done.out and b"zoo_run" in (tmp_path / "pets.o").read_bytes()
    header = (tmp_path / "pets.h").read_text()
    assert "int32_t zoo_run(" in header and "ZOO_NO_ROOM" in header and "boxwise_" not in header.lower()


@pytest.mark.parametrize(
    ("model", "name", "options", "words"),
    [
        ("max-margin", "m.o", {}, "max-margin model has no C library"),
        ("learned", "m.exe", {}, "no name for an export"),
        ("learned", "m.o", {"target": "z80"}, "aarch64-linux"),
        ("learned", "m.dll", {"target": "aarch64-linux"}, "End it in .so"),
        ("learned", "m.so", {"target": "aarch64-android"}, "End it in .a or .o"),
        ("learned", "m.o", {"name": "a b"}, "letters, digits"),
        ("learned", "m.o", {"padding": 0}, "for an ONNX graph"),
        ("learned", "m.onnx", {"target": "wasm32"}, "for a C library"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_nothing_is_written(tmp_path, model, name, options, words):
    with pytest.raises(BoxwiseError, match=words):
        pinned(model).export(tmp_path / name, **options)
    assert not any(tmp_path.iterdir())
