"""Arrays in memory that the caller owns, and errors as codes, for kernels that use no heap.

A step that makes arrays takes `work` and calls `empty`. Given `HEAP` in place of a workspace, it allocates as usual.
A workspace starts with two int64 numbers: how many of its bytes are used, and how many it has.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from boxwise._jit.compiling import WORKSPACE, Emit, call_of, compiled_step, taught, teach

Workspace = Any
HEAP = None
# The error that `empty` gives up with.
NO_ROOM = -1
SMALLEST_WORKSPACE = 128

_ALIGNMENT = 64
_BYTES, _INT32, _INT64 = ir.IntType(8).as_pointer(), ir.IntType(32), ir.IntType(64)
# An error leaves each function as its status, which is this plus the error. Numba's own end at −3.
_STATUS = -16


def _give_up(context: Any, builder: Any, condition: Any, error: Any) -> None:
    with builder.if_then(condition, likely=False):
        context.call_conv._return_errcode_raw(builder, builder.add(error, _INT32(_STATUS)))


@taught
def opened(memory: Any) -> tuple[Any, Emit]:
    """Return an unused workspace in a uint8 array of any alignment, with `SMALLEST_WORKSPACE` bytes or more."""

    def emit(context: Any, builder: Any, values: Any) -> Any:
        array = context.make_array(memory)(context, builder, values[0])
        skipped = builder.and_(builder.neg(builder.ptrtoint(array.data, _INT64)), _INT64(_ALIGNMENT - 1))
        work = builder.bitcast(builder.gep(array.data, [skipped]), _INT64.as_pointer())
        builder.store(_INT64(_ALIGNMENT), work)
        builder.store(builder.sub(array.nitems, skipped), builder.gep(work, [_INT64(1)]))
        return work

    return WORKSPACE, emit


@taught
def empty(work: Any, shape: Any, dtype: Any) -> tuple[Any, Emit]:
    """As `np.empty`."""
    if work != WORKSPACE:
        return call_of(_on_heap, {}, work, shape, dtype)

    def claimed(builder: Any, work: Any, size: Any, context: Any) -> Any:
        start, end = builder.load(work), builder.load(builder.gep(work, [_INT64(1)]))
        stop = builder.and_(builder.add(builder.add(start, size), _INT64(_ALIGNMENT - 1)), _INT64(-_ALIGNMENT))
        _give_up(context, builder, builder.icmp_unsigned(">", stop, end), _INT32(NO_ROOM))
        builder.store(stop, work)
        return builder.gep(builder.bitcast(work, _BYTES), [start])

    return array_of(shape, dtype, claimed)


def array_of(shape: Any, dtype: Any, memory: Callable[..., Any]) -> tuple[Any, Emit]:
    """Resolve a function of something, a shape and a dtype. `memory` gets the first and a size, and gives a pointer."""
    sides = getattr(shape, "types", [shape])
    kind = types.Array(dtype.instance_type, len(sides), "C")

    def emit(context: Any, builder: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(builder, values[1]) if isinstance(shape, types.BaseTuple) else [values[1]]
        lengths = [context.cast(builder, *side, types.int64) for side in zip(given, sides, strict=True)]
        item = context.get_data_type(kind.dtype)
        steps = [_INT64(context.get_abi_sizeof(item))]
        for length in reversed(lengths):
            steps.insert(0, builder.mul(steps[0], length))
        data = builder.bitcast(memory(builder, values[0], steps[0], context), item.as_pointer())
        array = context.make_array(kind)(context, builder)
        context.populate_array(array, data=data, shape=lengths, strides=steps[1:], itemsize=steps[-1], meminfo=None)
        return array._getvalue()

    return kind, emit


def _on_heap(work: Workspace, shape: Any, dtype: Any) -> np.ndarray:
    return np.empty(shape, dtype)


@taught
def used(work: Any) -> tuple[Any, Emit]:
    """Return a mark for `release`."""
    return types.int64, lambda context, builder, values: builder.load(values[0]) if work == WORKSPACE else _INT64(0)


@taught
def release(work: Any, mark: Any) -> tuple[Any, Emit]:
    """Give back the arrays that were made since the mark."""

    def emit(context: Any, builder: Any, values: Any) -> Any:
        if work == WORKSPACE:
            builder.store(values[1], values[0])
        return context.get_dummy_value()

    return types.none, emit


@taught
def give_up_if(condition: Any, error: Any) -> tuple[Any, Emit]:
    """Leave every step up to the one that `returns_errors`, with a negative number."""

    def emit(context: Any, builder: Any, values: Any) -> Any:
        _give_up(context, builder, values[0], builder.trunc(values[1], _INT32))
        return context.get_dummy_value()

    return types.none, emit


def error_in(builder: Any, status: Any) -> tuple[Any, Any]:
    """Return the code for the 32-bit error in a step's status, and for whether it gave up with one."""
    error = builder.sub(status.code, _INT32(_STATUS))
    return error, builder.icmp_signed("<", error, _INT32(0))


def returns_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a step that returns a count, or else the error that it gave up with."""

    def resolve(*kinds: Any) -> tuple[Any, Emit]:
        compiled = compiled_step(function, {}, *kinds)

        def call(context: Any, builder: Any, values: Any) -> Any:
            context.add_linking_libs([compiled.library])
            status, count = context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, values)
            error, gave_up = error_in(builder, status)
            with builder.if_then(builder.and_(status.is_error, builder.not_(gave_up)), likely=False):
                context.call_conv.return_status_propagate(builder, status)
            return builder.select(gave_up, builder.sext(error, _INT64), count)

        return types.int64, call

    teach(function, resolve)
    return function
