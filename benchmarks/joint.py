"""The joint detector on PASCAL VOC 2007: python -m benchmarks.joint DATA_FOLDER PHOTOGRAPHS [PART]

DATA_FOLDER has truth/, dpm/ and yolo-fastest/. PHOTOGRAPHS has the JPEG files in trainval/ and test/.
"""

import argparse
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import boxwise
from boxwise import JointDetector, Truth
from boxwise._support.text import table as text_table
from boxwise.formats.reference import files_of
from boxwise.joint import model as model_module
from boxwise.joint.decision import BOX, PRESENCE
from boxwise.joint.findings import Findings
from boxwise.joint.mixing import WEIGHTINGS
from boxwise.joint.pictures import links, relative_weights, save_pictures
from boxwise.joint.references import References
from boxwise.joint.words import WordReader
from boxwise.metrics.ranking import Ranking, gain_interval

# The links that Lampert and Blaschko point out in their own weights.
NAMED_LINKS = (("chair", "diningtable"), ("person", "bottle"), ("person", "dog"))
STAGES = {
    "checking images, learning the codebook": (WordReader, "learn_codebook"),
    "visual words": (WordReader, "bags"),
    "learning windows": (model_module, "learn_windows"),
    "kernels": (model_module, "build_kernels"),
    "SVMs and weights": (model_module, "train_classifiers"),
    "last step": (model_module, "calibrate_all"),
    "searching test windows": (model_module, "search_windows"),
    "scoring held-out and test regions": (References, "margins"),
    "saving": (JointDetector, "save"),
}


@contextmanager
def costs_printed() -> Iterator[None]:
    """Print the CPU time of each stage, the wall time and the process's peak memory."""
    spent: Counter[str] = Counter()

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            start = time.process_time()
            result = function(*arguments)
            spent[stage] += time.process_time() - start
            return result

        return run

    wall, cpu = time.perf_counter(), time.process_time()
    with ExitStack() as patches:
        for stage, (owner, name) in STAGES.items():
            patches.enter_context(mock.patch.object(owner, name, timed(stage, getattr(owner, name))))
        yield
    cpu = time.process_time() - cpu
    rows = [*spent.items(), ("the rest", cpu - spent.total()), ("all", cpu)]
    print(text_table(["stage", "CPU seconds"], [(stage, f"{seconds:.0f}") for stage, seconds in rows]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"Wall time {(time.perf_counter() - wall) / 60:.1f} minutes; peak memory {peak:.1f} GB.\n")


def ranking(found: boxwise.Detections, truth: Truth) -> tuple[Ranking, np.ndarray]:
    found, truth = boxwise.pair(found, truth)
    return Ranking(found, truth), np.unique(found.labels)


def class_ap50(found: boxwise.Detections, truth: Truth, model: JointDetector) -> np.ndarray:
    figures = boxwise.evaluate(found, truth, detected_only=True).class_ap50
    return 100 * np.array([figures[name] for name in model.classes])


def print_comparison(model: JointDetector, findings: dict[str, Findings], truth: Truth) -> None:
    separate = findings["separate"]
    baseline, classes = ranking(separate.detections, truth)
    own = class_ap50(separate.detections, truth, model)
    rows = []
    for name, found in findings.items():
        figures = class_ap50(found.detections, truth, model)
        gain = gain_interval(ranking(found.detections, truth)[0], baseline, classes)
        rows.append(
            (
                name,
                f"{figures.mean():.2f}",
                f"{100 * gain.ap50:+.2f} ({100 * gain.low50:+.2f} to {100 * gain.high50:+.2f})",
                f"{np.sum(figures > own)} of {len(own)}",
                f"{100 * ranking(found.detections, truth)[0].ap(classes)[0]:.2f}",
                f"{100 * found.image_ap(truth).mean():.2f}",
                f"{class_ap50(found.ranked_by(found.margins[..., BOX]), truth, model).mean():.2f}",
                f"{100 * found.image_ap(truth, found.margins[..., PRESENCE]).mean():.2f}",
            )
        )
    header = ["weights", "AP50", "over separate (95%)", "classes better", "AP", "image AP", "SVM AP50", "SVM image AP"]
    print(text_table(header, rows))
    print()


def print_weights(model: JointDetector) -> None:
    weights, names = model.weight_matrix, model.classes
    print(
        f"{np.mean(weights == 0):.0%} of the learned weights are 0, and {np.mean(weights < 0.01):.0%} are under 0.01. "
        f"On average, the own region has {weights.diagonal(1).mean():.2f} and the image {weights[:, 0].mean():.2f}. "
        f"The largest duality gap is {model.duality_gaps.max():.4f}."
    )
    found = [f"{names[link.source]} -> {names[link.target]} {link.strength:.2f}" for link in links(weights)]
    print(f"{len(found)} links: {', '.join(found)}")
    for source, target in NAMED_LINKS:
        if source in names and target in names:
            print(f"{source} -> {target}: {relative_weights(weights)[names.index(target), names.index(source)]:.3f}")
    print()


def with_detector(
    detector: str, variants: dict[str, dict[str, Any]], data: Path, photographs: Path, scratch: Path
) -> None:
    fit, test = (boxwise.read_truth(data / f"truth/test-{part}.json") for part in "ab")
    old, new = (boxwise.read_detections(data / f"{detector}/test-{part}.parquet") for part in "ab")
    files, cache = files_of(test.images, photographs / "test", test.source), scratch / "words"
    for variant, settings in variants.items():
        print(f"Candidates from {detector}, test-a to test-b, {variant}\n")
        model = JointDetector(**settings).fit(photographs / "test", fit, old, cache=cache)
        findings = model.detect(files, new, cache=cache)
        found = findings["separate"]
        alone = class_ap50(found.ranked_by(found.candidates.scores[found.rows]), test, model).mean()
        print(f"AP50 by the detector's scores: {alone:.2f} with its best box of each class and image.")
        print_comparison(model, findings, test)
        print_weights(model)


def with_own_windows(data: Path, photographs: Path, scratch: Path) -> None:
    print("Its own candidates, trainval to test\n")
    with costs_printed():
        model = JointDetector(also=["uniform"])
        model.fit(photographs / "trainval", data / "truth/trainval.json", cache=scratch / "words")
        model.save(scratch / "voc.boxwise")
        findings = model.detect(photographs / "test", cache=scratch / "words")
    truth = boxwise.read_truth(data / "truth/test.json")
    print(f"The model file has {(scratch / 'voc.boxwise').stat().st_size / 1e6:.0f} MB.")
    print_comparison(model, findings, truth)
    columns = {f"{name} AP50": class_ap50(found.detections, truth, model) for name, found in findings.items()}
    columns |= {f"{name} image AP": 100 * found.image_ap(truth) for name, found in findings.items()}
    rows = [(name, *(f"{column[at]:.1f}" for column in columns.values())) for at, name in enumerate(model.classes)]
    print(text_table(["class", *columns], rows))
    print_weights(model)
    save_pictures(model, scratch / "pictures")


def main() -> None:
    parts = {
        "own": with_own_windows,
        "dpm": partial(with_detector, "dpm", {"by default": {"also": WEIGHTINGS}, "without rivals": {"rivals": False}}),
        "nystrom": partial(with_detector, "dpm", {"with 0.15 GB for kernels": {"memory": 0.15}}),
        "yolo": partial(with_detector, "yolo-fastest", {"by default": {}}),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the words, the model and its pictures")
    given = parser.parse_args()
    boxwise.show_progress()
    with tempfile.TemporaryDirectory() as scratch:
        for name in [given.part] if given.part else parts:
            parts[name](given.data, given.photographs, given.keep or Path(scratch))


if __name__ == "__main__":
    main()
