"""Maxima and means: over a window of a given size, or down to a given size."""

from math import prod

import numpy as np

from singa._core.dtypes import INT32, Array, DType, computed_as
from singa._core.layout import ceil_div
from singa._functional.windows import as_image, rounded_up, with_rank
from singa._ops import Value, Window, average_pool, max_pool, maximum, take, where
from singa._ops.windows import Pair


def pool(x: Value, *, window: Window, is_max: bool) -> Value:
    """(N, C, H, W), or (N, C, L) under a window of height 1. Averages leave padding out."""
    return with_rank((max_pool if is_max else average_pool)(as_image(x), window), x.ndim)


def pool_rounded_up(x: Value, *, window: Window, is_max: bool) -> Value:
    """Caffe's pooling of (N, C, H, W), whose last window may hang over the end of the padding.

    Averages count the padding, but not the overhang. An empty window's maximum is finite.
    """
    longer = rounded_up(window, (x.shape[2], x.shape[3]))
    shares, has_empty = [], False
    counts = longer.positions("Pooling", x.shape)
    axes = zip(x.shape[2:], counts, window.size, window.stride, window.padding, strict=True)
    for n, count, size, stride, (before, after) in axes:
        starts = np.arange(count) * stride - before
        shares.append(np.clip(n + after - starts, 1, size) / size)
        has_empty |= starts[-1] >= n
    if is_max:
        y = max_pool(x, longer)
        return maximum(y, _lowest(x.dtype)) if has_empty else y
    y, share = average_pool(x, longer, count_padding=True), np.outer(*shares)
    return y if share.min() == 1 else y / x.owner.constant(share.astype(x.dtype))


def _lowest(dtype: DType) -> float:
    return float(np.nextafter(np.array(-np.inf, dtype), np.array(0, dtype)))


def adaptive_pool(x: Value, *, size: Pair, is_max: bool) -> Value:
    """Of m outputs along an axis of n, the i-th covers floor(i n / m) up to ceil((i + 1) n / m)."""
    if size == (1, 1) and not is_max:
        return x.mean((2, 3))
    # Lay the windows side by side, repeating the last pixel of those that are shorter.
    real = []
    for axis, count in enumerate(size, 2):
        indices, is_real = _spans(x.shape[axis], count)
        if indices.size != x.shape[axis]:
            x = take(x, x.owner.constant(indices.ravel()), axis)
        real.append(is_real)
    down, across = real
    window = Window(*[(down.shape[1], across.shape[1])] * 2)
    if is_max or (down.all() and across.all()):
        return pool(x, window=window, is_max=is_max)
    wide = computed_as(x.dtype)
    counted = where(x.owner.constant(np.outer(down, across).astype(wide)), x.cast(wide), 0)
    gain = prod(window.size) / np.outer(down.sum(1), across.sum(1))
    return (average_pool(counted, window) * x.owner.constant(gain.astype(wide))).cast(x.dtype)


def _spans(length: int, count: int) -> tuple[Array, Array]:
    """For each window, a row of its pixels' indices, and which of those are not repeats."""
    starts = np.array([[i * length // count] for i in range(count)])
    stops = np.array([[ceil_div((i + 1) * length, count)] for i in range(count)])
    indices = starts + np.arange((stops - starts).max())
    return np.minimum(indices, stops - 1).astype(INT32), indices < stops
