"""Convolution and pooling."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Literal

import numpy as np

from singa._core.dtypes import INT64
from singa._functional.arguments import along
from singa._functional.convolution import convolve, convolve_transposed
from singa._functional.normalization import local_response_norm
from singa._functional.pooling import (
    places_of_maxima,
    pool,
    window_means,
    window_sums,
    with_ceil_mode,
)
from singa._functional.promotion import floating
from singa._functional.windows import covered, halved, image_of, same_padding, window_of
from singa._ops import Value, Window, pad, take
from singa.sonnx._operators.table import NONE, Ints, Limit, Use, operator, require

Padding = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]

CONTRARY = Limit(
    "pads beside auto_pad=VALID",
    lambda use: use.attributes["auto_pad"] == "VALID" and any(use.attributes["pads"]),
)


def window_for(
    x: Value, sizes: Sequence[int], strides: Ints, dilations: Ints, pads: Ints, auto_pad: Padding
) -> Window:
    count = x.ndim - 2
    strides, dilations = strides or [1] * count, dilations or [1] * count
    pads = pads or [0] * 2 * count
    fits = 0 < count == len(sizes) == len(strides) == len(dilations) == len(pads) / 2
    require(fits, f"settings for each spatial axis of shape {x.shape}")
    positive = min(*sizes, *strides, *dilations) > 0 <= min(pads)
    require(positive, "positive sizes, strides and dilations, and pads of 0 or more")
    window = window_of(sizes, strides, list(zip(pads, pads[count:], strict=False)), dilations)
    if not auto_pad.startswith("SAME"):
        return window
    same = same_padding(window, image_of(x.shape), upper=auto_pad == "SAME_UPPER")
    return replace(window, padding=same)


def kernel_of(w: Value, kernel_shape: Ints) -> Sequence[int]:
    fits = tuple(kernel_shape) in ((), w.shape[2:])
    require(fits, f"weights of kernel_shape {kernel_shape}, but got shape {w.shape}")
    return w.shape[2:]


@operator("Conv", CONTRARY)
def convolution(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: Padding,
    group: int,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
) -> Value:
    window = window_for(x, kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    return convolve(x, w, b, window=window, groups=group)


@operator("ConvTranspose", CONTRARY)
def transposed_convolution(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: Padding,
    group: int,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    output_padding: Ints,
    output_shape: Ints,
) -> Value:
    """The whole adjoint, cropped or extended to the size asked for."""
    window = window_for(x, kernel_of(w, kernel_shape), strides, dilations, pads, "NOTSET")
    whole, margins = tuple(map(covered, image_of(x.shape), window.span, window.stride)), []
    for axis in range(2 - x.ndim, 0):
        crop, extra = window.padding[axis], output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis] if output_shape else x.shape[axis] * window.stride[axis]
            total = whole[axis] + extra - wanted
            crop = halved(total, upper=auto_pad == "SAME_UPPER") if total > 0 else (0, total)
        margins.append((-crop[0], extra - crop[1]))
    y = convolve_transposed(x, w, window=replace(window, padding=()), image=whole, groups=group)
    y = pad(y, [(0, 0), (0, 0), *margins])
    return y if b is None else y + along(b, 1, y.ndim)


@operator("MaxPool", CONTRARY)
def maxima(
    x: Value,
    *,
    auto_pad: Padding,
    kernel_shape: Ints,
    strides: Ints,
    pads: Ints,
    dilations: Ints = NONE,
    ceil_mode: int = 0,
    storage_order: int = 0,
    outputs: int,
) -> list[Value]:
    window = window_for(x, kernel_shape, strides, dilations, pads, auto_pad)
    window = with_ceil_mode(window, x, ceil_mode)
    y = pool(floating(x), window=window, is_max=True).cast(x.dtype)
    if outputs == 1:
        return [y]
    places, size = places_of_maxima(floating(x), window), x.shape[2:]
    if storage_order:
        by_column = np.arange(prod(size), dtype=INT64).reshape(size, order="F")
        places = take(x.owner.constant(by_column.ravel()), places, 0)
    channels = np.arange(prod(x.shape[:2]), dtype=INT64).reshape(*x.shape[:2], *[1] * len(size))
    return [y, places + x.owner.constant(channels * prod(size))]


def _is_disputed(use: Use) -> bool:
    """ONNX's own tests and ONNX Runtime divide these partial windows differently."""
    settings = use.attributes
    is_dilated = max(settings.get("dilations") or [1]) > 1
    return bool(is_dilated and settings["ceil_mode"] and settings["count_include_pad"])


@operator(
    "AveragePool",
    Limit("dilations, ceil_mode and count_include_pad at once", _is_disputed),
    CONTRARY,
)
def averages(
    x: Value,
    *,
    auto_pad: Padding,
    kernel_shape: Ints,
    strides: Ints,
    pads: Ints,
    count_include_pad: int,
    dilations: Ints = NONE,
    ceil_mode: int = 0,
) -> Value:
    window = window_for(x, kernel_shape, strides, dilations, pads, auto_pad)
    return window_means(x, window, ceil_mode, count_include_pad)


@operator("LpPool", CONTRARY)
def norms(
    x: Value,
    *,
    auto_pad: Padding,
    kernel_shape: Ints,
    strides: Ints,
    pads: Ints,
    p: int,
    dilations: Ints = NONE,
    ceil_mode: int = 0,
) -> Value:
    window = window_for(x, kernel_shape, strides, dilations, pads, auto_pad)
    totals = window_sums(x.widened().map("abs") ** p, with_ceil_mode(window, x, ceil_mode))
    return (totals ** (1 / p)).cast(x.dtype)


@operator("GlobalAveragePool")
def global_average(x: Value) -> Value:
    return x.mean(range(2, x.ndim))


@operator("GlobalMaxPool")
def global_maximum(x: Value) -> Value:
    return x.max(range(2, x.ndim))


@operator("GlobalLpPool")
def global_norm(x: Value, *, p: int) -> Value:
    return ((x.widened().map("abs") ** p).sum(range(2, x.ndim)) ** (1 / p)).cast(x.dtype)


@operator("LRN", Limit("an even size", lambda use: use.attributes["size"] % 2 == 0))
def local_response(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    return local_response_norm(x, size=size, gain=alpha / size, beta=beta, k=bias)
