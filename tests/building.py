"""Compiling and running programs."""

import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
ZIG = sys.executable, "-m", "ziglang", "cc"
STRICT = "-Wall", "-Wextra", "-Werror", "-pedantic"


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout
