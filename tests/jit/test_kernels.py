"""Lanes, sorting and the kernel cache."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import boxwise
from boxwise._jit.lanes import WIDTH, exp, load, log, store
from boxwise.ops.spatial import best_first


@numba.njit
def log_and_exp(table):
    for at in range(0, table.shape[1], WIDTH):
        store(table, 0, at, log(load(table, 0, at)))
        store(table, 1, at, exp(load(table, 1, at)))


def test_log_and_exp_reach_float32_precision():
    table = np.float32([np.geomspace(1e-30, 1e30, 4000), np.linspace(-70, 70, 4000)])
    expected = np.log(table[0].astype(float)), np.exp(table[1].astype(float))
    log_and_exp(table)
    np.testing.assert_allclose(table, expected, rtol=1e-5)


@given(st.lists(st.floats(width=32, allow_nan=False), max_size=300))
def test_scores_sort_as_a_stable_sort_does(scores):
    scores = np.float32(scores)
    assert best_first(scores).tolist() == np.argsort(-scores, kind="stable").tolist()


def run_small_kernel(cache, **variables):
    program = (
        "import boxwise, numpy; boxwise.show_progress(); from boxwise.data.arrays import first_bad_row;"
        "print(first_bad_row(numpy.zeros((2, 4), 'f4'), numpy.float32([1, 9]), 0.0, 1.0));"
        "import sys; print(boxwise.__file__, file=sys.stderr)"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)} | variables
    return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)


def test_a_kernel_is_compiled_once_and_says_so(tmp_path):
    assert "Compiling" in run_small_kernel(tmp_path).stderr
    assert "Compiling" not in run_small_kernel(tmp_path).stderr


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:1000] + bytes(2000) + data[3000:]])
def test_a_damaged_kernel_is_compiled_again(tmp_path, damage):
    run_small_kernel(tmp_path)
    for file in tmp_path.glob("boxwise/*"):
        file.write_bytes(damage(file.read_bytes()))
    mended = run_small_kernel(tmp_path)
    assert mended.stdout == "1\n" and "Compiling" in mended.stderr
    assert "Compiling" not in run_small_kernel(tmp_path).stderr


def test_kernels_compile_and_are_cached_when_imported_from_a_zip(tmp_path):
    package = Path(boxwise.__file__).parent
    with zipfile.ZipFile(tmp_path / "library.zip", "w") as file:
        for source in package.rglob("*.py"):
            file.write(source, source.relative_to(package.parent))
    first, second = (run_small_kernel(tmp_path, PYTHONPATH=str(tmp_path / "library.zip")) for _ in range(2))
    assert first.stdout == second.stdout == "1\n"
    assert "library.zip" in second.stderr and "Compiling" not in second.stderr


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert run_small_kernel(tmp_path / "file").stdout == "1\n"


def test_import_and_help_load_nothing_heavy():
    program = (
        "import sys, boxwise.cli\ntry: boxwise.cli.main(['--help'])\nexcept SystemExit: pass\n"
        "print({'numpy', 'numba', 'matplotlib', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("set()\n")


def test_a_kernel_that_another_process_compiles_meanwhile_is_not_compiled_here(tmp_path):
    (tmp_path / "user.py").write_text(
        "import numpy\ndef example(): return numpy.zeros((2, 4), 'f4'), numpy.float32([1, 9]), 0.0, 1.0"
    )
    program = (
        "import boxwise, user; from boxwise._jit.compiling import compiled_aside; from boxwise.data import arrays\n"
        "boxwise.show_progress()\nwith compiled_aside(arrays.first_bad_row, user.example):\n"
        "    print(arrays.first_bad_row(*user.example()))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "BOXWISE_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("1\n", "")
