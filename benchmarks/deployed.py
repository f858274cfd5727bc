"""A whole graph as it is deployed: its time, Ultralytics' val of it, and its start with only ONNX Runtime.

python -m benchmarks.deployed MODEL DETECTOR.onnx DETECTOR-NMS.onnx DATA.yaml FOLDER speed|val|bare [--images N]

The second detector is the one to time against: Ultralytics' export with nms=True, or the plain one again. The data
set's test split is used. FOLDER keeps the graphs from one run to the next.
"""

import argparse
import os
import subprocess
import sys
import time
import venv
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

import boxwise
from boxwise.adapters.onnx import Detector
from boxwise.adapters.onnx.session import open_session
from boxwise.formats import find_images
from boxwise.formats.images import open_image
from boxwise.training.learned.pairs import NO_PAIRS

CROWD = 2000

# With a model, it is attached. Without, any import of boxwise fails.
VAL = """
import sys
graph, data, folder, *model = sys.argv[1:]
if not model:
    sys.modules["boxwise"] = None
from ultralytics import YOLO
yolo = YOLO(graph, task="detect")
if model:
    from boxwise.adapters.ultralytics import attach
    attach(yolo, *model)
print(100 * yolo.val(data=data, split="test", plots=False, workers=0, project=folder, exist_ok=True).box.map)
"""
FIRST_RESULT = """
import sys, numpy, onnxruntime
onnxruntime.disable_telemetry_events()
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""


def best_times(jobs, inputs, rounds=3):
    """Return each job's mean milliseconds an input. They take turns, and each input's best run counts."""
    times = np.empty((rounds, len(inputs), len(jobs)))
    for turn, at, job in np.ndindex(times.shape):
        start = time.perf_counter()
        jobs[job](inputs[at])
        times[turn, at, job] = time.perf_counter() - start
    return 1e3 * times.min(axis=0).mean(axis=0)


def crowd(model):
    """Return objects side by side, each with eight raw boxes."""
    rng, columns = np.random.default_rng(0), int(CROWD**0.5) + 1
    corners = np.tile(np.column_stack(np.divmod(np.arange(CROWD), columns)) * 60, 2).repeat(8, axis=0)
    return {
        "boxes": np.float32(corners + rng.normal([10, 10, 55, 55], 3, corners.shape)),
        "scores": np.float32(rng.uniform(0.4, 0.9, CROWD).repeat(8) * rng.uniform(0.05, 1, len(corners))),
        "classes": np.full(len(corners), (model.detector_classes.ids or (0,))[0]),
        "size": np.float32([60 * columns] * 2),
    }


def speed(given, model, photos):
    prepare = Detector(given.detector).preparation
    sessions = [open_session(path, 1) for path in (given.folder / "whole.onnx", given.with_nms)]
    feeds = [{"images": prepare(open_image(path))[0][None]} for path in photos]
    ours, theirs = best_times([lambda feed, session=session: session.run(None, feed) for session in sessions], feeds)
    print(f"Whole graph {ours:.1f} ms, {given.with_nms.name} {theirs:.1f} ms: {ours / theirs:.3f} ×")
    session, feed = open_session(given.folder / "post.onnx", 1), crowd(model)
    jobs = [lambda feed: session.run(None, feed), lambda feed: model(**feed, min_score=0.05, if_unlike="model")]
    ours, theirs = best_times(jobs, [feed])
    print(f"{CROWD:,} objects, {len(jobs[0](feed)[1]):,} boxes kept: graph {ours:.0f} ms, model(...) {theirs:.0f} ms")


def val(given, model, photos):
    """The baseline is the tuned NMS behind the same links: Ultralytics cannot map one set of classes to another."""
    names = yaml.safe_load(given.data.read_text())["names"]
    (given.folder / "photos.txt").write_text("\n".join(map(str, photos)))
    splits = dict.fromkeys(("train", "val", "test"), "photos.txt")
    (data := given.folder / "data.yaml").write_text(
        yaml.safe_dump({"path": str(given.folder), "names": names} | splits)
    )
    quiet = {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_VERBOSE": "false",
        "YOLO_CONFIG_DIR": str(given.folder),
    }

    def ap(graph, *attached):
        command = [sys.executable, "-c", VAL, graph, data, given.folder, *attached]
        return float(subprocess.check_output(command, env=os.environ | quiet).split()[-1])

    model.of(replace(model.fitted, scorer=model.summary.tuned_nms, pair_counts=NO_PAIRS)).save(
        given.folder / "nms.boxwise"
    )
    nms, attached = (ap(given.detector, path) for path in (given.folder / "nms.boxwise", given.model))
    whole = ap(given.folder / "whole.onnx")
    share = (whole - nms) / (attached - nms)
    print(f"AP: tuned NMS {nms:.2f}, attached model {attached:.2f}, whole graph {whole:.2f}: {share:.0%} of the gain")


def bare(given, model, photos):
    python = given.folder / "bare" / "bin" / "python"
    if not python.exists():
        venv.create(python.parents[1], symlinks=True)
        subprocess.check_call([sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "onnxruntime"])
    size = sum(path.lstat().st_size for path in python.parents[1].rglob("*"))
    print(f"The environment has {size / 1e6:.0f} MB")
    feeds = {"whole": {"images": Detector(given.detector).preparation(open_image(photos[0]))[0][None]}}
    feeds["post"] = {name: column if name == "size" else column[:200] for name, column in crowd(model).items()}
    for name, feed in feeds.items():
        np.savez(given.folder / "feed.npz", **feed)
        command = [python, "-I", "-c", FIRST_RESULT, graph := given.folder / f"{name}.onnx", given.folder / "feed.npz"]
        (taken,) = best_times([subprocess.check_call], [command])
        print(f"{graph.name}: {graph.stat().st_size / 1e6:.2f} MB, and {taken:.0f} ms from a new process to a result")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "detector", "with_nms", "data", "folder"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("parts", nargs="*", help="any of speed, val and bare")
    parser.add_argument("--images", type=int, help="Use only the first so many.")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    model, photos = boxwise.load(given.model), find_images(given.data, split="test")[1][: given.images]
    if not (given.folder / "post.onnx").exists():
        model.export(given.folder / "whole.onnx", detector=given.detector)
        model.export(given.folder / "post.onnx", min_score=0.05)
    for part in given.parts:
        {"speed": speed, "val": val, "bare": bare}[part](given, boxwise.load(given.model), photos)


if __name__ == "__main__":
    main()
