"""The type that mixed operands are computed in, and conversions that lose nothing in silence."""

from functools import reduce
from typing import Any

import numpy as np

from singa._core.dtypes import FLOAT32, FLOATS, INT32, INT64, DType, extremes
from singa._ops import CheckIndices, Copy, Spec, Value, full, where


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


def promote_whole(*operands: Value | float) -> list[Any]:
    """As `promote`, but by PyTorch's rule, in which a whole number leaves integers whole."""
    values = [x for x in operands if isinstance(x, Value)]
    numbers = [x for x in operands if not isinstance(x, Value)]
    dtype = reduce(_common_dtype, (x.dtype for x in values))
    if dtype in FLOATS or not all(isinstance(x, int) for x in numbers):
        return promote(*operands)
    lowest, highest = extremes(dtype)
    dtype = dtype if all(lowest <= x <= highest for x in numbers) else INT64
    owner = values[0].owner
    return [
        x.cast(dtype) if isinstance(x, Value) else full(owner, Spec((), dtype), x) for x in operands
    ]


def converted(name: str, x: Value, dtype: DType) -> Value:
    """A copy. Floats become integers by truncation, and a number that does not fit raises."""
    if dtype not in FLOATS and (x.dtype in FLOATS or not np.can_cast(x.dtype, dtype)):
        lowest, highest = map(int, extremes(dtype))
        whole = x.detached()
        if x.dtype in FLOATS:
            whole = where(whole < 0, whole.map("ceil"), whole.map("floor")).widened()
        remedy = f"Clip the numbers first, or use a wider type than {dtype}."
        CheckIndices(lowest, highest + 1, f"{name} needs results", remedy).outputs(whole)
    return Copy(dtype, x.order)(x)
