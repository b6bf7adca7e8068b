"""Numbers as a scale times the distance of a level from a zero point, and products of levels."""

from functools import reduce
from math import prod
from operator import add
from typing import Any

from singa._core.dtypes import FLOAT32, INT32, UINT8, DType, extremes
from singa._core.layout import ceil_div
from singa._functional.arguments import along
from singa._functional.elementwise import clamp
from singa._functional.shapes import movedim, repeat_interleave
from singa._functional.windows import as_image, with_rank
from singa._ops import Value, matmul, maximum, minimum, where
from singa.sonnx._operators.table import Ints, Limit, axis_of, operator, require
from singa.sonnx._operators.windows import CONTRARY, Padding, kernel_of, window_for
from singa.sonnx._types import DTYPES, SMALL_FLOATS, converted, stored

# Two distances between bytes multiply to at most 255², and float32 counts exactly up to 2²⁴.
_EXACT_DEPTH = 256


def _spread(setting: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point for all of `x`, for each slice along `axis`, or for each block."""
    if setting.size == 1:
        return setting.reshape(())
    length = x.shape[axis := axis_of(x, axis)]
    blocks = (*x.shape[:axis], ceil_div(length, block_size or 1), *x.shape[axis + 1 :])
    wanted = blocks if block_size else (length,)
    fits = setting.shape == wanted
    require(fits, f"scales and zero points of shape {wanted}, but got {setting.shape}")
    if not block_size:
        return along(setting, axis, x.ndim)
    return repeat_interleave(setting, min(block_size, length), axis).along(axis, slice(length))


def _levels(steps: Value, zero: Value | None, dtype: DType, saturate: bool = True) -> Value:
    """The levels of `dtype` that are nearest to `steps` from `zero`."""
    steps = steps if dtype in SMALL_FLOATS else steps.map("rint")
    levels = steps if zero is None else steps + zero.cast(steps.dtype)
    if dtype in SMALL_FLOATS:
        return converted(levels, dtype, saturate=saturate)
    return clamp(levels, *extremes(dtype)).cast(stored(dtype))


def _steps(levels: Value, zero: Value | None) -> Value:
    steps = levels.cast(FLOAT32)
    return steps if zero is None else steps - zero.cast(FLOAT32)


@operator("QuantizeLinear")
def quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    result: DType,
    axis: int = 1,
    block_size: int = 0,
    saturate: int = 1,
    precision: int = 0,
    output_dtype: int = 0,
) -> Value:
    """`result` is what `output_dtype`, or the zero point, stands for."""
    dtype = DTYPES.get(precision, FLOAT32 if scale.dtype == INT32 else scale.dtype)
    steps = x.cast(dtype) / _spread(scale, x, axis, block_size).cast(dtype)
    zero = zero and _spread(zero, x, axis, block_size)
    return _levels(steps.widened(), zero, result, bool(saturate))


@operator("DequantizeLinear")
def dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    result: DType,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """`result` is what `output_dtype`, or the scale, stands for."""
    steps = _steps(x, zero and _spread(zero, x, axis, block_size))
    return (steps * _spread(scale, x, axis, block_size).cast(FLOAT32)).cast(result)


@operator("DynamicQuantizeLinear")
def quantize_by_range(x: Value) -> list[Value]:
    low, high = minimum(x.min(), 0).reshape(()), maximum(x.max(), 0).reshape(())
    scale = where(low.equals(high), 1, (high - low) / 255)
    zero = _levels(-low / scale, None, UINT8)
    return [_levels(x / scale, zero, UINT8), scale, zero]


def _exact_product(a: Value, b: Value) -> Value:
    """The int32 product of whole numbers up to 255, from stretches that float32 sums exactly."""
    depth, rows = a.shape[-1] if a.ndim else 0, max(b.ndim - 2, 0)
    if depth <= _EXACT_DEPTH or b.shape[rows:][:1] != (depth,):  # `matmul` names a misfit
        return matmul(a, b).cast(INT32)
    size = ceil_div(depth, ceil_div(depth, _EXACT_DEPTH))
    parts = (slice(start, start + size) for start in range(0, depth, size))
    return reduce(add, (_exact_product(a.along(a.ndim - 1, p), b.along(rows, p)) for p in parts))


def _by_row(setting: Value) -> Value:
    """A scale or zero point of a left operand, where a vector has one for each row."""
    return setting.reshape((setting.size, 1)) if setting.ndim == 1 < setting.size else setting


def _single(setting: Value) -> Value:
    """One number, if that is all it holds, so that it adds no axis to a result."""
    return setting.reshape(()) if setting.size == 1 else setting


@operator("MatMulInteger")
def integer_product(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    """`(a - a_zero) @ (b - b_zero)` of bytes, as int32. Every quantized product comes here."""
    left = _steps(a, a_zero and _single(_by_row(a_zero)))
    return _exact_product(left, _steps(b, b_zero and _single(b_zero)))


def _requantized(total: Value, a_scale: Value, b_scale: Value, scale: Value, zero: Value) -> Value:
    require(scale.size == zero.size == 1, "one scale and one zero point for its result")
    a_scale, b_scale, scale = (_single(x).cast(FLOAT32) for x in (a_scale, b_scale, scale))
    return _levels(total.cast(FLOAT32) * (a_scale * b_scale / scale), _single(zero), zero.dtype)


@operator("QLinearMatMul", Limit("8-bit floats", lambda use: SMALL_FLOATS.keys() & use.dtypes))
def quantized_product(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    total = integer_product(a, b, a_zero, b_zero)
    return _requantized(total, _by_row(a_scale), b_scale, scale, zero)


@operator("ConvInteger", CONTRARY)
def integer_convolution(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: Padding,
    group: int,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
) -> Value:
    """One `integer_product` of the windows, since a convolution's own kernels may round."""
    window = window_for(x, kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    filters, depth = w.shape[0], prod(w.shape[1:])
    fits = group > 0 and filters % group == 0 and x.shape[1] == w.shape[1] * group
    require(fits, f"weights for {group} groups of shape {x.shape}, but got shape {w.shape}")
    require(not x_zero or x_zero.size == 1, "one zero point for its input")
    x_zero, image = x_zero and _single(x_zero), as_image(x)
    # Padding stands for the zero point. Bytes wrap, there and back.
    patches = window.over(image - x_zero) + x_zero if x_zero else window.over(image)
    patches = movedim(patches, 1, 1 + window.axes)  # (N, *positions, C, *size)
    places = patches.shape[: 1 + window.axes]
    rows = patches.reshape((prod(places), group, depth)).transpose((1, 0, 2))
    if w_zero and w_zero.size > 1:
        w_zero = _spread(w_zero, w, 0, 0).reshape((group, 1, filters // group))
    y = integer_product(rows, w.reshape((group, filters // group, depth)).mT, x_zero, w_zero)
    return with_rank(movedim(y.transpose((1, 0, 2)).reshape((*places, filters)), -1, 1), x.ndim)


@operator("QLinearConv", CONTRARY)
def quantized_convolution(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    auto_pad: Padding,
    group: int,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
) -> Value:
    window: dict[str, Any] = {"strides": strides, "dilations": dilations, "pads": pads}
    total = integer_convolution(
        x, w, x_zero, w_zero, auto_pad=auto_pad, group=group, kernel_shape=kernel_shape, **window
    )
    require(x_scale.size == 1, "one scale for its input")
    total = total + _spread(bias, total, 1, 0) if bias else total
    return _requantized(total, x_scale, _spread(w_scale, total, 1, 0), scale, zero)
