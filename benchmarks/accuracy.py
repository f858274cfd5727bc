"""Fit with default settings on each set's fit part, and score its test part.

python -m benchmarks.accuracy DATA_FOLDER [--set NAME]... [--table NAME]... [--models FOLDER]
"""

import time
from dataclasses import replace

import numpy as np

import boxwise
from benchmarks.sets import VOC, print_tables
from boxwise.data.classes import in_classes
from boxwise.grouping import find_groups
from boxwise.metrics.matching import match


def points(figures):
    return "{:.2f} / {:.2f}".format(*figures)


def by_method(model, method, found):
    found = replace(found, scores=model.squash(found.scores))
    return method.apply(model.links.mapped(found) if model.links else found)


def accuracy(run):
    model, summary, found = run.model, run.model.summary, run.test[0]
    nms, hand_made = (
        run.score(by_method(model, method, found)) for method in (summary.tuned_nms, summary.best_hand_made)
    )
    ours, gain = run.score(model.apply(found, max_boxes=100, video=False)), summary.gain
    claim = f"{100 * gain.ap:+.2f} ({100 * gain.low:+.2f} to {100 * gain.high:+.2f})"
    gains = f"{hand_made[0] - nms[0]:+.2f}", f"{ours[0] - nms[0]:+.2f}"
    yield (
        f"{summary.groups:,} / {summary.images:,}",
        points(nms),
        points(hand_made),
        f"**{points(ours)}**",
        *gains,
        claim,
    )


def few_images(run):
    for count in (100, 300) if run.name in VOC else ():
        model, found = boxwise.Layout().fit(*(part.take_images(np.arange(count)) for part in run.fit)), run.test[0]
        outputs = [
            by_method(model, method, found) for method in (model.summary.tuned_nms, model.summary.best_hand_made)
        ]
        yield count, *(points(run.score(kept)) for kept in (*outputs, model.apply(found, max_boxes=100)))


def variants(run):
    """Return the test part as the same detector may also give it."""
    found, nms = run.test[0], run.model.summary.tuned_nms
    cut = found.take(found.scores >= 0.25)
    return {"no sizes": replace(found, sizes=()), "cut at 0.25": cut, "past NMS": nms.apply(found, 300)}


def other_input(run):
    model = run.model if run.name in ("coco", "hard-hat") else None
    for name, found in variants(run).items() if model else ():
        outputs = by_method(model, model.summary.tuned_nms, found), model.apply(found, max_boxes=100, video=False)
        yield name, *(points(run.score(kept)) for kept in outputs)


def ranked_hits(kept, truth):
    """Return the scores, best first, of the boxes that count, and whether each hit at IoU 0.5."""
    kept = in_classes(kept, truth.classes)
    matches = match(kept, truth)
    counted = np.flatnonzero(matches.ignored & 1 == 0)
    order = counted[np.argsort(-kept.scores[counted], kind="stable")]
    return kept.scores[order], matches.hits[order] & 1


def operating_points(run):
    if run.name not in VOC:
        return
    model, (found, truth) = run.model, run.test
    objects = np.isin(truth.labels[~truth.ignored], found.labels).sum()

    def best_f1(kept):
        hits = ranked_hits(kept, truth)[1].cumsum()
        return (2 * hits / (objects + np.arange(1, len(hits) + 1))).max()

    scores, hits = ranked_hits(model.apply(found, min_score=0.05), truth)
    error = abs(np.bincount(np.minimum(scores * 10, 9).astype(int), scores - hits)).sum() / len(scores)
    precision = ranked_hits(model.apply(found, operating_point="precision at least 0.9"), truth)[1].mean()
    f1s = best_f1(by_method(model, model.summary.tuned_nms, found)), best_f1(model.apply(found))
    yield (f"{figure:.3f}" for figure in (error, precision, *f1s))


def group_time(run):
    """In seconds of CPU time, which other work on the machine does not change."""

    def seconds(work, *arguments):
        start = time.process_time()
        work(*arguments)
        return time.process_time() - start

    if run.name != "nanodet":
        return
    boxwise.Layout().fit(*(part.take_images(np.arange(100)) for part in run.fit))
    for count in (1250, 5000, 20_000):
        images = np.arange(count) % len(run.fit[1].images)
        names = boxwise.Catalog(names=tuple(f"{at:06}.jpg" for at in range(count)))
        parts = boxwise.pair(*(replace(part.take_images(images), images=names) for part in run.fit))
        fit = f"{seconds(boxwise.Layout().fit, *parts):.1f}" if count == 5000 else ""
        yield f"{count:,}", f"{seconds(find_groups, *parts):.2f}", fit


TABLES = {
    "accuracy": (
        accuracy,
        "Groups / images | Tuned NMS | Best classical | boxwise | Classical gain | boxwise gain | `fit` claimed",
    ),
    "few-images": (few_images, "Images | Tuned NMS | Best classical | boxwise"),
    "other-input": (other_input, "Input | Tuned NMS | boxwise"),
    "operating-points": (
        operating_points,
        "Calibration error | Precision, asked 0.9 | Best F1, NMS | Best F1, boxwise",
    ),
    "group-time": (group_time, "Images | Finding groups, s | The whole fit, s"),
}

if __name__ == "__main__":
    print_tables(__doc__, TABLES)
