"""Maxima and means: over a window of a given size, or down to a given size."""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import TypeAlias

import numpy as np

from singa._core.dtypes import INT32, INT64, Array, DType, computed_as
from singa._core.layout import Shape, ceil_div
from singa._functional.arguments import Ints, require
from singa._functional.promotion import floating
from singa._functional.resampling import picked
from singa._functional.windows import (
    as_image,
    batched,
    checked_window,
    image_of,
    named,
    per_axis,
    rounded_up,
    unbatched,
    with_rank,
)
from singa._ops import Value, Window, average_pool, max_pool, maximum, take, where
from singa._ops.pooling import MaxPoolIndices, SumPool

Maxima: TypeAlias = Value | tuple[Value, Value]


def pool(x: Value, *, window: Window, is_max: bool) -> Value:
    """(N, C, ...), or (N, C, L) under a window of height 1. Averages leave padding out."""
    return with_rank((max_pool if is_max else average_pool)(as_image(x), window), x.ndim)


def window_sums(x: Value, window: Window) -> Value:
    return with_rank(SumPool(window)(as_image(x)), x.ndim)


def places_of_maxima(x: Value, window: Window) -> Value:
    """Where in its own image and channel, counted row-major, each window's maximum is."""
    return with_rank(MaxPoolIndices(window)(as_image(x)), x.ndim)


def with_ceil_mode(window: Window, x: Value, ceil_mode: int) -> Window:
    return rounded_up(window, image_of(x.shape), drops_empty=True) if ceil_mode else window


def window_means(x: Value, window: Window, ceil_mode: int, count_include_pad: int) -> Value:
    """The padding that was asked for may count, but never the room that `ceil_mode` adds."""
    longer, counted = with_ceil_mode(window, x, ceil_mode), window.padding * bool(count_include_pad)
    return with_rank(average_pool(as_image(x), longer, counted=counted), x.ndim)


def pool_rounded_up(x: Value, *, window: Window, is_max: bool) -> Value:
    """Caffe's pooling, which keeps a window that starts beyond the image if nothing is padded.

    Averages count the padding, but not the overhang. An empty window's maximum is finite.
    """
    longer = rounded_up(window, x.shape[2:], drops_empty=any(map(any, window.padding)))
    if not is_max:
        return average_pool(x, longer, counted=window.padding)
    y = max_pool(x, longer)
    starts = (longer.pixels(axis, count)[-1, 0] for axis, count in enumerate(y.shape[2:]))
    has_empty = any(start >= n for start, n in zip(starts, x.shape[2:], strict=True))
    return maximum(y, _lowest(x.dtype)) if has_empty else y


def _lowest(dtype: DType) -> float:
    return float(np.nextafter(np.array(-np.inf, dtype), np.array(0, dtype)))


def adaptive_pool(x: Value, *, size: Shape, is_max: bool) -> Value:
    """Of m outputs along an axis of n, the i-th covers floor(i n / m) up to ceil((i + 1) n / m)."""
    if max(size) == 1 and not is_max:
        return x.mean(range(2, x.ndim))
    laid, window, _, real = _side_by_side(x, size)
    if is_max or all(map(np.all, real)):
        return pool(laid, window=window, is_max=is_max)
    wide, outer = computed_as(x.dtype), np.multiply.outer
    is_real = x.owner.constant(reduce(outer, map(np.ravel, real)).astype(wide))
    counts = x.owner.constant(reduce(outer, (each.sum(1) for each in real)).astype(wide))
    return (window_sums(where(is_real, laid.cast(wide), 0), window) / counts).cast(x.dtype)


def _side_by_side(x: Value, size: Shape) -> tuple[Value, Window, list[Array], list[Array]]:
    """The adaptive windows of `x` next to each other, the shorter with their last pixel repeated.

    Also gives a window that steps over them, and the two results of `_spans` for each axis.
    """
    indices, real = map(list, zip(*map(_spans, x.shape[2:], size), strict=True))
    for axis, rows in enumerate(indices, 2):
        x = picked(x, rows.ravel(), axis)
    lengths = image_of((0, 0, *(rows.shape[1] for rows in indices)))
    return x, Window(lengths, lengths), indices, real


def _spans(length: int, count: int) -> tuple[Array, Array]:
    """For each window, a row of its pixels' indices, and which of those are not repeats."""
    starts = np.array([[i * length // count] for i in range(count)])
    stops = np.array([[ceil_div((i + 1) * length, count)] for i in range(count)])
    indices = starts + np.arange((stops - starts).max())
    return np.minimum(indices, stops - 1).astype(INT32), indices < stops


# PyTorch's functions, for each number of axes


def _window(
    name: str, axes: int, size: Ints, stride: Ints | None, padding: Ints, dilation: Ints = 1
) -> Window:
    stride = size if stride is None or stride == () else stride
    window = checked_window(name, axes, size, stride, padding, dilation)
    fits = all(sum(pads) <= n for pads, n in zip(window.padding, window.size, strict=True))
    require(name, fits, f"padding of at most half the kernel_size, {size}, but got {padding}")
    return window


def _max_pool(axes: int) -> Callable[..., Maxima]:
    name = f"max_pool{axes}d"

    def function(
        x: Value,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Maxima:
        """Each window's maximum, and on request its row-major place in its channel.

        The stride defaults to the kernel size. `ceil_mode` keeps a last, partial window.
        """
        images = floating(batched(name, x, axes))
        window = _window(name, axes, kernel_size, stride, padding, dilation)
        window = with_ceil_mode(window, images, ceil_mode)
        y = unbatched(pool(images, window=window, is_max=True), x)
        return (y, unbatched(places_of_maxima(images, window), x)) if return_indices else y

    return named(name, function)


def _avg_pool(axes: int) -> Callable[..., Value]:
    name = f"avg_pool{axes}d"

    def function(
        x: Value,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Value:
        """Each window's mean, or its sum over `divisor_override`.

        The stride defaults to the kernel size. `ceil_mode` keeps a last, partial window.
        """
        images = floating(batched(name, x, axes))
        window = _window(name, axes, kernel_size, stride, padding)
        if divisor_override is None:
            return unbatched(window_means(images, window, ceil_mode, count_include_pad), x)
        require(name, divisor_override, "a `divisor_override` that is not 0")
        sums = window_sums(images, with_ceil_mode(window, images, ceil_mode))
        return unbatched(sums / divisor_override, x)

    return named(name, function)


def _adapted(name: str, axes: int, x: Value, output_size: Ints) -> tuple[Value, Shape]:
    images = floating(batched(name, x, axes))
    require(name, prod(images.shape[2:]), f"at least one pixel, but got shape {x.shape}")
    return images, per_axis(name, "output_size", output_size, axes)


def _adaptive_avg_pool(axes: int) -> Callable[..., Value]:
    name = f"adaptive_avg_pool{axes}d"

    def function(x: Value, output_size: Ints) -> Value:
        """Means over windows that cut the last axes down to `output_size`."""
        images, size = _adapted(name, axes, x, output_size)
        return unbatched(adaptive_pool(images, size=size, is_max=False), x)

    return named(name, function)


def _adaptive_max_pool(axes: int) -> Callable[..., Maxima]:
    name = f"adaptive_max_pool{axes}d"

    def function(x: Value, output_size: Ints, return_indices: bool = False) -> Maxima:
        """Maxima over windows that cut the last axes down to `output_size`, and their places."""
        images, size = _adapted(name, axes, x, output_size)
        laid, window, indices, _ = _side_by_side(images, size)
        y = unbatched(pool(laid, window=window, is_max=True), x)
        if not return_indices:
            return y
        sources = np.ravel_multi_index(np.ix_(*map(np.ravel, indices)), images.shape[2:])
        table = x.owner.constant(np.ravel(sources).astype(INT64))
        return y, unbatched(take(table, places_of_maxima(laid, window), 0), x)

    return named(name, function)


_AXES = 1, 2, 3
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, _AXES)
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, _AXES)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, _AXES)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, _AXES)
