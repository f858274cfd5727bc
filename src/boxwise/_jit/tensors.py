"""Reading memory that others own, by its address, in the types that accelerators give."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from boxwise._jit.compiling import Emit, taught
from boxwise._jit.workspace import array_of

# The types of a tensor's items. A C program names them by these numbers.
ITEM_TYPES = tuple(map(np.dtype, ("float32", "float16", "int8", "uint8", "int32", "int64")))
ITEM_SIZES = tuple(kind.itemsize for kind in ITEM_TYPES)
# How many items `above` looks at.
STRETCH = 32

_INT32, _INT64, _FLOAT = ir.IntType(32), ir.IntType(64), ir.FloatType()


def _from_half(builder: Any, halves: Any, integers: Any, floats: Any) -> Any:
    """Convert by bits, since not every processor can. Of a stretch, the tiniest and infinite items are only near."""
    pattern = builder.zext(halves, integers)
    magnitude = builder.and_(pattern, integers(0x7FFF))
    value = builder.bitcast(builder.add(builder.shl(magnitude, integers(13)), integers(112 << 23)), floats)
    if floats == _FLOAT:
        tiny = builder.fmul(builder.sitofp(magnitude, floats), floats(2.0**-24))
        value = builder.select(builder.icmp_signed("<", magnitude, integers(0x400)), tiny, value)
        value = builder.select(builder.icmp_signed("<", magnitude, integers(0x7C00)), value, floats(float("nan")))
    sign = builder.shl(builder.and_(pattern, integers(0x8000)), integers(16))
    return builder.bitcast(builder.or_(builder.bitcast(value, integers), sign), floats)


def _by_type(builder: Any, values: Sequence[Any], count: int, result: Any, then: Callable[[Any], Any]) -> Any:
    """Load `count` items as floats, from an address, a type and a position. Return what `then` makes of them."""

    def shaped(item: Any) -> Any:
        return item if count == 1 else ir.VectorType(item, count)

    (address, kind, at), floats = values[:3], shaped(_FLOAT)
    outcome, end = cgutils.alloca_once(builder, result), builder.append_basic_block()
    cases = [builder.append_basic_block() for _ in ITEM_TYPES]
    switch = builder.switch(kind, cases[0])
    for number, (dtype, case) in enumerate(zip(ITEM_TYPES, cases, strict=True)):
        switch.add_case(_INT64(number), case)
        builder.position_at_end(case)
        stored = floats if dtype == np.float32 else shaped(ir.IntType(8 * dtype.itemsize))
        place = builder.inttoptr(builder.add(address, builder.mul(at, _INT64(dtype.itemsize))), stored.as_pointer())
        items = builder.load(place, align=1, typ=stored)
        if dtype == np.float16:
            items = _from_half(builder, items, shaped(_INT32), floats)
        elif dtype.kind != "f":
            items = (builder.sitofp if dtype.kind == "i" else builder.uitofp)(items, floats)
        builder.store(then(items), outcome)
        builder.branch(end)
    builder.position_at_end(end)
    return builder.load(outcome, typ=result)


@taught
def item(address: Any, kind: Any, at: Any) -> tuple[Any, Emit]:
    """Return an item as a float32. `kind` is a position in `ITEM_TYPES`."""
    return types.float32, lambda context, builder, values: _by_type(builder, values, 1, _FLOAT, lambda value: value)


@taught
def above(address: Any, kind: Any, at: Any, floor: Any) -> tuple[Any, Emit]:
    """Return a bit for each of `STRETCH` items from `at` on, set where it is above a float32 or is not a number."""

    def emit(context: Any, builder: Any, values: Any) -> Any:
        floats = ir.VectorType(_FLOAT, STRETCH)
        first = builder.insert_element(floats(ir.Undefined), values[3], _INT32(0))
        floors = builder.shuffle_vector(first, first, ir.VectorType(_INT32, STRETCH)(None))

        def bits(items: Any) -> Any:
            return builder.zext(builder.bitcast(builder.fcmp_unordered(">", items, floors), _INT32), _INT64)

        return _by_type(builder, values, STRETCH, _INT64, bits)

    return types.int64, emit


@taught
def array_at(address: Any, shape: Any, dtype: Any) -> tuple[Any, Emit]:
    """Return the C-ordered array that starts at an address."""
    return array_of(shape, dtype, lambda builder, start, *_: builder.inttoptr(start, ir.IntType(8).as_pointer()))
