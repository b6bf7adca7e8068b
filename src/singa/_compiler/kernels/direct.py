"""Convolutions as contractions over views of the padded images. No window is ever copied."""

from singa._core.layout import CHANNELS_LAST
from singa._ops import Conv, ConvInputGrad, ConvWeightGrad, Value, Window
from singa._ops.convolution import Convolution
from singa._ops.products import Contract
from singa._ops.windows import Fold

# (group, three axes of rows, channel) in memory: the group goes just before its channels.
_GROUP_INSIDE = (1, 2, 3, 0, 4)


def _grouped(x: Value, axis: int, groups: int) -> Value:
    return x.reshape((*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _is_depthwise(op: Convolution, channels: int, filters: int) -> bool:
    """One channel a group makes poor products, but good loops along the channels."""
    return 1 < op.groups == channels == filters


def _as_windows(w: Value) -> Value:
    return w.reshape((1, w.shape[0], 1, 1, *w.shape[2:]))


def _at_each_tap(dy: Value) -> Value:
    return dy.reshape((*dy.shape, 1, 1))


def forward(op: Conv, x: Value, w: Value) -> Value:
    windows = op.window.over(x)
    shape = (x.shape[0], w.shape[0], *windows.shape[2:4])
    if _is_depthwise(op, x.shape[1], w.shape[0]):
        return (windows * _as_windows(w)).sum((4, 5)).reshape(shape)
    pixels = _grouped(windows, 1, op.groups).transpose((1, 0, 3, 4, 5, 6, 2))  # g, n h w, i j c
    filters = _grouped(w, 0, op.groups).transpose((0, 3, 4, 2, 1))  # g, i j c, k
    y = Contract(1, 3, _GROUP_INSIDE)(pixels, filters)
    return y.transpose((1, 0, 4, 2, 3)).reshape(shape)


def weight_gradient(op: ConvWeightGrad, x: Value, dy: Value) -> Value:
    windows, dy = op.window.over(x), dy.arranged(CHANNELS_LAST)
    shape = (dy.shape[1], x.shape[1] // op.groups, *op.window.size)
    if _is_depthwise(op, x.shape[1], dy.shape[1]):
        return (windows * _at_each_tap(dy)).sum((0, 2, 3)).reshape(shape)
    taps = _grouped(windows, 1, op.groups).transpose((1, 5, 6, 2, 0, 3, 4))  # g, i j c, n h w
    pixels = _grouped(dy, 1, op.groups).transpose((1, 0, 3, 4, 2))  # g, n h w, k
    dw = Contract(1, 3, _GROUP_INSIDE)(taps, pixels)
    return dw.transpose((0, 4, 3, 1, 2)).reshape(shape)


def input_gradient_by_folding(op: ConvInputGrad, dy: Value, w: Value) -> Value:
    """Compute each window's gradient, then add up where they overlap. Any stride will do."""
    dy, channels = dy.arranged(CHANNELS_LAST), w.shape[1] * op.groups
    if _is_depthwise(op, channels, w.shape[0]):
        return Fold(op.window, op.image)(_at_each_tap(dy) * _as_windows(w))
    pixels = _grouped(dy, 1, op.groups).transpose((1, 0, 3, 4, 2))  # g, n h w, k
    filters = _grouped(w, 0, op.groups).transpose((0, 1, 3, 4, 2))  # g, k, i j c
    flat = filters.reshape((*filters.shape[:2], filters.size // w.shape[0]))
    parts = Contract(1, 1, _GROUP_INSIDE)(pixels, flat)
    parts = parts.reshape((*parts.shape[:4], *filters.shape[2:])).transpose((1, 0, 6, 2, 3, 4, 5))
    return Fold(op.window, op.image)(parts.reshape((dy.shape[0], channels, *parts.shape[3:])))


def reversed_window(window: Window) -> Window:
    """The window with which `dy` convolves back to the images, if the stride is 1."""
    down, across = (
        (span - 1 - before, span - 1 - after)
        for span, (before, after) in zip(window.span, window.padding, strict=True)
    )
    return Window(window.size, padding=(down, across), dilation=window.dilation)


def input_gradient_by_convolving(op: ConvInputGrad, dy: Value, w: Value) -> Value:
    """Convolve `dy` with the weights mirrored, and inputs and outputs swapped. Stride 1 only."""
    swapped = _grouped(w, 0, op.groups).transpose((0, 2, 1, 3, 4))
    swapped = swapped.reshape((op.groups * w.shape[1], *swapped.shape[2:]))
    return Conv(reversed_window(op.window), op.groups)(dy, swapped[:, :, ::-1, ::-1])
