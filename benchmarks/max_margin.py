"""The tables of Desai, Ramanan and Fowlkes, in Markdown, for the detectors in a data folder.

Usage: python -m benchmarks.max_margin DATA_FOLDER [--part PART]... [--set SET]... [--images N]
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

import boxwise
from boxwise import Detections, MaxMarginLayout, Truth
from boxwise.demo.scenes import draw_scenes
from boxwise.grouping import find_groups
from boxwise.layout.max_margin.baselines import MultiClassNMS
from boxwise.layout.max_margin.cutting_planes import TRAINERS, Step, minimise
from boxwise.layout.max_margin.exact import exact
from boxwise.layout.max_margin.losses import LOSSES
from boxwise.layout.max_margin.relaxations import belief_propagation, qpbo, trw_s
from boxwise.layout.max_margin.scorer import Trained
from boxwise.layout.max_margin.training import TOLERANCE, Training
from boxwise.metrics.matching import match
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.linear import UNTIL_NO_GAIN
from boxwise.runtime.relations import RELATIONS
from boxwise.scan.templates import train_templates
from boxwise.training.tuner import Tuner, tune

SPLITS = {
    "dpm": ("test-a", "test-b"),
    "yolo-fastest": ("test-a", "test-b"),
    "darknet": ("test-a", "test-b"),
    "nanodet": ("trainval", "test"),
}
MEASURES = {"AP": "AP", "AP50": "AP50", "Pooled AP": "pooled_AP", "Pooled AP50": "pooled_AP50"}
MEASURES["Per-image AP50"] = "image_AP50"
# Table 2 of the paper: per-class NMS, multi-class NMS and the layout model, by the VOC 2007 protocol.
PUBLISHED = {
    "aeroplane": (27.8, 27.0, 28.8),
    "bicycle": (55.9, 44.4, 56.2),
    "bus": (38.1, 29.9, 38.7),
    "car": (47.0, 46.6, 48.7),
    "cat": (15.1, 13.3, 12.4),
    "chair": (16.3, 14.5, 16.0),
    "cow": (16.7, 10.9, 17.7),
    "diningtable": (22.8, 19.1, 24.0),
    "dog": (11.1, 9.1, 11.7),
    "horse": (43.8, 37.1, 45.0),
    "motorbike": (37.3, 32.5, 39.4),
    "person": (35.2, 34.2, 35.5),
    "pottedplant": (14.0, 9.1, 15.2),
    "sofa": (19.3, 18.8, 20.1),
    "train": (31.9, 31.8, 34.2),
    "tvmonitor": (37.3, 35.9, 35.4),
}
# Scores closer than this are equal: the greedy search adds in float32.
SAME_SCORE = 1e-4


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def timed(work: Callable[[], object]) -> tuple:
    """Return the result, the seconds on the clock, and the seconds of CPU time."""
    clock, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - clock, time.process_time() - cpu


def figures(kept: Detections, truth: Truth) -> list[str]:
    scored = boxwise.evaluate(kept, truth, detected_only=True, pooled=True, per_image=True)
    return [f"{100 * scored[name]:.2f}" for name in MEASURES.values()]


@dataclass
class DataSet:
    name: str
    fit: tuple[Detections, Truth]
    test: tuple[Detections, Truth]
    slow_images: int | None

    @cached_property
    def fitted(self) -> tuple[MaxMarginLayout, float, float]:
        # Compiling is no part of the time.
        MaxMarginLayout(C=0.01).fit(*(boxes.take_images(range(20)) for boxes in self.fit))
        return timed(lambda: MaxMarginLayout().fit(*self.fit))

    @property
    def model(self) -> MaxMarginLayout:
        return self.fitted[0]

    @property
    def slow_test(self) -> tuple[Detections, ...]:
        """The test images for the parts that need exact search."""
        return tuple(boxes.take_images(range(len(boxes.images))[: self.slow_images]) for boxes in self.test)

    @cached_property
    def outputs(self) -> dict[str, Detections]:
        nms, found = self.model.summary.tuned_nms, self.test[0]
        across = MultiClassNMS.fit(*self.fit, iou=nms.setting)
        return {
            "Per-class NMS": nms.apply(found),
            "Per-class NMS, calibrated": nms.apply(across.calibrate(found)),
            "Multi-class NMS, calibrated": across.apply(found),
            "Layout model": self.model.apply(found),
        }


def accuracy(data: DataSet) -> None:
    model, clock, cpu = data.fitted
    rows = ([name, *figures(kept, data.test[1])] for name, kept in data.outputs.items())
    print_table(f"Accuracy on `{data.name}`", ["Method", *MEASURES], rows)
    negative = np.mean(model.table.weights[:, : len(RELATIONS)] <= 0)
    print(
        f"\nNMS at IoU {model.summary.tuned_nms.setting:g}; C = {model.chosen_C:g}; {negative:.0%} of pair weights "
        f"are at most 0. Fitting took {clock:.1f} s ({cpu:.1f} CPU s), with the choice of C and cross-validation."
    )


def classes(data: DataSet) -> None:
    methods = "Per-class NMS", "Multi-class NMS, calibrated", "Layout model"
    aps = [boxwise.evaluate(data.outputs[name], data.test[1], "voc07", detected_only=True).class_ap for name in methods]
    header, names = ["Class", "NMS", "MC-NMS", "Model"], list(aps[0])
    table = 100 * np.array([[each.get(name, 0) for each in aps] for name in names])
    if set(names) == set(PUBLISHED):
        header += [f"Paper: {name}" for name in header[1:]]
        table = np.hstack([table, [PUBLISHED[name] for name in names]])
    rows = zip([*names, "**mean**"], [*table, table.mean(axis=0)], strict=True)
    print_table(f"VOC 2007 AP by class on `{data.name}`", header, ([n, *(f"{x:.1f}" for x in r)] for n, r in rows))


def variants(data: DataSet) -> None:
    def row(setting: dict[str, str]) -> list[str]:
        model = MaxMarginLayout(C=data.model.chosen_C, **setting).fit(*data.fit)
        kept, _, cpu = timed(lambda: model.apply(data.test[0]))
        name = ", ".join(f'`{key}="{value}"`' for key, value in setting.items())
        return [name, *figures(kept, data.test[1]), f"{1e3 * cpu / len(kept.images):.3f}"]

    settings = [*({"loss": loss} for loss in LOSSES), {"trainer": "online"}, {"ranking": "max-marginal"}]
    title = f"Settings on `{data.name}`, at C = {data.model.chosen_C:g}"
    print_table(title, ["Setting", *MEASURES, "ms an image"], map(row, settings))


def searches(data: DataSet) -> None:
    found, truth = data.slow_test
    rows, windows = data.model.windows(found)
    images, objects = len(found.images), np.isin(truth.labels[~truth.ignored], data.test[0].labels).sum()
    gains, _, greedy_time = timed(lambda: windows.gains(UNTIL_NO_GAIN))
    others = {"Belief propagation": belief_propagation, "TRW-S": trw_s, "QPBO": qpbo, "Exact": exact}
    names = ["Greedy", *others]
    chosen, seconds = np.tile(gains > 0, (len(names), 1)), [greedy_time] + [0.0] * len(others)
    scores, bounds = np.zeros((len(names), images)), np.full((len(names), images), np.inf)
    same = np.zeros((len(names), images), bool)
    for search in others.values():
        search(windows.of_image(0).energy())
    for image in range(images):
        energy, span = windows.of_image(image).energy(), slice(*windows.offsets[image : image + 2])
        for at, search in enumerate(others.values(), 1):
            (chosen[at, span], bounds[at, image]), _, cpu = timed(partial(search, energy))
            seconds[at] += cpu
        scores[:, image] = [energy.score(mask) for mask in chosen[:, span]]
        same[:, image] = (chosen[:, span] == chosen[0, span]).all(axis=1)

    def row(at: int, name: str) -> list[str]:
        matches = match(found.take(rows[chosen[at]]), truth)
        hits, counted = (matches.hits & 1).sum(), (matches.ignored & 1 == 0).sum()
        optimal, proved = (np.mean(scores[at] >= top - SAME_SCORE) for top in (scores[-1], bounds[at]))
        shares = f"{optimal:.1%}", f"{proved:.1%}" if np.isfinite(bounds[at]).any() else "", f"{same[at].mean():.1%}"
        quality = f"{scores[at].mean():.4f}", f"{hits / counted:.3f}", f"{hits / objects:.3f}"
        return [name, *quality, *shares, f"{1e6 * seconds[at] / images:,.0f}"]

    header = ["Search", "Score", "Precision", "Recall", "Optimal", "Proved so", "As greedy", "µs an image"]
    print_table(f"Searches on {images:,} images of `{data.name}`", header, map(row, range(len(names)), names))
    busy = scores[-1] > 0
    print(
        f"\nThe best labelling is empty in {1 - busy.mean():.1%} of the images. "
        f"Greedy search is optimal in {np.mean(scores[0, busy] >= scores[-1, busy] - SAME_SCORE):.1%} of the others."
    )


def trainers(data: DataSet) -> None:
    c, tuner = data.model.chosen_C, Tuner(*data.fit, find_groups(*data.fit))
    training = Training(*data.fit, tuner, Trained())
    problem, margins = training.problem(), (1, 0.1, 0.01)

    def objective(weights: np.ndarray) -> float:
        return weights @ weights / 2 + c * problem.most_violated(weights, 0, np.inf).height(weights)

    def row(name: str, start: np.ndarray | None, trainer: str) -> list[object]:
        began, path = time.process_time(), []

        def watch(weights: np.ndarray, step: Step) -> None:
            path.append((f"{time.process_time() - began:.2f} s, {step.searches:,}", weights))

        steps = minimise(problem, c, online=trainer == "online", tolerance=TOLERANCE, start=start, watch=watch).steps
        # Measured afterwards and at some steps only, because each takes a pass over the images.
        sample = [path[at] for at in np.unique(np.geomspace(1, len(path), 40).round().astype(int) - 1)]
        points = [(cost, objective(weights) / steps[-1].upper - 1) for cost, weights in sample]
        reached = (next(cost for cost, excess in points if excess <= margin) for margin in margins)
        return [
            f"{trainer}, {name}",
            *reached,
            path[-1][0],
            len(steps),
            f"{steps[-1].lower:.2f} to {steps[-1].upper:.2f}",
        ]

    starts = {"from zero": None, "as in `fit`": training.space.start()}
    header = ["Trainer", *(f"Within {margin:.0%}" for margin in margins), "Stops", "Planes", "Bounds"]
    title = f"Trainers on `{data.name}`, at C = {c:g}: CPU time and searches to come near the final objective"
    print_table(title, header, (row(*start, trainer) for start in starts.items() for trainer in TRAINERS))


def templates() -> None:
    seen, fit, test = draw_scenes(80, 0), draw_scenes(300, 1), draw_scenes(200, 2)
    first = train_templates(seen.pixels, seen.truth)
    # As strong a rival as there is: templates trained alone, on the pages that the layout models learn from.
    alone = train_templates(fit.pixels, fit.truth).detect(test.pixels, test.truth.images)
    plain, from_pixels = [], []
    for scenes in (fit, test):
        found, features = first.detect_with_features(scenes.pixels, scenes.truth.images)
        plain.append(found)
        # With all scores equal, the first detector does no more than propose windows.
        from_pixels.append(replace(found, scores=np.full(len(found), 0.5), extras={"features": features}))
    nms: HandMade = tune(plain[0], fit.truth, "nms")
    outputs = {
        "The demo's templates, NMS": lambda: nms.apply(plain[1]),
        "Templates trained alone on the fit pages, NMS": lambda: nms.apply(alone),
        "Layout over the demo's templates": lambda: MaxMarginLayout().fit(plain[0], fit.truth).apply(plain[1]),
        "Templates and layout learned together": lambda: (
            MaxMarginLayout().fit(from_pixels[0], fit.truth).apply(from_pixels[1])
        ),
    }
    rows = ([name, *figures(output(), test.truth)] for name, output in outputs.items())
    print_table("HOG templates on the demo's synthetic scenes", ["Method", *MEASURES], rows)


PARTS = {part.__name__: part for part in (accuracy, classes, variants, searches, trainers)}


def read_part(boxes: Path, labels: Path) -> tuple[Detections, Truth]:
    """Leave out the objects of classes that the detector lacks. `fit` would learn links to them; the paper has none."""
    found, truth = boxwise.pair(boxwise.read_detections(boxes), boxwise.read_truth(labels))
    return found, truth.take(np.isin(truth.labels, found.labels))


def main() -> None:
    parser = argparse.ArgumentParser(description="With no option: every part for dpm, and accuracy for the others.")
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", action="append", choices=[*PARTS, "templates"])
    parser.add_argument("--set", action="append", choices=list(SPLITS))
    parser.add_argument("--images", type=int, help="compare the searches on the first so many test images")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*inverted or empty")
    for name in options.set or SPLITS:
        wanted = [part for part in options.part or (PARTS if name == "dpm" else ["accuracy"]) if part in PARTS]
        if wanted:
            paths = ((options.data / name / f"{s}.parquet", options.data / "truth" / f"{s}.json") for s in SPLITS[name])
            fit, test = (read_part(*both) for both in paths)
            data = DataSet(name, fit, test, options.images)
            for part in wanted:
                PARTS[part](data)
    if "templates" in (options.part or ([] if options.set else ["templates"])):
        templates()


if __name__ == "__main__":
    main()
