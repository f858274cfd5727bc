"""Fit a stock YOLO to other labels in one command, and check that every interface gives the same boxes and names.

python -m benchmarks.stock_journey WEIGHTS.pt EXPORT.onnx DATA.yaml [--images N]

The export is of the same weights, with a fixed square input. The fit uses the val split, and the check the test split.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ultralytics import YOLO

import boxwise
from boxwise.adapters.ultralytics import attach
from boxwise.formats import find_images

FLOOR = 0.05


def command(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "boxwise", *map(str, arguments)], check=True)
    print(f"boxwise {arguments[0]} took {time.perf_counter() - start:.1f} s\n", flush=True)


def from_file(path, paths):
    found = boxwise.read_detections(path)
    places, names = {Path(key).name: at for at, key in enumerate(found.images.keys)}, np.array(found.classes.names)
    rows = [found.rows_of(places[path.name]) for path in paths]
    return [(names[found.labels[own]], found.scores[own], found.boxes[own]) for own in rows]


def from_yolo(yolo, paths):
    results = (yolo(path, conf=FLOOR / 2, rect=False, verbose=False)[0].cpu().numpy() for path in paths)
    return [
        (np.array([each.names[key] for key in each.boxes.cls]), each.boxes.conf, each.boxes.xyxy) for each in results
    ]


def share_found(ours, theirs, score, pixels):
    """Return the share of one side's boxes above the floor that the other has, and their count."""
    same = [
        np.any((names == name) & (abs(scores - own) <= score) & (abs(boxes - box).max(axis=1) <= pixels))
        for image, (names, scores, boxes) in zip(ours, theirs, strict=True)
        for name, own, box in zip(*image, strict=True)
        if own >= FLOOR
    ]
    return np.mean(same), len(same)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("weights", "export", "data"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--images", type=int, default=40)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, images, paths = folder / "model.boxwise", folder / "images", []
        images.mkdir()
        for path in find_images(given.data, split="test")[1][: given.images]:
            paths.append(images / path.name)
            paths[-1].write_bytes(path.read_bytes())
        command("fit", given.export, given.data, "-o", model)
        command("detect", given.export, images, "-o", folder / "raw.parquet")
        command("apply", model, folder / "raw.parquet", "-o", folder / "apply.parquet")
        command("detect", given.export, images, "--model", model, "-o", folder / "detect.parquet")
        command("export", model, "--detector", given.export, "--min-score", FLOOR / 2, "-o", folder / "whole.onnx")
        applied = from_file(folder / "apply.parquet", paths)
        others = {
            "detect --model": from_file(folder / "detect.parquet", paths),
            "attached": from_yolo(attach(YOLO(given.weights), model), paths),
            "exported graph": from_yolo(YOLO(folder / "whole.onnx"), paths),
        }
    # Ultralytics resizes images with other code than detect does, so only the first and last pairs see the same pixels.
    pairs = {f"apply and {name}": (applied, boxes) for name, boxes in others.items()}
    pairs["attached and exported graph"] = others["attached"], others["exported graph"]
    print(f"Boxes from {FLOOR} up with the same name, score and edges, both ways round:")
    for name, (first, second) in pairs.items():
        for bounds in ((0.001, 0.05), (0.02, 1)):
            (ours, count), (theirs, _) = share_found(first, second, *bounds), share_found(second, first, *bounds)
            print(f"{name}, to {bounds[0]} and {bounds[1]} pixels: {ours:.1%} and {theirs:.1%} of {count}")


if __name__ == "__main__":
    main()
