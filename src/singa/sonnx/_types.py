"""ONNX's element types, and how values hold them."""

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from singa._core.dtypes import UINT8, DType
from singa._ops import Value
from singa.tensor._dtypes import CODES

BOOL: DType = np.dtype(bool)
DTYPES: dict[int, DType] = {np_dtype_to_tensor_dtype(dtype): dtype for dtype in (*CODES, BOOL)}


def stored(dtype: DType) -> DType:
    """Booleans are bytes that hold 0 or 1."""
    return UINT8 if dtype == BOOL else dtype


def converted(x: Value, dtype: DType) -> Value:
    """ONNX's cast."""
    return 1 - x.equals(0).cast(UINT8) if dtype == BOOL else x.cast(dtype)
