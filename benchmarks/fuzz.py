"""Fuzz every reader and the model loader: `python -m benchmarks.fuzz [--inputs N]`. It needs no data folder.

The inputs run in a child process, so that a crash or a hang is counted like a traceback, and the run goes on.
"""

import argparse
import faulthandler
import multiprocessing
import sys
import warnings
from collections import Counter
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

from boxwise._support.text import table as text_table

HANG_SECONDS = 60


def _fuzz(group: str, folder: str, seeds: range, done: set[tuple[str, int]], parent: Connection) -> None:
    """Send `(target, seed)` before each input, and its outcome after it."""
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    warnings.simplefilter("ignore")
    for name, target in getattr(import_module("fuzzing"), group)(Path(folder)).items():
        # The undamaged input must pass, which also compiles the kernels before any clock runs.
        target.use()
        for seed in (seed for seed in seeds if (name, seed) not in done):
            parent.send((name, seed))
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            parent.send(*target.fuzz(range(seed, seed + 1)))
        faulthandler.cancel_dump_traceback_later()


def _run(group: str, seeds: range) -> dict[tuple[str, int], str]:
    """Return each input's outcome, starting a new child after each failure."""
    outcomes: dict[tuple[str, int], str] = {}
    context = multiprocessing.get_context("spawn")
    while True:
        receiver, sender = context.Pipe(duplex=False)
        with TemporaryDirectory() as folder:
            child = context.Process(target=_fuzz, args=(group, folder, seeds, set(outcomes), sender))
            child.start()
            sender.close()
            last = None
            try:
                while True:
                    last = receiver.recv()
                    outcomes[last] = "failed"
                    outcomes[last] = receiver.recv()
            except EOFError:
                child.join()
        if not child.exitcode:
            return outcomes
        if last is None or outcomes[last] != "failed":
            sys.exit("An undamaged input failed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=2000, help="how many for each reader or kind of model")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.inputs)
    outcomes = _run("reader_targets", seeds) | _run("model_targets", seeds)
    counts = Counter((name, outcome) for (name, _), outcome in outcomes.items())
    kinds = ("read", "refused", "failed")
    names = dict.fromkeys(name for name, _ in outcomes)
    print(text_table(("input", *kinds), ((name, *(counts[name, kind] for kind in kinds)) for name in names)))
    failures = [f"{name}, seed {seed}" for (name, seed), outcome in outcomes.items() if outcome == "failed"]
    print(
        f"{len(outcomes):,} fuzzed inputs; {len(failures)} ended in a crash, a hang or a traceback.",
        *failures,
        sep="\n",
    )
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
