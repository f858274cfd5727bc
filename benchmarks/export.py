"""The exported post-processor in ONNX Runtime, against the model, on every image of each set's test part.

python -m benchmarks.export DATA_FOLDER [--set NAME]... [--models FOLDER]
"""

import argparse
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

import boxwise
from benchmarks import sets, views
from boxwise.adapters.onnx.session import open_session
from boxwise.data.detections import offsets_of
from boxwise.export.agreement import agreement
from boxwise.export.feeds import called, feeds_of
from boxwise.pairing.classes import in_labelled_classes


class Run(sets.Experiment):
    def __init__(self, data, name, models):
        self.data, self.name, self.models = data, name, models

    def part(self, part):
        if self.name in views.SETS:
            return views.load(self.data, self.name, part)
        folder, fit, test = sets.SETS[self.name]
        detections, truth = fit if part == "fit" else test
        found = boxwise.read_detections(self.data / folder / f"{detections}.parquet")
        return boxwise.pair(found, boxwise.read_truth(self.data / "truth" / f"{truth}.json"), linking=True)

    @property
    def fit(self):
        return self.part("fit")


def ap(results, model, found, truth):
    boxes, scores, classes, _ = map(np.concatenate, zip(*results, strict=True))
    labels = (classes[:, None] == np.array(model.catalog.numbers)).argmax(axis=1)
    offsets = offsets_of(np.array([len(result[1]) for result in results]))
    kept = replace(found, boxes=boxes, scores=scores, labels=labels, offsets=offsets, classes=model.catalog, extras={})
    return 100 * boxwise.evaluate(kept, in_labelled_classes(truth)).ap


def row(run, scratch):
    model, (found, truth) = run.model, run.part("test")
    model.export(scratch / "post.onnx")
    session, feeds = open_session(scratch / "post.onnx", 1), list(feeds_of(found, model.fitted))
    expected, start = [called(model.fitted, feed) for feed in feeds], time.thread_time()
    results = [session.run(None, feed) for feed in feeds]
    seconds, agreed = time.thread_time() - start, agreement(zip(expected, results, strict=True), above=0.05)
    figures = (f"{ap(side, model, found, truth):.3f}" for side in (expected, results))
    return (
        f"`{run.name}`",
        f"{agreed.boxes // 2:,}",
        f"{agreed.share:.3%}",
        *figures,
        f"{1e3 * seconds / len(feeds):.1f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", action="append", choices=[*sets.SETS, *views.SETS])
    parser.add_argument("--models", type=Path, help="A folder that keeps fitted models.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", boxwise.BoxwiseWarning)
    print("| Set | Boxes above 0.05 | Agree | Model's AP | Graph's AP | CPU ms an image |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.set or [*sets.SETS, *views.SETS]:
            print(f"| {' | '.join(row(Run(arguments.data, name, arguments.models), Path(scratch)))} |", flush=True)


if __name__ == "__main__":
    main()
