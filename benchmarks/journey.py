"""A user's whole journey on the BCCD blood cells: convert, train a YOLO11n, export, detect, fit and measure.

    python -m benchmarks.journey DATA [--weights last.pt] [--keep FOLDER]

Training takes under half an hour on a CPU; --weights skips it. Needs Ultralytics and the detect extra.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np

import boxwise
from boxwise._support.text import table as text_table
from boxwise.formats import read_pair
from boxwise.runtime.hand_made import HandMade

SIDE, EPOCHS = 320, 70
# Ultralytics' settings for measuring AP.
MEASURING = {"conf": 0.001, "iou": 0.7, "max_det": 300, "imgsz": SIDE, "device": "cpu", "verbose": False}
DATA_SET, TEST_IMAGES = "set/data.yaml", "set/images/test"


def run(*arguments: object) -> None:
    print("\n$ boxwise", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "boxwise", *map(str, arguments)], check=True)


def train_and_export(weights: Path | None) -> None:
    """Leave detector.pt and detector.onnx in the working folder."""
    from ultralytics import YOLO

    if weights is None:
        yolo = YOLO("yolo11n.yaml")
        plain = {"pretrained": False, "val": False, "plots": False, "amp": False, "cache": "ram", "device": "cpu"}
        yolo.train(data=DATA_SET, epochs=EPOCHS, imgsz=SIDE, seed=0, project=Path.cwd(), name="train", **plain)
        weights = yolo.trainer.last
    shutil.copyfile(weights, "detector.pt")
    YOLO("detector.pt").export(format="onnx", imgsz=SIDE)


def ultralytics_files(name: str, yolo: object, **options: object) -> dict[str, Path]:
    """Let Ultralytics write its own results for the test images."""
    where = {"project": Path.cwd() / name, **MEASURING, **options}
    yolo.predict(TEST_IMAGES, save_txt=True, save_conf=True, name="predict", **where)
    yolo.val(data=DATA_SET, split="test", save_json=True, plots=False, name="val", **where)
    return {
        f"Ultralytics predict, save_txt, {name}": Path(name, "predict/labels"),
        f"Ultralytics val, save_json, {name}": Path(name, "val/predictions.json"),
    }


def print_aps(title: str, rows: dict[str, tuple[object, object]]) -> None:
    """Print the AP of each pair of detections and truth on the test split."""
    figures = {}
    for name, (found, truth) in rows.items():
        figures[name] = boxwise.evaluate(*read_pair(found, truth, split="test"))
    print()
    print(
        text_table(
            (title, "AP", "AP50"), [(name, f"{100 * f.ap:.2f}", f"{100 * f.ap50:.2f}") for name, f in figures.items()]
        )
    )


def print_agreement(ours: boxwise.Detections, results: list, lowest: float = 0.25) -> None:
    """Print how far each likely box of `detect --model` is from the nearest box of its class in the results."""
    by_name = {Path(result.path).name: result.boxes.numpy() for result in results}
    gaps = []
    for image, name in enumerate(ours.images.names):
        rows, theirs = ours.rows_of(image), by_name[Path(name).name]
        for box, score, label in zip(ours.boxes[rows], ours.scores[rows], ours.labels[rows], strict=True):
            if score >= lowest:
                edges = np.where(theirs.cls == label, np.abs(theirs.xyxy - box).max(axis=1), np.inf)
                gaps.append((edges.min(), abs(theirs.conf[edges.argmin()] - score)))
    pixels, scores = np.array(gaps).T
    print(
        f"\nOf {len(gaps)} boxes from detect --model that score {lowest} or more, Ultralytics with the model attached "
        f"has {np.mean(pixels < 0.5):.1%} within half a pixel.\nMedian differences: {np.median(pixels):.4f} pixels, "
        f"{np.median(scores):.5f} in score. Largest: {pixels.max():.4f} pixels, {scores.max():.5f} in score."
    )


def journey(blood: Path, weights: Path | None) -> None:
    run("convert", blood, "-o", "set")
    run("convert", blood, "--split", "test", "-o", "test.json")
    with redirect_stdout(sys.stderr):
        # Its log goes to whatever standard output is when it is imported.
        from ultralytics import YOLO

        from boxwise.adapters.ultralytics import attach

        train_and_export(weights)
        own = ultralytics_files("onnx", YOLO("detector.onnx", task="detect"))
        own |= ultralytics_files("pt", YOLO("detector.pt"))

    run("detect", "detector.onnx", DATA_SET, "--split", "test", "-o", "raw.parquet")
    after_nms = HandMade("nms", MEASURING["iou"]).apply(boxwise.read_detections("raw.parquet"), MEASURING["max_det"])
    rows = {"boxwise detect, then NMS": after_nms, **own}
    print_aps("NMS at IoU 0.7", {name: (found, DATA_SET) for name, found in rows.items()})
    truths = {"VOC": blood, "YOLO": DATA_SET, "COCO": "test.json"}
    print_aps("Truth", {name: (after_nms, truth) for name, truth in truths.items()})

    run("fit", "detector.onnx", DATA_SET, "-o", "model.boxwise")
    run("compare", "raw.parquet", DATA_SET, "--split", "test", "--model", "model.boxwise")
    run("detect", "detector.onnx", DATA_SET, "--split", "test", "--model", "model.boxwise", "-o", "kept.parquet")

    kept = boxwise.read_detections("kept.parquet")
    with redirect_stdout(sys.stderr):
        yolo = attach(YOLO("detector.pt"), "model.boxwise")
        # By default a .pt model is padded less than its export; rect=False pads it alike.
        results = yolo.predict(TEST_IMAGES, rect=False, **MEASURING)
        inside = ultralytics_files("attached", yolo)
    rows = {"boxwise detect --model": kept, **inside}
    print_aps("With the model", {name: (found, DATA_SET) for name, found in rows.items()})
    print_agreement(kept, results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds blood/")
    parser.add_argument("--weights", type=Path, help="a YOLO11n that this command trained before")
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave the files there")
    arguments = parser.parse_args()
    blood, weights = arguments.data.resolve() / "blood", arguments.weights and arguments.weights.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=scratch)
        if arguments.keep:
            arguments.keep.mkdir(parents=True)
        with chdir(arguments.keep or scratch):
            journey(blood, weights)


if __name__ == "__main__":
    main()
