"""The gate on real data: a model fitted on 30 `steel` images against one fitted on all, and the other way round.

Usage: python -m benchmarks.gate DATA_FOLDER
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import boxwise

FEW = 30


def main(data: Path) -> None:
    found, truth = boxwise.read_pair(data / "steel/fit.parquet", data / "truth/steel-fit.json")
    few = np.sort(np.random.default_rng(0).permutation(len(truth.images))[:FEW])
    compare = [sys.executable, "-m", "boxwise", "compare", data / "steel/test.parquet", data / "truth/steel-test.json"]
    with tempfile.TemporaryDirectory() as folder:
        boxwise.Layout().fit(found, truth).save(Path(folder, "all.boxwise"))
        boxwise.Layout().fit(found.take_images(few), truth.take_images(few)).save(Path(folder, "few.boxwise"))
        statuses = [
            subprocess.run([*compare, "--model", new, "--against", old, "--check"], cwd=folder).returncode
            for new, old in (("few.boxwise", "all.boxwise"), ("all.boxwise", "few.boxwise"))
        ]
    print(f"Exit statuses: {statuses[0]} and {statuses[1]}.")
    sys.exit(0 if statuses == [1, 0] else "They should be 1 and 0.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
