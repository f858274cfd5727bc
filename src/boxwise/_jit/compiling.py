"""How kernels are compiled: without the GIL, with NumPy's arithmetic, and cached on disk."""

import gc
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, cast

from numba.core import compiler, event, types
from numba.core.registry import CPUDispatcher, cpu_target

from boxwise._jit.calls import Emit, teach
from boxwise._jit.kernel_cache import KernelCache
from boxwise._jit.libraries import KernelLibrary, StepLibrary
from boxwise._support.progress import remark
from boxwise._support.threads import thread_count

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# These serve features of Numba that no kernel uses.
_UNUSED_PASSES = {"WithLifting", "InlineInlinables", "InlineOverloads", "FindLiterallyCalls", "LiteralUnroll"}
_UNUSED_PASSES |= {"LiteralPropagationSubPipelinePass", "NopythonRewrites", "RewriteDynamicRaises"}


class _StepCompiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in _UNUSED_PASSES]
        return [pipeline]


class _KernelCompiler(_StepCompiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = KernelLibrary(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Kernel(CPUDispatcher):
    # What other kernels take it for.
    _numba_type_: Any = None
    compiled_by: subprocess.Popen | None = None

    def compile(self, signature: Any) -> Any:
        if self.compiled_by is not None:
            self.compiled_by.wait()
        # The compiler makes millions of objects that live until it ends. Looking through them is wasted.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if collecting:
                gc.enable()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. To other kernels it is a `step`."""
    compiled: Any = _Kernel(function, targetoptions=_OPTIONS | {"nogil": True}, pipeline_class=_KernelCompiler)
    compiled._cache, compiled._numba_type_ = KernelCache(function), teach(function, partial(_compiled, function, {}))
    return cast(Function, compiled)


@contextmanager
def compiled_aside(slow: Any, use: Callable[[], Any]) -> Iterator[None]:
    """If the kernel `slow` is not cached, let another process compile it meanwhile, by calling `use`.

    Numba compiles on one core. This is for commands only: inside another program, `sys.executable` may not be Python.
    """
    if slow.overloads or thread_count() < 2 or not slow._cache.is_empty():
        yield
        return
    program = f"import sys; sys.path[:] = sys.argv[1:]; import {use.__module__} as home; home.{use.__name__}()"
    silent = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, "-c", program, *sys.path], stdout=silent, stderr=silent) as process:
        slow.compiled_by = process
        try:
            yield
        finally:
            process.terminate()


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    teach(function, partial(_compiled, function, {}))
    return function


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a `step` that makes no arrays into its callers, without reference counting."""
    teach(function, partial(_compiled, function, {"forceinline": True, "_nrt": False}))
    return function


def if_given(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a `step` that is left out of kernels in which its first argument is None. It then returns None."""
    nothing = types.none, lambda context, builder, values: context.get_dummy_value()
    teach(function, lambda *kinds: nothing if kinds[0] == types.none else _compiled(function, {}, *kinds))
    return function


def _compiled(function: Callable[..., Any], options: dict[str, Any], *kinds: Any) -> tuple[Any, Emit]:
    flags = cpu_target.options.parse_as_flags(compiler.Flags(), _OPTIONS | options)
    flags.no_compile = flags.no_cpython_wrapper = True
    contexts = cpu_target.typing_context, cpu_target.target_context
    library = StepLibrary(contexts[1].codegen(), function.__name__)
    compiled = compiler.compile_extra(*contexts, function, kinds, None, flags, {}, library, _StepCompiler)

    def call(context: Any, builder: Any, values: Any) -> Any:
        context.add_linking_libs([library])
        return context.call_internal(builder, compiled.fndesc, compiled.signature, values)

    return compiled.signature.return_type, call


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
