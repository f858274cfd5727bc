"""How kernels are compiled: without the GIL, with NumPy's arithmetic, and cached on disk."""

import gc
import inspect
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar, cast

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import compiler, event, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import register_pass
from numba.core.imputils import lower_builtin
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typed_passes import NopythonTypeInference
from numba.core.typing.templates import AbstractTemplate, infer_global

from boxwise._jit.kernel_cache import KernelCache
from boxwise._support.progress import remark
from boxwise._support.threads import thread_count

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# These serve features of Numba that no kernel uses.
_UNUSED_PASSES = {"WithLifting", "InlineInlinables", "InlineOverloads", "FindLiterallyCalls", "LiteralUnroll"}
_UNUSED_PASSES |= {"LiteralPropagationSubPipelinePass", "NopythonRewrites", "RewriteDynamicRaises"}
_BARE = {"_nrt": False}
# A step that is given one makes its arrays there, and needs none of Numba's runtime.
WORKSPACE = types.CPointer(types.int64)

# Writes a call, given Numba's context, the builder and the arguments' values.
Emit = Callable[[Any, Any, Any], Any]


def teach(function: Callable[..., Any], resolve: Callable[..., tuple[Any, Emit]]) -> Any:
    """Make `function` callable in kernels, and return its type. `resolve` is asked once for each set of types."""
    resolve, parameters = cache(resolve), inspect.signature(function)

    class Template(AbstractTemplate):
        key = function

        def generic(self, given: tuple, named: dict) -> Any:
            kinds = [types.unliteral(kind) for kind in parameters.bind(*given, **named).args]
            return resolve(*kinds)[0](*kinds).replace(pysig=parameters)

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(
        lambda context, builder, signature, values: resolve(*signature.args)[1](context, builder, values)
    )
    return types.Function(Template)


def taught(resolve: Callable[..., tuple[Any, Emit]]) -> Callable[..., Any]:
    """Make a function for kernels from one that takes its arguments' types, and returns its result's and its code."""
    teach(resolve, resolve)
    return resolve


class _KernelLibrary(JITCodeLibrary):
    """A kernel's code. It is only tidied until its steps are linked in. Numba would optimise at each level of calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())


class _StepLibrary(_KernelLibrary):
    """A step's code, which is left for its kernels to optimise. `source` has nothing of this machine in it yet."""

    def add_ir_module(self, module: Any) -> None:
        # An image's loops are too short to gain from LLVM's vectoriser or its partial unrolling, which treble the code.
        hints = ["llvm.loop.unroll.runtime.disable"], ["llvm.loop.isvectorized", ir.IntType(32)(1)]
        operands = [module.add_metadata(hint) for hint in hints]
        loops = ir.MDValue(module, [], name=str(len(module.metadata)))
        loops.operands = (loops, *operands)
        for function in module.functions:
            for block in function.blocks:
                block.terminator.set_metadata("llvm.loop", loops)
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                # Otherwise half the lanes that spill to the stack would straddle a cache line. llvmlite
                # writes the alignment only beside another attribute.
                function.attributes.alignstack = 32
                function.attributes.add("nounwind")
        self.source = module
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Inference(NopythonTypeInference):
    """Numba's, but a function without reference counting may return an array, since the workspace owns it."""

    _name = "boxwise_inference"

    def run_pass(self, state: Any) -> Any:
        own, state.targetctx = state.targetctx, state.targetctx.subtarget(enable_nrt=True)
        try:
            return super().run_pass(state)
        finally:
            state.targetctx = own


class _StepCompiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        used = (each for each in pipeline.passes if each[0].__name__ not in _UNUSED_PASSES)
        pipeline.passes = [(_Inference if each is NopythonTypeInference else each, words) for each, words in used]
        return [pipeline]


class _KernelCompiler(_StepCompiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Kernel(CPUDispatcher):
    # What other kernels take it for.
    _numba_type_: Any = None
    # The argument types that another process is compiling it for, and that process.
    aside: tuple[tuple, subprocess.Popen] | None = None

    def compile(self, signature: Any) -> Any:
        if self.aside and self.aside[0] == signature:
            self.aside[1].wait()
        # The compiler makes millions of objects that live until it ends. Looking through them is wasted.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if collecting:
                gc.enable()


def kernel(function: Function, **options: Any) -> Function:
    """Compile a function that Python calls. To other kernels it is a `step`."""
    flags = _OPTIONS | options | {"nogil": True}
    compiled: Any = _Kernel(function, targetoptions=flags, pipeline_class=_KernelCompiler)
    compiled._cache = KernelCache(function)
    compiled._numba_type_ = teach(function, partial(call_of, function, options))
    return cast(Function, compiled)


def bare_kernel(function: Function) -> Function:
    """Compile a `kernel` that makes no arrays on the heap and returns none. Its arguments are quicker to pass."""
    return kernel(function, **_BARE)


def entry_of(function: Any, *example: Any) -> Callable[..., Any]:
    """Return a kernel's code for arguments of these types. It skips Numba's look at the types, and checks none."""
    return function.compile(tuple(map(function.typeof_pyval, example)))


@contextmanager
def compiled_aside(slow: Any, example: Callable[[], tuple]) -> Iterator[None]:
    """If the kernel `slow` is not cached, let another process compile it for `example`'s arguments meanwhile.

    Numba compiles on one core. This is for commands only: inside another program, `sys.executable` may not be Python.
    """
    if slow.overloads or thread_count() < 2 or not slow._cache.is_empty():
        yield
        return
    imports = "; ".join(f"from {each.__module__} import {each.__name__}" for each in (entry_of, slow, example))
    program = f"import sys; sys.path[:] = sys.argv[1:]; {imports}; entry_of({slow.__name__}, *{example.__name__}())"
    silent = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, "-c", program, *sys.path], stdout=silent, stderr=silent) as process:
        slow.aside = tuple(map(slow.typeof_pyval, example())), process
        try:
            yield
        finally:
            process.terminate()


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    teach(function, partial(call_of, function, {}))
    return function


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a `step` that makes no arrays into its callers, without reference counting."""
    teach(function, partial(call_of, function, _BARE | {"forceinline": True}))
    return function


def if_given(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a `step` that is left out of kernels in which its first argument is None. It then returns None."""
    nothing = types.none, lambda context, builder, values: context.get_dummy_value()
    teach(function, lambda *kinds: nothing if kinds[0] == types.none else call_of(function, {}, *kinds))
    return function


def stage(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `if_given`, for a step in a workspace that changes its last argument. Left out, it returns that as it is."""

    def resolve(*kinds: Any) -> tuple[Any, Emit]:
        if kinds[0] == types.none:
            return kinds[-1], lambda context, builder, values: values[-1]
        return call_of(function, {}, *kinds)

    teach(function, resolve)
    return function


def compiled_step(function: Callable[..., Any], options: dict[str, Any], *kinds: Any) -> Any:
    options = _OPTIONS | options | (_BARE if WORKSPACE in kinds else {})
    flags = cpu_target.options.parse_as_flags(compiler.Flags(), {"_nrt": True} | options)
    flags.no_compile = flags.no_cpython_wrapper = True
    contexts = cpu_target.typing_context, cpu_target.target_context
    library = _StepLibrary(contexts[1].codegen(), function.__name__)
    return compiler.compile_extra(*contexts, function, kinds, None, flags, {}, library, _StepCompiler)


def call_of(function: Callable[..., Any], options: dict[str, Any], *kinds: Any) -> tuple[Any, Emit]:
    """Compile a step. Return the type of its result, and what writes a call to it."""
    compiled = compiled_step(function, options, *kinds)

    def call(context: Any, builder: Any, values: Any) -> Any:
        context.add_linking_libs([compiled.library])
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
