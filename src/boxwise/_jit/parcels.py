"""Handing a kernel many arrays for the price of one.

Each array in a call from Python costs a quarter of a microsecond, which adds up beside one image's work.
"""

from typing import Any

from numba.core import types
from numba.experimental import structref

from boxwise._jit.compiling import kernel


@structref.register
class _ParcelType(types.StructRef):
    pass


class Parcel(structref.StructRefProxy):
    """A reference to a tuple of arrays, which a kernel reads as `parcel.content`."""

    content: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return parcelled, (self.content,)


structref.define_proxy(Parcel, _ParcelType, ["content"])


@kernel
def _new_parcel(content: tuple) -> Parcel:
    return Parcel(content)


def parcelled(content: tuple) -> Parcel:
    parcel = _new_parcel(content)
    parcel.content = content
    return parcel
