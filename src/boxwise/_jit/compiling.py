"""How kernels are compiled: without the GIL, with NumPy's arithmetic, and cached on disk."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from boxwise._jit.kernel_cache import KernelCache
from boxwise._support.progress import remark

Function = TypeVar("Function", bound=Callable[..., Any])

_njit: Any = partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    compiled = _njit(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, where Numba checks the types. No wrapper halves the compile time."""
    return _njit(function, no_cpython_wrapper=True)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a `step` that makes no arrays into its callers, without reference counting."""
    return _njit(function, no_cpython_wrapper=True, forceinline=True, _nrt=False)


class _FirstCompilation(event.Listener):
    """Explains the pause when a kernel is missing from the cache."""

    explained = False

    def on_start(self, event: event.Event) -> None:
        if not self.explained:
            self.explained = True
            remark("Compiling kernels for this machine. This happens once; later runs start at once.")

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _FirstCompilation())
