"""Raw tensors, which custom operators and `creator.backward` deal in."""

from singa._core.layout import Shape
from singa._ops import Value
from singa._runtime import Device
from singa._runtime.block import device_of
from singa.tensor._dtypes import CODES
from singa.tensor._shapes import count


class RawTensor:
    """A tensor's memory with no tape or name. To compute with it, use `from_raw_tensor`."""

    __slots__ = ("_value",)

    def __init__(self, value: Value) -> None:
        self._value = value

    def __repr__(self) -> str:
        return f"RawTensor(shape={self.shape()}, dtype={self._value.dtype}, device={self.device()})"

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
