"""One huge image through `detect` with tiles, and through SAHI with the same ONNX detector. Linux only.

python -m benchmarks.mosaic DETECTOR.onnx MODEL IMAGES_FOLDER [--side PIXELS] [--only boxwise|SAHI]

The model is from `boxwise fit DETECTOR.onnx data.yaml --views tiles`. The mosaic is made of the folder's images.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import cycle, product
from pathlib import Path

from PIL import Image

from boxwise.formats.images import list_images

CELL, TILE, MIN_SCORE = 500, 640, 0.25
# SAHI's usual settings. It gets only boxes above the threshold, while boxwise merges all from 0.001.
SAHI = f"""
import sys
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction
model = AutoDetectionModel.from_pretrained("ultralytics", sys.argv[1], confidence_threshold={MIN_SCORE}, task="detect")
found = get_sliced_prediction(sys.argv[2], model, slice_height={TILE}, slice_width={TILE}, verbose=0)
print(len(found.object_prediction_list), "boxes")
"""
# Through a small process of its own, since a child's peak counts its parent's pages from before the exec.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
)


def save_mosaic(folder, side, path):
    mosaic = Image.new("RGB", (side, side))
    for corner, file in zip(product(range(0, side, CELL), repeat=2), cycle(list_images(folder))):
        with Image.open(file) as image:
            mosaic.paste(image.resize((CELL, CELL)), corner)
    mosaic.save(path, quality=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("detector", "model", "images"):
        parser.add_argument(name)
    parser.add_argument("--side", type=int, default=8000)
    parser.add_argument("--only", choices=("boxwise", "SAHI"))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        image, output = Path(scratch, "mosaic.jpg"), Path(scratch, "kept.parquet")
        save_mosaic(given.images, given.side, image)
        ours = "detect", given.detector, image, "--model", given.model, "--views", "tiles", "--tile-size", TILE
        commands = {
            "boxwise": ["-m", "boxwise", *ours, "--min-score", MIN_SCORE, "-o", output],
            "SAHI": ["-c", SAHI, given.detector, image],
        }
        print("| | Seconds | Peak MB | Output |\n|---|--:|--:|---|")
        for name in [given.only] if given.only else commands:
            start, command = time.perf_counter(), [sys.executable, "-c", PEAK, sys.executable, *commands[name]]
            done = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True)
            *_, said, peak = done.stdout.splitlines()
            print(f"| {name} | {time.perf_counter() - start:.1f} | {peak} | {said.split(' to ')[0]} |", flush=True)


if __name__ == "__main__":
    main()
