"""Pooling layers: over a window of a given size, or down to a given size."""

from functools import partial
from math import prod
from typing import Any, ClassVar

import numpy as np

from singa._core.dtypes import INT32, Array, DType, computed_as
from singa._core.layout import ceil_div
from singa._ops import Value, Window, average_pool, max_pool, maximum, take, where
from singa._ops.windows import Pair
from singa.autograd._operator import call
from singa.layer._base import Layer
from singa.layer._checks import float_shape, refuse
from singa.layer._windows import Sizes, Windowed, as_image, lengths, rounded_up, with_rank
from singa.tensor import Tensor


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


class Pooling2d(Windowed):
    """The maximum or the mean of each window of an (N, C, H, W) input. Padding never counts.

    The stride defaults to the kernel size.
    """

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        is_max: bool = True,
        pad_mode: str = "NOTSET",
    ) -> None:
        super().__init__()
        self._set_window(
            kernel_size, kernel_size if stride is None else stride, padding, 1, pad_mode
        )
        self.is_max = bool(is_max)

    def forward(self, x: Tensor) -> Tensor:
        if self._axes == 2:
            float_shape(self, x, "(N, C, H, W)", (4,))
        else:
            float_shape(self, x, "(N, C, L) or (N, C, H, W)", (3, 4))
        settings: dict[str, Any] = {"window": self._window_over(x), "is_max": self.is_max}
        return call("Pooling2d", partial(pool, **settings), x, **settings)[0]


class _PoolingOfOneKind(Pooling2d):
    _is_max: ClassVar[bool]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        pad_mode: str = "NOTSET",
    ) -> None:
        super().__init__(kernel_size, stride, padding, self._is_max, pad_mode)


class MaxPool2d(_PoolingOfOneKind):
    """Each window's maximum. Of equal maxima, the first gets the gradient; a NaN wins."""

    _is_max = True


class AvgPool2d(_PoolingOfOneKind):
    """Each window's mean, leaving padding out of the divisor."""

    _is_max = False


class MaxPool1d(_PoolingOfOneKind):
    """`MaxPool2d` along the last axis of an (N, C, L) or (N, C, H, W) input."""

    _is_max, _axes = True, 1


class AvgPool1d(_PoolingOfOneKind):
    """`AvgPool2d` along the last axis of an (N, C, L) or (N, C, H, W) input."""

    _is_max, _axes = False, 1


class _AdaptivePooling(Layer):
    _is_max: ClassVar[bool]

    def __init__(self, output_size: Sizes) -> None:
        super().__init__()
        self.output_size = tuple(lengths(self, "output_size", output_size, (2,)))

    def forward(self, x: Tensor) -> Tensor:
        if 0 in float_shape(self, x, "(N, C, H, W)", (4,))[2:]:
            refuse(self, "at least one pixel", x, "Use larger inputs.")
        settings: dict[str, Any] = {"size": self.output_size, "is_max": self._is_max}
        return call("AdaptivePooling2d", partial(adaptive_pool, **settings), x, **settings)[0]


class AdaptiveAvgPool2d(_AdaptivePooling):
    """Means over windows that cut any (N, C, H, W) input down to `output_size`."""

    _is_max = False


class AdaptiveMaxPool2d(_AdaptivePooling):
    """Maxima over windows that cut any (N, C, H, W) input down to `output_size`."""

    _is_max = True
