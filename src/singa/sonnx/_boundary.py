"""Users' arrays and tensors as an imported graph's inputs, and its outputs as tensors.

Tensors have no rank 0, no booleans, and fewer integer types than ONNX.
"""

from typing import Any

import numpy as np

from singa._core.dtypes import FLOAT32, INT32, INT64, Array, DType, extremes
from singa._core.errors import DTypeError, ShapeError
from singa._functional.arguments import ranked
from singa._functional.promotion import converted as checked_cast
from singa._ops import CheckIndices, Value
from singa.sonnx._steps import Input
from singa.sonnx._types import BOOL, DTYPES, converted, is_float, stored
from singa.tensor._dtypes import CODES
from singa.tensor._transfer import check_fits


def _check_shape(declared: Input, shape: tuple[int, ...]) -> None:
    """But for the first length, which `Samples` checks against the nodes."""
    if declared.shape is None:
        return
    pairs = zip(declared.shape[1:], shape[1:], strict=False)
    if len(shape) != len(declared.shape) or any(wanted not in (None, n) for wanted, n in pairs):
        raise ShapeError(f"Input {declared.name!r} needs shape {declared.shape}, but got {shape}.")


def as_declared(declared: Input, item: Any) -> Array:
    array, dtype = np.asarray(item), declared.dtype
    if array.dtype.newbyteorder("=") not in DTYPES.values():
        raise DTypeError(
            f"Input {declared.name!r} needs {dtype}, but got {array.dtype}. Convert with `astype`."
        )
    _check_shape(declared, array.shape)
    array = array.astype(stored(array.dtype), copy=False)
    is_cut = is_float(array.dtype) and not is_float(dtype)
    if is_cut and (fractions := array[np.floor(array) != array]).size:
        raise DTypeError(
            f"Input {declared.name!r} needs whole numbers, as {dtype}, but got {fractions[0]}. "
            "Round them, or check the order of the inputs."
        )
    if dtype != BOOL and not is_float(dtype):
        check_fits(f"Input {declared.name!r}", array, dtype)
    return array.astype(dtype, copy=False).astype(stored(dtype), copy=False)


def fitted(declared: Input, x: Value) -> Value:
    """A tensor's value as the graph declares it."""
    shape, dtype = () if declared.shape == () and x.size == 1 else x.shape, declared.dtype
    _check_shape(declared, shape)
    if dtype != BOOL and not is_float(dtype) and not np.can_cast(x.dtype, dtype):
        lowest, highest = map(int, extremes(dtype))
        needs, remedy = f"Input {declared.name!r} needs values", f"The model takes it as {dtype}."
        CheckIndices(lowest, highest + 1, needs, remedy).outputs(x.detached().widened())
    return converted(x if x.shape == shape else x.reshape(shape), dtype)


def as_tensor(name: str, y: Value, dtype: DType | None) -> Value:
    """An output of `dtype`, in a type that tensors have and that holds all its numbers."""
    if y.dtype not in CODES:
        y = checked_cast(f"Output {name!r}", y, INT32 if y.dtype.itemsize < 4 else INT64)
    return ranked(y.cast(FLOAT32) if dtype == BOOL else y)
