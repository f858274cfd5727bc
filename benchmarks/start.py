"""Learn the starting rule's numbers across detectors, on the fit parts, by a search for the best AP.

python -m benchmarks.start DATA_FOLDER [--without SET]...

It prints `START` and `LEANINGS` for boxwise/training/learned/start.py, and each set's gain over NMS at IoU 0.6.
The sets given with --without are only measured, which shows how the rule does on a detector that it has not seen.
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

import boxwise
from benchmarks.sets import Experiment
from boxwise._support.threads import in_threads
from boxwise.data.batch import Batch
from boxwise.data.scales import Squash
from boxwise.runtime.hand_made import CUSTOMARY_NMS
from boxwise.runtime.learned.features import ONE_SOURCE
from boxwise.runtime.learned.merging import NO_SOURCE_SCORES
from boxwise.runtime.run import learned_runner, trace_of
from boxwise.training.learned.start import leaning_scorer, starting_weights, usual_evidence
from boxwise.training.recipe import RECIPE
from boxwise.training.tuner import Judge

SETS = "coco nanodet yolo-fastest darknet dpm steel thermal hard-hat apples hard-hat-free everyday-free walk street"
OBJECTS, FEWEST_IMAGES = 5000, 200
# The first step of each number. Under these terms, a box that overlaps no other stays as it is.
TERMS = {name: 0.2 for name in ONE_SOURCE.edge_terms if name.startswith("vote") and "other" not in name}
TERMS |= {name: 0.8 for name in ONE_SOURCE.score_terms if name.startswith(("own class: IoU", "squared"))}
# The score is there already, and the other two say nothing of one box.
NO_LEANING = "the detector's", "whether the image size", "lowest score"
# In points. A number that gains less than this stays 0, which keeps the rule short.
LEAST_GAIN = 0.005


class Sample:
    """Some images of a set's fit part, with the boxes of its labelled classes."""

    def __init__(self, data, name):
        found, truth = Experiment(data, name).fit
        count = max(FEWEST_IMAGES, OBJECTS * len(truth.images) // len(truth))
        images = np.sort(np.random.default_rng(0).permutation(len(truth.images))[:count])
        found, truth = replace(found, extras={}).take_images(images), truth.take_images(images)
        found = found.take(np.isin(found.labels, truth.labels))
        self.found, self.judge = replace(found, scores=Squash.fit(found, truth)(found.scores)), Judge(found, truth)
        self.learned = np.ones(len(found.classes), bool)
        self.usual = usual_evidence(self.found, starting_weights(self.learned, NO_SOURCE_SCORES, {}), 100)
        self.baseline = self.figures(CUSTOMARY_NMS.apply(self.found))

    def figures(self, kept):
        # The AP of a rare class is mostly noise.
        weights = np.bincount(self.judge.truth.labels, minlength=len(self.learned)).clip(max=50) * self.judge.classes
        aps = 100 * weights @ np.nan_to_num(self.judge.rank(kept).class_ap()) / weights.sum()
        return np.array([aps.mean(), aps[0]])

    def gains(self, start, leanings):
        weights = starting_weights(self.learned, NO_SOURCE_SCORES, start)
        weights = weights._replace(scorer=leaning_scorer(weights, self.usual, 1, leanings))
        rows, boxes, gains, _ = learned_runner(weights, 100).ranked(Batch.of(self.found), 0)
        return self.figures(self.found.take(rows, boxes=boxes, scores=gains)) - self.baseline


def merit(gains):
    """A soft minimum over the sets, so that one set's gain does not pay for another's loss."""
    return -1.5 * np.log(np.mean(np.exp(-(np.array(gains) @ [1, RECIPE.worth_of_ap50]) / 1.5)))


def search(judge, steps):
    """Move one number at a time for as long as that pays, and then again in steps of half the size."""
    numbers, best = {}, judge({})
    for scale in (1, 1, 0.5):
        for name, step in steps.items():
            for move in (scale * step, -scale * step):
                trial = numbers | {name: round(numbers.get(name, 0) + move, 3)}
                while (reached := judge(trial)) > best + LEAST_GAIN:
                    numbers, best, trial = trial, reached, trial | {name: round(trial[name] + move, 3)}
    return {name: number for name, number in numbers.items() if number}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--without", action="append", default=[], choices=SETS.split())
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", boxwise.BoxwiseWarning)
    samples = {name: Sample(arguments.data, name) for name in SETS.split()}
    used = [sample for name, sample in samples.items() if name not in arguments.without]

    def judge(start, leanings):
        return merit(in_threads(lambda sample: sample.gains(start, leanings), used))

    trace = trace_of(
        learned_runner(starting_weights(used[0].learned, NO_SOURCE_SCORES, {}), 100), Batch.of(used[0].found)
    )[1]
    spreads = zip(ONE_SOURCE.evidence, trace.evidence[:, trace.searched].std(axis=1).tolist(), strict=True)
    features = {name: 0.12 / max(spread, 0.1) for name, spread in spreads if not name.startswith(NO_LEANING)}
    start = search(lambda numbers: judge(numbers, {}), TERMS)
    leanings = search(lambda numbers: judge(start, numbers), features)
    print(f"START = {start}\nLEANINGS = {leanings}\n\n| Set | Without leanings | With them |\n|---|---|---|")
    for name, sample in samples.items():
        cells = ("{:+.2f} / {:+.2f}".format(*sample.gains(start, each)) for each in ({}, leanings))
        print(f"| `{name}`{' (unseen)' * (name in arguments.without)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
