"""Fit where the detector's classes are not the labelled ones, and score the test part over all labelled classes.

python -m benchmarks.links DATA_FOLDER [--set NAME]... [--fit-only]
"""

import argparse
import time
from pathlib import Path

import numpy as np

import boxwise
from boxwise.data.detections import Catalog

COARSE = {
    "vehicle": ("aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"),
    "animal": ("bird", "cat", "cow", "dog", "horse", "sheep"),
    "furniture": ("chair", "diningtable", "sofa"),
    "human": ("person",),
}
BY_HAND = {name: coarse for coarse, names in COARSE.items() for name in names}
# The folder of detections, the two parts, the start of the truth's file names, and any map that is given by hand.
SETS = {
    "thermal-stock": ("thermal-stock", ("fit", "test"), "thermal-", None),
    "apples-stock": ("apples-stock", ("fit", "test"), "apples-", None),
    "nanodet-coarse": ("nanodet", ("trainval", "test"), "", None),
    "nanodet-by-hand": ("nanodet", ("trainval", "test"), "", BY_HAND),
}


def coarse(truth):
    """Merge VOC's classes into four, and leave out the rest."""
    labels = np.array([list(COARSE).index(BY_HAND[name]) if name in BY_HAND else -1 for name in truth.classes.names])
    rows = np.flatnonzero(labels[truth.labels] >= 0)
    return truth.take(rows, labels=labels[truth.labels[rows]], classes=Catalog(tuple(range(4)), tuple(COARSE)))


def load(data, name, part):
    folder, parts, prefix, _ = SETS[name]
    truth = boxwise.read_truth(data / "truth" / f"{prefix}{parts[part]}.json")
    return data / folder / f"{parts[part]}.parquet", coarse(truth) if folder == "nanodet" else truth


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", action="append", choices=SETS)
    parser.add_argument("--fit-only", action="store_true", help="leave the test parts alone")
    arguments = parser.parse_args()
    for name in arguments.set or SETS:
        paired, start = boxwise.read_pair(*load(arguments.data, name, 0), class_map=SETS[name][3]), time.process_time()
        model = boxwise.Layout().fit(*paired)
        print(f"\n## {name}, fitted in {time.process_time() - start:.1f} s of processor time\n\n{model.summary}")
        if not arguments.fit_only:
            path, truth = load(arguments.data, name, 1)
            found = boxwise.read_detections(path)
            nms = model.summary.tuned_nms.apply(model.links.mapped(found))
            for method, kept in (("NMS under the best map", nms), ("boxwise", model.apply(found, max_boxes=100))):
                figures = boxwise.evaluate(kept, truth)
                print(f"Test part, {method}: {100 * figures.ap:.2f} AP, {100 * figures.ap50:.2f} AP50")


if __name__ == "__main__":
    main()
