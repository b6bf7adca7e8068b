"""Element types. Below the public API they are NumPy's."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)

HALVES = frozenset({FLOAT16, BFLOAT16})
FLOATS = HALVES | {FLOAT32, FLOAT64}
DTYPES = FLOATS | {INT8, UINT8, INT32, INT64}


def computed_as(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in: 16-bit floats are for storage only."""
    return FLOAT32 if dtype in HALVES else dtype


limits: Any = ml_dtypes.finfo  # NumPy's does not know bfloat16
whole_limits: Any = ml_dtypes.iinfo  # nor int4


def extremes(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value of `dtype`."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    return whole_limits(dtype).min, whole_limits(dtype).max
