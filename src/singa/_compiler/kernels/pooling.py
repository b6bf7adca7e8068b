"""Grid kernels over windows. A row is one line of one image, and the columns are channels."""

from collections.abc import Iterable

from singa._compiler.ir import Builder, Index, Reg
from singa._compiler.kernels.lanes import Lanes
from singa._core.dtypes import INT32, computed_as
from singa._ops import Window

MOST_UNROLLED_TAPS = 16


def max_pool(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    window: Window,
    *,
    x: Reg,
    best: Reg,
    chosen: Reg,
    image: list[Reg],
    positions: list[Reg],
    channels: Reg,
) -> None:
    """All three operands are channels-last with no gaps."""
    unrolled = not any(map(any, window.padding))
    unrolled &= window.size[0] * window.size[1] <= MOST_UNROLLED_TAPS

    def taps(axis: int, position: Reg) -> tuple[Reg, Index, Index]:
        """Where the window starts on this axis, and the range of its taps that are in the image."""
        start = position * window.stride[axis] - window.padding[axis][0]
        size, gap = window.size[axis], window.dilation[axis]
        if unrolled:
            return start, 0, size
        first = (k.max(-start, 0) + (gap - 1)) // gap
        return start, first, k.min((image[axis] - start + (gap - 1)) // gap, size)

    def span(first: Index, stop: Index) -> Iterable[Index]:
        return (
            range(first, stop)
            if isinstance(first, int) and isinstance(stop, int)
            else k.range(first, stop)
        )

    n, down = divmod(row, positions[0])
    top, i_first, i_stop = taps(0, down)
    for across in k.range(positions[1]):
        left, j_first, j_stop = taps(1, across)
        corner = x + ((n * image[0] + top) * image[1] + left) * channels
        some = (k.index(i_first) < i_stop) & (k.index(j_first) < j_stop)
        first_place = k.select(some, i_first * window.size[1] + j_first, -1).cast(INT32)
        for lanes in columns:
            highest = k.variable(k.constant(float("-inf"), computed_as(x.dtype), lanes.width))
            place = k.variable(first_place.splat(lanes.width))
            for i in span(i_first, i_stop):
                for j in span(j_first, j_stop):
                    pixel = image[1] * (i * window.dilation[0]) + j * window.dilation[1]
                    value, old = lanes.load(corner + pixel * channels), highest.get()
                    wins = ~(value <= old) & old.eq(old)
                    highest.set(k.select(wins, value, old))
                    here = k.index(i * window.size[1] + j).cast(INT32)
                    place.set(k.select(wins, here, place.get()))
            offset = (row * positions[1] + across) * channels
            lanes.store(best + offset, highest.get())
            lanes.store(chosen + offset, place.get())


def fold(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    window: Window,
    channel_class: int | None,
    *,
    windows: Reg,
    strides: list[Reg],
    chosen: list[Reg],
    y: Reg,
    image: list[Reg],
    positions: list[Reg],
    channels: Reg,
) -> None:
    """Each pixel gathers from the windows that cover it. `y` and `chosen` are channels-last."""

    def covering(axis: int, pixel: Reg) -> Iterable[tuple[Reg, Reg]]:
        """Loop over the (position, tap) pairs that land on `pixel`."""
        padded, stride = pixel + window.padding[axis][0], window.stride[axis]
        gap, span = window.dilation[axis], window.span[axis]
        if span <= stride and gap == 1:
            position, tap = divmod(padded, stride)
            with k.when((position < positions[axis]) & (tap < span)):
                yield position, tap
            return
        first = k.max(padded + (stride - span), 0) // stride
        for position in k.range(first, k.min(padded // stride + 1, positions[axis])):
            tap, off_tap = divmod(padded - position * stride, gap)
            with k.when(off_tap.eq(0)):
                yield position, tap

    n, line = divmod(row, image[0])
    by_image, by_channel, by_down, by_across, by_i, by_j = strides
    for pixel in k.range(image[1]):
        for lanes in columns:
            total = k.variable(k.constant(0, computed_as(y.dtype), lanes.width))
            for down, i in covering(0, line):
                for across, j in covering(1, pixel):
                    at = n * by_image + down * by_down + i * by_i + across * by_across + j * by_j
                    part = lanes.load(
                        windows + at, by_channel if channel_class is None else channel_class
                    )
                    for places in chosen:
                        index = ((n * positions[0] + down) * positions[1] + across) * channels
                        here = (i * window.size[1] + j).cast(INT32)
                        part = k.select(lanes.load(places + index).eq(here), part, 0)
                    total.set(total.get() + part)
            lanes.store(y + (row * image[1] + pixel) * channels, total.get())
