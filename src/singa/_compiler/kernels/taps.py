"""Sliding a window a few pixels at a time, so that its taps are known as a kernel is built."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import lcm
from typing import Any, NamedTuple, TypeVar

import numpy as np

from singa._compiler.ir import Builder, Index, Reg, Variable
from singa._ops import Window

PIXELS = 4  # that are computed together
WIDEST, LONGEST_STRIDE = 16, 4

T = TypeVar("T")


def nested(loop: Callable[..., Iterable[T]], *arguments: Sequence[Any]) -> Iterator[tuple[T, ...]]:
    """Loops inside one another, the first outermost. Each is `loop` of the next of `arguments`."""
    if not arguments[0]:
        yield ()
        return
    for first in loop(*(each[0] for each in arguments)):
        for rest in nested(loop, *(each[1:] for each in arguments)):
            yield first, *rest


def flattened(indices: Sequence[Index], lengths: Sequence[Index]) -> Index:
    """The row-major number of a point. `lengths` start with that of its second axis."""
    number = indices[0]
    for index, length in zip(indices[1:], lengths, strict=False):
        number = number * length + index
    return number


def unflattened(number: Reg, lengths: Sequence[Reg]) -> list[Reg]:
    """`flattened`, undone."""
    indices = [number]
    for length in reversed(lengths):
        indices[:1] = divmod(indices[0], length)
    return indices


class Taps(NamedTuple):
    """Which pixels of the source each pixel of the result meets, going forward or `back`."""

    window: Window
    back: bool

    @staticmethod
    def suit(window: Window) -> bool:
        """Whether a line of the window is short enough to unroll."""
        return window.size[-1] <= WIDEST and window.stride[-1] <= LONGEST_STRIDE

    @property
    def group(self) -> int:
        """Every group of this many pixels has the same pattern of taps."""
        stride = self.window.stride[-1]
        return lcm(stride, 2 if stride > 2 else PIXELS) if self.back else PIXELS

    def down(
        self, k: Builder, line: Sequence[Reg], source_size: Sequence[Reg]
    ) -> Iterator[tuple[Index, Index]]:
        """Loop over the window's lines that are in the source: their numbers, and the source's.

        `line` is one of the result: its image, and its index along each axis but the last.
        """

        def along(axis: int, index: Reg) -> Iterator[tuple[Reg, Reg]]:
            stride, (before, _), gap = self._along(axis)
            for i in k.range(self.window.size[axis]):
                if self.back:
                    source, off = divmod(index + before - i * gap, stride)
                else:
                    source, off = index * stride - before + i * gap, k.index(0)
                with k.when(off.eq(0) & (source >= 0) & (source < source_size[axis])):
                    yield i, source

        image, *indices = line
        for pairs in nested(along, range(len(indices)), indices):
            taps, sources = zip(*pairs, strict=True)
            yield flattened(taps, self.window.size[1:]), flattened([image, *sources], source_size)

    @property
    def across(self) -> dict[int, list[tuple[int, int]]]:
        """For each pixel of the source, from a group's origin, the (tap, pixel) pairs it serves."""
        (stride, (before, _), gap), uses = self._along(-1), defaultdict(list)
        for j, pixel in np.ndindex(self.window.size[-1], self.group):
            place, off = pixel * stride - before + j * gap, 0
            if self.back:
                place, off = divmod(pixel + before - j * gap, stride)
            if not off:
                uses[place].append((j, pixel))
        return dict(sorted(uses.items()))

    def groups(self, k: Builder, source_width: Reg, width: Reg) -> Iterator[tuple[Reg, Reg, bool]]:
        """Loop over a line: (first pixel, origin in the source, whether no edge is near)."""
        stride, places = self.window.stride[-1], list(self.across)
        for first in k.range(0, width, self.group):
            origin = first // stride if self.back else first * stride
            is_held = (origin + places[0] >= 0) & (origin + places[-1] < source_width)
            for inside in k.branches(is_held & (first + self.group <= width)):
                yield first, origin, inside

    @staticmethod
    def places(
        first: Reg, width: Reg, inside: bool, sums: list[Variable]
    ) -> Iterator[tuple[Reg, Variable]]:
        """Where to store a group's sums. Those past the end land on the last, before its own."""
        for pixel, total in reversed(list(enumerate(sums))):
            yield first + pixel if inside else first.k.min(first + pixel, width - 1), total

    def _along(self, axis: int) -> tuple[int, tuple[int, int], int]:
        return self.window.stride[axis], self.window.padding[axis], self.window.dilation[axis]
