"""Pooling layers: over a window of a given size, or down to a given size."""

from functools import partial
from typing import Any, ClassVar

from singa._functional.pooling import adaptive_pool, pool
from singa._ops.windows import LAYOUTS
from singa.autograd._operator import call
from singa.layer._base import Layer
from singa.layer._checks import float_shape, refuse
from singa.layer._windows import Sizes, Windowed, lengths
from singa.tensor import Tensor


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
        if self._axes > 1:
            float_shape(self, x, LAYOUTS[self._axes], (self._axes + 2,))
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


class MaxPool3d(_PoolingOfOneKind):
    """`MaxPool2d` for (N, C, D, H, W)."""

    _is_max, _axes = True, 3


class AvgPool3d(_PoolingOfOneKind):
    """`AvgPool2d` for (N, C, D, H, W)."""

    _is_max, _axes = False, 3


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
