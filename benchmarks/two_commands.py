"""From a stock detector and labelled images to an exported graph, in two commands, timed.

    python -m benchmarks.two_commands DETECTOR DATA_YAML [--python PYTHON] [--test]

boxwise is installed into a new environment, with the export extra alone, so DETECTOR is an ONNX export. The commands
run twice: as a first use, which compiles the kernels, and again.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def timed(command: list[object], folder: Path, shown: bool = True) -> float:
    if shown:
        print("\n$", *command[2:], flush=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["NUMBA_CACHE_DIR"] = str(folder / "kernels")
    start = time.perf_counter()
    output = None if shown else subprocess.DEVNULL
    subprocess.run(list(map(str, command)), cwd=folder, env=environment, stdout=output, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("detector", type=Path)
    parser.add_argument("data", type=Path, help="a data.yaml, whose val images are fitted on")
    parser.add_argument("--python", type=Path, help="use this interpreter's boxwise, and install nothing")
    parser.add_argument("--test", action="store_true", help="then measure the graph on the test split")
    arguments = parser.parse_args()
    detector, data = arguments.detector.resolve(), arguments.data.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if arguments.python:
            python = arguments.python.absolute()
        else:
            venv.create(folder / "venv", with_pip=True)
            python = folder / "venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
            seconds = timed([python, "-m", "pip", "install", "--quiet", f"{ROOT}[export]"], folder)
            print(f"Installing: {seconds:.0f} s")
        boxwise = [python, "-m", "boxwise"]
        commands = (
            [*boxwise, "fit", detector, data, "-o", "model.boxwise"],
            [*boxwise, "export", "model.boxwise", "--detector", detector, "-o", "whole.onnx"],
        )
        for title in ("First use", "Again"):
            fit, export = (timed(command, folder, shown=title == "First use") for command in commands)
            print(f"\n{title}: {fit + export:.0f} s (fit {fit:.0f} s, export {export:.0f} s)", flush=True)
        if arguments.test:
            timed([*boxwise, "detect", "whole.onnx", data, "--split", "test", "-o", "kept.parquet"], folder)
            timed([*boxwise, "eval", "kept.parquet", data, "--split", "test"], folder)


if __name__ == "__main__":
    main()
