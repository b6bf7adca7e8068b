"""SINGA's integers for element types, and the type that mixed operands are computed in."""

from contextlib import suppress
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from singa._core import dtypes
from singa._core.dtypes import FLOAT32, FLOATS, INT32, DType
from singa._core.errors import DTypeError
from singa._ops import Value

AnyDType: TypeAlias = int | DTypeLike

float32, float16, int32, int8, float64, uint8, int64, bfloat16 = range(8)

DTYPES: dict[int, DType] = {
    float32: dtypes.FLOAT32,
    float16: dtypes.FLOAT16,
    int32: dtypes.INT32,
    int8: dtypes.INT8,
    float64: dtypes.FLOAT64,
    uint8: dtypes.UINT8,
    int64: dtypes.INT64,
    bfloat16: dtypes.BFLOAT16,
}
CODES: dict[DType, int] = {dtype: code for code, dtype in DTYPES.items()}
NAMES = ", ".join(sorted(map(str, CODES)))

_SHORT_NAMES: dict[Any, DType] = {"float": FLOAT32, float: FLOAT32, "int": INT32, int: INT32}


def as_dtype(name: str, dtype: AnyDType) -> DType:
    """NumPy's dtype for one of SINGA's integers, a name, or a NumPy type. `name` is who asks."""
    found = None
    if isinstance(dtype, int | np.integer):
        found = None if isinstance(dtype, bool) else DTYPES.get(int(dtype))
    elif isinstance(dtype, str | type | np.dtype):
        with suppress(TypeError, ValueError, SyntaxError):
            found = _SHORT_NAMES[dtype] if dtype in _SHORT_NAMES else np.dtype(dtype)
    if found is None or found not in CODES:
        raise DTypeError(f"{name} needs one of `singa.tensor`'s {NAMES}, but got {dtype!r}.")
    return found


def sizeof(dtype: AnyDType) -> int:
    """The bytes in one element."""
    return as_dtype("sizeof", dtype).itemsize


def _common_dtype(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if (a in FLOATS) != (b in FLOATS):
        return a if a in FLOATS else b
    if a.itemsize == b.itemsize:  # float16 with bfloat16, or int8 with uint8
        return FLOAT32 if a in FLOATS else INT32
    return a if a.itemsize > b.itemsize else b


def promote(*operands: Value | float) -> list[Any]:
    """`operands` with every value cast to their common dtype, and numbers left as they are.

    A float type beats an integer type, and a wider type a narrower. A number never widens a
    float, but makes integers float32.
    """
    present = [x.dtype for x in operands if isinstance(x, Value)]
    dtype = reduce(_common_dtype, present)
    if len(present) < len(operands) and dtype not in FLOATS:
        dtype = FLOAT32
    return [x.cast(dtype) if isinstance(x, Value) else x for x in operands]


def floating(x: Value) -> Value:
    """`x` if it holds floats, and otherwise as float32."""
    return x if x.dtype in FLOATS else x.cast(FLOAT32)
