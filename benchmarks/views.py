"""Tiles, flips and ensembles: each way to merge them, tuned on a set's fit part and scored on its test part.

python -m benchmarks.views DATA_FOLDER [--set NAME]...
"""

import warnings
from pathlib import Path

import boxwise

SETS = (
    "voc-three",
    "hard-hat-views",
    "steel-views",
    "thermal-views",
    "apples-views",
    "thermal-tiles",
    "coco-few-tiles",
)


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
