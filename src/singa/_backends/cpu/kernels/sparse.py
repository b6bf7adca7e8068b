"""A band of a product whose left operand is nearly all zeros, as one-hot rows and word counts are.

Leaving out terms that are zero changes no bit of a sum, so each band may choose for itself. An
infinity or a NaN on the right would make those terms NaN, and is left to the dense kernel.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from singa._backends.cpu.builder import CpuBuilder
from singa._backends.cpu.dots import DOTS
from singa._backends.cpu.kernels.loop import across_lanes
from singa._compiler.ir import BOOL, Reg, Variable
from singa._core.dtypes import FLOAT32, INT32

RARITY = 12  # elements for each that is not zero, at which this starts to pay
GRACE = 32  # that are not zero, and are allowed over that share before a search gives up


class Band(NamedTuple):
    """`height` by `depth` elements of `a`. One of the two `strides` is 1."""

    a: Reg
    strides: tuple[Reg, Reg]
    height: Reg
    depth: Reg


class Skipper:
    """Lives as long as one task, which stops looking for zeros at its first dense band."""

    def __init__(self, k: CpuBuilder, dot: str, may_skip: Reg, entries: Reg, sums: Reg) -> None:
        self._dot = partial(DOTS[dot], k)
        self._sizes = 0x7FFFFFFF if dot == "fma" else 0x7FFF7FFF  # a word's bits, less its signs
        self._k, self._hopes = k, k.variable(may_skip)
        self._entries, self._sums = entries.bitcast(INT32), sums
        self._is_finite = k.variable(k.constant(False, BOOL))

    def start_block(self) -> None:
        self._is_finite.set(False)

    def multiply(
        self,
        band: Band,
        right: Callable[[Reg, Reg], Reg],
        width: Reg,
        finish: Callable[[Reg, Reg], None],
    ) -> Reg:
        """Whether it has. `right` loads at a depth and column; `finish` takes a row's sums."""
        k, count = self._k, self._k.variable(0)
        zero = k.constant(0, FLOAT32, k.lanes)
        with k.when(self._hopes.get()):
            self._find(band, count)
        with k.when(self._hopes.get() & ~self._is_finite.get()):
            poison = k.variable(k.constant(0, INT32, k.lanes))
            for step in k.range(band.depth):
                for column in k.range(0, width, k.lanes):
                    is_bad = self._dot(zero, zero, right(step, column)).ne(0) & k.first_lanes(
                        width - column
                    )
                    poison.set(poison.get() | is_bad.cast(INT32))
            self._is_finite.set(across_lanes(k, "max", poison.get()).eq(0))
            self._hopes.set(self._is_finite.get())
        with k.when(self._hopes.get()):
            padded = (width + (k.lanes - 1)) // k.lanes * k.lanes
            for place in k.range(0, band.height * padded, k.lanes):
                (self._sums + place).store(zero)
            for entry in k.range(0, count.get() * 2, 2):
                row, step = (self._entries[entry + i].cast(k.index_dtype) for i in range(2))
                element = band.a[row * band.strides[0] + step * band.strides[1]].splat(k.lanes)
                for column in k.range(0, width, k.lanes):
                    total = self._sums + (row * padded + column)
                    total.store(self._dot(total.load(k.lanes), element, right(step, column)))
            for row in k.range(band.height):
                finish(row, self._sums + row * padded)
        return self._hopes.get()

    def _find(self, band: Band, count: Variable) -> None:
        """List the row and depth of each element that is not zero, each row's in order."""
        k, by_row = self._k, band.strides[1].eq(1)
        lines, length = (
            k.select(by_row, band.height, band.depth),
            k.select(by_row, band.depth, band.height),
        )
        for line in k.range(lines):
            start = band.a + line * k.select(by_row, *band.strides)
            for lanes in k.vectors(0, length):
                for lane in k.each_true((lanes.load(start).bitcast(INT32) & self._sizes).ne(0)):
                    row, step = (
                        k.select(by_row, *pair).cast(INT32)
                        for pair in ((line, lanes.first + lane), (lanes.first + lane, line))
                    )
                    self._entries[count.get() * 2], self._entries[count.get() * 2 + 1] = row, step
                    count.set(count.get() + 1)
            self._hopes.set(count.get() <= (line + 1) * length // RARITY + GRACE)
            k.break_if(~self._hopes.get())
