"""Does a small fit do harm? Draw jobs at random, and hold each model against plain NMS at IoU 0.6.

python -m benchmarks.trials DATA_FOLDER SET... [--count N] [--seed N] [--test-part]

A job labels some of a set's classes on 20 to 300 of its fit images. It is judged on other fit images, which is how
the recipe is chosen, or with --test-part on the set's test images.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import boxwise
from benchmarks.sets import SETS
from boxwise.runtime.hand_made import CUSTOMARY_NMS

IMAGES, CLASSES = (20, 50, 100, 300), (1, 2, 4, 8, 100)
JUDGED_IMAGES, OBJECTS_TO_JUDGE = 1000, 25


class Outcome(NamedTuple):
    """In points of AP. `excess` is how far the printed interval's low end lies above the real gain over tuned NMS."""

    name: str
    images: int
    classes: int
    gain: float
    excess: float
    harmed: list[str]


@cache
def read(data, name, part):
    folder, *parts = SETS[name]
    found, truth = parts[part]
    found = boxwise.read_detections(data / folder / f"{found}.parquet")
    return found, boxwise.read_truth(data / "truth" / f"{truth}.json")


def of_classes(boxes, names):
    places = np.array([names.index(name) if name in names else -1 for name in boxes.classes.names])[boxes.labels]
    return boxes.take(places >= 0, labels=places[places >= 0], classes=boxwise.Catalog(names=tuple(names)))


def on_images(found, truth, images):
    truth = truth.take_images(np.sort(images))
    return found.take_images(np.isin(found.images.keys, truth.images.keys)), truth


def drawn(data, name, rng, test_part):
    """Return the boxes and truth to fit, then those to judge. The detector keeps all its classes."""
    whole = read(data, name, 0)
    order, count = rng.permutation(len(whole[1].images)), int(rng.choice(IMAGES))
    if test_part:
        judged = read(data, name, 1)
        judged = on_images(*judged, np.arange(min(len(judged[1].images), JUDGED_IMAGES)))
    else:
        count = min(count, len(order) // 2)
        judged = on_images(*whole, order[count : count + JUDGED_IMAGES])
    fitted = on_images(*whole, order[:count])
    common = np.array(judged[1].classes.names)[np.flatnonzero(np.bincount(judged[1].labels) >= OBJECTS_TO_JUDGE)]
    present = np.array(fitted[1].classes.names)[fitted[1].labels]
    names = sorted(set(common.tolist()) & set(present.tolist()) & set(whole[0].classes.names))
    names = rng.permutation(names)[: rng.choice(CLASSES)].tolist()
    return fitted[0], of_classes(fitted[1], names), judged[0], of_classes(judged[1], names)


def trial(data, names, seed, test_part, number):
    warnings.simplefilter("ignore", boxwise.BoxwiseWarning)
    boxwise.set_threads(1)
    name = names[number % len(names)]
    *fitted, found, truth = drawn(data, name, np.random.default_rng([seed, number]), test_part)
    try:
        model = boxwise.Layout().fit(*fitted)
    except boxwise.BoxwiseError:
        return None
    own = of_classes(replace(found, scores=model.squash(found.scores)), list(truth.classes.names))
    outputs = model.apply(found), CUSTOMARY_NMS.apply(own), model.summary.tuned_nms.apply(own)
    ours, usual, tuned = (boxwise.evaluate(kept, truth) for kept in outputs)
    harmed = [key for key in truth.classes.names if ours.class_ap[key] < 0.75 * usual.class_ap[key] >= 0.075]
    excess = model.summary.gain.low - (ours.ap - tuned.ap)
    return Outcome(name, len(fitted[1].images), len(truth.classes), 100 * (ours.ap - usual.ap), 100 * excess, harmed)


def row(title, outcomes):
    gains = np.array([outcome.gain for outcome in outcomes])
    harm, boasts = sum(bool(each.harmed) for each in outcomes), sum(each.excess > 1 for each in outcomes)
    return (
        f"| {title} | {len(gains)} | {gains.mean():+.2f} | {gains.min():+.2f} | {sum(gains < -1)} | {harm} | {boasts} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--test-part", action="store_true")
    arguments = parser.parse_args()
    run = partial(trial, arguments.data, arguments.sets, arguments.seed, arguments.test_part)
    with ProcessPoolExecutor() as pool:
        outcomes = list(filter(None, pool.map(run, range(arguments.count))))
    print(*sorted(outcomes, key=lambda outcome: outcome.gain)[:5], sep="\n")
    print("\n| Images | Jobs | Mean gain | Worst | Lose over 1 AP | Harm a class | Claim 1 AP too much |")
    print(f"|---|{'--:|' * 6}")
    for count in sorted({outcome.images for outcome in outcomes}):
        print(row(count, [outcome for outcome in outcomes if outcome.images == count]))
    for name in dict.fromkeys(arguments.sets):
        print(row(f"`{name}`", [outcome for outcome in outcomes if outcome.name == name]))
    print(row("All", outcomes))


if __name__ == "__main__":
    main()
