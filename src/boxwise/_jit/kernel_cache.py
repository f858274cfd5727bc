"""Compiled kernels on disk.

Numba's own cache misses a change to a function that a kernel calls in another file, cannot read from a
folder that it cannot write to, and spends a third of a second setting up a compiler that loading does not need.
"""

import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import staged

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^from boxwise\.([\w.]+) import \(?\s*(\w+)", re.MULTILINE)


def cache_folders() -> list[Path]:
    """Return where kernels are looked for. They are saved in the first that can be written."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "boxwise")]
    return [_PACKAGE / "__pycache__" / "kernels", Path(user_cache_dir("boxwise", appauthor=False))]


@cache
def _source_digest(path: Path) -> bytes:
    """Digest a module and, if it has compiled code, each module of the package that it imports."""
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    for module, name in _IMPORT.findall(source) if b"from boxwise._jit.compiling import" in source else ():
        stem = _PACKAGE.joinpath(*module.decode().split("."))
        homes = stem.with_suffix(".py"), stem / f"{name.decode()}.py", stem / "__init__.py"
        digest.update(_source_digest(next(home for home in homes if home.is_file())))
    return digest.digest()


class KernelCache(NullCache):
    """One file for each kernel, source, signature and machine, so that processes never share an index."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _name(self, signature: Any, context: Any) -> str:
        function = self._function
        checked = os.environ.get("NUMBA_BOUNDSCHECK")
        setting = signature, context.codegen().magic_tuple(), numba.__version__, sys.version, checked
        digest = hashlib.sha256(_source_digest(Path(function.__code__.co_filename)) + repr(setting).encode())
        return f"{function.__module__}.{function.__name__}.{digest.hexdigest()[:24]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._name(signature, context)
        for folder in cache_folders():
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                parts = pickle.loads((folder / name).read_bytes())
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *parts)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:
            return
        for folder in cache_folders():
            with suppress(BoxwiseError):
                with staged(folder / self._name(signature, compiled.target_context)) as draft:
                    draft.write_bytes(dumps(compiled._reduce()))
                return
