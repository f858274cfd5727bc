"""Evaluation from COCO JSON files to the twelve figures, beside hotcoco, and the other measures."""

import contextlib
import io
import json
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import boxwise
from benchmarks.speed.case import Case
from boxwise import Catalog, Detections, Truth
from boxwise.metrics.curves import class_curves, reliability
from boxwise.metrics.error_kinds import errors_by_kind
from boxwise.metrics.ordering import best_first_in_images
from boxwise.metrics.ranking import Ranking, gain_interval

# Images in each size. COCO's own validation set has 5,000.
SIZES = {"tiny": 20, "usual": 5_000, "ten times": 50_000}
BOXES_PER_IMAGE = 100
HOTCOCO = """
import hotcoco
truth = hotcoco.COCO(truth_file)
scorer = hotcoco.COCOeval(truth, truth.load_res(results_file), "bbox")
scorer.evaluate(), scorer.accumulate(), scorer.summarize()
"""


def _hotcoco(results: Path, truth: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        exec(HOTCOCO, {"results_file": str(results), "truth_file": str(truth)})


def _repeated(found: Detections, truth: Truth, images: int) -> tuple[Detections, Truth]:
    chosen = np.arange(images) % len(truth.images)
    lists = {
        "images": Catalog(tuple(range(1, images + 1))),
        "classes": Catalog(tuple(range(1, len(truth.classes) + 1))),
    }
    return replace(found.take_images(chosen), **lists), replace(truth.take_images(chosen), **lists)


def _with_classes(found: Detections, truth: Truth, count: int) -> tuple[Detections, Truth]:
    """Give each image one of several copies of the classes."""
    own, classes = len(truth.classes), Catalog(tuple(range(1, count + 1)))
    found, truth = (
        replace(boxes, classes=classes, labels=boxes.labels + own * (boxes.image_index % (count // own)))
        for boxes in (found, truth)
    )
    return found, truth


def _tiled(found: Detections, truth: Truth, tiles: int) -> tuple[Detections, Truth]:
    """Lay images side by side as one image of one class."""
    across = int(tiles**0.5)

    def as_one(boxes):
        tile = boxes.image_index
        shifts = 500 * np.stack([tile % across, tile // across] * 2, axis=1)
        one = {"images": Catalog((1,)), "classes": Catalog((1,)), "sizes": (), "offsets": [0, len(boxes)]}
        return replace(boxes, boxes=boxes.boxes + shifts, labels=np.zeros(len(boxes)), **one)

    found, truth = map(as_one, _repeated(found, truth, tiles))
    return found, truth


def _from_files(size: str, found: Detections, truth: Truth, scratch: Path, command: bool = False) -> Iterator[Case]:
    files = results, labels = scratch / f"results {size}.json", scratch / f"truth {size}.json"
    boxwise.write_detections(found, results)
    boxwise.write_truth(truth, labels)
    yield Case(
        "evaluate, COCO JSON files", size, partial(boxwise.evaluate, *files), {"hotcoco": partial(_hotcoco, *files)}
    )
    if size == "usual":
        by_score, table = scratch / "by score.json", scratch / "results.parquet"
        by_score.write_text(json.dumps(sorted(json.loads(results.read_text()), key=lambda row: -row["score"])))
        boxwise.write_detections(found, table)
        for feature, ours, theirs in (("JSON sorted by score", by_score, by_score), ("Parquet", table, results)):
            peers = {"hotcoco, from JSON": partial(_hotcoco, theirs, labels)}
            yield Case(f"evaluate, {feature}", size, partial(boxwise.evaluate, ours, labels), peers)
    if command:
        script = f"results_file, truth_file = {str(results)!r}, {str(labels)!r}{HOTCOCO}"
        ours = [sys.executable, "-m", "boxwise", "eval", str(results), str(labels), "--json"]
        yield Case("boxwise eval", size, ours, {"hotcoco": [sys.executable, "-c", script]})


def cases(data: Path, scratch: Path) -> Iterator[Case]:
    with warnings.catch_warnings(action="ignore"):
        found, truth = boxwise.pair(
            boxwise.read_detections(data / "nanodet/test.parquet"), boxwise.read_truth(data / "truth/test.json")
        )
    rank = np.arange(len(found)) - found.offsets[found.image_index]
    found = found.take(best_first_in_images(found)[rank < BOXES_PER_IMAGE])

    for size, images in SIZES.items():
        paired = _repeated(found, truth, images)
        yield from _from_files(size, *paired, scratch, command=True)
        yield Case("evaluate, in memory", size, partial(boxwise.evaluate, *paired))
    usual = _repeated(found, truth, SIZES["usual"])
    for count in (80, 1200):
        yield from _from_files(f"{count} classes", *_with_classes(*usual, count), scratch)
    for tiles in (100, 1000, 10_000):
        paired = _tiled(found, truth, tiles)
        size = f"{len(paired[0]):,} boxes, {len(paired[1]):,} objects"
        yield Case("evaluate, one tiled image", size, partial(boxwise.evaluate, *paired, max_boxes=len(paired[0])))
    yield Case("evaluate, VOC 2007", "usual", partial(boxwise.evaluate, *usual, "voc07"))
    yield Case(
        "evaluate, pooled and per image", "usual", partial(boxwise.evaluate, *usual, pooled=True, per_image=True)
    )
    for measure in (class_curves, reliability, errors_by_kind):
        yield Case(measure.__name__, "usual", partial(measure, *usual))
    ranking = Ranking(*usual)
    yield Case("gain_interval, 200 draws", "usual", partial(gain_interval, ranking, ranking))
