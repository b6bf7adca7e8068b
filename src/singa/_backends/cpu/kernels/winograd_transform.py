"""The kernel that takes tiles of images or weights to Winograd's 36 planes, and back.

It is never launched. Other kernels call it, with a `Request` in place of a task's number.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from singa._backends.cpu.builder import LINE, CpuBuilder
from singa._backends.cpu.kernels.winograd_matrices import SIDE, Matrix, collapse, expand
from singa._compiler.ir import Index, Reg
from singa._core.dtypes import FLOAT32, INT64

WIDEST, DEEPEST = 64, 64  # channels and images in a request for weights that have to be turned
SPARE_FLOATS = 1 << 18  # at the start of scratch, which the caller leaves to this kernel
LONGEST_RUN = 8  # neighbouring cache lines that are listed
AHEAD = 4  # images of weights that are prefetched


class Request(NamedTuple):
    """Some channels of some tiles, where the first of them lies in plane 0, and `images`' offset.

    One that only `lists` has the addresses of their cache lines written to `planes` instead.
    """

    tiles: Sequence[Reg]
    channels: Sequence[Reg]
    planes: Reg
    offset: Index = 0
    lists: Index = 0

    def send(self, k: CpuBuilder, callee: Sequence[Reg]) -> Reg:
        """Returns the end of the list, if one was asked for."""
        words, planes = k.array(INT64, 7), k.number(self.planes)
        for i, word in enumerate((*self.tiles, *self.channels, planes, self.offset, self.lists)):
            words[i] = word
        k.call(callee[0], callee[1], k.number(words), k.scratch)
        return k.address(words[4], INT64)

    @staticmethod
    def received(k: CpuBuilder) -> Request:
        words = [k.address(k.task, INT64)[i] for i in range(7)]
        return Request(words[:2], words[2:4], k.address(words[4], FLOAT32), *words[5:])

    @staticmethod
    def answer(k: CpuBuilder, end: Reg) -> None:
        k.address(k.task, INT64)[4] = k.number(end)


class _Source(NamedTuple):
    origin: Reg
    strides: list[Reg]
    tiling: list[Reg]
    slices: list[Reg]

    def corner(self, tile: Reg) -> tuple[Reg, list[Reg], list[tuple[Reg, Reg, Reg]]]:
        """Where a tile starts, and the strides between its pixels.

        If it may have padding, also its place, its pixels' gap and the length on both axes.
        """
        origin, (by_image, *strides), edges = self.origin, self.strides, []
        if self.slices:
            count, first, depth, by_slice = self.slices
            tile, layer = divmod(tile, count)
            layer += first
            origin += layer * by_slice
        for axis in (1, 0) if self.tiling else ():
            count, gap, corner, length = self.tiling[1 + axis :: 2]
            tile, index = divmod(tile, count)
            index, phase = divmod(index, gap)
            place = index * gap * self.tiling[0] + phase + corner
            if self.slices and axis:
                length = tile.k.select((layer >= 0) & (layer < depth), length, 0)
            origin += place * strides[axis]
            strides[axis] *= gap
            edges.append((place, gap, length))
        return origin + tile * by_image, strides, edges[::-1]

    def pixels(self, tile: Reg, side: int, outside: Reg) -> list[list[Reg]]:
        """Where each pixel of a tile lies, which is at `outside` if it is padding."""
        corner, (down, across), edges = self.corner(tile)
        starts = [corner + down * i for i in range(side)]
        pixels = [[start + across * j for j in range(side)] for start in starts]
        if not edges:
            return pixels
        rows, columns = (
            [(place + gap * i >= 0) & (place + gap * i < length) for i in range(side)]
            for place, gap, length in edges
        )
        return [
            [tile.k.select(rows[i] & columns[j], pixels[i][j], outside) for j in range(side)]
            for i in range(side)
        ]


def transform(
    k: CpuBuilder,
    matrix: Matrix,
    way: str,
    ragged: bool,
    *,
    images: Reg,
    image_strides: list[Reg],
    tiling: list[Reg],
    slices: list[Reg],
    channel_stride: list[Reg],
    panels: list[Reg],
    plane_strides: list[Reg],
    zeros: Reg,
) -> None:
    """Between tiles of images and [plane][tile][channel]. If `ragged`, a vector may pass the end.

    The `way` is "in" to the planes, "out" of them, or out and "onto" what the images hold.

    `tiling` has the step between tiles, and then pairs for the two axes: the count of tiles, the
    dilation, the first tile's corner and the image's length. It is empty for weights, whose images
    are one tile each.

    In a volume, a tile's number counts through the slices first. `slices` has their count, the
    first one, the depth and the stride along it. Channels are neighbours, unless weights come with
    a `channel_stride`. Weights also have `panels`: after each so many channels, so many floats are
    skipped.
    """
    request, side = Request.received(k), len(matrix[0])
    (first, stop), (low, high) = request.tiles, request.channels
    skipped = low // panels[0] * panels[1] if panels else 0
    source = _Source(images + request.offset + skipped, image_strides, tiling, slices)
    with k.when(k.index(request.lists).ne(0)):
        Request.answer(k, _list(k, side, source, channel_stride, request))
    with k.otherwise():
        if channel_stride:
            source = _turned(k, side, source, channel_stride[0], request)
        else:
            source = source._replace(origin=source.origin + low)
        for tile in k.range(first, stop):
            pixels = source.pixels(tile, side, zeros if way == "in" else k.scratch)
            cell = request.planes + (tile - first) * plane_strides[1]
            for channel in k.range(0, high - low, k.lanes):
                here = [[pixel + channel for pixel in row] for row in pixels]
                for row in [] if tiling or channel_stride else here:
                    for pixel in row:
                        k.prefetch(pixel + image_strides[0] * AHEAD)
                mask = k.first_lanes(high - low - channel) if ragged else None
                cells = _walk(cell + channel, plane_strides[0])
                if way == "in":
                    _expand(k, matrix, here, mask, cells)
                else:
                    for pixel, value in _collapsed(k, matrix, here, cells):
                        pixel.store(
                            value + pixel.load(k.lanes, mask) if way == "onto" else value, mask
                        )


def _expand(
    k: CpuBuilder, matrix: Matrix, pixels: list[list[Reg]], mask: Reg | None, cells: Iterator[Reg]
) -> None:
    halves = [expand(matrix, [pixel.load(k.lanes, mask) for pixel in row]) for row in pixels]
    for column in zip(*halves, strict=True):
        for value in expand(matrix, column):
            next(cells).store(value)


def _collapsed(
    k: CpuBuilder, matrix: Matrix, pixels: list[list[Reg]], cells: Iterator[Reg]
) -> Iterator[tuple[Reg, Reg]]:
    halves = [
        collapse(matrix, [next(cells).load(k.lanes) for _ in range(SIDE)]) for _ in range(SIDE)
    ]
    for row, line in zip(pixels, zip(*halves, strict=True), strict=True):
        yield from zip(row, collapse(matrix, line), strict=True)


def _walk(pointer: Reg, stride: Reg) -> Iterator[Reg]:
    while True:
        yield pointer
        pointer += stride


def _list(k: CpuBuilder, side: int, source: _Source, stride: list[Reg], request: Request) -> Reg:
    """Write out what a request would touch, less what a tile shares with those before it."""
    end, (low, high) = k.variable(request.planes.bitcast(INT64)), request.channels

    def add(start: Reg, floats: Reg) -> None:
        end.get().store(k.number(start) + k.lane_numbers(LONGEST_RUN, INT64) * (4 * LINE))
        lines = (k.max(floats, 0) + (LINE - 1)) // LINE  # past the last task, spans are negative
        end.set(end.get() + k.min(lines, LONGEST_RUN))

    if stride:
        runs = _Runs.of(k, side, source, request)
        for column in k.range(low, high):
            for index in k.range(runs.number):
                add(runs.start + (column * stride[0] + index * runs.gap), runs.length)
        return end.get()
    new = side - source.tiling[0] if source.tiling else 0
    for tile in k.range(*request.tiles):
        corner, (down, across), _ = source.corner(tile)
        for i in k.range(0 if source.slices else new, side):
            for j in k.range(new, side):
                add(corner + (i * down + j * across + low), high - low)
    return end.get()


class _Runs(NamedTuple):
    """The neighbours among one channel's weights: those of all images, or those of all taps."""

    by_image: Reg
    start: Reg
    number: Reg
    length: Reg
    gap: Reg
    back: Reg  # from the first tap to the start of its run, which is not 0 if they are mirrored

    @staticmethod
    def of(k: CpuBuilder, side: int, w: _Source, request: Request) -> _Runs:
        (first, stop), (image, _, tap), taps = request.tiles, w.strides, side * side
        by_image = image.eq(1)
        back = k.select(by_image | (tap > 0), 0, taps - 1)
        choices = (taps, stop - first), (stop - first, taps), (tap, image)
        number, length, gap = (k.select(by_image, *pair) for pair in choices)
        return _Runs(by_image, w.origin + (first * image - back), number, length, gap, back)


def _turned(k: CpuBuilder, side: int, w: _Source, stride: Reg, request: Request) -> _Source:
    """A copy in scratch of the weights asked for, with their channels as neighbours."""
    runs, (low, high) = _Runs.of(k, side, w, request), request.channels
    apart = ((runs.length + (k.lanes - 1)) // k.lanes * k.lanes + 1) * WIDEST
    for column in k.range(low, high, k.lanes):
        lines = [runs.start + k.min(column + i, high - 1) * stride for i in range(k.lanes)]
        for index in k.range(runs.number):
            for start in k.range(0, runs.length, k.lanes):
                offset, mask = index * runs.gap + start, k.first_lanes(runs.length - start)
                home = k.scratch + (index * apart + start * WIDEST + (column - low))
                square = k.transposed([(line + offset).load(k.lanes, mask) for line in lines])
                for i, vector in enumerate(square):
                    (home + i * WIDEST).store(vector)
    image = k.select(runs.by_image, WIDEST, apart)
    tap = k.select(runs.by_image, apart, k.select(runs.back.eq(0), WIDEST, -WIDEST))
    origin = k.scratch + (runs.back * WIDEST - request.tiles[0] * image)
    return w._replace(origin=origin, strides=[image, tap * side, tap])
