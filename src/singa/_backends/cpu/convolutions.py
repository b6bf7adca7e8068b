"""Which method serves a convolution on the CPU, by what each costs for one image.

The batch size must not choose a kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from operator import is_

from singa._backends.cpu.kernels import winograd
from singa._backends.cpu.kernels.blocking import Cores
from singa._compiler.graph import is_steady
from singa._compiler.kernels.direct import reversed_window
from singa._compiler.kernels.pieces import Pieces
from singa._compiler.kernels.taps import Taps
from singa._core import settings
from singa._core.dtypes import FLOAT32, HALVES
from singa._core.layout import Shape, channels_last, filters_last
from singa._ops import Conv, ConvInputGrad, ConvWeightGrad, Op, Value, Window
from singa._ops.base import Values
from singa._ops.convolution import Convolution

Decompose = Callable[[Op, Values], "Values | None"]

COPY_COST = 12  # of storing one element and reading it back, in multiply-adds
MARGIN = 0.9  # of the direct method's cost, which a method that rounds more has to beat


def decompose(
    cores: Cores, op: Convolution, x: Value, other: Value, directly: Decompose
) -> Values | None:
    """As a back end's `decompose`, which is left to `directly` where no other method is better."""
    if _is_depthwise(op, x, other):
        images = channels_last(x.ndim)
        order = images if isinstance(op, ConvWeightGrad) else filters_last(x.ndim)
        return _with(op, (x, other), x.arranged(images), other.arranged(order))
    if op.groups > 1 or not _may_transform(x):
        return directly(op, (x, other))
    image = op.image if isinstance(op, ConvInputGrad) else x.shape[2:]
    filters = other.shape[isinstance(op, ConvWeightGrad)]
    channels = (other if isinstance(op, ConvInputGrad) else x).shape[1]
    positions = op.window.positions("A convolution", (1, 1, *image))
    direct = MARGIN * _direct_cost(cores, op.window, channels, filters, positions)
    if winograd.cost(cores, op.window, channels, filters, positions) < direct:
        match op:
            case Conv() if is_steady(other) and winograd.is_worth_keeping(other):
                return winograd.with_kept_weights(cores, op, _by_channel(x), other)
            case Conv():
                return _with(op, (x, other), _by_channel(x), other)
            case ConvWeightGrad():
                return _with(op, (x, other), _by_channel(x), _by_channel(other))
    elif (pieces := Pieces.of(op.window, image)) and (
        _cost_in_pieces(cores, pieces, channels, filters, is_steady(other)) < direct
    ):
        match op:
            case Conv():
                return (pieces.forward(x, other),)
            case ConvWeightGrad():
                return (pieces.weight_gradient(x, other),)
            case ConvInputGrad():
                return (pieces.input_gradient(x, other, image),)
    return directly(op, (x, other))


def convolves_back(cores: Cores, op: ConvInputGrad, dy: Value, w: Value) -> bool:
    """Convolving back also works on the padding, which is a loss on small unpadded images."""
    back = cores, reversed_window(op.window), w.shape[0], w.shape[1], op.image
    costs = _direct_cost(*back), winograd.cost(*back) if _may_transform(dy) else float("inf")
    folding = prod(dy.shape[2:]) * prod(w.shape[1:]) * (w.shape[0] + COPY_COST)
    return op.groups > 1 or min(costs) <= folding


def _may_transform(x: Value) -> bool:
    return x.dtype == FLOAT32 and settings.winograd()


def _direct_cost(
    cores: Cores, window: Window, channels: int, filters: int, positions: Shape
) -> float:
    return prod(positions) * prod(window.size) * channels * cores.row_cost(filters)


def _cost_in_pieces(
    cores: Cores, pieces: Pieces, channels: int, filters: int, is_inference: bool
) -> float:
    """The weights are copied too: once for a batch, which in inference may be one image."""
    small, channels = pieces.small, channels * prod(pieces.copies.size)
    positions = small.positions("A convolution", (1, 1, *pieces.positions))
    copied = prod(pieces.positions) + prod(small.size) * filters * (4 if is_inference else 1 / 8)
    return winograd.cost(cores, small, channels, filters, positions) + COPY_COST * channels * copied


def _is_depthwise(op: Convolution, x: Value, other: Value) -> bool:
    """Whether each group has one channel and one filter, and the kernels for that will do."""
    is_gradient = isinstance(op, ConvWeightGrad)
    counts = (
        {x.shape[1], other.shape[1]}
        if is_gradient
        else {other.shape[0], other.shape[1] * op.groups}
    )
    return (
        counts == {op.groups} and x.dtype not in HALVES and op.groups > 1 and Taps.suit(op.window)
    )


def _with(op: Op, inputs: Values, *ready: Value) -> Values | None:
    """`op` on copies of its inputs that lie as its kernel needs, or None if they already do."""
    return None if all(map(is_, inputs, ready)) else op.outputs(*ready)


def _by_channel(x: Value) -> Value:
    """`x`, with its channels as neighbours."""
    return x if x.strides[1] == 1 else x.arranged(channels_last(x.ndim))
