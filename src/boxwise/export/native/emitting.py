"""From the entries and a model's constants to an object file, through LLVM."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import typeof
from numba.core import cgutils, types
from numba.core.registry import cpu_target

from boxwise._jit.compiling import compiled_step
from boxwise._jit.workspace import NO_ROOM, error_in
from boxwise.adapters.decoding import BAD_CLASS, BAD_SCORE
from boxwise.export.native import entries, video
from boxwise.export.targets import Target
from boxwise.runtime.intake import BAD_NUMBER, BAD_SOURCE, BAD_WINDOW, INVERTED, NORMALISED

_INT32, _INT64, _FLOAT, _POINTER = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.IntType(8).as_pointer()
# The C type of each argument, by its name. The others are pointers.
_INTEGERS, _FLOATS, _SIZES = ("count", "capacity", "number"), ("width", "height"), ("size", "video_size")
_INTERNAL_ERROR = -100

# An x86-64 library holds the entries twice: for any such processor, and three times as fast for those with these.
_FAST = '"target-features"="+avx2,+fma,+bmi,+popcnt"'
_SIMD = "+simd128,+bulk-memory,+sign-ext,+nontrapping-fptoint"

ERRORS = {
    NO_ROOM: ("NO_ROOM", "the workspace is too small for this image"),
    BAD_NUMBER: ("BAD_NUMBER", "a coordinate, a score or the size is not finite, or is out of its range"),
    BAD_SOURCE: ("BAD_SOURCE", "a source is missing, or is none of the model's"),
    BAD_WINDOW: ("BAD_WINDOW", "a window is missing or inverted, or many boxes lie outside theirs"),
    INVERTED: ("INVERTED", "over a quarter of the boxes end before they start: give corners, not widths"),
    NORMALISED: ("NORMALISED", "the boxes are shares of the image, while its size is in pixels"),
    BAD_SCORE: ("BAD_SCORE", "the tensor has a score that is above 1 or not a number"),
    BAD_CLASS: ("BAD_CLASS", "the tensor has a class id that the detector lacks"),
    entries.BAD_ARGUMENT: ("BAD_ARGUMENT", "a pointer is null, a count is negative or huge, or the frame is empty"),
    entries.BAD_TENSOR: ("BAD_TENSOR", "a tensor has another shape than the detector gives, or a bad type or scale"),
    video.BAD_VIDEO: ("BAD_VIDEO", "the video's memory is null or too small, was not started, or was overwritten"),
    video.NOT_DUE: ("NOT_DUE", "no frame is due: the lookahead is still filling, or all frames are flushed"),
    _INTERNAL_ERROR: ("INTERNAL_ERROR", "a fault in boxwise"),
}


class Emitter:
    """Writes the C functions, which only convert their arguments and call the compiled entries.

    Attributes:
        exported: their names.
    """

    def __init__(self, prefix: str, target: Target) -> None:
        self._prefix, self._target, self._size = prefix, target, ir.IntType(8 * target.pointer_bytes)
        cpu_target.target_context.refresh()
        # Otherwise a large constant would be an address in this process.
        self._context = cpu_target.target_context.subtarget(allow_dynamic_globals=False, enable_nrt=False)
        self._module, self._entries, self.exported = ir.Module(), list[Any](), list[str]()
        self._copies = ("", ".fast") if target.triple.startswith("x86_64") else ("",)

    def _function(self, name: str, result: Any, *parameters: Any) -> tuple[Any, Any]:
        function = ir.Function(self._module, ir.FunctionType(result, parameters), f"{self._prefix}_{name}")
        self.exported.append(function.name)
        return function, ir.IRBuilder(function.append_basic_block())

    def entry(self, name: str, entry: Callable[..., int], *constants: Any) -> Any:
        """Export an entry, with its first arguments built in."""
        names = list(inspect.signature(entry).parameters)[len(constants) :]
        c_types = [
            _INT32 if n in _INTEGERS else _FLOAT if n in _FLOATS else self._size if n in _SIZES else _POINTER
            for n in names
        ]
        function, builder = self._function(name, _INT32, *c_types)
        kinds = list(map(typeof, constants))
        values = [self._context.get_constant_generic(builder, *both) for both in zip(kinds, constants, strict=True)]
        for own, argument in zip(names, function.args, strict=True):
            argument.name = own
            widen = builder.sext if own in _INTEGERS else builder.zext if own in _SIZES else builder.ptrtoint
            values.append(argument if own in _FLOATS else widen(argument, _INT64))
            kinds.append(types.float32 if own in _FLOATS else types.int64)
        compiled = _compiled(entry, *kinds)
        self._entries.append(compiled)

        def call(copy: str) -> None:
            convention, signature = self._context.call_conv, (types.int64, kinds)
            callee = ir.Function(
                self._module, convention.get_function_type(*signature), compiled.fndesc.mangled_name + copy
            )
            status, count = convention.call_function(builder, callee, *signature, values)
            error, gave_up = error_in(builder, status)
            error = builder.select(gave_up, error, _INT32(_INTERNAL_ERROR))
            builder.ret(builder.select(status.is_error, error, builder.trunc(count, _INT32)))

        for copy in self._copies[1:]:
            is_fast = cgutils.get_or_insert_function(self._module, ir.FunctionType(ir.IntType(1), ()), "is_fast")
            with builder.if_then(builder.call(is_fast, ())):
                call(copy)
        call("")
        return function

    def without_sources(self, name: str, full: Any) -> None:
        """Export the entry `full` without its sources and windows, which are then null."""
        at = [argument.name for argument in full.args].index("sources")
        function, builder = self._function(name, _INT32, *(x.type for x in (*full.args[:at], *full.args[at + 2 :])))
        builder.ret(builder.call(full, [*function.args[:at], _POINTER(None), _POINTER(None), *function.args[at:]]))

    def linear(self, name: str, fixed: int, each: int) -> None:
        """Export `fixed + each × count`, as far as a size reaches."""
        function, builder = self._function(name, self._size, _INT32)
        count = builder.select(builder.icmp_signed(">", function.args[0], _INT32(0)), function.args[0], _INT32(0))
        size, most = (
            builder.add(_INT64(fixed), builder.mul(_INT64(each), builder.sext(count, _INT64))),
            _INT64(2**self._size.width - 1),
        )
        builder.ret(builder.trunc(builder.select(builder.icmp_unsigned("<", size, most), size, most), self._size))

    def texts(self, name: str, texts: Mapping[int, str], otherwise: str) -> None:
        """Export a function from a number to its text."""
        function, builder = self._function(name, _POINTER, _INT32)

        def returning(text: str) -> Any:
            own = ir.IRBuilder(function.append_basic_block())
            content = cgutils.make_bytearray(text.encode(errors="replace") + b"\0")
            own.ret(own.bitcast(cgutils.global_constant(self._module, "text", content), _POINTER))
            return own.block

        switch = builder.switch(function.args[0], returning(otherwise))
        for number, text in texts.items():
            switch.add_case(_INT32(number), returning(text))

    def object_code(self) -> bytes:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        triple = self._target.triple
        features, reloc = (_SIMD, "static") if triple.startswith("wasm") else ("", "pic")
        machine = llvm.Target.from_triple(triple).create_target_machine("generic", features, 3, reloc, "small")

        def parsed(source: Any) -> Any:
            text = re.sub(r"^target .*$", "", str(source), flags=re.MULTILINE)
            return llvm.parse_assembly(
                f'target triple = "{triple}"\ntarget datalayout = "{machine.target_data}"\n{text}'
            )

        for constant in self._module.global_values:
            # Entries that have the same weights built in may then share them.
            constant.unnamed_addr = True
        module, (steps, *called) = parsed(self._module), map(parsed, _sources(self._entries))
        names = [entry.fndesc.mangled_name for entry in self._entries]
        for each in called:
            steps.link_in(each)
        for copy in self._copies:
            # The code for old processors is seldom run, and is kept small.
            attributes = _FAST if copy else "optsize" * (len(self._copies) > 1)
            own = parsed(re.sub(r"^(define .*) \{$", rf"\1 {attributes} {{", str(steps), flags=re.MULTILINE))
            for value in (*own.functions, *own.global_variables):
                if value.name in names:
                    value.name += copy
                elif not value.is_declaration:
                    value.linkage = "internal"
            module.link_in(own)
            if copy:
                module.link_in(parsed((files(__package__) / "is_fast.ll").read_text("utf-8")))
        for value in (*module.functions, *module.global_variables):
            if value.name in self.exported:
                value.storage_class = "dllexport" if self._target.shared == ".dll" else "default"
            elif not value.is_declaration:
                value.linkage = "internal"
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)


@cache
def _compiled(entry: Callable[..., int], *kinds: Any) -> Any:
    return compiled_step(entry, {"_nrt": False}, *kinds)


def _sources(steps: Sequence[Any]) -> list[Any]:
    """Return the code of some steps and of all that they call, callers first, or the linker would drop the rest."""
    ordered: dict[int, Any] = {}

    def visit(library: Any) -> None:
        if id(library) not in ordered:
            for called in library._linking_libraries:
                visit(called)
            # Numba's own small functions, such as `min`, have been through LLVM already.
            ordered[id(library)] = getattr(library, "source", None) or library._get_module_for_linking()

    for step in steps:
        visit(step.library)
    return list(reversed(ordered.values()))
