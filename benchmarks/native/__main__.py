"""The C library: whether its boxes are the model's, and its speed from YOLOv8's tensor.

python -m benchmarks.native agreement DATA_FOLDER MODELS_FOLDER [SET...]
python -m benchmarks.native speed MODEL yolov8n.onnx PHOTOGRAPHS [--images N]

MODELS_FOLDER holds SET.boxwise for each set, as `benchmarks.accuracy --models` leaves it.
The speed needs g++ and OpenCV.
"""

import argparse
import ctypes
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import boxwise
from benchmarks import views
from benchmarks.sets import SETS, Experiment
from boxwise.adapters.onnx import Detector
from boxwise.export.feeds import called, feeds_of
from boxwise.export.native.calling import BOX, columns_of
from boxwise.formats.images import open_image


class Loaded:
    """A library in this process. `prepared` returns a call with its arrays ready, and `kept` has the last boxes."""

    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.workspace, self.kept = np.empty(1 << 28, np.uint8), np.empty(100_000, BOX)

    def prepared(self, feed):
        arrays = columns_of(feed)
        pointers = [
            None if array is None else array.ctypes.data_as(ctypes.c_void_p)
            for array in (*arrays, self.workspace, self.kept)
        ]
        image = *pointers[:5], len(feed["scores"]), *map(ctypes.c_float, feed["size"])
        arguments = *image, pointers[5], ctypes.c_size_t(len(self.workspace)), pointers[6], len(self.kept)
        return lambda: self.library.boxwise_run_sources(*arguments)


def is_same(kept, expected):
    """Boxes of nearly equal score may change places."""
    ours, theirs = np.lexsort((kept["class_id"], kept["index"])), np.lexsort((expected.classes, expected.index))
    return (
        np.array_equal(kept["index"][ours], expected.index[theirs])
        and np.array_equal(kept["class_id"][ours], expected.classes[theirs])
        and np.allclose(kept["score"][ours], expected.scores[theirs], rtol=0, atol=1e-4)
        and np.allclose(kept["box"][ours], expected.boxes[theirs], rtol=0, atol=0.01)
    )


def best_time(calls):
    def seconds():
        start = time.perf_counter()
        for call in calls:
            call()
        return time.perf_counter() - start

    return 1e6 * min(seconds() for _ in range(7)) / len(calls)


def agreement(given, scratch):
    print("| Set | Images | The same | Library, kB | `boxwise_run`, µs | `model(...)`, µs |\n|---|--:|--:|--:|--:|--:|")
    for name in given.sets or [*SETS, *views.SETS]:
        found = Experiment(given.data, name).test[0] if name in SETS else views.load(given.data, name, "test")[0]
        model, path = boxwise.load(given.models / f"{name}.boxwise"), scratch / f"lib{name}.so"
        model.export(path)
        loaded, feeds, same = Loaded(path), list(feeds_of(found, model.fitted)), 0
        for feed in feeds:
            count = loaded.prepared(feed)()
            same += count >= 0 and is_same(loaded.kept[:count], called(model.fitted, feed))
        ours = best_time([loaded.prepared(feed) for feed in feeds[:300]])
        python = best_time([lambda feed=feed, model=model: model(**feed, if_unlike="model") for feed in feeds[:300]])
        cells = (
            f"{len(feeds):,}",
            f"{same / len(feeds):.2%}",
            path.stat().st_size // 1000,
            f"{ours:.0f}",
            f"{python:.0f}",
        )
        print(f"| `{name}` | {' | '.join(map(str, cells))} |", flush=True)


def speed(given, scratch):
    boxwise.load(given.model).export(scratch / "libmodel.so", detector=given.detector, min_score=0.25)
    detector, paths = Detector(given.detector), sorted(given.photographs.glob("*.jpg"))[-given.images :]
    with (scratch / "tensors").open("wb") as file:
        for path in paths:
            pixels, frame = detector.preparation(open_image(path))
            np.float32([frame.size, frame.corner, frame.extent, detector.input_size]).tofile(file)
            next(iter(detector.outputs([pixels])[0].values())).tofile(file)
    opencv = "-I/usr/include/opencv4", "-lopencv_core", "-lopencv_dnn"
    source = Path(__file__).with_name("speed.cpp")
    build = (
        "g++",
        "-O3",
        "-march=native",
        source,
        "-I.",
        "-L.",
        "-lmodel",
        f"-Wl,-rpath,{scratch}",
        *opencv,
        "-o",
        "speed",
    )
    subprocess.run(build, cwd=scratch, check=True)
    subprocess.run([scratch / "speed", scratch / "tensors", str(len(paths))], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(required=True)
    for job, paths in ((agreement, ("data", "models")), (speed, ("model", "detector", "photographs"))):
        own = jobs.add_parser(job.__name__)
        own.set_defaults(job=job)
        for name in paths:
            own.add_argument(name, type=Path)
    jobs.choices["agreement"].add_argument("sets", nargs="*")
    jobs.choices["speed"].add_argument("--images", type=int, default=30)
    given = parser.parse_args()
    warnings.simplefilter("ignore", boxwise.BoxwiseWarning)
    with tempfile.TemporaryDirectory() as scratch:
        given.job(given, Path(scratch))


if __name__ == "__main__":
    main()
