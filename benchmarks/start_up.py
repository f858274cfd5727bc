"""A first call and a first fit from a cold kernel cache, and a warm call, beside another checkout of boxwise.

python -m benchmarks.start_up DATA_FOLDER OTHER_CHECKOUT [--only call|fit]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RELEASED = ROOT / "tests" / "models" / "format-1" / "learned.boxwise"
FIRST_CALL = f"import boxwise; boxwise.load({str(RELEASED)!r}).set_rules()([[0, 0, 9, 9]], [0.5], [0], (640, 640))"
WARM_CALL = """
import sys, time, boxwise
model = boxwise.load(sys.argv[1])
found, _ = boxwise.read_pair(*sys.argv[2:])
places = [found.rows_of(image) for image in range(300)]
images = [(found.boxes[at], found.scores[at], found.labels[at].astype(int), (500, 375)) for at in places]
times = []
for _ in range(40):
    start = time.perf_counter()
    for image in images:
        model(*image)
    times.append((time.perf_counter() - start) / len(images))
print(1e6 * min(times))
"""


def run(checkout, cache, *arguments):
    """Return the seconds that Python took, and what it printed."""
    environment = os.environ | {"PYTHONPATH": str(checkout / "src"), "NUMBA_CACHE_DIR": str(cache)}
    start = time.perf_counter()
    output = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, check=True)
    return time.perf_counter() - start, output.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", choices=("call", "fit"))
    arguments = parser.parse_args()
    data, checkouts = arguments.data, (arguments.other, ROOT)

    def show(what, figures):
        print(f"| {what} | {figures[0]:.1f} | {figures[1]:.1f} | {figures[1] / figures[0]:.2f} |", flush=True)

    print("| | Other | This | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        calls, fits = ([Path(scratch, f"{name}{at}") for at in range(2)] for name in ("call", "fit"))
        if arguments.only != "fit":
            show("First call, s", [run(*each, "-c", FIRST_CALL)[0] for each in zip(checkouts, calls, strict=True)])
        if arguments.only == "call":
            return
        files = data / "hard-hat" / "fit.parquet", data / "truth" / "hard-hat-fit.json"
        fitting, sides = ("-m", "boxwise", "fit"), list(zip(checkouts, fits, strict=True))
        show("First fit, s", [run(*side, *fitting, *files, "-o", Path(scratch, "first"))[0] for side in sides])
        # Both run the other checkout's model, so that they do the same work.
        files, model = (
            (data / "yolo-fastest" / "test-a.parquet", data / "truth" / "test-a.json"),
            Path(scratch, "model"),
        )
        run(*sides[0], *fitting, *files, "-o", model)
        rounds = [[float(run(*side, "-c", WARM_CALL, model, *files)[1]) for side in sides] for _ in range(3)]
        show("Warm call, µs", [min(times) for times in zip(*rounds, strict=True)])


if __name__ == "__main__":
    main()
