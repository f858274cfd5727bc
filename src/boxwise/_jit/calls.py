"""Letting kernels call a plain Python function."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core import types
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global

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
