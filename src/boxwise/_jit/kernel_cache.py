"""Compiled kernels on disk.

Numba's own cache misses a change to a function that a kernel calls in another file, cannot read from a
folder that it cannot write to, runs damaged code, and spends a third of a second setting up a compiler that
loading does not need.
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

from boxwise._support.files import staged

_PACKAGE = Path(__file__).parents[1]
_DIGEST_BYTES = 32
_IMPORT = re.compile(r"^from (boxwise[\w.]+) import \(?\s*(\w+)", re.MULTILINE)


def cache_folders() -> list[Path]:
    """Return where kernels are looked for. They are saved in the first that can be written."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "boxwise")]
    return [_PACKAGE / "__pycache__" / "kernels", Path(user_cache_dir("boxwise", appauthor=False))]


@cache
def _source_digest(name: str) -> bytes:
    """Digest a module and, if it has compiled code or formulas, each module of the package that it imports."""
    module: Any = sys.modules[name]
    source = module.__loader__.get_data(module.__file__)
    digest = hashlib.sha256(source)
    for imported in _IMPORT.findall(source.decode()) if b"from boxwise._jit" in source else ():
        digest.update(_source_digest(".".join(imported) if ".".join(imported) in sys.modules else imported[0]))
    return digest.digest()


class KernelCache(NullCache):
    """One file for each kernel, source, signature and machine, so that processes never share an index.

    A file starts with the digest of the rest. Whatever goes wrong here, the kernel is simply compiled.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _stem(self) -> str:
        function = self._function
        return f"{function.__module__}.{function.__name__}.{_source_digest(function.__module__).hex()[:16]}"

    def _name(self, signature: Any, context: Any) -> str:
        checked = os.environ.get("NUMBA_BOUNDSCHECK")
        setting = signature, context.codegen().magic_tuple(), numba.__version__, sys.version, checked
        return f"{self._stem()}.{hashlib.sha256(repr(setting).encode()).hexdigest()[:16]}"

    def is_empty(self) -> bool:
        """Say whether this source of the kernel was never compiled."""
        with suppress(Exception):
            return not any(any(folder.glob(f"{self._stem()}.*")) for folder in cache_folders())
        return False

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in cache_folders():
            with suppress(Exception):
                saved = (folder / self._name(signature, context)).read_bytes()
                if hashlib.sha256(saved[_DIGEST_BYTES:]).digest() == saved[:_DIGEST_BYTES]:
                    rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(saved[_DIGEST_BYTES:]))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        for folder in () if compiled.library.has_dynamic_globals else cache_folders():
            with suppress(Exception):
                content = dumps(compiled._reduce())
                with staged(folder / self._name(signature, compiled.target_context)) as draft:
                    draft.write_bytes(hashlib.sha256(content).digest() + content)
                return
