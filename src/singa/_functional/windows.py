"""The arithmetic of sliding windows: padding, rounding and the sizes of results.

A window along one axis is one of height 1, over an image of that height.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from singa._core.layout import Shape, ceil_div
from singa._functional.arguments import Ints, as_integers, require
from singa._ops import Value, Window
from singa._ops.windows import LAYOUTS, Padding, Pair

F = TypeVar("F", bound=Callable[..., Any])


def named(name: str, function: F) -> F:
    """`function`, which serves one number of axes, under its public name."""
    function.__name__ = function.__qualname__ = name
    return function


def per_axis(name: str, what: str, given: Ints, axes: int, least: int = 1) -> Shape:
    """A setting that is one number, or one for each axis."""
    numbers = as_integers(name, what, given)
    needs = f"`{what}` to be one number or {axes}, of {least} or more, but got {given}"
    require(name, len(numbers) in (1, axes) and min(numbers) >= least, needs)
    return numbers * (axes // len(numbers))


def window_of(
    size: Sequence[int], stride: Sequence[int], padding: Sequence[Pair], dilation: Sequence[int]
) -> Window:
    height = len(size) == 1
    sizes, strides, gaps = ((1,) * height + tuple(each) for each in (size, stride, dilation))
    return Window(sizes, strides, ((0, 0),) * height + tuple(padding), gaps)


def checked_window(
    name: str, axes: int, size: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Window:
    """A window as PyTorch's functions describe one."""
    return window_of(
        per_axis(name, "kernel_size", size, axes),
        per_axis(name, "stride", stride, axes),
        [(n, n) for n in per_axis(name, "padding", padding, axes, 0)],
        per_axis(name, "dilation", dilation, axes),
    )


def halved(total: int, *, upper: bool) -> Pair:
    """Padding, shared between the two ends of an axis. `upper` puts an odd pixel at the far one."""
    before = total // 2 if upper else total - total // 2
    return before, total - before


def same_pads(n: int, span: int, stride: int, *, upper: bool) -> Pair:
    """The padding that gives ceil(n / stride) positions along an axis."""
    return halved(max(covered(ceil_div(n, stride), span, stride) - n, 0), upper=upper)


def same_padding(window: Window, image: Shape, *, upper: bool) -> Padding:
    return tuple(map(partial(same_pads, upper=upper), image, window.span, window.stride))


def covered(positions: int, span: int, stride: int, pads: Pair = (0, 0)) -> int:
    """The least length that, once padded, has this many positions: a transposed convolution's."""
    return (positions - 1) * stride + span - sum(pads)


def rounded_up(window: Window, image: Shape, *, drops_empty: bool) -> Window:
    """`window`, with the room at the far end of each axis that a last, partial window needs.

    With `drops_empty`, there is none for a window that would start beyond the image.
    """

    def widened(n: int, span: int, stride: int, pads: Pair) -> Pair:
        last = ceil_div(n + sum(pads) - span, stride) * stride
        if drops_empty and last >= n + pads[0]:
            last -= stride
        return pads[0], max(last + span - n - pads[0], 0)

    padding = map(widened, image, window.span, window.stride, window.padding)
    return replace(window, padding=tuple(padding))


def image_of(shape: Shape) -> Shape:
    """The lengths that a window slides along in an input of this shape."""
    return (1, shape[2]) if len(shape) == 3 else shape[2:]


def as_image(x: Value) -> Value:
    """(N, C, L) as (N, C, 1, L). Images and volumes stay as they are."""
    return x.reshape((*x.shape[:2], *image_of(x.shape))) if x.ndim == 3 else x


def with_rank(y: Value, rank: int) -> Value:
    """`as_image` undone, for a result whose input had `rank`."""
    return y.reshape((*y.shape[:2], y.shape[3])) if rank == 3 else y


def batched(name: str, x: Value, axes: int) -> Value:
    """`x`, with a batch of one if it has no axis for that."""
    needs = f"an {LAYOUTS[axes]} input, or one without N, but got shape {x.shape}"
    require(name, x.ndim - axes in (1, 2), needs)
    return x if x.ndim == axes + 2 else x.reshape((1, *x.shape))


def unbatched(y: Value, x: Value) -> Value:
    """`batched` undone, for a result from `x`."""
    return y if y.ndim == x.ndim else y.reshape(y.shape[1:])
