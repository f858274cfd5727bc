"""Eight float32 numbers that kernels compute with at once.

An image's loops run over tens of boxes, too few for the compiler's own vectoriser. `Lanes` take
`+ - * /`, `min`, `max`, `abs` and comparisons, with each other or with plain numbers. Comparisons give a
mask, which takes `& | ~`. LLVM maps both to whatever vector registers the machine has.
"""

import operator
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, type_callable

from boxwise._jit.compiling import inlined
from boxwise._jit.values import (
    BIT,
    FLOAT,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    LanesType,
    LaneTable,
    Value,
    formula,
    llvm_function,
    traced,
)
from boxwise._jit.values import WIDTH as WIDTH

Lanes = Any


def _overload(operation: Any, meaning: Any, arity: int) -> None:
    resolve = cache(partial(traced, meaning))

    def result(*kinds: Any) -> Any:
        plain = all(isinstance(kind, LanesType | types.Number | types.Boolean) for kind in kinds)
        return resolve(*kinds)[0] if plain and any(isinstance(kind, LanesType) for kind in kinds) else None

    type_callable(operation)(lambda _: (lambda a: result(a)) if arity == 1 else (lambda a, b: result(a, b)))
    for kinds in product((LanesType, types.Number, types.Boolean), repeat=arity):
        if LanesType in kinds:
            lower_builtin(operation, *kinds)(
                lambda context, builder, signature, codes: resolve(*signature.args)[1](context, builder, codes)
            )


for _name in "add iadd sub isub mul imul truediv and_ or_ lt le gt ge eq ne".split():  # noqa: SIM905
    _overload(getattr(operator, _name), getattr(operator, _name), 2)
for _operation in (operator.neg, operator.invert, abs):
    _overload(_operation, _operation, 1)
_overload(min, np.minimum, 2)
_overload(max, np.maximum, 2)

where = formula(lambda mask, yes, no: np.where(mask, yes, no))
sqrt, log, exp = (formula(lambda a: np.sqrt(a)), formula(lambda a: np.log(a)), formula(lambda a: np.exp(a)))


@formula
def splat(number: Value) -> Value:
    """Return lanes that all hold `number`."""
    return Value(number.builder, number.cast(number, FLOATS))


@formula
def multiply_add(a: Lanes, b: Lanes, c: Value) -> Value:
    """Return `a * b + c`, in one instruction where the machine has it."""
    return c.then(partial(llvm_function, "fmuladd"), *(c.cast(operand, FLOATS) for operand in (a, b, c)))


@formula
def bits(mask: Value) -> Value:
    """Return a mask as an integer, lane 0 in the lowest bit."""
    return mask.then(ir.IRBuilder.zext, mask.builder.bitcast(mask.code, ir.IntType(WIDTH)), INT64)


def any_lane(mask: Value) -> Value:
    return mask.then(ir.IRBuilder.icmp_unsigned, "!=", bits(mask).code, INT64(0))


def fold(count: Value, start: list[Value], update: Callable[[Value, list[Value]], list[Value]]) -> list[Value]:
    """In a formula, loop `values = update(at, values)` for `at` from 0 to before `count`, and return the values."""
    builder = count.builder
    cells = [cgutils.alloca_once_value(builder, value.code) for value in start]
    with cgutils.for_range(builder, count.code) as loop:
        values = update(Value(builder, loop.index), [Value(builder, builder.load(cell)) for cell in cells])
        for cell, value in zip(cells, values, strict=True):
            builder.store(value.code, cell)
    return [Value(builder, builder.load(cell)) for cell in cells]


@formula
def count_true(mask: Value) -> Value:
    return mask.then(ir.IRBuilder.ctpop, bits(mask).code)


@formula
def lowest_bit(number: Value) -> Value:
    """Return the position of the lowest set bit."""
    return number.then(ir.IRBuilder.cttz, number.code, BIT(0))


@formula
def lane(lanes: Value, at: Value) -> Value:
    return lanes.then(ir.IRBuilder.extract_element, lanes.code, at.code)


def _folded(lanes: Value, combine: Callable[..., Any]) -> Value:
    for distance in (4, 2, 1):
        partners = INTEGERS([at ^ distance for at in range(WIDTH)])
        lanes = combine(lanes, lanes.then(ir.IRBuilder.shuffle_vector, lanes.code, lanes.code, partners))
    return lanes.then(ir.IRBuilder.extract_element, lanes.code, INT32(0))


total, highest = formula(lambda lanes: _folded(lanes, np.add)), formula(lambda lanes: _folded(lanes, np.maximum))


@formula
def load(table: LaneTable, row: Value, column: Value) -> Value:
    """Return `table[row, column : column + 8]`."""
    return table[row, column]


@formula
def store(table: LaneTable, row: Value, column: Value, lanes: Value) -> None:
    """Set `table[row, column : column + 8]`."""
    table[row, column] = lanes


@formula
def gather(table: LaneTable, row: Value, column: Value, steps: Value) -> Value:
    """Return the items that lie `steps` places after `table[row, column]`."""
    builder, start = steps.builder, table.address(row, column, FLOAT)
    places, lanes = builder.fptosi(steps.code, INTEGERS), FLOATS(ir.Undefined)
    for at in map(INT32, range(WIDTH)):
        item = builder.load(builder.gep(start, [builder.extract_element(places, at)]))
        lanes = builder.insert_element(lanes, item, at)
    return Value(builder, lanes)


@inlined
def padded(count: int) -> int:
    """Round up to whole lanes."""
    return (count + WIDTH - 1) // WIDTH * WIDTH
