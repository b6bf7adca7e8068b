"""Raw tensors, which custom operators and `creator.backward` deal in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from singa._core.layout import Shape
from singa._ops import Value
from singa._runtime import Device
from singa._runtime.block import device_of
from singa._tape import Variable, mode
from singa.tensor._binary import combine, combine_in_place
from singa.tensor._dtypes import CODES
from singa.tensor._shapes import count
from singa.tensor._transfer import is_number


def _operators(name: str) -> tuple[Callable[[RawTensor, Any], Any], ...]:
    """The plain, reflected and in-place methods. They are a Tensor's, and nothing is taped."""

    def method(call: Callable[[Any, Any], Variable]) -> Callable[[RawTensor, Any], Any]:
        def compute(raw: RawTensor, other: Any) -> Any:
            if isinstance(other, RawTensor):
                other = Variable._wrap(other._value)
            elif not is_number(other):
                return NotImplemented
            with mode.untaped():
                return RawTensor(call(Variable._wrap(raw._value), other)._value)

        return compute

    return (
        method(lambda a, b: combine(name, a, b)),
        method(lambda a, b: combine(name, b, a)),
        method(lambda a, b: combine_in_place(name, a, b)),
    )


class RawTensor:
    """A tensor's memory with no tape or name. It takes `+ - * /`; for more, wrap it."""

    __slots__ = ("_value",)

    def __init__(self, value: Value) -> None:
        self._value = value

    def __repr__(self) -> str:
        return f"RawTensor(shape={self.shape()}, dtype={self._value.dtype}, device={self.device()})"

    __array_priority__ = 100  # a NumPy number on the left defers to these
    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("eltwise_mult")
    __truediv__, __rtruediv__, __itruediv__ = _operators("div")

    def __neg__(self) -> RawTensor:
        return RawTensor(-self._value)

    def shape(self) -> Shape:
        return self._value.shape

    def Size(self) -> int:
        return count(self._value)

    def nDim(self) -> int:
        return self._value.ndim

    def device(self) -> Device:
        return device_of(self._value)

    def data_type(self) -> int:
        return CODES[self._value.dtype]
