"""Convolution and pooling."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from singa._core.layout import CHANNELS_LAST
from singa._functional import convolution, pooling
from singa._functional.windows import checked_window
from singa._ops import Call, Value, Window
from singa._ops.base import Gradients, Values
from singa._ops.pooling import MaxPool
from singa._torch.operators.table import Site, gradients, only_if, rule

# In the `meta` of a max pooling and its gradient: the indices between them count within a window.
PLACES = "lionet_places"

_CONVOLUTIONS = {
    (3, False): convolution.conv1d,
    (4, False): convolution.conv2d,
    (5, False): convolution.conv3d,
    (3, True): convolution.conv_transpose1d,
    (4, True): convolution.conv_transpose2d,
    (5, True): convolution.conv_transpose3d,
}


@rule("convolution")
def _convolve(at: Site, x: Value, w: Value, b: Value | None, *settings: Any) -> Value:
    stride, padding, dilation, is_transposed, output_padding, groups = settings
    only_if(at.dtype == torch.float32 and x.size and w.size)
    more = {"output_padding": output_padding} if is_transposed else {}
    function = _CONVOLUTIONS[x.ndim, is_transposed]
    return function(x, w, b, stride, padding, dilation=dilation, groups=groups, **more)


@rule("convolution_backward")
def _convolve_backward(at: Site, dy: Value, x: Value, w: Value, *rest: Any) -> Gradients:
    """The input's gradient comes last, next to the loop that can then be its epilogue."""
    *settings, wanted = rest
    stride, padding, _, is_transposed, _, groups = settings
    inputs = x, w, at.full(dy.shape[1:2], 0)

    def pulled(*wanted: bool) -> Gradients:
        return gradients(lambda *each: _convolve(at, *each, *settings), dy, *inputs, wanted=wanted)

    is_pointwise = max(*w.shape[2:], *stride, groups) == 1 and not any(padding)
    is_turned = wanted[1] and is_pointwise and not is_transposed
    _, dw, db = pulled(False, wanted[1] and not is_turned, wanted[2])
    if is_turned:  # the layer from `dy` to `x` has the same gradient, lying as PyTorch's weights do
        swap = 1, 0, *range(2, w.ndim)
        (dw,) = gradients(lambda w: _convolve(at, dy, w, None, *settings), x, w.transpose(swap))
        dw = dw and dw.transpose(swap)
    return pulled(wanted[0], False, False)[0], dw, db


def _window(x: Value, size: Sequence[int], stride: Sequence[int], *rest: Any) -> Window:
    padding, dilation, ceil_mode = rest
    only_if(x.ndim == 4 and x.size)
    window = checked_window("max_pool2d", 2, size, stride or size, padding, dilation)
    return pooling.with_ceil_mode(window, x, ceil_mode)


@rule("max_pool2d_with_indices")
def _max_pool(at: Site, x: Value, *settings: Any) -> Values:
    y, places = MaxPool(window := _window(x, *settings)).outputs(x)
    return y, places if PLACES in at.node.meta else pooling.places_of_maxima(x, window)


@rule("max_pool2d_with_indices_backward")
def _max_pool_backward(at: Site, dy: Value, x: Value, *rest: Any) -> Value | None:
    *settings, places = rest
    only_if(PLACES in at.node.meta)
    op, chosen = MaxPool(_window(x, *settings)), places.arranged(CHANNELS_LAST)
    return op.gradient(Call((x,), (dy, chosen), (True,)), dy.arranged(CHANNELS_LAST), None)[0]


def _average(function: Callable[..., Value], at: Site, x: Value, *settings: Any) -> Value:
    only_if(at.dtype == torch.float32 and x.size)
    return function(x, *(tuple(n) if isinstance(n, list) else n for n in settings))


def _average_backward(
    forward: Callable[..., Value], at: Site, dy: Value, x: Value, *rest: Any
) -> Any:
    """The adaptive kind has no settings: its size is that of `dy`."""
    return gradients(lambda x: forward(at, x, *(rest or [dy.shape[-2:]])), dy, x)[0]


for _name, _function in {
    "avg_pool2d": pooling.avg_pool2d,
    "avg_pool3d": pooling.avg_pool3d,
    "_adaptive_avg_pool2d": pooling.adaptive_avg_pool2d,
}.items():
    rule(f"{_name}_backward")(partial(_average_backward, rule(_name)(partial(_average, _function))))
