"""Fit with default settings on each set's fit part, and score its test part with pycocotools.

python -m benchmarks.accuracy DATA_FOLDER [--set NAME]... [--table NAME]...
"""

import argparse
import contextlib
import io
import warnings
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import boxwise
from boxwise.baselines.hand_made import HandMade
from boxwise.metrics.matching import match

SETS = {
    "yolo-fastest": ("test-a", "test-b"),
    "nanodet": ("trainval", "test"),
    "darknet": ("test-a", "test-b"),
    "dpm": ("test-a", "test-b"),
}


@cache
def coco_truth(path):
    with contextlib.redirect_stdout(io.StringIO()):
        return COCO(path)


class Experiment:
    def __init__(self, data, name):
        self.name, (fit_part, test_part) = name, SETS[name]
        self.truth_path = data / "truth" / f"{test_part}.json"
        self.fit = boxwise.read_pair(data / name / f"{fit_part}.parquet", data / "truth" / f"{fit_part}.json")
        self.found, self.truth = boxwise.read_pair(data / name / f"{test_part}.parquet", self.truth_path)

    @cached_property
    def model(self):
        return boxwise.Layout().fit(*self.fit)

    def by_rule(self, rule: HandMade, found=None):
        found = self.found if found is None else found
        return rule.apply(replace(found, scores=self.model.squash(found.scores)))

    def score(self, kept):
        """Return AP and AP50 in points, over the classes that the detector has."""
        truth = coco_truth(self.truth_path)
        ids = {category["name"]: category["id"] for category in truth.dataset["categories"]}
        classes = np.array([ids[name] for name in kept.classes.names])[kept.labels]
        corners, sides = kept.boxes[:, :2], kept.boxes[:, 2:] - kept.boxes[:, :2].astype(float)
        rows = np.column_stack([np.array(kept.images.ids)[kept.image_index], corners, sides, kept.scores, classes])
        assert kept.counts.max() <= 100
        with contextlib.redirect_stdout(io.StringIO()):
            judge = COCOeval(truth, truth.loadRes(rows), "bbox")
            judge.params.catIds = [ids[self.found.classes.names[label]] for label in np.unique(self.found.labels)]
            judge.params.areaRng, judge.params.maxDets = judge.params.areaRng[:1], [100]
            judge.evaluate()
            judge.accumulate()
        precision = judge.eval["precision"]
        return 100 * np.array([precision.mean(), precision[0].mean()])

    def ranked_hits(self, kept):
        """Return the scores, best first, of the boxes that count, and whether each hit at IoU 0.5."""
        matches = match(kept, self.truth)
        counted = np.flatnonzero(matches.ignored & 1 == 0)
        order = counted[np.argsort(-kept.scores[counted], kind="stable")]
        return kept.scores[order], matches.hits[order] & 1

    def best_f1(self, kept):
        objects = np.isin(self.truth.labels[~self.truth.ignored], self.found.labels).sum()
        hits = self.ranked_hits(kept)[1].cumsum()
        return (2 * hits / (objects + np.arange(1, len(hits) + 1))).max()


def points(figures):
    return "{:.2f} / {:.2f}".format(*figures)


def accuracy(run):
    summary = run.model.summary
    nms, hand_made = (run.score(run.by_rule(rule)) for rule in (summary.tuned_nms, summary.best_hand_made))
    ours = run.score(run.model.apply(run.found))
    rules = f"{points(nms)} (IoU {summary.tuned_nms.setting})", f"{points(hand_made)} ({summary.best_hand_made})"
    yield (*rules, f"**{points(ours)}**", f"{hand_made[0] - nms[0]:+.2f}", f"{ours[0] - nms[0]:+.2f}")


def few_images(run):
    for count in (100, 300):
        model = boxwise.Layout().fit(*(part.take_images(np.arange(count)) for part in run.fit))
        rules = model.summary.tuned_nms, model.summary.best_hand_made
        yield count, *(points(run.score(kept)) for kept in (*map(run.by_rule, rules), model.apply(run.found)))


def other_input(run):
    if run.name not in ("yolo-fastest", "nanodet"):
        return
    inputs = {"no sizes": replace(run.found, sizes=())}
    inputs |= {f"cut at {floor}": run.found.take(run.found.scores >= floor) for floor in (0.05, 0.25)}
    for name, found in inputs.items():
        yield (
            name,
            points(run.score(run.by_rule(run.model.summary.tuned_nms, found))),
            points(run.score(run.model.apply(found))),
        )


def operating_points(run):
    kept = run.model.apply(run.found)
    scores, hits = run.ranked_hits(run.model.apply(run.found, min_score=0.05))
    error = abs(np.bincount(np.minimum(scores * 10, 9).astype(int), scores - hits)).sum() / len(scores)
    precision = run.ranked_hits(run.model.apply(run.found, operating_point="precision at least 0.9"))[1].mean()
    f1s = run.best_f1(run.by_rule(run.model.summary.tuned_nms)), run.best_f1(kept)
    yield (f"{figure:.3f}" for figure in (error, precision, *f1s))


TABLES = {
    "accuracy": (accuracy, "Tuned NMS | Best hand-made | boxwise | Hand-made gain | boxwise gain"),
    "few-images": (few_images, "Images | Tuned NMS | Best hand-made | boxwise"),
    "other-input": (other_input, "Input | Tuned NMS | boxwise"),
    "operating-points": (
        operating_points,
        "Calibration error | Precision, asked 0.9 | Best F1, NMS | Best F1, boxwise",
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", action="append", choices=SETS)
    parser.add_argument("--table", action="append", choices=TABLES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", boxwise.BoxwiseWarning)
    runs = [Experiment(arguments.data, name) for name in arguments.set or SETS]
    for table in arguments.table or TABLES:
        rows, header = TABLES[table]
        print(f"\n| Set | {header} |\n|---|{'---|' * (header.count('|') + 1)}")
        for run in runs:
            for row in rows(run):
                print(f"| `{run.name}` | {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
