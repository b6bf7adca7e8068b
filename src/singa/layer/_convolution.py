"""Convolution layers: plain, transposed and separable."""

from functools import partial
from math import prod
from typing import Any

from singa._core.dtypes import DType
from singa._core.errors import ShapeError
from singa._core.layout import filters_last
from singa._functional.convolution import convolve, convolve_transposed, transposed_image
from singa._functional.windows import image_of
from singa._ops.windows import LAYOUTS, Pair
from singa._runtime import Device
from singa.autograd._operator import call
from singa.layer._base import Layer
from singa.layer._checks import check_channels, choice, float_shape, refuse, title, whole
from singa.layer._weighted import Blueprint, Weighted, glorot, old_form
from singa.layer._windows import Sizes, Windowed
from singa.tensor import Tensor


class _Convolution(Weighted, Windowed):
    _parameter_names, _size_name = ("W", "b"), "in_channels"
    in_channels: int
    W: Tensor
    b: Tensor | None

    def __init__(self, nb_kernels: int, group: int, bias: bool) -> None:
        super().__init__()
        self.nb_kernels = whole(self, "nb_kernels", nb_kernels)
        self.group = whole(self, "group", group)
        self.bias = bool(bias)
        self._per_group(self.nb_kernels, "kernels")

    def _per_group(self, count: int, what: str) -> int:
        if count % self.group:
            raise ShapeError(
                f"{title(self)} cannot share {count} {what} equally among {self.group} groups. "
                "Choose a `group` that divides both the input channels and `nb_kernels`."
            )
        return count // self.group

    def _input_size(self, x: Tensor) -> int:
        return float_shape(self, x, LAYOUTS[self._axes], (self._axes + 2,))[1]

    def _filters(self, channels: int) -> Pair:
        """The first two lengths of `W`."""
        return self.nb_kernels, channels // self.group

    def _blueprints(self, size: int) -> dict[str, Blueprint | None]:
        kernel, order = self.kernel_size[-self._axes :], filters_last(self._axes + 2)
        fans = self._per_group(size, "input channels") * prod(kernel) + self.nb_kernels
        return {
            "W": Blueprint((*self._filters(size), *kernel), glorot(fans), order),
            "b": Blueprint((self.nb_kernels,)) if self.bias else None,
        }


class _PlainConvolution(_Convolution):
    activation = "NOTSET"

    def initialize(self, x: Tensor) -> None:
        self._input_size(x)
        self._window_over(x)  # an input that is refused must not fix the channel count
        super().initialize(x)

    def forward(self, x: Tensor) -> Tensor:
        self._input_size(x)
        check_channels(self, x, self.W.shape[1] * self.group)
        window, relu = self._window_over(x), self.activation == "RELU"
        settings: dict[str, Any] = {"window": window, "groups": self.group, "relu": relu}
        function, inputs = partial(convolve, **settings), self._parameters_for(x)
        return call(f"Conv{self._axes}d", function, x, *inputs, **settings)[0]


class Conv2d(_PlainConvolution):
    """(N, C, H, W) to (N, `nb_kernels`, H', W'). `W` is (`nb_kernels`, C / `group`, kh, kw).

    `cudnn_prefer` and `workspace_MB_limit` are hints that change no result.
    """

    @old_form("in_channels out_channels kernel_size", "stride padding dilation group bias")
    def __init__(
        self,
        nb_kernels: int,
        kernel_size: Sizes,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        bias: bool = True,
        pad_mode: str = "NOTSET",
        activation: str = "NOTSET",
        cudnn_prefer: str = "fastest",
        workspace_MB_limit: int = 1024,
    ) -> None:
        super().__init__(nb_kernels, group, bias)
        self._set_window(kernel_size, stride, padding, dilation, pad_mode)
        self.activation = choice(self, "activation", activation, ("NOTSET", "RELU"))


class _SimpleConvolution(_PlainConvolution):
    def __init__(
        self,
        nb_kernels: int,
        kernel_size: Sizes,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        bias: bool = True,
        pad_mode: str = "NOTSET",
    ) -> None:
        super().__init__(nb_kernels, group, bias)
        self._set_window(kernel_size, stride, padding, dilation, pad_mode)


class Conv1d(_SimpleConvolution):
    """(N, C, L) to (N, `nb_kernels`, L'). `padding` may be (before, after)."""

    _axes = 1


class Conv3d(_SimpleConvolution):
    """(N, C, D, H, W) to (N, `nb_kernels`, D', H', W'). `W` is (`nb_kernels`, C / `group`, ...)."""

    _axes = 3


class ConvTranspose2d(_Convolution):
    """The transpose of a `Conv2d` with these settings. `W` is (C, `nb_kernels` / `group`, kh, kw).

    With a stride, inputs of several sizes convolve to one. `output_padding`, which is below the
    stride, says how much larger than the smallest of those the output is.
    """

    def __init__(
        self,
        nb_kernels: int,
        kernel_size: Sizes,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(nb_kernels, group, bias)
        self._set_window(kernel_size, stride, padding, dilation, "NOTSET")
        self.output_padding = self._per_axis("output_padding", output_padding, 0)
        if any(extra >= step for extra, step in zip(self.output_padding, self.stride, strict=True)):
            raise ShapeError(
                f"{title(self)} needs output_padding below the stride, {stride}, "
                f"but got {output_padding}."
            )

    def _filters(self, channels: int) -> Pair:
        return channels, self.nb_kernels // self.group

    def forward(self, x: Tensor) -> Tensor:
        self._input_size(x)
        check_channels(self, x, self.W.shape[0])
        (window, _), positions = self._resolved_for(x), image_of(x.shape)
        image = transposed_image(window, positions, self.output_padding)
        if min(*image, *positions) < 1:
            needs = "an input whose result outlasts the cropping that `padding` does"
            refuse(self, needs, x, "Use larger inputs or less padding.")
        settings: dict[str, Any] = {"window": window, "image": image, "groups": self.group}
        function, inputs = partial(convolve_transposed, **settings), self._parameters_for(x)
        return call(f"ConvTranspose{self._axes}d", function, x, *inputs, **settings)[0]


class ConvTranspose1d(ConvTranspose2d):
    """`ConvTranspose2d` for (N, C, L). `W` is (C, `nb_kernels` / `group`, k)."""

    _axes = 1


class ConvTranspose3d(ConvTranspose2d):
    """`ConvTranspose2d` for (N, C, D, H, W). `W` is (C, `nb_kernels` / `group`, kd, kh, kw)."""

    _axes = 3


class SeparableConv2d(Layer):
    """`depthwise_conv`, which filters each channel alone, then the 1 x 1 `point_conv`."""

    @old_form("in_channels out_channels kernel_size", "stride padding bias")
    def __init__(
        self,
        nb_kernels: int,
        kernel_size: Sizes,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        bias: bool = False,
    ) -> None:
        super().__init__()
        self.depthwise_conv = Conv2d(1, kernel_size, stride=stride, padding=padding, bias=bias)
        self.point_conv = Conv2d(nb_kernels, 1, bias=bias)
        self.nb_kernels, self.kernel_size, self.bias = nb_kernels, kernel_size, bool(bias)
        self.stride, self.padding = stride, padding

    def initialize(self, x: Tensor) -> None:
        if not (channels := float_shape(self, x, LAYOUTS[2], (4,))[1]):
            refuse(self, "one or more channels on axis 1", x, "Check what made this input.")
        self._build(channels, x.device, x._value.dtype)

    def _build(self, channels: int, device: Device, dtype: DType) -> None:
        self.in_channels = self.depthwise_conv.nb_kernels = self.depthwise_conv.group = channels
        self.depthwise_conv._build(channels, device, dtype)
        self.point_conv._build(channels, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        float_shape(self, x, LAYOUTS[2], (4,))
        check_channels(self, x, self.depthwise_conv.group)
        return self.point_conv.forward(self.depthwise_conv.forward(x))
