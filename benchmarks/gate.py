"""The gate on real data: bad releases must fail, and refits that differ only in their seed must pass.

Usage: python -m benchmarks.gate DATA_FOLDER [--models FOLDER] [--refits N]
"""

import argparse
import contextlib
import io
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import boxwise
from benchmarks.sets import Experiment
from boxwise.cli import main as command

REFITTED = ("steel", "thermal", "road-yolox")
FEW_IMAGES = 30


def fitted(folder, name, data, seed=0):
    path = folder / f"{name}-{seed}.boxwise"
    if not path.exists():
        boxwise.Layout(seed=seed).fit(*data).save(path)
    return path


def check(*arguments):
    """Return the exit status of `compare --check`, and the lines that give its outcome."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            command(["compare", *map(str, arguments), "--check"])
        except SystemExit as stop:
            return stop.code, [line for line in printed.getvalue().splitlines() if line.startswith(("PASS", "FAIL"))]


def releases(data, models, scratch):
    """Yield each change's name, the exit status that it should give, and the arguments for `compare`."""
    old = fitted(models, "street", Experiment(data, "street").fit)
    boxwise.load(old).set_rules(at_most={"person": 5}).save(capped := scratch / "capped.boxwise")
    street = data / "street/test.parquet", data / "truth/street-test.json"
    yield "people capped at five", 1, (*street, "--model", capped, "--against", old)

    (found, truth), boxes = Experiment(data, "steel").fit, data / "steel/test.parquet"
    labels, old, test = (
        data / "truth/steel-test.json",
        fitted(models, "steel", (found, truth)),
        boxwise.read_detections(boxes),
    )
    lost, changed = "patches", scratch / "changed.parquet"
    lacking = [each.take(np.take(each.classes.keys, each.labels) != lost) for each in (found, test)]
    new = fitted(models, "steel-lacking", (lacking[0], truth))
    boxwise.write_detections(lacking[1], changed)
    yield "a lost class, against NMS", 1, (changed, labels, "--model", new)
    yield "a lost class, against the old model", 1, (changed, labels, "--model", new, "--against", old)
    whole = "--against", old, "--against-boxes", boxes
    yield "a lost class, against the old pipeline", 1, (changed, labels, "--model", new, *whole)

    boxwise.write_detections(replace(test, scores=100 * test.scores), changed)
    yield "scores in per cent", 1, (changed, labels, "--model", old, *whole)
    other = fitted(models, "hard-hat-free", Experiment(data, "hard-hat-free").fit)
    yield "another detector", 1, (data / "hard-hat/test.parquet", data / "truth/hard-hat-test.json", "--model", other)

    few = np.sort(np.random.default_rng(0).permutation(len(truth.images))[:FEW_IMAGES])
    new = fitted(models, "steel-few", (found.take_images(few), truth.take_images(few)))
    yield f"a fit on {FEW_IMAGES} images", 1, (boxes, labels, "--model", new, "--against", old)
    yield "a pipeline against itself", 0, (boxes, labels, "--model", old, *whole)


def refits_passing(run, models, count):
    """Yield how many refits pass against seed 0, and how many against the luckiest seed."""
    seeds = {str(seed): boxwise.load(fitted(models, run.name, run.fit, seed)) for seed in range(count + 1)}
    rows = boxwise.compare(*run.test, seeds, against="0")
    luckiest = max((row for row in rows if row.method in seeds), key=lambda row: row.AP).method
    both = rows, rows if luckiest == "0" else boxwise.compare(*run.test, seeds, against=luckiest)
    for rows, old in zip(both, ("seed 0", "the luckiest seed"), strict=True):
        passing, worst = sum(not row.failures for row in rows.judged), min(row.gain for row in rows.judged)
        print(f"{run.name}, against {old}: {passing} of {count} pass; the worst gain is {100 * worst:+.2f} AP")
        yield passing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", type=Path, help="A folder that keeps fitted models. Empty it to fit them anew.")
    parser.add_argument("--refits", type=int, default=20)
    given, right = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        models = given.models or Path(scratch)
        for name, wanted, arguments in releases(given.data, models, Path(scratch)):
            status, lines = check(*arguments)
            print(f"{name}: exit status {status}", *lines, sep="\n    ", flush=True)
            right.append(status == wanted)
        for name in REFITTED if given.refits else ():
            counts = refits_passing(Experiment(given.data, name), models, given.refits)
            right += [passing >= 0.95 * given.refits for passing in counts]
    sys.exit(0 if all(right) else "The gate passed a bad release, or failed a good one.")


if __name__ == "__main__":
    main()
