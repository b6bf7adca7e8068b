"""SINGA's integers for element types."""

from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from singa._core import dtypes
from singa._core.dtypes import FLOAT32, INT32, DType
from singa._core.errors import DTypeError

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
