"""Winograd's 36 products, with the transforms around them in the same task and the same cache.

A convolution and its weight gradient are both c = a b in each plane. In the first, the rows of `a`
are the input's tiles and its depths the features: channels, times a volume's taps along its depth.
In the second it is the other way round. A task transforms the blocks of an operand as it needs
them, unless so many tasks would that the operand is better transformed beforehand, and `shared`.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from singa._backends.cpu.builder import CpuBuilder
from singa._backends.cpu.kernels.product import UNROLLED, Right, Tile, multiply, strips
from singa._backends.cpu.kernels.winograd_matrices import PLANES
from singa._backends.cpu.kernels.winograd_transform import Request
from singa._compiler.ir import Index, Reg, Variable
from singa._core.dtypes import FLOAT32, INT64

LIST_FLOATS = 1 << 18  # of scratch, for the addresses that three requests list
LISTED = 2  # of those that are prefetched in a turn

Span: TypeAlias = tuple[Reg, Reg]


class _Block(NamedTuple):
    """Where plane 0 of a block starts, the stride between planes, and the floats used in each."""

    start: Reg
    stride: Reg
    size: Reg


def products(
    k: CpuBuilder,
    tile: Tile,
    *,
    operands: list[Reg],
    shared: list[Reg],
    homes: list[Reg],
    strides: list[Reg],
    tables: list[Reg],
    totals: list[Reg],
    shares: list[Reg],
    counts: list[Reg],
    depth_step: Reg,
    is_gradient: Reg,
    slices: Reg,
    taps: Reg,
    partial_size: Reg,
    callees: list[Reg],
) -> None:
    """`totals`, `shares` and `counts` are for depth, rows and columns.

    `a`, `b` and `c` each lie as [block][plane][row][column] by three `strides`: in scratch at
    `homes`, or in `operands`. `tables` lead to the rows and the depths of `a`. The `callees`
    transform the three, and list the memory that they will need next, for the products to fetch.
    """
    a_strides, b_strides, c_strides = strides[:3], strides[3:6], strides[6:]
    a_callee, b_callee, c_callee = callees[:2], callees[2:4], callees[4:]
    owns_a, owns_b = (flag.eq(0) for flag in shared)
    own_a, own_b, own_c, listed = (k.scratch + home for home in homes)
    panel, turns = tile.vectors * k.lanes, is_gradient.ne(0)

    def parts(task: Reg) -> tuple[Reg, list[Span]]:
        rest, across = divmod(task, counts[2])
        split, down = divmod(rest, counts[1])
        return split, list(map(k.share, (split, down, across), shares, totals))

    def request_a(rows: Span, depths: Span) -> Request:
        tiles, features = _either(turns, depths, rows), _either(turns, rows, depths)
        first, last = (n + n // slices * (taps - 1) for n in (tiles[0], tiles[1] - 1))
        return Request((first, last + taps), [n // taps for n in features], own_a)

    split, (depths, rows, columns) = parts(k.task)
    _, (next_depths, next_rows, next_columns) = parts(k.task + 1)  # most often this thread's too
    for start in k.range(*depths, depth_step):
        now = _piece(start, depth_step, depths)
        is_last, wanted = now[1].eq(depths[1]), request_a(rows, now)
        later = _following(now, depth_step, depths, next_depths)
        with k.when(owns_a):
            wanted.send(k, a_callee)
        skipped, end = (n * a_strides[2] for n in wanted.tiles)
        inside = operands[0] + (wanted.channels[0] // a_strides[2] * a_strides[0] + skipped)
        a = _Block(k.select(owns_a, own_a, inside), a_strides[1], end - skipped)
        lines = tables[0] + k.select(turns, 0, rows[0])
        steps = tables[1] + k.select(turns, start, 0)
        for column in k.range(*columns, panel):
            filters = _piece(column, panel, columns)
            with k.when(owns_b):
                Request(now, filters, own_b).send(k, b_callee)
            index, within = divmod(column, panel)
            inside = operands[1] + (index * b_strides[0] + start * panel + within)
            b = _Block(k.select(owns_b, own_b, inside), b_strides[1], (now[1] - start) * panel)
            c = own_c + (column - columns[0]) // panel * c_strides[0]
            result, ends_row = (
                Request(rows, filters, c, split * partial_size),
                filters[1].eq(columns[1]),
            )
            coming = _following(filters, panel, columns, _either(is_last, next_columns, columns))
            fetcher = _Fetcher(
                k,
                listed,
                (is_last, result, c_callee),
                (owns_b, Request(_either(ends_row, later, now), coming, c), b_callee),
                (owns_a & ends_row, request_a(_either(is_last, next_rows, rows), later), a_callee),
            )
            height, depth = rows[1] - rows[0], now[1] - start
            work = k.max((height + (tile.rows - 1)) // tile.rows * (depth // UNROLLED), 1)
            paces = [x.size // (work * n) + 1 for x, n in ((a, 1), (b, tile.vectors))]
            for plane in k.range(PLANES):
                left, right = (x.start + plane * x.stride for x in (a, b))
                ahead = k.variable(left + a.stride), k.variable(right + b.stride)
                streams = [(ahead[0], paces[0]), *[(ahead[1], paces[1])] * tile.vectors]
                for strip in strips(k, tile, height):
                    multiply(
                        k,
                        tile,
                        [left + (lines[i] - skipped) for i in strip],
                        steps,
                        depth,
                        Right(right, k.index(panel), k.index(0)),
                        [c + (plane * c_strides[1] + i * panel) for i in strip],
                        filters[1] - column,
                        start > depths[0],
                        meanwhile=partial(fetcher.fetch, streams),
                    )
            with k.when(is_last):
                result.send(k, c_callee)


def _piece(start: Reg, step: Index, whole: Span) -> Span:
    return start, start.k.min(start + step, whole[1])


def _following(piece: Span, step: Index, whole: Span, after: Span) -> Span:
    """The next piece of `whole`, or else the first of what comes `after`."""
    ends = piece[1].eq(whole[1])
    return _either(ends, _piece(after[0], step, after), _piece(piece[1], step, whole))


def _either(condition: Reg, one: Span, other: Span) -> Span:
    start, stop = (condition.k.select(condition, a, b) for a, b in zip(one, other, strict=True))
    return start, stop


class _Fetcher:
    """Has the requests that are due listed, and then prefetches a few of their lines at a time."""

    def __init__(self, k: CpuBuilder, home: Reg, *due: tuple[Reg, Request, Sequence[Reg]]) -> None:
        end = k.variable(home.bitcast(INT64))
        for is_due, request, callee in due:
            with k.when(is_due):
                end.set(request._replace(planes=end.get(), lists=1).send(k, callee))
        self._k, self._end = k, end.get()
        self._end.store(k.number(home).splat(2 * LISTED))  # what it keeps to once it is done
        self._entry = k.variable(k.distance(self._end, home))

    def fetch(self, streams: list[tuple[Variable, Reg]]) -> None:
        """Also moves each of `streams` on by its pace, through the next plane."""
        k = self._k
        for place, pace in streams:
            k.prefetch(place.get())
            place.set(place.get() + pace)
        for i in range(LISTED):
            k.prefetch(k.address((self._end + self._entry.get())[i], FLOAT32))
        self._entry.set(k.min(self._entry.get() + LISTED, 0))


def spread(
    k: CpuBuilder,
    *,
    planes: Reg,
    strides: list[Reg],
    totals: list[Reg],
    share: Reg,
    blocks: Reg,
    callees: list[Reg],
) -> None:
    """Transform an operand that is shared. A task takes a `share` of the tiles of one block."""
    down, block = divmod(k.task, blocks)
    tiles, channels = k.share(down, share, totals[0]), k.share(block, strides[2], totals[1])
    Request(tiles, channels, planes + (block * strides[0] + tiles[0] * strides[2])).send(k, callees)
