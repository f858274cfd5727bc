"""F1, the confusion matrix and chosen criteria, beside the twelve figures alone; and drawing, beside supervision."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import boxwise
from benchmarks.speed.case import Case
from boxwise.training.tuner import best_boxes

MORE = {"confusion": True, "iou": [0.3, 0.5], "sizes": {"tiny": (0, 16), "big": (16, 1e5)}}
OPTIONS = ["--confusion", "--iou", "0.3,0.5", "--sizes", "tiny=0:16,big=16:"]


def _drawing(side: int, count: int) -> Case:
    import supervision

    rng = np.random.default_rng(0)
    corners, pixels = rng.uniform(0, side - 60, (count, 2)), rng.integers(0, 255, (side, side, 3), np.uint8)
    boxes, scores, labels = np.hstack([corners, corners + 60]), rng.uniform(0.3, 1, count), rng.integers(0, 5, count)
    theirs = supervision.Detections(boxes, confidence=scores, class_id=labels)

    def peer() -> None:
        supervision.LabelAnnotator().annotate(supervision.BoxAnnotator().annotate(pixels.copy(), theirs), theirs)

    ours = partial(boxwise.draw, pixels, boxes, scores, labels)
    return Case("draw", f"{side} pixels, {count} boxes", ours, {"supervision": peer})


def cases(data: Path, scratch: Path) -> Iterator[Case]:
    found, truth = boxwise.read_pair(data / "nanodet/test.parquet", data / "truth/test.json")
    for images in (20, len(truth.images)):
        paired = best_boxes(found.take_images(range(images)), 100), truth.take_images(range(images))
        size, files = f"{len(paired[0]):,} boxes", (scratch / f"{images}.parquet", scratch / f"{images}.json")
        boxwise.write_detections(paired[0], files[0])
        boxwise.write_truth(paired[1], files[1])
        for source, given in (("in memory", paired), ("Parquet", files)):
            plain = partial(boxwise.evaluate, *given)
            for what, more in (("F1 and confusion", {"confusion": True}), ("those and chosen criteria", MORE)):
                yield Case(f"evaluate with {what}, {source}", size, partial(plain, **more), {"without": plain})
        command = [sys.executable, "-m", "boxwise", "eval", *map(str, files)]
        yield Case("boxwise eval with all of those", size, command + OPTIONS, {"without": command})
    yield from (_drawing(640, 20), _drawing(2000, 1000))
