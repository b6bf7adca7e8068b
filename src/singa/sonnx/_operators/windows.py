"""Convolution and pooling."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Literal, NamedTuple

from singa._functional.convolution import convolve, convolve_transposed
from singa._functional.normalization import local_response_norm
from singa._functional.promotion import floating
from singa._functional.windows import as_image, covered, halved, rounding_up, same_pads, with_rank
from singa._ops import Value, Window, average_pool, max_pool, pad
from singa._ops.pooling import SumPool
from singa.sonnx._operators.table import NONE, Ints, Limit, Use, along, operator, require

Padding = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]

_VOLUMES = Limit("three or more spatial axes", lambda use: any((n or 0) > 4 for n in use.ranks))
_CONTRARY = Limit(
    "pads beside auto_pad=VALID",
    lambda use: use.attributes["auto_pad"] == "VALID" and any(use.attributes["pads"]),
)


class _Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    pads: tuple[int, int] = (0, 0)

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def same(self, length: int, auto_pad: Padding) -> "_Slide":
        pads = same_pads(length, self.span, self.stride, upper=auto_pad == "SAME_UPPER")
        return self._replace(pads=pads)

    def rounded_up(self, length: int) -> "_Slide":
        """With room for a last, partial window, unless that would start in the padding."""
        pads = rounding_up(length, self.span, self.stride, self.pads, drops_empty=True)
        return self._replace(pads=pads)


def _slides(
    x: Value, sizes: Sequence[int], strides: Ints, dilations: Ints, pads: Ints, auto_pad: Padding
) -> list[_Slide]:
    count = x.ndim - 2
    strides, dilations = strides or [1] * count, dilations or [1] * count
    pads = pads or [0] * 2 * count
    fits = 0 < count == len(sizes) == len(strides) == len(dilations) == len(pads) / 2
    require(fits, f"settings for each spatial axis of shape {x.shape}")
    positive = min(*sizes, *strides, *dilations) > 0 <= min(pads)
    require(positive, "positive sizes, strides and dilations, and pads of 0 or more")
    slides = list(map(_Slide, sizes, strides, dilations, zip(pads, pads[count:], strict=False)))
    if auto_pad.startswith("SAME"):
        return [slide.same(n, auto_pad) for slide, n in zip(slides, x.shape[2:], strict=True)]
    return slides


def _window(slides: Sequence[_Slide]) -> Window:
    require(len(slides) < 3, "one or two spatial axes")
    size, stride, dilation, pads = zip(*[_Slide(), *slides][-2:], strict=True)
    return Window(size, stride, pads, dilation)


def _kernel(w: Value, kernel_shape: Ints) -> Sequence[int]:
    fits = tuple(kernel_shape) in ((), w.shape[2:])
    require(fits, f"weights of kernel_shape {kernel_shape}, but got shape {w.shape}")
    return w.shape[2:]


@operator("Conv", _VOLUMES, _CONTRARY)
def convolution(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: Padding,
    group: int,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
) -> Value:
    slides = _slides(x, _kernel(w, kernel_shape), strides, dilations, pads, auto_pad)
    return convolve(x, w, b, window=_window(slides), groups=group)


@operator("ConvTranspose", _VOLUMES, _CONTRARY)
def transposed_convolution(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: Padding,
    group: int,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    output_padding: Ints,
    output_shape: Ints,
) -> Value:
    """The whole adjoint, cropped or extended to the size asked for."""
    slides = _slides(x, _kernel(w, kernel_shape), strides, dilations, pads, "NOTSET")
    whole, margins = [], []
    for axis, (slide, n) in enumerate(zip(slides, x.shape[2:], strict=True)):
        whole.append(covered(n, slide.span, slide.stride))
        crop, extra = slide.pads, output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(slides)] if output_shape else n * slide.stride
            total = whole[-1] + extra - wanted
            crop = halved(total, upper=auto_pad == "SAME_UPPER") if total > 0 else (0, total)
        margins.append((-crop[0], extra - crop[1]))
    window = _window([slide._replace(pads=(0, 0)) for slide in slides])
    height, width = [1, *whole][-2:]
    y = convolve_transposed(x, w, window=window, image=(height, width), groups=group)
    y = pad(y, [(0, 0), (0, 0), *margins])
    return y if b is None else y + along(b, 1, y.ndim)


def _pooled(
    pool: Callable[[Value, Window], Value], x: Value, slides: Sequence[_Slide], ceil_mode: int
) -> Value:
    """Two axes at a time, which is the same for maxima, sums and means."""
    if ceil_mode:
        slides = list(map(_Slide.rounded_up, slides, x.shape[2:]))
    if len(slides) < 3:
        return with_rank(pool(as_image(x), _window(slides)), x.ndim)
    (batch, channels, depth), rest = x.shape[:3], x.shape[3:]
    y = pool(x.reshape((batch, channels, depth, prod(rest))), _window([slides[0], _Slide()]))
    depth = y.shape[2]
    y = _pooled(pool, y.reshape((batch, channels * depth, *rest)), slides[1:], 0)
    return y.reshape((batch, channels, depth, *y.shape[2:]))


@operator("MaxPool", Limit("the indices output", lambda use: any(use.outputs[1:])), _CONTRARY)
def maxima(
    x: Value,
    *,
    auto_pad: Padding,
    kernel_shape: Ints,
    strides: Ints,
    pads: Ints,
    dilations: Ints = NONE,
    ceil_mode: int = 0,
) -> Value:
    slides = _slides(x, kernel_shape, strides, dilations, pads, auto_pad)
    return _pooled(max_pool, floating(x), slides, ceil_mode).cast(x.dtype)


def _is_disputed(use: Use) -> bool:
    """ONNX's own tests and ONNX Runtime divide these partial windows differently."""
    settings = use.attributes
    is_dilated = max(settings.get("dilations") or [1]) > 1
    return bool(is_dilated and settings["ceil_mode"] and settings["count_include_pad"])


@operator(
    "AveragePool",
    Limit("dilations, ceil_mode and count_include_pad at once", _is_disputed),
    _CONTRARY,
)
def averages(
    x: Value,
    *,
    auto_pad: Padding,
    kernel_shape: Ints,
    strides: Ints,
    pads: Ints,
    count_include_pad: int,
    dilations: Ints = NONE,
    ceil_mode: int = 0,
) -> Value:
    slides = _slides(x, kernel_shape, strides, dilations, pads, auto_pad)
    if not count_include_pad:
        return _pooled(average_pool, x, slides, ceil_mode)
    # The padding that was asked for counts, but not the room that `ceil_mode` adds.
    wider = map(_Slide.rounded_up, slides, x.shape[2:]) if ceil_mode else slides
    ends = [(slide.pads, more.pads[1]) for slide, more in zip(slides, wider, strict=True)]
    x = pad(x, [(0, 0), (0, 0), *((before, min(after, end)) for (before, after), end in ends)])
    rooms = [(0, max(end - after, 0)) for (_, after), end in ends]
    slides = [slide._replace(pads=room) for slide, room in zip(slides, rooms, strict=True)]
    return _pooled(average_pool, x, slides, 0)


def _sum_pool(x: Value, window: Window) -> Value:
    return SumPool(window)(x)


@operator("LpPool", _CONTRARY)
def norms(
    x: Value,
    *,
    auto_pad: Padding,
    kernel_shape: Ints,
    strides: Ints,
    pads: Ints,
    p: int,
    dilations: Ints = NONE,
    ceil_mode: int = 0,
) -> Value:
    slides = _slides(x, kernel_shape, strides, dilations, pads, auto_pad)
    totals = _pooled(_sum_pool, x.widened().map("abs") ** p, slides, ceil_mode)
    return (totals ** (1 / p)).cast(x.dtype)


@operator("GlobalAveragePool")
def global_average(x: Value) -> Value:
    return x.mean(range(2, x.ndim))


@operator("GlobalMaxPool")
def global_maximum(x: Value) -> Value:
    return x.max(range(2, x.ndim))


@operator("GlobalLpPool")
def global_norm(x: Value, *, p: int) -> Value:
    return ((x.widened().map("abs") ** p).sum(range(2, x.ndim)) ** (1 / p)).cast(x.dtype)


@operator("LRN", Limit("an even size", lambda use: use.attributes["size"] % 2 == 0))
def local_response(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    return local_response_norm(x, size=size, gain=alpha / size, beta=beta, k=bias)
