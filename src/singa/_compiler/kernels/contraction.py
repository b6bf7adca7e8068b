"""Any contraction as a plain product, with each group of axes addressed through a table."""

from math import prod
from typing import NamedTuple

import numpy as np

from singa._core.dtypes import INT64, Array
from singa._core.layout import merge_axes
from singa._ops import Value
from singa._ops.products import Contract


class Axes(NamedTuple):
    """Several axes of one operand, counted through row-major: (length, stride), slowest first."""

    loops: tuple[tuple[int, int], ...]

    @staticmethod
    def of(x: Value, part: slice) -> "Axes":
        merged = merge_axes(x.shape[part], [x.strides[part]])
        return Axes(tuple((n, stride) for n, (stride,) in merged))

    @property
    def size(self) -> int:
        return prod(n for n, _ in self.loops)

    @property
    def stride(self) -> int | None:
        """The one stride that serves, if there is one."""
        return None if len(self.loops) > 1 else self.loops[0][1] if self.loops else 1

    @property
    def run(self) -> int:
        """How many elements in a row are neighbours in memory."""
        return self.loops[-1][0] if self.loops and self.loops[-1][1] == 1 else 1

    def offsets(self) -> Array:
        table: Array = np.zeros(1, INT64)
        for n, stride in self.loops:
            table = np.add.outer(table, np.arange(n) * stride).reshape(-1)
        return table


class Contraction(NamedTuple):
    """c[batch, row, column] = the sum over depth of a[batch, row, depth] * b[batch, depth, column].

    Columns are neighbours in `c`, and `b_columns` apart in `b`.
    """

    a_batch: Axes
    a_rows: Axes
    a_depth: Axes
    b_batch: Axes
    b_depth: Axes
    b_columns: int
    c_batch: Axes
    c_rows: Axes
    columns: int

    @staticmethod
    def of(op: Contract, a: Value, b: Value, c: Value) -> "Contraction":
        batch, rows = slice(op.batch), slice(op.batch, c.ndim - 1)
        columns = b.shape[-1]
        return Contraction(
            Axes.of(a, batch),
            Axes.of(a, rows),
            Axes.of(a, slice(c.ndim - 1, None)),
            Axes.of(b, batch),
            Axes.of(b, slice(op.batch, -1)),
            b.strides[-1] if columns > 1 else 1,
            Axes.of(c, batch),
            Axes.of(c, rows),
            columns,
        )

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Batch, rows, columns and depth."""
        return self.a_batch.size, self.a_rows.size, self.columns, self.a_depth.size
