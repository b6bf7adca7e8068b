"""Convolution and its adjoint, along any number of axes."""

from collections.abc import Callable
from dataclasses import replace
from operator import add, floordiv
from typing import Literal

from singa._core.layout import Shape
from singa._functional.arguments import Ints, along, require
from singa._functional.promotion import floating, promote
from singa._functional.windows import (
    as_image,
    batched,
    checked_window,
    covered,
    image_of,
    named,
    per_axis,
    same_padding,
    unbatched,
    with_rank,
)
from singa._ops import Conv, ConvInputGrad, Value, Window, pad


def convolve(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    window: Window,
    groups: int = 1,
    relu: bool = False,
) -> Value:
    """(N, C, ...) by (K, C / groups, ...). `b` is (K,)."""
    y = _with_bias(Conv(window, groups)(as_image(x), as_image(w)), b)
    return with_rank(y.map("relu") if relu else y, x.ndim)


def convolve_transposed(
    x: Value, w: Value, b: Value | None = None, *, window: Window, image: Shape, groups: int = 1
) -> Value:
    """The adjoint of `convolve` on images of size `image`: `w` is (C, K / groups, ...)."""
    y = ConvInputGrad(window, groups, image)(as_image(x), as_image(w))
    return with_rank(_with_bias(y, b), x.ndim)


def transposed_image(window: Window, positions: Shape, output_padding: Shape) -> Shape:
    least = map(covered, positions, window.span, window.stride, window.padding)
    return tuple(map(add, least, output_padding))


def _with_bias(y: Value, b: Value | None) -> Value:
    return y if b is None else y + along(b, 1, y.ndim)


def _operands(
    name: str, axes: int, x: Value, w: Value, b: Value | None, groups: int, *, transposed: bool
) -> list[Value]:
    """The input with a batch axis, the weights and any bias, checked and in one dtype."""
    x = batched(name, x, axes)
    require(name, w.ndim == x.ndim, f"weights of {x.ndim} axes, but got shape {w.shape}")
    needs = f"`groups` that divides axis 0 of the weights, {w.shape}, but got {groups}"
    require(name, groups > 0 and w.shape[0] % groups == 0, needs)
    filters, channels = (w.shape[0], w.shape[1] * groups)[:: -1 if transposed else 1]
    needs = f"{channels} channels for weights of shape {w.shape} in {groups} group(s)"
    require(name, x.shape[1] == channels, f"{needs}, but got shape {x.shape}")
    if b is None:
        return promote(floating(x), w)
    require(name, b.shape == (filters,), f"a bias of shape {(filters,)}, but got {b.shape}")
    return promote(floating(x), w, b)


def _convolution(axes: int) -> Callable[..., Value]:
    name = f"conv{axes}d"

    def function(
        x: Value,
        weight: Value,
        bias: Value | None = None,
        stride: Ints = 1,
        padding: Ints | Literal["same", "valid"] = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Value:
        """(N, C, ...) or (C, ...), convolved with a `weight` of shape (K, C / groups, ...)."""
        images, *weights = _operands(name, axes, x, weight, bias, groups, transposed=False)
        pads = 0 if isinstance(padding, str) else padding
        window = checked_window(name, axes, weight.shape[2:], stride, pads, dilation)
        if padding == "same":
            needs = f'a stride of 1 with padding="same", but got {stride}'
            require(name, window.has_unit_stride, needs)
            same = same_padding(window, image_of(images.shape), upper=True)
            window = replace(window, padding=same)
        return unbatched(convolve(images, *weights, window=window, groups=groups), x)

    return named(name, function)


def _transposed_convolution(axes: int) -> Callable[..., Value]:
    name = f"conv_transpose{axes}d"

    def function(
        x: Value,
        weight: Value,
        bias: Value | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Value:
        """The adjoint of the convolution with these settings. `weight` is (C, K / groups, ...).

        `output_padding` lengthens the result at the far end of each axis.
        """
        images, *weights = _operands(name, axes, x, weight, bias, groups, transposed=True)
        window = checked_window(name, axes, weight.shape[2:], stride, padding, dilation)
        extra = (0,) * (axes == 1) + per_axis(name, "output_padding", output_padding, axes, 0)
        fits = all(map(int.__lt__, extra, map(max, window.stride, window.dilation)))
        needs = f"`output_padding` below the stride or the dilation, but got {output_padding}"
        require(name, fits, needs)
        image = transposed_image(window, image_of(images.shape), extra)
        needs = f"an input whose result outlasts the cropping that `padding` does, not {x.shape}"
        require(name, min(*image, *images.shape[2:]) > 0, needs)
        if any(more := list(map(floordiv, extra, window.stride))[-axes:]):  # whole positions
            images = pad(images, [(0, n) for n in (0, 0, *more)])
        y = convolve_transposed(images, *weights, window=window, image=image, groups=groups)
        return unbatched(y, x)

    return named(name, function)


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))
