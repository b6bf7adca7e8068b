"""Loading and storing the columns that a kernel has in hand, 16-bit floats included."""

from typing import NamedTuple

from singa._compiler.ir import UINT16, UINT32, Index, Reg
from singa._core.dtypes import BFLOAT16, FLOAT32, HALVES, DType


class Lanes(NamedTuple):
    """`width` neighbouring columns from `first` on, of which only those in `mask` exist."""

    first: Reg
    width: int
    mask: Reg | None = None

    def numbers(self) -> Reg:
        """Each lane's column."""
        if self.width == 1:
            return self.first
        return self.first + self.first.k.lane_numbers(self.width, self.first.dtype)

    def load(self, row: Reg, stride: Index = 1) -> Reg:
        """These columns of `row`, in the type they are computed in."""
        if isinstance(stride, int) and stride == 0:
            return load(row).splat(self.width)
        return load(self._at(row, stride), self.width, self.mask)

    def store(self, row: Reg, value: Reg, stride: Index = 1) -> None:
        store(self._at(row, stride), value.splat(self.width), self.mask)

    def _at(self, row: Reg, stride: Index) -> Reg:
        return row + (
            self.first if isinstance(stride, int) and stride == 1 else self.numbers() * stride
        )


def stride_class(stride: int) -> int | None:
    """What a kernel is built for: a stride of 0, of 1, or (None) one passed as an argument."""
    return stride if stride in (0, 1) else None


def load(pointer: Reg, width: int = 1, mask: Reg | None = None) -> Reg:
    if pointer.dtype in HALVES:
        return _widen(pointer.bitcast(UINT16).load(width, mask), pointer.dtype)
    return pointer.load(width, mask)


def store(pointer: Reg, value: Reg, mask: Reg | None = None) -> None:
    if pointer.dtype in HALVES:
        pointer.bitcast(UINT16).store(_narrow(value.cast(FLOAT32), pointer.dtype), mask)
    else:
        pointer.store(value.cast(pointer.dtype), mask)


def rounded(value: Reg, dtype: DType) -> Reg:
    """`value` as it would come back from memory of type `dtype`."""
    if dtype in HALVES:
        return _widen(_narrow(value.cast(FLOAT32), dtype), dtype)
    return value.cast(dtype)


# The conversions use integers, because not every target has instructions for them. float16's
# exponent is biased by 15 and float32's by 127; its mantissa is 13 bits shorter.
_REBIAS = (127 - 15) << 23


def _widen(half: Reg, dtype: DType) -> Reg:
    k, bits = half.k, half.cast(UINT32)
    if dtype == BFLOAT16:
        return (bits << 16).bitcast(FLOAT32)
    size = bits & 0x7FFF
    normal = (size << 13) + k.select(size >= 0x7C00, k.constant(2 * _REBIAS, UINT32), _REBIAS)
    subnormal = (size.cast(FLOAT32) * 2.0**-24).bitcast(UINT32)
    return (k.select(size < 0x0400, subnormal, normal) | ((bits & 0x8000) << 16)).bitcast(FLOAT32)


def bfloat16_bits(value: Reg) -> Reg:
    """The nearest, in the low half of a uint32."""
    bits = value.bitcast(UINT32)
    return value.k.select(value.ne(value), 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


def _narrow(value: Reg, dtype: DType) -> Reg:
    """Round to nearest, ties to even."""
    k, bits = value.k, value.bitcast(UINT32)
    if dtype == BFLOAT16:
        return bfloat16_bits(value).cast(UINT16)
    size = bits & 0x7FFFFFFF
    normal = k.min((size - _REBIAS + 0x0FFF + ((size >> 13) & 1)) >> 13, 0x7C00)
    subnormal = (size.bitcast(FLOAT32) + 0.5).bitcast(UINT32) & 0x07FF  # 0.5 has ulp 2**-24
    finite = k.select(size < _REBIAS + (1 << 23), subnormal, normal)
    return (k.select(value.ne(value), 0x7E00, finite) | ((bits >> 16) & 0x8000)).cast(UINT16)
