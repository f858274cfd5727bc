"""An array that records what is done to it as ONNX nodes, so that the model's NumPy formulas write the graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import spox.opset.ai.onnx.v18 as op
from numpy.lib.mixins import NDArrayOperatorsMixin
from spox import Var

FLOAT, INT, BOOL = np.dtype(np.float32), np.dtype(np.int64), np.dtype(bool)
# Runtimes that count in 32 bits take this as "to the end" too.
_END = 2**31 - 1


# A `GraphArray`, in annotations. Those of NumPy's functions would have it return arrays of its own.
Wire = Any


class GraphArray(NDArrayOperatorsMixin):
    """A tensor of the graph: float32, int64 or bool. Asking twice for the same result adds one node."""

    def __init__(self, var: Var) -> None:
        self.var = var
        self.results: dict[tuple, tuple[Any, tuple]] = {}

    @property
    def dtype(self) -> np.dtype:
        return self.var.unwrap_tensor().dtype

    @property
    def ndim(self) -> int:
        return len(self.var.unwrap_tensor().shape or ())

    @property
    def T(self) -> Wire:
        return node(op.transpose, self)

    def side(self, axis: int = 0) -> Wire:
        return node(op.shape, self)[axis]

    def astype(self, dtype: Any) -> Wire:
        """Convert to the graph's type of that kind: few runtimes take float64."""
        return cast(self, {"f": FLOAT, "b": BOOL}.get(np.dtype(dtype).kind, INT))

    def reshape(self, *sides: Any) -> Wire:
        return node(op.reshape, self, vector(sides))

    def squeeze(self, axis: int) -> Wire:
        return node(op.squeeze, self, vector([axis]))

    def ravel(self) -> Wire:
        return self if self.ndim == 1 else self.reshape(-1)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Wire:
        return self._reduced(op.reduce_sum, axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Wire:
        return self._reduced(op.reduce_max, axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> Wire:
        return self._reduced(op.reduce_min, axis, keepdims)

    def _reduced(self, operator: Callable, axis: int | None, keepdims: bool) -> Wire:
        """Reduce, counting true as 1.0."""
        numbers = self.astype(FLOAT) if self.dtype == BOOL else self
        return node(operator, numbers, vector(range(self.ndim) if axis is None else [axis]), keepdims=int(keepdims))

    def argmax(self, axis: int = 0, keepdims: bool = False) -> Wire:
        return node(op.arg_max, self.astype(FLOAT), axis=axis, keepdims=int(keepdims))

    def cumsum(self, axis: int = 0) -> Wire:
        return node(op.cumsum, self.astype(FLOAT), np.int64(axis))

    def clip(self: Wire, low: Any, high: Any) -> Wire:
        return np.minimum(np.maximum(self, low), high)

    def __getitem__(self, key: Any) -> Wire:
        """Index as NumPy does, with at most one array among the indices."""
        result, axis = self, 0
        for index in key if isinstance(key, tuple) else (key,):
            if index is None:
                result = node(op.unsqueeze, result, vector([axis]))
            elif not isinstance(index, slice):
                result = take(result, index, axis)
                axis += rank_of(index) - 1
            elif index.start is not None or index.stop is not None:
                bounds = 0 if index.start is None else index.start, _END if index.stop is None else index.stop, axis
                result = node(op.slice, result, *(vector([bound]) for bound in bounds))
            axis += 1
        return result

    # Or else Python would index it for ever.
    __iter__ = None

    def __bool__(self) -> bool:
        raise TypeError("A formula may not branch on a value. Use np.where.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> Wire:
        # `out` comes from `x += y`, which may as well make a new wire.
        if ufunc in _REWRITTEN:
            return _REWRITTEN[ufunc](*operands)
        operator, least = _OPERATORS[ufunc]
        return node(operator, *alike(operands, least))

    def __array_function__(self, function: Callable, types: Any, arguments: Any, keywords: Any) -> Wire:
        return _FUNCTIONS[function](*arguments, **keywords)


def node(operator: Callable, *inputs: Any, **attributes: Any) -> Any:
    """Return the output, or outputs, of an operator on wires and NumPy constants."""
    names = [id(x) if isinstance(x, GraphArray) else (x.dtype, x.shape, x.tobytes()) for x in inputs]
    key = (operator, *names, *attributes.items())
    results = next((x.results for x in inputs if isinstance(x, GraphArray)), {})
    if key not in results:
        made = operator(*map(var_of, inputs), **attributes)
        # Holding the inputs keeps their ids from being reused.
        results[key] = GraphArray(made) if isinstance(made, Var) else tuple(map(GraphArray, made)), inputs
    return results[key][0]


def cast(wire: Wire, dtype: np.dtype) -> Wire:
    return wire if wire.dtype == dtype else node(op.cast, wire, to=dtype)


def var_of(x: Any) -> Var:
    return x.var if isinstance(x, GraphArray) else op.const(x)


def floats(items: Any) -> np.ndarray:
    return np.asarray(items, FLOAT)


def rank_of(x: Any) -> int:
    return x.ndim if isinstance(x, GraphArray) else np.ndim(x)


def alike(operands: Sequence[Any], least: np.dtype = BOOL) -> list[Any]:
    """Bring wires and constants to the widest of their types, which is at least `least`."""
    operands = [x if isinstance(x, GraphArray) else np.asarray(x) for x in operands]
    kinds = {least.kind, *(x.dtype.kind for x in operands)}
    dtype = FLOAT if "f" in kinds else BOOL if kinds == {"b"} else INT
    return [x.astype(dtype) for x in operands]


def vector(items: Any) -> Any:
    """Return whole numbers, of which some may be wires, as one int64 vector."""
    if any(isinstance(item, GraphArray) for item in items):
        return concatenate([item.ravel() if isinstance(item, GraphArray) else [item] for item in items])
    return np.array(items, INT)


def take(source: Any, indices: Any, axis: int = 0) -> Wire:
    (source,), (indices,) = alike([source]), alike([indices], INT)
    # ONNX Runtime's Gather copies item by item, at several times the cost.
    if source.ndim == 1 and indices.ndim:
        items = node(op.gather_elements, source, indices.ravel())
        return items if indices.ndim == 1 else node(op.reshape, items, node(op.shape, indices))
    return node(op.gather, source, indices, axis=axis)


def concatenate(parts: Sequence[Any], axis: int = 0) -> Wire:
    parts = alike(parts)
    return parts[0] if len(parts) == 1 else node(_concat, *parts, axis=axis)


def stack(parts: Sequence[Any], axis: int = 0) -> Wire:
    return concatenate([part[(slice(None),) * axis + (None,)] for part in alike(parts)], axis)


def _concat(*parts: Var, axis: int) -> Var:
    return op.concat(parts, axis=axis)


def _where(condition: Any, yes: Any, no: Any) -> Any:
    if not isinstance(condition, GraphArray) and np.ndim(condition) == 0:
        return yes if condition else no
    yes, no = alike([yes, no])
    if yes.dtype == BOOL:
        return (condition & yes) | (~condition & no)
    # ONNX Runtime multiplies ten times as fast as it selects. The model's numbers are all finite.
    if _is_number(no, 0):
        return condition.astype(yes.dtype) * yes
    if _is_number(yes, 0):
        return (~condition).astype(no.dtype) * no
    return select(condition, yes, no)


def select(condition: Wire, yes: Any, no: Any) -> Wire:
    """Choose, where what is not chosen may be NaN."""
    return node(op.where, condition, *alike([yes, no]))


def _is_number(x: Any, number: float) -> bool:
    return not isinstance(x, GraphArray) and np.ndim(x) == 0 and x == number


def _sparing(operator: Callable, neutral: float) -> Callable:
    """Return a commutative operation that adds no node for its neutral number."""

    def apply(*operands: Any) -> Wire:
        a, b = alike(operands, INT)
        return a if _is_number(b, neutral) else b if _is_number(a, neutral) else node(operator, a, b)

    return apply


def _larger(a: Var, b: Var) -> Var:
    return op.max([a, b])


def _smaller(a: Var, b: Var) -> Var:
    return op.min([a, b])


def _nonzero(mask: Wire) -> Wire:
    """Return the true places, a row for each axis."""
    return node(op.non_zero, mask)


# Each with the narrowest type that it takes.
_OPERATORS: dict[np.ufunc, tuple[Callable, np.dtype]] = {
    np.subtract: (op.sub, INT),
    np.true_divide: (op.div, FLOAT),
    # It rounds towards zero, which is the same for the counts that it is used on.
    np.floor_divide: (op.div, INT),
    np.negative: (op.neg, INT),
    np.absolute: (op.abs, INT),
    np.maximum: (_larger, INT),
    np.minimum: (_smaller, INT),
    np.log: (op.log, FLOAT),
    np.exp: (op.exp, FLOAT),
    np.sqrt: (op.sqrt, FLOAT),
    np.floor: (op.floor, FLOAT),
    np.ceil: (op.ceil, FLOAT),
    np.rint: (op.round, FLOAT),
    np.power: (op.pow, FLOAT),
    np.matmul: (op.matmul, FLOAT),
    np.less: (op.less, INT),
    np.less_equal: (op.less_or_equal, INT),
    np.greater: (op.greater, INT),
    np.greater_equal: (op.greater_or_equal, INT),
    np.equal: (op.equal, BOOL),
    np.bitwise_and: (op.and_, BOOL),
    np.bitwise_or: (op.or_, BOOL),
    np.invert: (op.not_, BOOL),
}
_REWRITTEN: dict[np.ufunc, Callable] = {
    np.add: _sparing(op.add, 0),
    np.multiply: _sparing(op.mul, 1),
    np.not_equal: lambda a, b: ~np.equal(a, b),
}
_FUNCTIONS: dict[Callable, Callable] = {
    np.where: _where,
    np.clip: GraphArray.clip,
    np.concatenate: concatenate,
    np.stack: stack,
    np.nonzero: _nonzero,
    np.flatnonzero: lambda mask: _nonzero(mask.ravel())[0],
}
