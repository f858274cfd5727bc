"""Eight float32 numbers that kernels compute with at once.

An image's loops run over tens of boxes, too few for the compiler's own vectoriser. `Lanes` take
`+ - * /`, `min`, `max`, `abs` and comparisons, with each other or with plain numbers. Comparisons give a
mask, which takes `& | ~`. LLVM maps both to whatever vector registers the machine has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from boxwise._jit.compiling import inlined

WIDTH = 8
# Callers leave out an intrinsic's first parameter, which type checkers cannot follow.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic
Lanes = Any

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class _LanesType(types.Type):
    """Numba's type for eight numbers, or for a mask of eight."""


_lanes, _mask = _LanesType("Lanes"), _LanesType("LaneMask")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else ir.VectorType(ir.IntType(1), WIDTH))


def _widened(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Repeat a plain number in every lane. Lanes, masks and arrays stay as they are."""
    if not isinstance(kind, types.Number | types.Boolean):
        return value
    if not isinstance(kind, types.Boolean):
        value = context.cast(builder, value, kind, types.float32)
    one = builder.insert_element(ir.VectorType(value.type, WIDTH)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, _INTEGERS(None))


def _lowering(build: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *(_widened(context, builder, *pair) for pair in zip(values, signature.args, strict=True)))

    return lower


def _binary(operations: tuple[Any, ...], build: Callable[..., Any], result: Any = None) -> None:
    def typer(a: Any, b: Any) -> Any:
        return next((result or kind for kind in (a, b) if isinstance(kind, _LanesType)), None)

    for operation in operations:
        type_callable(operation)(lambda context: typer)
        lower_builtin(operation, _LanesType, _LanesType)(_lowering(build))
        for plain in (types.Number, types.Boolean):
            lower_builtin(operation, _LanesType, plain)(_lowering(build))
            lower_builtin(operation, plain, _LanesType)(_lowering(build))


def _unary(operation: Any, build: Callable[..., Any]) -> None:
    type_callable(operation)(lambda context: lambda a: a if isinstance(a, _LanesType) else None)
    lower_builtin(operation, _LanesType)(_lowering(build))


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v8f32"), values)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


_binary((operator.add, operator.iadd), ir.IRBuilder.fadd)
_binary((operator.sub, operator.isub), ir.IRBuilder.fsub)
_binary((operator.mul, operator.imul), ir.IRBuilder.fmul)
_binary((operator.truediv,), ir.IRBuilder.fdiv)
_binary((operator.and_,), ir.IRBuilder.and_)
_binary((operator.or_,), ir.IRBuilder.or_)
_binary((min,), lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_binary((max,), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _binary((getattr(operator, _name),), _comparison(_sign), _mask)
_unary(operator.neg, ir.IRBuilder.fneg)
_unary(operator.invert, ir.IRBuilder.not_)
_unary(abs, lambda builder, a: _llvm(builder, "fabs", a))


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    """Return lanes that all hold `number`."""
    return _lanes(number), _lowering(lambda builder, lanes: lanes)


@intrinsic
def where(typing: Any, mask: Any, yes: Any, no: Any) -> Any:
    return _lanes(_mask, yes, no), _lowering(ir.IRBuilder.select)


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, in one instruction where the machine has it."""
    return _lanes(a, b, c), _lowering(lambda builder, *values: _llvm(builder, "fmuladd", *values))


@intrinsic
def sqrt(typing: Any, a: Any) -> Any:
    return _lanes(_lanes), _lowering(lambda builder, a: _llvm(builder, "sqrt", a))


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """Return a mask as an integer, lane 0 in the lowest bit."""
    return types.int64(_mask), _lowering(lambda b, mask: b.zext(b.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(64)))


@intrinsic
def count_true(typing: Any, mask: Any) -> Any:
    return types.int64(_mask), _lowering(
        lambda builder, mask: builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(WIDTH))), ir.IntType(64))
    )


@intrinsic
def lowest_bit(typing: Any, number: Any) -> Any:
    """Return the position of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def lane(typing: Any, lanes: Any, at: Any) -> Any:
    return types.float32(_lanes, types.int64), lambda context, builder, _, values: builder.extract_element(*values)


def _folding(combine: Callable[..., Any]) -> Callable[..., Any]:
    def build(builder: Any, lanes: Any) -> Any:
        for distance in (4, 2, 1):
            swapped = builder.shuffle_vector(lanes, lanes, _INTEGERS([at ^ distance for at in range(WIDTH)]))
            lanes = combine(builder, lanes, swapped)
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return _lowering(build)


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    return types.float32(_lanes), _folding(ir.IRBuilder.fadd)


@intrinsic
def highest(typing: Any, lanes: Any) -> Any:
    return types.float32(_lanes), _folding(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _address(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> Any:
    """Point at `table[row, column]`, for the first three arguments of an intrinsic."""
    kind = signature.args[0]
    if (kind.dtype, kind.ndim, kind.layout) != (types.float32, 2, "C"):
        raise TypeError(f"Lanes live in C-ordered float32 tables, not in {kind}")
    table = context.make_array(kind)(context, builder, values[0])
    return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, table, values[1:3]), result.as_pointer())


@intrinsic
def load(typing: Any, table: Any, row: Any, column: Any) -> Any:
    """Return `table[row, column : column + 8]`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, _FLOATS), align=4, typ=_FLOATS)

    return _lanes(table, types.intp, types.intp), lower


@intrinsic
def store(typing: Any, table: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Set `table[row, column : column + 8]`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = _widened(context, builder, values[3], signature.args[3])
        builder.store(value, _address(context, builder, signature, values, _FLOATS), align=4)
        return context.get_dummy_value()

    return types.void(table, types.intp, types.intp, lanes), lower


@intrinsic
def gather(typing: Any, table: Any, row: Any, column: Any, steps: Any) -> Any:
    """Return the items that lie `steps` places after `table[row, column]`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = _address(context, builder, signature, values, ir.FloatType())
        steps, lanes = builder.fptosi(values[3], _INTEGERS), _FLOATS(ir.Undefined)
        for at in map(ir.IntType(32), range(WIDTH)):
            item = builder.load(builder.gep(start, [builder.extract_element(steps, at)]))
            lanes = builder.insert_element(lanes, item, at)
        return lanes

    return _lanes(table, types.intp, types.intp, _lanes), lower


def _integers(number: int) -> Any:
    return _INTEGERS([number] * WIDTH)


@intrinsic
def _nearest_exponent(typing: Any, a: Any) -> Any:
    """Return the power of two nearest to `a`, as an exponent."""

    def build(builder: Any, a: Any) -> Any:
        root_of_half = _integers(0x3F3504F3)
        shifted = builder.ashr(builder.sub(builder.bitcast(a, _INTEGERS), root_of_half), _integers(23))
        return builder.sitofp(shifted, _FLOATS)

    return _lanes(_lanes), _lowering(build)


@intrinsic
def _two_to(typing: Any, exponent: Any) -> Any:
    def build(builder: Any, exponent: Any) -> Any:
        biased = builder.add(builder.fptosi(exponent, _INTEGERS), _integers(127))
        return builder.bitcast(builder.shl(biased, _integers(23)), _FLOATS)

    return _lanes(_lanes), _lowering(build)


@intrinsic
def _rounded(typing: Any, a: Any) -> Any:
    return _lanes(_lanes), _lowering(lambda builder, a: _llvm(builder, "rint", a))


_LOG_TWO = 0.6931471805599453


@inlined
def log(a: Lanes) -> Lanes:
    """Return the logarithm of positive numbers, to float32 precision."""
    exponent = _nearest_exponent(a)
    mantissa = a * _two_to(-exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    return exponent * _LOG_TWO + ratio * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@inlined
def exp(a: Lanes) -> Lanes:
    """Return e to the power of `a`, which is first clipped to ±80."""
    a = min(max(a, -80.0), 80.0)
    exponent = _rounded(a * (1 / _LOG_TWO))
    x = a - exponent * _LOG_TWO
    return _two_to(exponent) * (1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720))))))


@inlined
def padded(count: int) -> int:
    """Round up to whole lanes."""
    return (count + WIDTH - 1) // WIDTH * WIDTH
