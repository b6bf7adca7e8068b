"""Grid kernels over windows. A row is one line of one image, and the columns are channels."""

from collections.abc import Iterable
from contextlib import nullcontext

from singa._compiler.ir import Builder, Index, Reg, Variable
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.kernels.taps import Taps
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
    unrolled = window.size[0] * window.size[1] <= MOST_UNROLLED_TAPS

    def taps(axis: int, position: Reg) -> tuple[Reg, Index, Index]:
        """Where the window starts on this axis, and the range of its taps that are in the image."""
        start = position * window.stride[axis] - window.padding[axis][0]
        size, gap = window.size[axis], window.dilation[axis]
        if not any(window.padding[axis]):
            return start, 0, size
        first = (k.max(-start, 0) + (gap - 1)) // gap
        return start, first, k.min((image[axis] - start + (gap - 1)) // gap, size)

    def span(axis: int, first: Index, stop: Index) -> Iterable[Index]:
        """Unrolled, a tap in the padding repeats its neighbour, which cannot beat itself."""
        if not unrolled:
            return k.range(first, stop)
        every = range(window.size[axis])
        return every if isinstance(stop, int) else [k.min(k.max(i, first), stop - 1) for i in every]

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
            with k.when(some):
                for i in span(0, i_first, i_stop):
                    for j in span(1, j_first, j_stop):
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
            with k.when((padded >= 0) & (position < positions[axis]) & (tap < span)):
                yield position, tap
            return
        first = k.max(padded + (stride - span), 0) // stride
        # Negative padding makes `padded` negative, which `//` does not take.
        stop = k.min(k.max(padded + stride, 0) // stride, positions[axis])
        for position in k.range(first, stop):
            tap, off_tap = divmod(padded - position * stride, gap)
            with k.when(off_tap.eq(0)):
                yield position, tap

    n, line = divmod(row, image[0])
    by_image, by_channel, by_down, by_across, by_i, by_j = strides

    def parts(lanes: Lanes, down: Reg, across: Reg, i: Reg, taps: Iterable[Index]) -> Iterable[Reg]:
        """What one window gives through each of these taps of its line `i`."""
        start = windows + (n * by_image + down * by_down + i * by_i + across * by_across)
        index = ((n * positions[0] + down) * positions[1] + across) * channels
        places = [lanes.load(each + index) for each in chosen]
        for j in taps:
            part = lanes.load(
                start + by_j * j, by_channel if channel_class is None else channel_class
            )
            for place in places:
                part = k.select(place.eq((i * window.size[1] + j).cast(INT32)), part, 0)
            yield part

    def zeros(lanes: Lanes) -> Variable:
        return k.variable(k.constant(0, computed_as(y.dtype), lanes.width))

    if not Taps.suit(window):
        for pixel in k.range(image[1]):
            for lanes in columns:
                total = zeros(lanes)
                for down, i in covering(0, line):
                    for across, j in covering(1, pixel):
                        total.set(total.get() + next(iter(parts(lanes, down, across, i, [j]))))
                lanes.store(y + (row * image[1] + pixel) * channels, total.get())
        return
    taps = Taps(window, back=True)
    for first, origin, inside in taps.groups(k, positions[1], image[1]):
        for lanes in columns:
            totals = [zeros(lanes) for _ in range(taps.group)]
            for down, i in covering(0, line):
                for place, uses in taps.across.items():
                    across = origin + place
                    with (
                        nullcontext() if inside else k.when((across >= 0) & (across < positions[1]))
                    ):
                        found = parts(lanes, down, across, i, [j for j, _ in uses])
                        for (_, at), part in zip(uses, found, strict=True):
                            totals[at].set(totals[at].get() + part)
            for pixel, total in taps.places(first, image[1], inside, totals):
                lanes.store(y + (row * image[1] + pixel) * channels, total.get())
