"""Convolution, deconvolution and pooling."""

from collections.abc import Iterator

from singa._core.layout import FILTERS_LAST, Shape
from singa._functional.convolution import convolve, convolve_transposed
from singa._functional.pooling import pool, pool_rounded_up
from singa._functional.windows import covered
from singa._ops import Value, Window, average_pool
from singa._ops.windows import Pair
from singa.converter._layers.table import Blob, Message, kind, require
from singa.converter._upgrade import word

_SETTINGS = {"kernel_size": ("kernel", 0), "stride": ("stride", 1), "pad": ("pad", 0)}


def _given(p: Message, name: str) -> tuple[list[int], list[int]]:
    """A setting's numbers in its plain field, and in its fields for height and width."""
    stem, plain = _SETTINGS[name][0], getattr(p, name)
    both = ([plain] if p.HasField(name) else []) if isinstance(plain, int) else list(plain)
    apart = f"{stem}_h", f"{stem}_w"
    return both, [getattr(p, field) for field in apart] if any(map(p.HasField, apart)) else []


def _pair(p: Message, name: str) -> Pair:
    both, apart = _given(p, name)
    numbers = apart or both or [_SETTINGS[name][1]]
    return numbers[0], numbers[-1]


def _window(p: Message) -> Window:
    (down, across), gaps = _pair(p, "pad"), getattr(p, "dilation", ()) or [1]
    padding = (down, down), (across, across)
    return Window(_pair(p, "kernel_size"), _pair(p, "stride"), padding, (gaps[0], gaps[-1]))


def _window_faults(p: Message) -> Iterator[str]:
    for name, (stem, _) in _SETTINGS.items():
        both, apart = _given(p, name)
        if both and apart:
            yield f"give `{name}` or `{stem}_h` and `{stem}_w`, not both"
        if len(both) > 2:
            yield f"`{name}` for more than two axes is not supported"
        if name != "pad" and 0 in _pair(p, name):
            yield f"`{name}`, or both `{stem}_h` and `{stem}_w`, must be 1 or more"


def _check_image(shape: Shape) -> None:
    require(len(shape) == 4, "an input of shape (N, C, H, W)")


def _convolution_faults(layer: Message) -> Iterator[str]:
    p = layer.convolution_param
    yield from _window_faults(p)
    if len(p.dilation) > 2 or 0 in p.dilation:
        yield "`dilation` must be one or two numbers of 1 or more"
    if p.axis not in (1, -3):
        yield f"`axis: {p.axis}` is not supported"
    if not (p.num_output and p.group) or p.num_output % p.group:
        yield "`num_output` must be a multiple of `group`, and both 1 or more"


def _filters(layer: Message, shape: Shape) -> list[Blob]:
    p = layer.convolution_param
    _check_image(shape)
    require(shape[1] % p.group == 0, f"channels that divide into {p.group} groups")
    whole, shared = (p.num_output, shape[1])[:: 1 if layer.type == "Convolution" else -1]
    lengths = whole, shared // p.group, *_pair(p, "kernel_size")
    bias = [Blob("bias", (p.num_output,), p.bias_filler)] if p.bias_term else []
    return [Blob("weight", lengths, p.weight_filler, FILTERS_LAST), *bias]


@kind("Convolution", "convolution_param", blobs=_filters, faults=_convolution_faults)
def convolution(layer: Message, x: Value, w: Value, b: Value | None = None) -> Value:
    p = layer.convolution_param
    _check_image(x.shape)
    return convolve(x, w, b, window=_window(p), groups=p.group)


@kind("Deconvolution", "convolution_param", blobs=_filters, faults=_convolution_faults)
def deconvolution(layer: Message, x: Value, w: Value, b: Value | None = None) -> Value:
    p = layer.convolution_param
    _check_image(x.shape)
    window = _window(p)
    height, width = map(covered, x.shape[2:], window.span, window.stride, window.padding)
    require(min(height, width) > 0, "an input whose result outlasts the cropping that `pad` does")
    return convolve_transposed(x, w, b, window=window, image=(height, width), groups=p.group)


def _pooling_faults(layer: Message) -> Iterator[str]:
    p = layer.pooling_param
    window = _window(p)
    if word(p, "pool") == "STOCHASTIC":
        yield "`pool: STOCHASTIC` is not supported"
    if p.global_pooling:
        if window != Window((0, 0)):
            yield "`global_pooling` takes no kernel size, stride or pad"
        return
    yield from _window_faults(p)
    if any(0 < size <= pad for size, pad in zip(window.size, _pair(p, "pad"), strict=True)):
        yield "`pad` must be below the kernel size"


@kind("Pooling", "pooling_param", faults=_pooling_faults)
def pooling(layer: Message, x: Value) -> Value:
    p = layer.pooling_param
    _check_image(x.shape)
    is_max = p.pool == p.MAX
    if p.global_pooling:
        whole = Window((x.shape[2], x.shape[3]))
        return pool(x, window=whole, is_max=True) if is_max else x.mean((2, 3))
    window = _window(p)
    if p.round_mode == p.CEIL:
        return pool_rounded_up(x, window=window, is_max=is_max)
    if is_max:
        return pool(x, window=window, is_max=True)
    return average_pool(x, window, counted=window.padding)
