"""Convolution and pooling, along two axes or one."""

from collections.abc import Sequence
from typing import ClassVar

from singa._core.layout import Shape
from singa._functional.convolution import convolve
from singa._functional.windows import covered, halved
from singa._ops import Value, Window, average_pool, max_pool
from singa._ops.windows import Pair
from singa.layer._checks import choice, refuse, title, whole
from singa.layer._v2.base import Builtin, SampleShape
from singa.layer._v2.specs import Specs
from singa.layer._windows import Sizes, lengths
from singa.proto.model_pb2 import PoolingConf
from singa.tensor import Tensor


class _Windowed(Builtin):
    """A layer over (C, H, W) samples. Along one axis, (L,) and (C, L) stand for (C, 1, L)."""

    _axes: ClassVar[int] = 2

    def _set_window(
        self, kernel: Sizes, stride: Sizes, border_mode: str, pad: Sizes | None, data_format: str
    ) -> None:
        self.kernel, self.stride = self._pair("kernel", kernel), self._pair("stride", stride)
        self.border_mode = self._word("border_mode", border_mode, ("same", "valid"))
        self.pad = None if pad is None else self._pair("pad", pad, 0)
        choice(self, "data_format", data_format, ("NCHW",))

    def _pair(self, name: str, given: Sizes, least: int = 1) -> Pair:
        h, w = [least, *lengths(self, name, given, (self._axes,), least)][-2:]
        return h, w

    def _as_image(self, sample: Shape) -> Shape:
        if self._axes == 2:
            self._check_rank(sample, (3,), "(C, H, W)", "A grey image has one channel.")
            return sample
        self._check_rank(sample, (1, 2, 3), "(L,), (C, L) or (C, 1, L)", "Reshape the input.")
        return sample if len(sample) == 3 else ((1, *sample)[-2], 1, sample[-1])

    def _window(self, image: Shape) -> Window:
        def padding(axis: int) -> Pair:
            if self.pad is not None:
                return self.pad[axis], self.pad[axis]
            n, stride = image[axis + 1], self.stride[axis]
            same = max(covered(n // stride, self.kernel[axis], stride) - n, 0)
            return halved(same if self.border_mode == "same" else 0, upper=True)

        return Window(self.kernel, self.stride, (padding(0), padding(1)))

    def _output_for(self, sample: Shape) -> Shape:
        image = self._as_image(sample)
        h, w = self._window(image).positions(title(self), (1, *image))
        return (image[0], h, w) if len(sample) == 3 else (*sample[:-1], w)

    def _compute(self, x: Value, *parameters: Value) -> Value:
        batch, sample = x.shape[0], x.shape[1:]
        image, output = self._as_image(sample), self._output_for(sample)
        y = self._slide(x.reshape((batch, *image)), self._window(image), parameters)
        return y.reshape((batch, *output))

    def _slide(self, x: Value, window: Window, parameters: Sequence[Value]) -> Value:
        raise NotImplementedError


class Conv2D(_Windowed):
    """(N, C, H, W) to (N, `nb_kernels`, H', W'). The weight is (`nb_kernels`, C * kh * kw).

    `cudnn_prefer` and `workspace_byte_limit` are hints that change no result.
    """

    _parameter_names = ("weight", "bias")

    def __init__(
        self,
        name: str,
        nb_kernels: int,
        kernel: Sizes = 3,
        stride: Sizes = 1,
        border_mode: str = "same",
        cudnn_prefer: str = "fastest",
        workspace_byte_limit: int = 1024,
        data_format: str = "NCHW",
        use_bias: bool = True,
        W_specs: Specs = None,
        b_specs: Specs = None,
        pad: Sizes | None = None,
        input_sample_shape: SampleShape = None,
    ) -> None:
        super().__init__(name)
        self.nb_kernels = whole(self, "nb_kernels", nb_kernels)
        self._set_window(kernel, stride, border_mode, pad, data_format)
        self._declare_weight_and_bias(use_bias, W_specs, b_specs)
        self._setup_if_given(input_sample_shape)

    def _output_for(self, sample: Shape) -> Shape:
        return self.nb_kernels, *super()._output_for(sample)[-max(len(sample) - 1, 1) :]

    def _plan(self, sample: Shape) -> Shape:
        output, self._channels = self._output_for(sample), self._as_image(sample)[0]
        taps = self._channels * self.kernel[0] * self.kernel[1]
        self._create(weight=(self.nb_kernels, taps), bias=(self.nb_kernels,))
        return output

    def _check(self, x: Tensor) -> None:
        if self._as_image(x.shape[1:])[0] != self._channels:
            needs = f"{self._channels} channels on axis 1"
            refuse(self, needs, x, "Convert the input, or build a new layer.")

    def _slide(self, x: Value, window: Window, parameters: Sequence[Value]) -> Value:
        weight, *bias = parameters
        filters = weight.reshape((self.nb_kernels, self._channels, *self.kernel))
        return convolve(x, filters, *bias, window=window)


class Conv1D(Conv2D):
    """`Conv2D` along the last axis. (N, L) and (N, C, L) give (N, `nb_kernels`, L')."""

    _axes = 1

    def __init__(
        self,
        name: str,
        nb_kernels: int,
        kernel: Sizes = 3,
        stride: Sizes = 1,
        border_mode: str = "same",
        cudnn_prefer: str = "fastest",
        workspace_byte_limit: int = 1024,
        use_bias: bool = True,
        W_specs: Specs = None,
        b_specs: Specs = None,
        pad: Sizes | None = None,
        input_sample_shape: SampleShape = None,
    ) -> None:
        super().__init__(
            name, nb_kernels, kernel, stride, border_mode, cudnn_prefer, workspace_byte_limit,
            "NCHW", use_bias, W_specs, b_specs, pad, input_sample_shape,
        )  # fmt: skip


class Pooling2D(_Windowed):
    """Each window's maximum or mean. Under the engine `cudnn`, a mean leaves padding out."""

    def __init__(
        self,
        name: str,
        mode: int,
        kernel: Sizes = 3,
        stride: Sizes = 2,
        border_mode: str = "same",
        pad: Sizes | None = None,
        data_format: str = "NCHW",
        input_sample_shape: SampleShape = None,
    ) -> None:
        super().__init__(name)
        if mode not in (PoolingConf.MAX, PoolingConf.AVE):
            raise ValueError(
                f"{title(self)} needs mode to be PoolingConf.MAX or .AVE, but got {mode!r}."
            )
        self.mode = mode
        self._set_window(kernel, stride, border_mode, pad, data_format)
        self._setup_if_given(input_sample_shape)

    def _plan(self, sample: Shape) -> Shape:
        return self._output_for(sample)

    def _slide(self, x: Value, window: Window, parameters: Sequence[Value]) -> Value:
        if self.mode == PoolingConf.MAX:
            return max_pool(x, window)
        return average_pool(x, window, counted=() if self._engine == "cudnn" else window.padding)


class _PoolingOfOneKind(Pooling2D):
    _mode: ClassVar[int]

    def __init__(
        self,
        name: str,
        kernel: Sizes = 3,
        stride: Sizes = 2,
        border_mode: str = "same",
        pad: Sizes | None = None,
        data_format: str = "NCHW",
        input_sample_shape: SampleShape = None,
    ) -> None:
        window = kernel, stride, border_mode, pad
        super().__init__(name, self._mode, *window, data_format, input_sample_shape)


class MaxPooling2D(_PoolingOfOneKind):
    """Each window's maximum."""

    _mode = PoolingConf.MAX


class AvgPooling2D(_PoolingOfOneKind):
    """Each window's mean. Padding counts, unless the engine is `cudnn`."""

    _mode = PoolingConf.AVE


class MaxPooling1D(_PoolingOfOneKind):
    """`MaxPooling2D` along the last axis."""

    _mode, _axes = PoolingConf.MAX, 1


class AvgPooling1D(_PoolingOfOneKind):
    """`AvgPooling2D` along the last axis."""

    _mode, _axes = PoolingConf.AVE, 1
