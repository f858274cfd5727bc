"""The largest differences from pycocotools and hotcoco, on each set's test part.

Usage: python -m benchmarks.agreement DATA_FOLDER [SET ...]
"""

import contextlib
import io
import json
import sys
import tempfile
import warnings
from pathlib import Path

import hotcoco
import numpy as np
import polars as pl
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import precision_recall_curve

import boxwise

TEST_PARTS = {"yolo-fastest": "test-b", "nanodet": "test", "darknet": "test-b", "dpm": "test-b"}
TOLERANCE = 1e-4
THRESHOLD, IOUS, SIZES = 0.25, [0.3, 0.6], {"a": (0, 24), "b": (24, 64), "c": (64, 160), "d": (160, 1e5)}


def as_results(table: Path, truth: COCO) -> list[dict]:
    """Convert a table without boxwise, so that its readers are checked too."""
    images = {Path(image["file_name"]).stem: image["id"] for image in truth.dataset["images"]}
    classes = {category["name"]: category["id"] for category in truth.dataset["categories"]}
    rows = pl.read_parquet(table).select("image", "class", "score", "x1", "y1", "x2", "y2").iter_rows()
    return [
        {
            "image_id": images[Path(image).stem],
            "category_id": classes[name],
            "score": score,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
        }
        for image, name, score, x1, y1, x2, y2 in rows
    ]


def twelve_figures(table: Path, results: Path, truth_file: Path) -> float:
    truth = COCO(truth_file)
    peer = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    peer.evaluate(), peer.accumulate(), peer.summarize()
    ours = [list(boxwise.evaluate(source, truth_file).figures.values()) for source in (table, results)]
    return float(np.abs(np.nan_to_num(ours, nan=-1) - peer.stats).max())


def chosen_figures(table: Path, results: Path, truth_file: Path) -> float:
    """AP at chosen thresholds and sizes, and precision, recall and F1 from pycocotools' own matches."""
    truth = COCO(truth_file)
    peer = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    peer.params.iouThrs, peer.params.maxDets = np.array(IOUS), [100]
    peer.params.areaRng = [[0, 1e10], *([least**2, most**2] for least, most in SIZES.values())]
    peer.evaluate(), peer.accumulate()
    precision = np.ma.masked_less(peer.eval["precision"][..., 0], 0)
    images = [image for image in peer.evalImgs if image and image["aRng"] == peer.params.areaRng[0]]
    scores = np.concatenate([image["dtScores"] for image in images])
    right, ignored = (np.concatenate([image[name][0] for image in images]) > 0 for name in ("dtMatches", "dtIgnore"))
    objects = sum((image["gtIgnore"] == 0).sum() for image in images)
    precisions, recalls, thresholds = precision_recall_curve(right[~ignored], scores[~ignored])
    recalls *= right[~ignored].sum() / objects
    f1, at = 2 * precisions * recalls / np.maximum(precisions + recalls, 1e-300), thresholds.searchsorted(THRESHOLD)
    expected = [*precision[..., 0].mean(axis=(1, 2)), *precision.mean(axis=(0, 1, 2))]
    expected += [precisions[at], recalls[at], f1[at], f1.max()]

    result = boxwise.evaluate(table, truth_file, threshold=THRESHOLD, iou=IOUS, sizes=SIZES)
    ours = [result[name] for name in ("AP30", "AP60", "AP", *(f"AP_{name}" for name in SIZES))]
    ours += [result.point.precision, result.point.recall, result.point.f1, result.best.f1]
    return float(np.abs(np.subtract(ours, expected)).max())


def confusion_cells(table: Path, results: Path, truth_file: Path) -> float:
    """Each class's objects and boxes. hotcoco shares them out among the cells without regard to AP's matches.

    Without crowds and boxes of negative area, which COCO ignores and hotcoco's matrix does not.
    """
    labels = json.loads(truth_file.read_text())
    labels["annotations"] = [label for label in labels["annotations"] if not label["iscrowd"]]
    truth_file, boxes = results.with_name("truth.json"), json.loads(results.read_text())
    truth_file.write_text(json.dumps(labels))
    results = results.with_name("upright.json")
    results.write_text(json.dumps([box for box in boxes if min(box["bbox"][2:]) > 0]))
    truth = hotcoco.COCO(str(truth_file))
    peer = hotcoco.COCOeval(truth, truth.load_res(str(results)), "bbox").confusion_matrix(0.5, 10**6, THRESHOLD)
    ours = boxwise.evaluate(results, truth_file, max_boxes=10**6, threshold=THRESHOLD, confusion=True).confusion
    matrix = ours.among([ours.classes.index(name) for name in peer["cat_names"]])
    gaps = matrix - peer["matrix"].astype(np.int64)
    return float(np.abs([gaps[:-1].sum(axis=1), gaps[:, :-1].sum(axis=0)]).max())


def main(data: Path, sets: list[str]) -> None:
    warnings.simplefilter("ignore", boxwise.BoxwiseWarning)
    largest = 0.0
    for name in sets or TEST_PARTS:
        table, truth_file = data / name / f"{TEST_PARTS[name]}.parquet", data / "truth" / f"{TEST_PARTS[name]}.json"
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            results = Path(folder, "results.json")
            results.write_text(json.dumps(as_results(table, COCO(truth_file))))
            checks = twelve_figures, chosen_figures, confusion_cells
            gaps = {check.__name__.replace("_", " "): check(table, results, truth_file) for check in checks}
        print(f"{name:14}" + "    ".join(f"{what} {gap:.1e}" for what, gap in gaps.items()), flush=True)
        largest = max(largest, *gaps.values())
    sys.exit(f"A figure differs by more than {TOLERANCE}." if largest > TOLERANCE else 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
