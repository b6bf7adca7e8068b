"""The kernel that takes tiles of images or weights to Winograd's 36 planes, and back."""

from collections.abc import Iterator

from singa._backends.cpu.builder import CpuBuilder
from singa._backends.cpu.kernels.winograd_matrices import SIDE, Matrix, collapse, expand
from singa._compiler.ir import Reg


def transform(
    k: CpuBuilder,
    matrix: Matrix,
    to_planes: bool,
    ragged: bool,
    *,
    images: Reg,
    image_strides: list[Reg],
    size: list[Reg],
    tiling: list[Reg],
    corner: list[Reg],
    step: Reg,
    ahead: Reg,
    planes: Reg,
    plane_strides: list[Reg],
    first_tile: Reg,
    slices: list[Reg],
    totals: list[Reg],
    shares: list[Reg],
    parts: Reg,
    panel: Reg,
    zeros: Reg,
) -> None:
    """Between tiles of channels-last images and planes. If `ragged`, a vector may pass the end.

    `totals` and `shares` are for tiles and channels; the channels are cut into `parts`. Planes may
    lie as a `PanelProduct` reads them, with channels that are neighbours within a `panel` only.
    What lies `ahead` of a tile's pixels is prefetched.

    Of volumes, the same tiles are taken from one slice after another. `slices` has the number of
    those tiles, the first slice, the depth and the stride along it. For images it is empty.
    """
    side = len(matrix[0])
    outside = zeros if to_planes else k.scratch
    tiles, channels = map(k.share, divmod(k.task, parts), shares, totals)
    for tile in k.range(*tiles):
        number, origin, height = tile, images, size[0]
        if slices:
            each, first_slice, depth, by_slice = slices
            layer, number = divmod(tile, each)
            layer += first_slice
            origin += layer * by_slice
            height = k.select((layer >= 0) & (layer < depth), height, 0)  # all padding, if not
        rest, across = divmod(first_tile + number, tiling[1])
        image, down = divmod(rest, tiling[0])
        top, left = down * step + corner[0], across * step + corner[1]
        start = origin + (
            image * image_strides[0] + top * image_strides[1] + left * image_strides[2]
        )
        rows, columns = (
            [(edge + i >= 0) & (edge + i < length) for i in range(side)]
            for edge, length in ((top, height), (left, size[1]))
        )
        pixels = [
            [
                k.select(
                    rows[i] & columns[j],
                    start + (image_strides[1] * i + image_strides[2] * j),
                    outside,
                )
                for j in range(side)
            ]
            for i in range(side)
        ]
        for first, channel in _by_panel(k, *channels, panel):
            mask = k.first_lanes(channels[1] - channel) if ragged else None
            cell = tile * plane_strides[1] + first * plane_strides[2] + (channel - first)
            cells = _walk(planes + cell, plane_strides[0])
            for row in pixels:
                for pixel in row[-4:]:  # those of a coming tile that this one does not share
                    k.prefetch(pixel + (channel + ahead))
            if to_planes:
                lines = [[(pixel + channel).load(k.lanes, mask) for pixel in row] for row in pixels]
                halves = [expand(matrix, line) for line in lines]
                for column in zip(*halves, strict=True):
                    for value in expand(matrix, column):
                        next(cells).store(value)
            else:
                halves = [
                    collapse(matrix, [next(cells).load(k.lanes) for _ in range(SIDE)])
                    for _ in range(SIDE)
                ]
                for row, line in zip(pixels, zip(*halves, strict=True), strict=True):
                    for pixel, value in zip(row, collapse(matrix, line), strict=True):
                        (pixel + channel).store(value, mask)


def _by_panel(k: CpuBuilder, start: Reg, stop: Reg, panel: Reg) -> Iterator[tuple[Reg, Reg]]:
    """Loop over (a panel's first channel, a vector's first channel)."""
    for first in k.range(start, stop, panel):
        for channel in k.range(first, k.min(first + panel, stop), k.lanes):
            yield first, channel


def _walk(pointer: Reg, stride: Reg) -> Iterator[Reg]:
    while True:
        yield pointer
        pointer += stride
