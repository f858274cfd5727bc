"""Tiles, flips and ensembles: each way to merge them, tuned on a set's fit part and scored on its test part.

python -m benchmarks.views DATA_FOLDER [--set NAME]... [--only peers|boxwise]
python -m benchmarks.speed DATA_FOLDER views
"""

import argparse
import warnings
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

import boxwise
from boxwise.data.detections import offsets_of
from boxwise.data.groups import Groups
from boxwise.data.origin import WHOLE
from boxwise.data.sources import sources_of, windows_of
from boxwise.ops.suppress import nms_images, one_iou
from boxwise.runtime.hand_made import HandMade
from boxwise.training.tuner import Tuner

SETS = (
    "voc-three",
    "hard-hat-views",
    "steel-views",
    "thermal-views",
    "apples-views",
    "thermal-tiles",
    "coco-few-tiles",
)
# SAHI's 30 settings are tried on this many of the fit images.
SAHI_IMAGES = 200


def load(data, name, part):
    """Return the paired detections and truth of a set's "fit" or "test" part."""
    data = Path(data)
    if name == "voc-three":
        half = {"fit": "test-a", "test": "test-b"}[part]
        files = {"yolo-fastest": half, "nanodet": "test", "darknet": half}
        found, truth = {source: data / source / f"{stem}.parquet" for source, stem in files.items()}, half
    else:
        folder, kind = name.rsplit("-", 1)
        found, truth = data / folder / f"{part}-{kind}.parquet", f"{folder}-{part}"
    with warnings.catch_warnings():
        # NanoDet's file holds both halves.
        warnings.simplefilter("ignore", boxwise.BoxwiseWarning)
        return boxwise.read_pair(found, data / "truth" / f"{truth}.json")


def per_view(found):
    """Return the boxes as SAHI gets them from Ultralytics: each view's best 300 after NMS at IoU 0.7."""
    sources, windows = sources_of(found).index, windows_of(found)
    keys = [found.image_index, sources, *(() if windows is None else windows.T[:2])]
    views = np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(views, kind="stable")
    offsets, arrays = offsets_of(np.bincount(views)), (found.boxes[order], found.scores[order], found.labels[order])
    return found.take(np.sort(order[nms_images(*arrays, offsets, one_iou(0.7), 300)]))


def sahi_predictions(found):
    from sahi.prediction import ObjectPrediction

    rows = zip(found.boxes.clip(0).tolist(), found.labels.tolist(), found.scores.tolist(), strict=True)
    every = [ObjectPrediction(box, label, str(label), score=score) for box, label, score in rows]
    return [every[found.rows_of(image)] for image in range(len(found.images))]


def sahi_merge(found, predictions, kind, metric, threshold):
    from sahi.predict import LOW_MODEL_CONFIDENCE, POSTPROCESS_NAME_TO_CLASS

    merge = POSTPROCESS_NAME_TO_CLASS[kind](threshold, metric, class_agnostic=False)
    # SAHI itself merges only boxes this sure, and otherwise turns to NMS.
    floor = 0 if kind == "NMS" else LOW_MODEL_CONFIDENCE
    kept = [[box for box in image if box.score.value >= floor] for image in predictions]
    kept = [merge(image) if len(image) > 1 else image for image in kept]
    rows = np.array([[*box.bbox.to_xyxy(), box.score.value, box.category.id] for image in kept for box in image])
    offsets = offsets_of(np.array(list(map(len, kept))))
    return replace(found, boxes=rows[:, :4], scores=rows[:, 4], labels=rows[:, 5], offsets=offsets, extras={})


def tuned_sahi(fit, test):
    found, truth = (part.take_images(np.arange(min(len(part.images), SAHI_IMAGES))) for part in fit)
    found, tested = per_view(found), per_view(test[0])
    predictions = sahi_predictions(found)
    grid = product(("NMS", "GREEDYNMM", "NMM"), ("IOU", "IOS"), (0.4, 0.5, 0.6, 0.7, 0.85))
    best = max(grid, key=lambda setting: ap(sahi_merge(found, predictions, *setting), truth))
    return f"{ap(sahi_merge(tested, sahi_predictions(tested), *best), test[1]):.2f} ({' '.join(map(str, best))})"


def ap(kept, truth):
    return 100 * boxwise.evaluate(kept, truth).ap


def one_pass(fit, test):
    """Return the AP of tuned NMS on the plain pass, or on the detector that is best on the fit part."""

    def only(found, name):
        names, index = sources_of(found)
        return replace(found.take(index == names.index(name)), extras={})

    names = sources_of(fit[0]).names
    methods = {name: boxwise.tune(only(fit[0], name), fit[1], "nms") for name in ([WHOLE] if WHOLE in names else names)}
    best = max(methods, key=lambda name: ap(methods[name].apply(only(fit[0], name)), fit[1]))
    return ap(methods[best].apply(only(test[0], best)), test[1])


def peers(fit, test):
    tuner = Tuner(*fit, Groups.singles(len(fit[1].images)))
    yield f"{one_pass(fit, test):.2f}"
    for family in ("plain", "fusion", "seam", "any"):
        yield f"{ap(tuner.for_use(family).apply(test[0]), test[1]):.2f}" if tuner.has(family) else ""
    yield tuned_sahi(fit, test)


def learned(fit, test):
    model = boxwise.Layout().fit(*fit)
    yield f"**{ap(model.apply(test[0], max_boxes=100), test[1]):.2f}**"
    yield "hand-made" if isinstance(model.chosen, HandMade) else "learned"


COLUMNS = {
    "peers": (peers, "One pass | NMS, Soft-NMS or voting | WBF | Seam method | Best classical | SAHI's merge"),
    "boxwise": (learned, "boxwise | Its choice"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", action="append", choices=SETS)
    parser.add_argument("--only", choices=COLUMNS)
    arguments = parser.parse_args()
    columns = [COLUMNS[name] for name in ([arguments.only] if arguments.only else COLUMNS)]
    header = " | ".join(words for _, words in columns)
    print(f"| Set | {header} |\n|---|{'---|' * (header.count('|') + 1)}")
    for name in arguments.set or SETS:
        fit, test = (load(arguments.data, name, part) for part in ("fit", "test"))
        print(f"| `{name}` | {' | '.join(cell for cells, _ in columns for cell in cells(fit, test))} |", flush=True)


if __name__ == "__main__":
    main()
