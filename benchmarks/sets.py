"""The accuracy benchmarks' data sets, each with a model fitted by default settings."""

import argparse
import warnings
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

import boxwise
from boxwise.data.classes import in_classes
from boxwise.training.tuner import Judge

# Each set's folder, then the fit and the test part, each as the stems of its detections and of its truth.
_TRUTHS = {name: name for name in ("coco", "hard-hat", "steel", "thermal", "apples", "street", "walk", "dance")}
_TRUTHS |= {
    name: name.rpartition("-")[0] for name in ("hard-hat-free", "everyday-free", "apples-stock", "thermal-stock")
}
_TRUTHS |= {"road-yolox": "road", "road-lidar": "road"}
SETS = {name: (name, *((part, f"{truth}-{part}") for part in ("fit", "test"))) for name, truth in _TRUTHS.items()}
SETS["street-reversed"] = ("street", *SETS["street"][:0:-1])
VOC = ("yolo-fastest", "nanodet", "darknet", "dpm")
SETS |= {name: (name, ("test-a", "test-a"), ("test-b", "test-b")) for name in VOC}
SETS["nanodet"] = ("nanodet", ("trainval", "trainval"), ("test", "test"))
# Each is the first images of a set's fit part, so many times over.
COPIES = {"copies-50x20": ("yolo-fastest", 50, 20), "copies-200x3": ("yolo-fastest", 200, 3)}


class Experiment:
    """`models` is a folder in which fitted models are kept, and from which they are taken if they are there."""

    def __init__(self, data, name, models=None):
        self.data, self.name, self.models = Path(data), name, models
        self.folder, self._fit_part, self._test_part = SETS[COPIES[name][0] if name in COPIES else name]

    def _read(self, detections, truth):
        return boxwise.read_pair(
            self.data / self.folder / f"{detections}.parquet", self.data / "truth" / f"{truth}.json"
        )

    @cached_property
    def fit(self):
        parts = self._read(*self._fit_part)
        return copied(*parts, *COPIES[self.name][1:]) if self.name in COPIES else parts

    @cached_property
    def test(self):
        return self._read(*self._test_part)

    @cached_property
    def model(self):
        path = self.models and self.models / f"{self.name}.boxwise"
        if path and path.exists():
            return boxwise.load(path)
        model = boxwise.Layout().fit(*self.fit)
        if path:
            model.save(path)
        return model

    def score(self, kept):
        """Return AP and AP50 in points, over the classes that the detector has, with 100 boxes an image at most."""
        judge, kept = Judge(*self.test), in_classes(kept, self.test[1].classes)
        # A stock detector is judged on all the labelled classes.
        judge.classes |= self.name.endswith("-stock")
        judge.limit = 100
        return 100 * np.array(judge.ap(judge.rank(kept)))


def copied(found, truth, images, times):
    """Return copies of the first images, with a pixel of jitter, shuffled and under random names."""
    rng = np.random.default_rng(0)
    order = rng.permutation(np.repeat(np.arange(images), times))
    names = boxwise.Catalog(names=tuple(f"{rng.bytes(8).hex()}.jpg" for _ in order))
    parts = (part.take_images(order) for part in (found, truth))
    return boxwise.pair(*(replace(part, images=names, boxes=rng.normal(part.boxes, 1)) for part in parts))


def print_tables(description, tables, usual=(*SETS, *COPIES)):
    """Run a benchmark's command line. Each table is a function from an experiment to its rows, and a header."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", action="append", choices=[*SETS, *COPIES])
    parser.add_argument("--table", action="append", choices=tables)
    parser.add_argument("--models", type=Path, help="A folder that keeps fitted models. Empty it to fit them anew.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", boxwise.BoxwiseWarning)
    runs = [Experiment(arguments.data, name, arguments.models) for name in arguments.set or usual]
    for table in arguments.table or tables:
        rows, header = tables[table]
        print(f"\n| Set | {header} |\n|---|{'---|' * (header.count('|') + 1)}")
        for run in runs:
            for row in rows(run):
                print(f"| `{run.name}` | {' | '.join(map(str, row))} |", flush=True)
