"""Time and peak memory of `boxwise apply` and `boxwise eval` as a Parquet input grows, alone and on two Dask workers.

Usage: python -m benchmarks.scale DATA_FOLDER [--boxes 100000000] [--scratch FOLDER]

The input repeats the yolo-fastest test images under new names. It needs about 4 GB of disk.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from distributed import Client, LocalCluster

import boxwise
from boxwise import Catalog

BOXWISE = [sys.executable, "-m", "boxwise"]
# A child's peak counts the memory of the process that forked it, so a small process starts the command.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def write_input(data: Path, folder: Path, boxes: int, scattered: bool = False) -> tuple[Path, Path, int]:
    """Write parts and their truth. When `scattered`, each part has some rows of every image."""
    truth = boxwise.read_truth(data / "truth/test-b.json")
    rows = pl.read_parquet(data / "yolo-fastest/test-b.parquet")
    copies, parts = -(-boxes // len(rows)), folder / "parts"
    parts.mkdir(parents=True)

    def copy(frame: pl.DataFrame, number: int) -> pl.DataFrame:
        return frame.with_columns(image=f"{number:05}-" + pl.col("image"))

    for part in range(copies):
        share = rows.gather_every(copies, part)
        frame = pl.concat(copy(share, number) for number in range(copies)) if scattered else copy(rows, part)
        frame.write_parquet(parts / f"{part:05}.parquet")
    names = tuple(f"{number:05}-{name}" for number in range(copies) for name in truth.images.names)
    repeated = truth.take_images(np.tile(np.arange(len(truth.images)), copies))
    boxwise.write_truth(replace(repeated, images=Catalog(names=names)), folder / "truth.parquet")
    return parts, folder / "truth.parquet", copies * len(rows)


def run(label: str, boxes: int, *arguments: object) -> None:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", PEAK, *BOXWISE, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    megabytes = int(done.stdout) / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{label:38}{boxes:>13,} boxes{time.perf_counter() - start:8.1f} s{megabytes:7.0f} MB", flush=True)


def stop_a_worker(client: Client, folder: Path, stopped: threading.Event) -> None:
    """End one worker abruptly, once the first results have been written."""
    while not any(draft.stat().st_size > 10**6 for draft in folder.glob(".boxwise-*/cluster.parquet")):
        time.sleep(0.05)
    os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
    stopped.set()


def on_two_workers(model: Path, parts: Path, boxes: int, expected: Path) -> None:
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    single = {"env": {"BOXWISE_THREADS": "1", "POLARS_MAX_THREADS": "1"}, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, silence_logs=60, **single, **loopback) as cluster, Client(cluster) as client:
        output, stopped = expected.with_name("cluster.parquet"), threading.Event()
        command = "apply", model, parts, "-o", output, "--scheduler", cluster.scheduler_address
        for label in ("apply, two workers", "apply, one of two workers stopped"):
            if "stopped" in label:
                threading.Thread(target=stop_a_worker, args=(client, output.parent, stopped), daemon=True).start()
            run(label, boxes, *command)
            if not pl.read_parquet(output).equals(pl.read_parquet(expected)):
                sys.exit("The cluster's output differs from that of one process.")
            output.unlink()
        if not stopped.is_set():
            sys.exit("The run ended before a worker could be stopped. Use more boxes.")
    print("Both cluster runs gave the output of one process. Their memory is the command's own.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--boxes", type=int, default=100_000_000)
    parser.add_argument("--scratch", type=Path)
    given = parser.parse_args()
    warnings.simplefilter("ignore", boxwise.BoxwiseWarning)
    with tempfile.TemporaryDirectory(dir=given.scratch) as name:
        scratch, data = Path(name), given.data
        model = scratch / "model.boxwise"
        found = boxwise.read_detections(data / "yolo-fastest/test-a.parquet")
        fitted = boxwise.Layout().fit(found, boxwise.read_truth(data / "truth/test-a.json"))
        fitted.save(model)
        # Compiles what fitting did not.
        boxwise.evaluate(fitted.apply(found), data / "truth/test-a.json")
        for size, order in (
            (given.boxes // 10, "in order"),
            (given.boxes // 10, "scattered"),
            (given.boxes, "in order"),
        ):
            folder = scratch / f"{size} {order}"
            parts, truth, boxes = write_input(data, folder, size, order == "scattered")
            run(f"apply, {order}", boxes, "apply", model, parts, "-o", folder / "kept.parquet")
            run(f"eval, {order}", boxes, "eval", parts, truth)
            if order == "scattered":
                on_two_workers(model, parts, boxes, folder / "kept.parquet")


if __name__ == "__main__":
    main()
