"""Grid kernels over windows. A row is one line of one image, and the columns are channels."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import reduce
from math import prod
from operator import and_, mul

from singa._compiler.ir import Builder, Index, Reg, Variable
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.kernels.taps import Taps, flattened, nested, unflattened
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
    unrolled = prod(window.size) <= MOST_UNROLLED_TAPS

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

    n, *line = unflattened(row, positions[:-1])
    outer = [taps(axis, position) for axis, position in enumerate(line)]
    for across in k.range(positions[-1]):
        starts, firsts, stops = zip(*outer, taps(len(line), across), strict=True)
        corner = x + flattened([n, *starts], image) * channels
        some = reduce(and_, (k.index(a) < b for a, b in zip(firsts, stops, strict=True)))
        first_place = k.select(some, flattened(firsts, window.size[1:]), -1).cast(INT32)
        for lanes in columns:
            highest = k.variable(k.constant(float("-inf"), computed_as(x.dtype), lanes.width))
            place = k.variable(first_place.splat(lanes.width))
            with k.when(some):
                for tap in nested(span, range(window.axes), firsts, stops):
                    pixel = flattened(list(map(mul, tap, window.dilation)), image[1:])
                    value, old = lanes.load(corner + pixel * channels), highest.get()
                    wins = ~(value <= old) & old.eq(old)
                    highest.set(k.select(wins, value, old))
                    here = k.index(flattened(tap, window.size[1:])).cast(INT32)
                    place.set(k.select(wins, here, place.get()))
            offset = (row * positions[-1] + across) * channels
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
    n, *line = unflattened(row, image[:-1])
    by_image, by_channel, *by_axis = strides
    by_position, by_tap, last = by_axis[: window.axes], by_axis[window.axes :], len(line)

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

    def lines() -> Iterator[tuple[Reg, Index, Index]]:
        """Loop over the lines of taps that land on this one.

        Gives their start in `windows`, and their numbers among the lines of positions and of taps.
        """
        for pairs in nested(covering, range(last), line):
            at, tap = zip(*pairs, strict=True)
            offset = sum(map(mul, (*at, *tap), (*by_position[:-1], *by_tap[:-1])), n * by_image)
            yield windows + offset, flattened([n, *at], positions), flattened(tap, window.size[1:])

    def parts(
        lanes: Lanes, source: tuple[Reg, Index, Index], across: Reg, taps: Iterable[Index]
    ) -> Iterator[Reg]:
        """What one window gives through each of these taps of one of its lines."""
        start, down, i = source
        start, index = start + across * by_position[-1], (down * positions[-1] + across) * channels
        places = [lanes.load(each + index) for each in chosen]
        for j in taps:
            part = lanes.load(
                start + by_tap[-1] * j, by_channel if channel_class is None else channel_class
            )
            for place in places:
                part = k.select(place.eq(k.index(i * window.size[-1] + j).cast(INT32)), part, 0)
            yield part

    def zeros(lanes: Lanes) -> Variable:
        return k.variable(k.constant(0, computed_as(y.dtype), lanes.width))

    if not Taps.suit(window):
        for pixel in k.range(image[-1]):
            for lanes in columns:
                total = zeros(lanes)
                for source in lines():
                    for across, j in covering(last, pixel):
                        total.set(total.get() + next(parts(lanes, source, across, [j])))
                lanes.store(y + (row * image[-1] + pixel) * channels, total.get())
        return
    taps, width = Taps(window, back=True), positions[-1]
    for first, origin, inside in taps.groups(k, width, image[-1]):
        for lanes in columns:
            totals = [zeros(lanes) for _ in range(taps.group)]
            for source in lines():
                for place, uses in taps.across.items():
                    across = origin + place
                    with nullcontext() if inside else k.when((across >= 0) & (across < width)):
                        found = parts(lanes, source, across, [j for j, _ in uses])
                        for (_, at), part in zip(uses, found, strict=True):
                            totals[at].set(totals[at].get() + part)
            for pixel, total in taps.places(first, image[-1], inside, totals):
                lanes.store(y + (row * image[-1] + pixel) * channels, total.get())
