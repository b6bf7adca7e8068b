"""Numbers as a scale times the distance of a level from a zero point, and products of levels."""

from typing import Any, TypeVar

from singa._core.dtypes import FLOAT32, INT32, UINT8, DType, extremes
from singa._core.layout import ceil_div
from singa._functional.arguments import along
from singa._functional.elementwise import clamp
from singa._functional.shapes import repeat_interleave
from singa._functional.windows import as_image, with_rank
from singa._ops import Conv, Value, maximum, minimum, where
from singa.sonnx._operators import bytewise
from singa.sonnx._operators.table import Ints, Limit, Scale, Zero, axis_of, operator, require
from singa.sonnx._operators.windows import CONTRARY, Padding, kernel_of, window_for
from singa.sonnx._types import DTYPES, SMALL_FLOATS, converted, stored

Setting = TypeVar("Setting", Value, Scale, Zero)


def spread(setting: Setting, x: Value, axis: int, block_size: int = 0) -> Setting:
    """A scale or zero point for all of `x`, for each slice along `axis`, or for each block."""
    if not isinstance(setting, Value) or setting.size == 1:
        return _single(setting)
    length = x.shape[axis := axis_of(x, axis)]
    blocks = (*x.shape[:axis], ceil_div(length, block_size or 1), *x.shape[axis + 1 :])
    wanted = blocks if block_size else (length,)
    fits = setting.shape == wanted
    require(fits, f"scales and zero points of shape {wanted}, but got {setting.shape}")
    if not block_size:
        return along(setting, axis, x.ndim)
    return repeat_interleave(setting, min(block_size, length), axis).along(axis, slice(length))


def _levels(steps: Value, zero: Zero, dtype: DType, saturate: bool = True) -> Value:
    """The levels of `dtype` that are nearest to `steps` from `zero`."""
    steps = steps if dtype in SMALL_FLOATS else steps.map("rint")
    levels = (
        steps + (zero.cast(steps.dtype) if isinstance(zero, Value) else zero) if zero else steps
    )
    if dtype in SMALL_FLOATS:
        return converted(levels, dtype, saturate=saturate)
    return clamp(levels, *extremes(dtype)).cast(stored(dtype))


def _wide(setting: Scale) -> Scale:
    return setting.cast(FLOAT32) if isinstance(setting, Value) else setting


@operator("QuantizeLinear")
def quantize(
    x: Value,
    scale: Value,
    zero: Zero = 0,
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
    steps = x.cast(dtype) / spread(scale, x, axis, block_size).cast(dtype)
    zero = spread(zero, x, axis, block_size)
    return _levels(steps.widened(), zero, result, bool(saturate))


@operator("DequantizeLinear")
def dequantize(
    x: Value,
    scale: Scale,
    zero: Zero = 0,
    *,
    result: DType,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """`result` is what `output_dtype`, or the scale, stands for."""
    steps = x.cast(FLOAT32)
    steps = steps - _wide(spread(zero, x, axis, block_size)) if zero else steps
    return (steps * _wide(spread(scale, x, axis, block_size))).cast(result)


@operator("DynamicQuantizeLinear")
def quantize_by_range(x: Value) -> list[Value]:
    low, high = minimum(x.min(), 0).reshape(()), maximum(x.max(), 0).reshape(())
    scale = where(low.equals(high), 1, (high - low) / 255)
    zero = _levels(-low / scale, 0, UINT8)
    return [_levels(x / scale, zero, UINT8), scale, zero]


def _by_row(setting: Setting) -> Setting:
    """A scale or zero point of a left operand, where a vector has one for each row."""
    if isinstance(setting, Value) and setting.ndim == 1 < setting.size:
        return setting.reshape((setting.size, 1))
    return _single(setting)


def _single(setting: Setting) -> Setting:
    """One number, if that is all it holds, so that it adds no axis to a result."""
    return setting.reshape(()) if isinstance(setting, Value) and setting.size == 1 else setting


def _is_single(*settings: Scale) -> bool:
    return all(not isinstance(x, Value) or x.size == 1 for x in settings)


@operator("MatMulInteger")
def integer_product(a: Value, b: Value, a_zero: Zero = 0, b_zero: Zero = 0) -> Value:
    return bytewise.product(a, b, _by_row(a_zero), _single(b_zero))


def _requantized(total: Value, a_scale: Scale, b_scale: Scale, scale: Scale, zero: Value) -> Value:
    require(_is_single(scale, zero), "one scale and one zero point for its result")
    a_scale, b_scale, scale = (_wide(_single(x)) for x in (a_scale, b_scale, scale))
    return _levels(total.cast(FLOAT32) * (a_scale * b_scale / scale), zero.reshape(()), zero.dtype)


@operator("QLinearMatMul", Limit("8-bit floats", lambda use: SMALL_FLOATS.keys() & use.dtypes))
def quantized_product(
    a: Value,
    a_scale: Scale,
    a_zero: Zero,
    b: Value,
    b_scale: Scale,
    b_zero: Zero,
    scale: Scale,
    zero: Value,
) -> Value:
    total = integer_product(a, b, a_zero, b_zero)
    return _requantized(total, _by_row(a_scale), b_scale, scale, zero)


@operator("ConvInteger", CONTRARY)
def integer_convolution(
    x: Value,
    w: Value,
    x_zero: Zero = 0,
    w_zero: Zero = 0,
    *,
    auto_pad: Padding,
    group: int,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
) -> Value:
    window = window_for(x, kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    fits = group > 0 and w.shape[0] % group == 0 and x.shape[1] == w.shape[1] * group
    require(fits, f"weights for {group} groups of shape {x.shape}, but got shape {w.shape}")
    require(_is_single(x_zero), "one zero point for its input")
    image, filters = as_image(x), as_image(w)
    zeros = _single(x_zero), spread(w_zero, filters, 0)
    return with_rank(bytewise.convolution(Conv(window, group), image, filters, *zeros), x.ndim)


@operator("QLinearConv", CONTRARY)
def quantized_convolution(
    x: Value,
    x_scale: Scale,
    x_zero: Zero,
    w: Value,
    w_scale: Scale,
    w_zero: Zero,
    scale: Scale,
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
    require(_is_single(x_scale), "one scale for its input")
    total = total + spread(bias, total, 1) if bias else total
    return _requantized(total, x_scale, spread(w_scale, total, 1), scale, zero)
