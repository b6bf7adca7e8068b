"""ONNX's element types, and how values hold them.

Values compute in every integer type of 8 bits or more. A narrower type, or a float of 8 bits or
fewer, is held in a wider one that has all its numbers, and rounded on the way in.
"""

from math import inf, log, nan

import ml_dtypes
import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from singa._core.dtypes import (
    BFLOAT16,
    FLOAT64,
    FLOATS,
    INT8,
    INT32,
    UINT8,
    DType,
    limits,
    whole_limits,
)
from singa._ops import Value, maximum, minimum, take, where
from singa.tensor._dtypes import CODES

BOOL: DType = np.dtype(bool)
SMALL_INTEGERS: dict[DType, DType] = {
    np.dtype(ml_dtypes.int2): INT8,
    np.dtype(ml_dtypes.int4): INT8,
    np.dtype(ml_dtypes.uint2): UINT8,
    np.dtype(ml_dtypes.uint4): UINT8,
}
# With what each makes of a number beyond its range; None is its largest.
SMALL_FLOATS: dict[DType, float | None] = {
    np.dtype(ml_dtypes.float4_e2m1fn): None,
    np.dtype(ml_dtypes.float8_e4m3fn): nan,
    np.dtype(ml_dtypes.float8_e4m3fnuz): nan,
    np.dtype(ml_dtypes.float8_e5m2): inf,
    np.dtype(ml_dtypes.float8_e5m2fnuz): nan,
}
_HOLDERS = {BOOL: UINT8} | SMALL_INTEGERS | dict.fromkeys(SMALL_FLOATS, BFLOAT16)
_NOT_IN_TENSORS = [np.dtype(name) for name in ("int16", "uint16", "uint32", "uint64")]

DTYPES: dict[int, DType] = {
    np_dtype_to_tensor_dtype(dtype): dtype for dtype in (*CODES, *_NOT_IN_TENSORS, *_HOLDERS)
}


def stored(dtype: DType) -> DType:
    """Booleans are bytes that hold 0 or 1."""
    return _HOLDERS.get(dtype, dtype)


def is_float(dtype: DType) -> bool:
    return dtype in FLOATS or dtype in SMALL_FLOATS


def converted(x: Value, dtype: DType, *, saturate: bool = True) -> Value:
    """ONNX's cast: integers drop their high bits, and small floats stop at their largest."""
    if dtype == BOOL:
        return 1 - x.equals(0).cast(UINT8)
    if dtype in SMALL_INTEGERS:
        spare: int = 2 ** (8 - whole_limits(dtype).bits)
        return (x.cast(INT32) * spare).cast(stored(dtype)) / spare
    if dtype in SMALL_FLOATS:
        wide = x.widened() if x.dtype in FLOATS else x.cast(FLOAT64)
        return _rounded(wide, dtype, saturate).cast(stored(dtype))
    return x.cast(dtype)


def _rounded(x: Value, dtype: DType, saturate: bool) -> Value:
    """The nearest number of a small float type, or the even one of two."""
    info, beyond = limits(dtype), SMALL_FLOATS[dtype]
    exponents, largest = np.arange(info.minexp, info.maxexp), float(info.max)
    spacings = x.owner.constant(np.exp2(exponents - info.nmant).astype(x.dtype))
    if beyond is None:
        x = where(x.equals(x), x, 0)  # nor has it a NaN
    # The logarithm may be off by one only next to a power of two, where either spacing will do.
    octave = x.map("abs").map("log") / log(2) - info.minexp
    spacing = take(spacings, where(octave > 0, minimum(octave, len(exponents)), 0).cast(INT32), 0)
    y = (x / spacing).map("rint") * spacing
    if saturate or beyond is None:
        return minimum(maximum(y, -largest), largest)
    return where(y.map("abs") > largest, y * beyond, y)
