"""The arithmetic of sliding windows: padding, rounding and the sizes of results."""

from functools import partial

from singa._core.layout import ceil_div
from singa._ops import Value, Window
from singa._ops.windows import Pair


def halved(total: int, *, upper: bool) -> Pair:
    """Padding, shared between the two ends of an axis. `upper` puts an odd pixel at the far one."""
    before = total // 2 if upper else total - total // 2
    return before, total - before


def same_pads(n: int, span: int, stride: int, *, upper: bool) -> Pair:
    """The padding that gives ceil(n / stride) positions along an axis."""
    return halved(max(covered(ceil_div(n, stride), span, stride) - n, 0), upper=upper)


def same_padding(window: Window, image: Pair, *, upper: bool) -> tuple[Pair, Pair]:
    down, across = map(partial(same_pads, upper=upper), image, window.span, window.stride)
    return down, across


def covered(positions: int, span: int, stride: int, pads: Pair = (0, 0)) -> int:
    """The least length that, once padded, has this many positions: a transposed convolution's."""
    return (positions - 1) * stride + span - sum(pads)


def rounding_up(n: int, span: int, stride: int, pads: Pair, *, drops_empty: bool) -> Pair:
    """`pads`, with the room at the far end of an axis that a last, partial window needs.

    With `drops_empty`, there is none for a window that would start beyond the `n` elements.
    """
    last = ceil_div(n + sum(pads) - span, stride) * stride
    if drops_empty and last >= n + pads[0]:
        last -= stride
    return pads[0], max(last + span - n - pads[0], 0)


def rounded_up(window: Window, image: Pair) -> Window:
    """`window` with the padding at the far ends that makes its count of positions round up.

    As in Caffe, if there is any padding, a last window that would start beyond the image goes.
    """
    widen = partial(rounding_up, drops_empty=any(map(any, window.padding)))
    down, across = map(widen, image, window.span, window.stride, window.padding)
    return Window(window.size, window.stride, (down, across), window.dilation)


def as_image(x: Value) -> Value:
    """(N, C, L) as (N, C, 1, L). Images stay as they are."""
    return x if x.ndim == 4 else x.reshape((*x.shape[:2], 1, x.shape[2]))


def with_rank(y: Value, rank: int) -> Value:
    """`as_image` undone, for a result whose input had `rank`."""
    return y if rank == 4 else y.reshape((*y.shape[:2], y.shape[3]))
