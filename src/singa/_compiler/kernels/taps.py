"""Sliding a window a few pixels at a time, so that its taps are known as a kernel is built."""

from collections import defaultdict
from collections.abc import Iterator
from math import lcm
from typing import NamedTuple

import numpy as np

from singa._compiler.ir import Builder, Reg, Variable
from singa._ops import Window

PIXELS = 4  # that are computed together
WIDEST, LONGEST_STRIDE = 16, 4


class Taps(NamedTuple):
    """Which pixels of the source each pixel of the result meets, going forward or `back`."""

    window: Window
    back: bool

    @staticmethod
    def suit(window: Window) -> bool:
        """Whether a line of the window is short enough to unroll."""
        return window.size[1] <= WIDEST and window.stride[1] <= LONGEST_STRIDE

    @property
    def group(self) -> int:
        """Every group of this many pixels has the same pattern of taps."""
        stride = self.window.stride[1]
        return lcm(stride, 2 if stride > 2 else PIXELS) if self.back else PIXELS

    def down(self, k: Builder, line: Reg, height: Reg) -> Iterator[tuple[Reg, Reg]]:
        """Loop over the window's lines that are in the source, and where they are."""
        stride, (before, _), gap = self._along(0)
        for i in k.range(self.window.size[0]):
            if self.back:
                source, off = divmod(line + before - i * gap, stride)
            else:
                source, off = line * stride - before + i * gap, k.index(0)
            with k.when(off.eq(0) & (source >= 0) & (source < height)):
                yield i, source

    @property
    def across(self) -> dict[int, list[tuple[int, int]]]:
        """For each pixel of the source, from a group's origin, the (tap, pixel) pairs it serves."""
        (stride, (before, _), gap), uses = self._along(1), defaultdict(list)
        for j, pixel in np.ndindex(self.window.size[1], self.group):
            place, off = pixel * stride - before + j * gap, 0
            if self.back:
                place, off = divmod(pixel + before - j * gap, stride)
            if not off:
                uses[place].append((j, pixel))
        return dict(sorted(uses.items()))

    def groups(self, k: Builder, source_width: Reg, width: Reg) -> Iterator[tuple[Reg, Reg, bool]]:
        """Loop over a line: (first pixel, origin in the source, whether no edge is near)."""
        stride, places = self.window.stride[1], list(self.across)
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
