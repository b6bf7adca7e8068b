"""Convolutions as contractions over views of the padded images. No window is ever copied.

In the comments, g is the group, n the image, p the axes of positions and t those of taps.
"""

from collections.abc import Callable

from singa._core.layout import Order, channels_last
from singa._ops import Conv, ConvInputGrad, ConvWeightGrad, Value, Window
from singa._ops.convolution import Convolution
from singa._ops.products import Contract
from singa._ops.windows import Fold

Multiply = Callable[[Contract, Value, Value], Value]


def _grouped(x: Value, axis: int, groups: int) -> Value:
    return x.reshape((*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _spatial(op: Convolution, first: int) -> range:
    """As many axes as the window has, from `first` on."""
    return range(first, first + op.window.axes)


def _group_inside(op: Convolution) -> Order:
    """(group, the axes of rows, channel) in memory: the group goes just before its channels."""
    return 1, *_spatial(op, 2), 0, op.window.axes + 2


def _by_pixel(op: Convolution, dy: Value) -> Value:
    """g, n p, k"""
    dense = dy.arranged(channels_last(dy.ndim))
    return _grouped(dense, 1, op.groups).transpose((1, 0, *_spatial(op, 3), 2))


def is_depthwise(op: Convolution, channels: int, filters: int) -> bool:
    """One channel a group makes poor products, but good loops along the channels."""
    return 1 < op.groups == channels == filters


def _windows(op: Convolution, x: Value) -> Value:
    """The few planes of a picture stay as they are: turning them costs more than it saves."""
    return op.window.over(x, as_planes=op.groups == 1 and x.shape[1] < 4 and x.lies_in())


def _as_windows(w: Value) -> Value:
    return w.reshape((1, w.shape[0], *[1] * (w.ndim - 2), *w.shape[2:]))


def forward(op: Conv, x: Value, w: Value, multiply: Multiply = Contract.__call__) -> Value:
    windows, axes = _windows(op, x), op.window.axes
    shape = (x.shape[0], w.shape[0], *windows.shape[2 : x.ndim])
    if is_depthwise(op, x.shape[1], w.shape[0]):
        return (windows * _as_windows(w)).sum(op.window.tap_axes).reshape(shape)
    by_pixel = 1, 0, *_spatial(op, 3), *_spatial(op, 3 + axes), 2  # g, n p, t c
    pixels = _grouped(windows, 1, op.groups).transpose(by_pixel)
    filters = _grouped(w, 0, op.groups).transpose((0, *_spatial(op, 3), 2, 1))  # g, t c, k
    y = multiply(Contract(1, axes + 1, _group_inside(op)), pixels, filters)
    return y.transpose((1, 0, axes + 2, *_spatial(op, 2))).reshape(shape)


def weight_gradient(op: ConvWeightGrad, x: Value, dy: Value) -> Value:
    windows, axes = _windows(op, x), op.window.axes
    shape = (dy.shape[1], x.shape[1] // op.groups, *op.window.size)
    if is_depthwise(op, x.shape[1], dy.shape[1]):
        slopes = op.window.at_each_tap(dy.arranged(channels_last(dy.ndim)))
        return (windows * slopes).sum((0, *_spatial(op, 2))).reshape(shape)
    by_tap = 1, *_spatial(op, 3 + axes), 2, 0, *_spatial(op, 3)  # g, t c, n p
    taps = _grouped(windows, 1, op.groups).transpose(by_tap)
    dw = Contract(1, axes + 1, _group_inside(op))(taps, _by_pixel(op, dy))
    return dw.transpose((0, axes + 2, axes + 1, *_spatial(op, 1))).reshape(shape)


def input_gradient_by_folding(op: ConvInputGrad, dy: Value, w: Value) -> Value:
    """Compute each window's gradient, then add up where they overlap. Any stride will do."""
    fold, channels = Fold(op.window, op.image), w.shape[1] * op.groups
    if is_depthwise(op, channels, w.shape[0]):
        return fold(op.window.at_each_tap(dy.arranged(channels_last(dy.ndim))) * _as_windows(w))
    filters = _grouped(w, 0, op.groups).transpose((0, 1, *_spatial(op, 3), 2))  # g, k, t c
    flat = filters.reshape((*filters.shape[:2], filters.size // w.shape[0]))
    parts = Contract(1, 1, _group_inside(op))(_by_pixel(op, dy), flat)
    parts = parts.reshape((*parts.shape[:-1], *filters.shape[2:]))
    parts = parts.transpose((1, 0, parts.ndim - 1, *range(2, parts.ndim - 1)))  # n, g c, p, t
    return fold(parts.reshape((dy.shape[0], channels, *parts.shape[3:])))


def reversed_window(window: Window) -> Window:
    """The window with which `dy` convolves back to the images, if the stride is 1."""
    padding = tuple(
        (span - 1 - before, span - 1 - after)
        for span, (before, after) in zip(window.span, window.padding, strict=True)
    )
    return Window(window.size, padding=padding, dilation=window.dilation)


def input_gradient_by_convolving(op: ConvInputGrad, dy: Value, w: Value) -> Value:
    """Convolve `dy` with the weights mirrored, and inputs and outputs swapped. Stride 1 only."""
    swapped = _grouped(w, 0, op.groups).transpose((0, 2, 1, *_spatial(op, 3)))
    swapped = swapped.reshape((op.groups * w.shape[1], *swapped.shape[2:]))
    mirrored = swapped[:, :, *[slice(None, None, -1)] * op.window.axes]
    return Conv(reversed_window(op.window), op.groups)(dy, mirrored)
