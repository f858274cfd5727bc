"""Formulas: NumPy arithmetic that also runs in kernels.

A kernel calls a formula on `Value`s, whose operations write LLVM instructions in place of computing. Numba
never analyses the formula, so it may use any Python, and costs almost nothing to compile.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import models, register_model

from boxwise._jit.compiling import Emit, teach

WIDTH = 8
# What a formula computes with: a number, an array, a `Value`, or a value of an exported graph.
Number = Any

BIT, INT32, INT64, FLOAT, DOUBLE = ir.IntType(1), ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
FLOATS, INTEGERS, MASK = (ir.VectorType(item, WIDTH) for item in (FLOAT, INT32, BIT))
_LOG_TWO = 0.6931471805599453


class LanesType(types.Type):
    """Numba's type for eight float32 numbers, or for a mask of eight."""


_KINDS = {FLOATS: LanesType("Lanes"), MASK: LanesType("LaneMask")}
_KINDS |= {BIT: types.boolean, INT64: types.int64, FLOAT: types.float32, DOUBLE: types.float64}


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS if kind == _KINDS[FLOATS] else MASK)


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """A number or eight, in a kernel that is being compiled. A Python number takes the other operand's type."""

    def __init__(self, builder: Any, code: Any) -> None:
        self.builder, self.code = builder, code

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on its values. Use np.where.")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **_: Any) -> "Value":
        if ufunc in _ON_LANES:
            return _ON_LANES[ufunc](Value(self.builder, self.cast(self, FLOATS)))
        kind = _common_type(operands)
        build = _ON_INTEGERS[ufunc] if kind == INT64 else _OPERATIONS[ufunc]
        return self.then(build, *(self.cast(operand, kind) for operand in operands))

    def __array_function__(self, function: Any, kinds: Any, operands: Sequence[Any], named: Any) -> "Value":
        if function is not np.where:
            return NotImplemented
        kind = _common_type([self.then(lambda _: FLOAT(0)), *operands])
        choice = self.cast(operands[0], MASK if kind == FLOATS else BIT)
        return self.then(ir.IRBuilder.select, choice, *(self.cast(operand, kind) for operand in operands[1:]))

    def then(self, build: Callable[..., Any], *codes: Any) -> "Value":
        return Value(self.builder, build(self.builder, *codes))

    def cast(self, operand: Any, kind: Any) -> Any:
        """Return the code of a value or a Python number as the LLVM type `kind`, which may repeat it in every lane."""
        if not isinstance(operand, Value):
            number = int(operand) if isinstance(getattr(kind, "element", kind), ir.IntType) else float(operand)
            return kind([number] * WIDTH if isinstance(kind, ir.VectorType) else number)
        builder, code = self.builder, operand.code
        if code.type == kind:
            return code
        if code.type in (BIT, MASK) and kind in (FLOAT, DOUBLE) or code.type == MASK:  # noqa: RUF021
            return builder.uitofp(code, kind)
        if isinstance(kind, ir.VectorType):
            one = builder.insert_element(kind(ir.Undefined), self.cast(operand, kind.element), INT32(0))
            return builder.shuffle_vector(one, one, INTEGERS(None))
        widen = builder.zext if kind == INT64 else builder.sitofp if code.type == INT64 else builder.fpext
        return (builder.fptrunc if code.type == DOUBLE else widen)(code, kind)


class LaneTable:
    """A C-ordered float32 table, or one row, in a formula. `table[row, column]` is the eight items from there on."""

    def __init__(self, context: Any, builder: Any, kind: Any, code: Any) -> None:
        if (kind.dtype, kind.layout) != (types.float32, "C") or kind.ndim > 2:
            raise TypeError(f"Lanes live in C-ordered float32 tables, not in {kind}")
        self._data = Value(builder, context.make_array(kind)(context, builder, code).data)
        self.columns = Value(builder, builder.extract_value(code, (5, kind.ndim - 1)))

    def address(self, row: Number, column: Number, kind: Any = FLOATS) -> Any:
        builder = self._data.builder
        item = builder.gep(self._data.code, [(self.columns * row + column).code])
        return builder.bitcast(item, kind.as_pointer())

    def item(self, row: Number, column: Number) -> Value:
        return self._data.then(lambda builder: builder.load(self.address(row, column, FLOAT), typ=FLOAT))

    def __getitem__(self, place: tuple[Number, Number]) -> Value:
        return self._data.then(lambda builder: builder.load(self.address(*place), align=4, typ=FLOATS))

    def __setitem__(self, place: tuple[Number, Number], lanes: Number) -> None:
        self._data.builder.store(self._data.cast(lanes, FLOATS), self.address(*place), align=4)


class Integers:
    """A contiguous int64 array in a formula."""

    def __init__(self, context: Any, builder: Any, kind: Any, code: Any) -> None:
        self._builder, self._data = builder, context.make_array(kind)(context, builder, code).data

    def __getitem__(self, at: Value) -> Value:
        return at.then(lambda builder: builder.load(builder.gep(self._data, [at.code]), typ=INT64))

    def __setitem__(self, at: Value, value: Value) -> None:
        self._builder.store(value.code, self._builder.gep(self._data, [at.code]))


def _common_type(operands: Sequence[Any]) -> Any:
    kinds = {operand.code.type for operand in operands if isinstance(operand, Value)}
    if kinds <= {BIT, MASK, INT64} and any(isinstance(operand, float) for operand in operands):
        kinds.add(FLOAT)
    widest = next(kind for kind in (FLOATS, DOUBLE, FLOAT, INT64, MASK, BIT) if kind in kinds)
    return FLOATS if MASK in kinds and widest != MASK else widest


def llvm_function(name: str, builder: Any, *codes: Any) -> Any:
    kind = codes[0].type
    suffix = {FLOATS: "v8f32", FLOAT: "f32", DOUBLE: "f64"}[kind]
    signature = ir.FunctionType(kind, [kind] * len(codes))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), codes)


def _two_to(exponent: Value) -> Value:
    def build(builder: Any) -> Any:
        biased = builder.add(builder.fptosi(exponent.code, INTEGERS), exponent.cast(127, INTEGERS))
        return builder.bitcast(builder.shl(biased, exponent.cast(23, INTEGERS)), FLOATS)

    return exponent.then(build)


def _log(a: Value) -> Value:
    """Return the logarithm of positive numbers, to float32 precision."""
    builder, root_of_half = a.builder, a.cast(0x3F3504F3, INTEGERS)
    shifted = builder.ashr(builder.sub(builder.bitcast(a.code, INTEGERS), root_of_half), a.cast(23, INTEGERS))
    exponent = a.then(ir.IRBuilder.sitofp, shifted, FLOATS)
    mantissa = a * _two_to(-exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    return exponent * _LOG_TWO + ratio * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


def _exp(a: Number) -> Value:
    """Return e to the power of `a`, which is first clipped to ±80."""
    a = np.minimum(np.maximum(a, -80.0), 80.0)
    # This rounds to a whole number, for which older processors have no instruction.
    exponent = (a * (1 / _LOG_TWO) + 3.0 * 2**22) - 3.0 * 2**22
    x = a - exponent * _LOG_TWO
    return _two_to(exponent) * (1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720))))))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


_B = ir.IRBuilder
_ON_LANES: dict[Any, Callable[[Value], Value]] = {np.log: _log, np.exp: _exp}
_ON_INTEGERS: dict[Any, Any] = {np.add: _B.add, np.subtract: _B.sub, np.multiply: _B.mul}
_OPERATIONS: dict[Any, Any] = {
    np.add: _B.fadd,
    np.subtract: _B.fsub,
    np.multiply: _B.fmul,
    np.divide: _B.fdiv,
    np.negative: _B.fneg,
    np.bitwise_and: _B.and_,
    np.bitwise_or: _B.or_,
    np.invert: _B.not_,
    np.less: _comparison("<"),
    np.less_equal: _comparison("<="),
    np.equal: _comparison("=="),
    np.greater: _comparison(">"),
    np.greater_equal: _comparison(">="),
    np.not_equal: _comparison("!="),
    np.minimum: lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b),
    np.maximum: lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b),
    np.absolute: partial(llvm_function, "fabs"),
    np.sqrt: partial(llvm_function, "sqrt"),
}


def _unpacked(context: Any, builder: Any, kind: Any, code: Any) -> Any:
    if hasattr(kind, "types"):
        items = [_unpacked(context, builder, item, builder.extract_value(code, at)) for at, item in enumerate(kind)]
        return kind.instance_class(*items) if hasattr(kind, "instance_class") else tuple(items)
    if isinstance(kind, types.Array):
        return (Integers if kind == types.int64[::1] else LaneTable)(context, builder, kind, code)
    if isinstance(kind, types.Integer):
        code = context.cast(builder, code, kind, types.int64)
    return None if kind == types.none else Value(builder, code)


def _packed(context: Any, builder: Any, result: Any) -> tuple[Any, Any]:
    if isinstance(result, tuple):
        kinds, codes = zip(*(_packed(context, builder, item) for item in result), strict=True)
        kind = types.BaseTuple.from_types(kinds, type(result))
        return kind, context.make_tuple(builder, kind, codes)
    if isinstance(result, int):
        return types.int64, INT64(result)
    return (types.none, context.get_dummy_value()) if result is None else (_KINDS[result.code.type], result.code)


def traced(function: Callable[..., Any], *kinds: Any) -> tuple[Any, Emit]:
    """Return the type of a formula's result for arguments of these types, and what writes its instructions."""

    def run(context: Any, builder: Any, codes: Any) -> tuple[Any, Any]:
        values = [_unpacked(context, builder, *argument) for argument in zip(kinds, codes, strict=True)]
        return _packed(context, builder, function(*values))

    context = cpu_target.target_context
    trial = ir.Function(ir.Module(), ir.FunctionType(BIT, list(map(context.get_value_type, kinds))), "trial")
    return run(context, ir.IRBuilder(trial.append_basic_block()), trial.args)[0], lambda *call: run(*call)[1]


def formula(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call a function of NumPy arithmetic, on numbers, lanes, tables and tuples of those."""
    teach(function, partial(traced, function))
    return function
