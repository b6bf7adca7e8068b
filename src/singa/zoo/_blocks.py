"""The parts that the zoo's networks are put together from."""

from collections import OrderedDict
from collections.abc import Iterable
from functools import partial
from typing import Any

from singa import autograd, layer
from singa._functional.normalization import local_response_norm
from singa.autograd._operator import call
from singa.layer import Layer, Sequential
from singa.layer._windows import Sizes
from singa.tensor import Tensor


def chain(**layers: Layer) -> Sequential:
    """Layers in a row, named by their keywords."""
    return Sequential(OrderedDict(layers))


def row(*layers: Layer) -> Sequential:
    """Layers in a row, named by their places."""
    return Sequential(_by_place(layers))


def norm() -> Layer:
    return layer.BatchNorm2d(momentum=0.1)


def conv(channels: int, kernel: Sizes, stride: int = 1, **options: Any) -> Layer:
    """With no bias, and padded by half its kernel, unless `options` say otherwise."""
    half = kernel // 2 if isinstance(kernel, int) else [n // 2 for n in kernel]
    options = {"padding": half, "bias": False} | options
    return layer.Conv2d(channels, kernel, stride=stride, **options)


def conv_relu(channels: int, kernel: Sizes, stride: int = 1, **options: Any) -> Layer:
    return conv(channels, kernel, stride, bias=True, activation="RELU", **options)


def conv_norm(channels: int, kernel: Sizes, stride: int = 1, **options: Any) -> Layer:
    return chain(conv=conv(channels, kernel, stride, **options), norm=norm())


def conv_norm_relu(channels: int, kernel: Sizes, stride: int = 1, **options: Any) -> Layer:
    return chain(conv=conv(channels, kernel, stride, **options), norm=norm(), relu=layer.ReLU())


def norm_relu_conv(channels: int, kernel: Sizes, stride: int = 1) -> Layer:
    return chain(norm=norm(), relu=layer.ReLU(), conv=conv(channels, kernel, stride))


def dense(units: int) -> Layer:
    """A hidden layer at the end of a classifier."""
    return chain(linear=layer.Linear(units), relu=layer.ReLU(), dropout=layer.Dropout(0.5))


class Residual(Layer):
    """`path(x) + shortcut(x)`, where the shortcut is by default `x` itself."""

    def __init__(self, path: Layer, shortcut: Layer | None = None) -> None:
        super().__init__()
        self.path, self.shortcut = path, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return autograd.add(self.path(x), self.shortcut(x) if self.shortcut else x)


class Branches(Sequential):
    """Gives one input to all its layers, and joins the channels of their results."""

    def __init__(self, *branches: Layer) -> None:
        super().__init__(_by_place(branches))

    def forward(self, x: Tensor) -> Tensor:
        return autograd.cat([branch(x) for branch in self], 1)


class GlobalAverage(Layer):
    """(N, C, H, W) to (N, C)."""

    def forward(self, x: Tensor) -> Tensor:
        return autograd.reduce_mean(x, axes=(2, 3), keepdims=0)


class LocalResponseNorm(Layer):
    """`x / (1 + alpha * mean(x²)) ** 0.75`, where the mean is over `size` centred channels."""

    def __init__(self, size: int, alpha: float) -> None:
        super().__init__()
        self.size, self.alpha = size, alpha

    def forward(self, x: Tensor) -> Tensor:
        gain = self.alpha / self.size
        settings: dict[str, Any] = {"size": self.size, "gain": gain, "beta": 0.75, "k": 1.0}
        return call("LRN", partial(local_response_norm, **settings), x, **settings)[0]


def _by_place(layers: Iterable[Layer]) -> OrderedDict[str, Layer]:
    return OrderedDict((str(place), part) for place, part in enumerate(layers))
