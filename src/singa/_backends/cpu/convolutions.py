"""Which method serves a convolution on the CPU, by what each costs for one image.

The batch size must not choose a kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf, prod
from operator import is_
from typing import NamedTuple

from singa._backends.cpu.kernels import depthwise, winograd
from singa._backends.cpu.kernels.blocking import Cores
from singa._compiler.graph import Node, is_steady
from singa._compiler.kernels.direct import input_gradient_by_convolving, reversed_window
from singa._compiler.kernels.pieces import Pieces
from singa._compiler.plan import Plan
from singa._core import settings
from singa._core.dtypes import FLOAT32, HALVES
from singa._core.layout import Shape, channels_last, filters_last
from singa._ops import Conv, ConvInputGrad, ConvWeightGrad, Op, Value, Window
from singa._ops.base import Values
from singa._ops.convolution import Convolution

Decompose = Callable[[Op, Values], "Values | None"]

COPY_COST = 12  # of storing one element and reading it back, in multiply-adds
MOST_FOLDED = 8  # times the size of the two images, that the windows of a fold may take
NARROWEST_GROUP = 32  # channels that are worth transforming apart from those of other groups
MARGIN = 0.9  # of the direct method's cost, which a method that rounds more has to beat


def decompose(
    cores: Cores, op: Convolution, x: Value, other: Value, directly: Decompose
) -> Values | None:
    """As a back end's `decompose`, which is left to `directly` where no other method is better."""
    if isinstance(op, ConvInputGrad):
        image, channels, filters = op.image, other.shape[1], x.shape[1] // op.groups
    else:
        image, channels = x.shape[2:], x.shape[1] // op.groups
        filters = other.shape[not isinstance(op, Conv)] // op.groups
    if x.dtype not in HALVES and depthwise.suits(op, channels, filters, cores.vectors.lanes):
        images = channels_last(x.ndim)
        order = images if isinstance(op, ConvWeightGrad) else filters_last(x.ndim)
        return _with(op, (x, other), x.arranged(images), other.arranged(order))
    is_scattered = op.groups > 1 and min(channels, filters) < NARROWEST_GROUP
    if x.dtype != FLOAT32 or is_scattered or not settings.winograd():
        return directly(op, (x, other))
    layer, kind = _Layer(cores, op.window, channels, filters, image), type(op)
    direct, transformed = MARGIN * layer.direct(kind), layer.transformed(kind)
    if op.groups == 1 and layer.in_pieces(kind, is_steady(other)) < direct <= transformed:
        pieces = Pieces.of(op.window, image)
        return (pieces.apply(op, x, other),)
    match op:
        case _ if transformed >= direct:
            return directly(op, (x, other))
        case Conv() if op.groups == 1 and is_steady(other):
            return winograd.with_kept_weights(cores, op, _by_channel(x), other)
        case ConvInputGrad() if layer.reversed.transformed(Conv) <= layer.scattering:
            return (input_gradient_by_convolving(op, x, other),)
        case ConvWeightGrad():
            return _with(op, (x, other), _by_channel(x), _by_channel(other))
    return _with(op, (x, other), _by_channel(x), other)


def convolves_back(cores: Cores, op: ConvInputGrad, w: Value) -> bool:
    """Whether the direct method had better make an input gradient by convolving than by folding."""
    layer = _Layer(cores, op.window, w.shape[1], w.shape[0] // op.groups, op.image)
    return op.window.has_unit_stride and layer.reversed.direct(Conv) <= layer.folding


class _Layer(NamedTuple):
    """The cost of each method for one `kind` of op, in multiply-adds."""

    cores: Cores
    window: Window
    channels: int
    filters: int
    image: Shape

    @property
    def positions(self) -> Shape:
        return self.window.positions("A convolution", (1, 1, *self.image))

    @property
    def reversed(self) -> _Layer:
        """What convolves back at stride 1. It works on the padding too, which small images feel."""
        window = reversed_window(self.window)
        return _Layer(self.cores, window, self.filters, self.channels, self.positions)

    @property
    def folding(self) -> float:
        """Every window's gradient is stored first, which at stride 1 can be far too much memory."""
        depth = prod(self.window.size) * self.channels
        if self.window.has_unit_stride and depth > MOST_FOLDED * (self.channels + self.filters):
            return inf
        each = self.filters * self.cores.row_cost(depth) + 2 * COPY_COST * depth
        return prod(self.positions) * each

    @property
    def scattering(self) -> float:
        cores, window, channels, filters, image = self
        if not winograd.scatters(window, self.positions):
            return inf
        cleared = COPY_COST * channels * prod(image)
        return winograd.cost(cores, window, filters, channels, self.positions) + cleared

    def direct(self, kind: type[Op]) -> float:
        if kind is ConvInputGrad:
            convolving = self.reversed.direct(Conv) if self.window.has_unit_stride else inf
            return min(convolving, self.folding)
        depth = prod(self.window.size) * self.channels
        return prod(self.positions) * depth * self.cores.row_cost(self.filters)

    def transformed(self, kind: type[Op]) -> float:
        if kind is ConvInputGrad and winograd.applies(self.window):
            return min(self.reversed.transformed(Conv), self.scattering)
        return winograd.cost(self.cores, self.window, self.channels, self.filters, self.positions)

    def in_pieces(self, kind: type[Op], is_inference: bool) -> float:
        """The weights are copied too: once for a batch, which in inference may be one image."""
        if not Pieces.suit(self.window):
            return inf
        _, small, copies, image, _ = Pieces.of(self.window, self.image)
        layer = _Layer(self.cores, small, self.channels * prod(copies.size), self.filters, image)
        copied = prod(image) + prod(small.size) * self.filters * (4 if is_inference else 1 / 8)
        return layer.transformed(kind) + COPY_COST * layer.channels * copied


def add(plan: Plan, cores: Cores, node: Node) -> None:
    """Lower what `decompose` has kept."""
    op, (_, other), (result,) = node
    assert isinstance(op, Convolution)
    filters, channels = (result if isinstance(op, ConvWeightGrad) else other).shape[:2]
    if depthwise.suits(op, channels, filters // op.groups, cores.vectors.lanes):
        depthwise.add_depthwise(plan, node)
    else:
        winograd.add(plan, cores, node)


def _with(op: Op, inputs: Values, *ready: Value) -> Values | None:
    """`op` on copies of its inputs that lie as its kernel needs, or None if they already do."""
    return None if all(map(is_, inputs, ready)) else op.outputs(*ready)


def _by_channel(x: Value) -> Value:
    """`x`, with its channels as neighbours."""
    return x if x.strides[1] == 1 else x.arranged(channels_last(x.ndim))
