"""Fit where the detector's classes are not the labelled ones, and score the test part over all labelled classes.

python -m benchmarks.links DATA_FOLDER [--set NAME]... [--fit-only]
"""

import argparse
import time
from pathlib import Path

import numpy as np

import boxwise
from benchmarks.trials import on_images
from boxwise.data.detections import Catalog
from boxwise.runtime.hand_made import CUSTOMARY_NMS

PARTS = ("fit", "test")
COARSE = {
    "vehicle": ("aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"),
    "animal": ("bird", "cat", "cow", "dog", "horse", "sheep"),
    "furniture": ("chair", "diningtable", "sofa"),
    "human": ("person",),
}
BY_HAND = {name: coarse for coarse, names in COARSE.items() for name in names}
# The folder of detections, the two parts, the start of the truth's file names, and any map that is given by hand.
SETS = {
    "thermal-stock": ("thermal-stock", PARTS, "thermal-", None),
    "apples-stock": ("apples-stock", PARTS, "apples-", None),
    "nanodet-coarse": ("nanodet", ("trainval", "test"), "", None),
    "nanodet-by-hand": ("nanodet", ("trainval", "test"), "", BY_HAND),
}


def renamed(boxes, by_hand):
    """Merge classes as a map says, and leave out the rest."""
    names = tuple(dict.fromkeys(by_hand.values()))
    labels = np.array([names.index(by_hand[name]) if name in by_hand else -1 for name in boxes.classes.names])
    rows = np.flatnonzero(labels[boxes.labels] >= 0)
    return boxes.take(rows, labels=labels[boxes.labels[rows]], classes=Catalog(tuple(range(len(names))), names))


def load(data, name, part):
    folder, parts, prefix, _ = SETS[name]
    truth = boxwise.read_truth(data / "truth" / f"{prefix}{parts[part]}.json")
    return data / folder / f"{parts[part]}.parquet", renamed(truth, BY_HAND) if folder == "nanodet" else truth


def from_names(data):
    """Label 20 images of `everyday-free` as vehicle, animal and person, ten times, and compare with the right map."""
    groups = {"vehicle": ("airplane", "bicycle", "boat", "bus", "car", "motorcycle", "train"), "person": ("person",)}
    by_hand = {name: label for label, names in (groups | {"animal": COARSE["animal"]}).items() for name in names}
    parts = [(data / "everyday-free" / f"{part}.parquet", data / "truth" / f"everyday-{part}.json") for part in PARTS]
    (found, truth), (new, new_truth) = (
        (boxwise.read_detections(a), renamed(boxwise.read_truth(b), by_hand)) for a, b in parts
    )
    bar = boxwise.evaluate(CUSTOMARY_NMS.apply(renamed(new, by_hand)), new_truth).ap
    print(f"## everyday-free, from 20 images\n\nNMS under the right map: {100 * bar:.2f} AP. boxwise, over that:")
    for seed in range(10):
        images = np.random.default_rng(seed).permutation(len(truth.images))[:20]
        model = boxwise.Layout().fit(*on_images(found, truth, images))
        print(f"{100 * (boxwise.evaluate(model.apply(new), new_truth).ap - bar):+.2f}", end=" ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", action="append", choices=[*SETS, "everyday-free"])
    parser.add_argument("--fit-only", action="store_true", help="leave the test parts alone")
    arguments = parser.parse_args()
    for name in arguments.set or [*SETS, "everyday-free"]:
        if name == "everyday-free":
            from_names(arguments.data)
            continue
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
