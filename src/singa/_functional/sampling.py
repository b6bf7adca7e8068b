"""Reading images at places that are themselves computed, and so have gradients."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import mul
from typing import Literal, NamedTuple

import numpy as np

from singa._core.dtypes import INT64, computed_as
from singa._core.layout import channels_last, inverse
from singa._functional.arguments import along, as_shape, require
from singa._functional.indexing import flat_places
from singa._functional.promotion import floating, promote
from singa._functional.resampling import CUBIC, cubic_weights
from singa._ops import Gather, Value, where

Mode = Literal["bilinear", "nearest", "bicubic"]
Outside = Literal["zeros", "border", "reflection"]


class Taps(NamedTuple):
    """Along one axis, the pixels that each point mixes. Both are (batch, taps, points)."""

    pixels: Value  # whole numbers, in a float dtype
    weights: Value


def taps_around(places: Value, mode: Mode) -> Taps:
    """`places` is (batch, 1, points), in pixels."""
    if mode == "nearest":
        return Taps(places.detached().map("rint"), places * 0 + 1)  # a NaN stays one

    def by_tap(numbers: np.ndarray) -> Value:
        return along(places.owner.constant(numbers.astype(places.dtype)), 1, 3)

    offsets = np.arange(2) if mode == "bilinear" else np.arange(-1, 3)
    pixels = places.detached().map("floor") + by_tap(offsets)
    distances = (pixels - places) * by_tap(np.where(offsets > 0, 1, -1))
    if mode == "bilinear":
        return Taps(pixels, 1 - distances)
    is_near = by_tap((offsets == 0) | (offsets == 1))
    return Taps(pixels, where(is_near, *cubic_weights(distances, CUBIC)))


def weighted_pixels(x: Value, taps: Sequence[Taps]) -> Value:
    """The terms of each point's value, as (batch, taps, points, C). Pixels outside give 0."""
    (batch, channels, *size), points = x.shape, taps[0].pixels.shape[2]
    indices, flags, weights = [], [], []
    for axis, (n, each) in enumerate(zip(size, taps, strict=True)):
        counts = [each.pixels.shape[1] if a == axis else 1 for a in range(len(size))]
        pixels, weight = (v.reshape((batch, *counts, points)) for v in each)
        flags.append((pixels >= 0) * (pixels < n))
        indices.append(where(flags[-1], pixels, 0).cast(INT64))
        weights.append(weight)
    count = prod(each.pixels.shape[1] for each in taps)
    table = x.transpose(channels_last(x.ndim)).arranged().reshape((batch, prod(size), channels))
    places = flat_places(indices, tuple(size)).reshape((batch, count * points, 1))
    found = Gather(1)(table, places.broadcast((batch, count * points, channels)))
    is_inside, share = (reduce(mul, v).reshape((batch, count, points, 1)) for v in (flags, weights))
    return where(is_inside, found.reshape((batch, count, points, channels)), 0) * share


def clamped(places: Value, length: int) -> Value:
    """The gradient is 0 on the first and last pixels too."""
    return where(places <= 0, 0, where(places >= length - 1, length - 1, places))


def _brought_inside(places: Value, length: int, outside: Outside, aligned: bool) -> Value:
    if outside == "reflection" and length > 1:
        edge, span = (0.0, length - 1) if aligned else (-0.5, length)
        turns = ((places.detached() - edge) / (2 * span)).map("floor")
        phase = places - edge - turns * (2 * span)
        places = where(phase > span, 2 * span - phase, phase) + edge
    return places if outside == "zeros" else clamped(places, length)


def grid_sample(
    x: Value,
    grid: Value,
    mode: Mode = "bilinear",
    padding_mode: Outside = "zeros",
    align_corners: bool | None = None,
) -> Value:
    """(N, C, H, W) read at the (x, y) points of `grid`, (N, H', W', 2); volumes likewise.

    The image spans -1 to 1: from edge to edge, or with `align_corners` between the centres of its
    outermost pixels. `padding_mode` says what lies outside.
    """
    name, axes = "grid_sample", x.ndim - 2
    needs = f"an (N, C, ...) input with pixels, but got shape {x.shape}"
    require(name, axes > 0 and min(x.shape[2:]), needs)
    batch, size = x.shape[0], grid.shape[1:-1]
    fits = len(size) == axes and (grid.shape[0], grid.shape[-1]) == (batch, axes)
    needs = f"a grid of shape ({batch}, {'n, ' * axes}{axes}) for shape {x.shape}"
    require(name, fits, f"{needs}, but got {grid.shape}")
    x = floating(x)
    wide, grid = promote(x.widened(), grid.widened())
    points, taps, aligned = grid.reshape((batch, prod(size), axes)).mT, [], bool(align_corners)
    for n, at in zip(x.shape[2:], reversed(range(axes)), strict=True):
        places = ((points[:, at : at + 1] + 1) * (n - aligned) - (not aligned)) / 2
        if mode == "bicubic":  # each tap is brought inside, and not the point
            pixels, weights = taps_around(places, mode)
            taps.append(Taps(_brought_inside(pixels, n, padding_mode, aligned), weights))
        else:
            taps.append(taps_around(_brought_inside(places, n, padding_mode, aligned), mode))
    y = weighted_pixels(wide, taps).sum((1,)).reshape((batch, *size, x.shape[1]))
    return y.transpose(inverse(channels_last(x.ndim))).cast(x.dtype)


def affine_grid(theta: Value, size: Sequence[int], align_corners: bool | None = None) -> Value:
    """The grid with which `grid_sample` gives a result of shape `size`, moved by `theta`.

    That is (N, 2, 3) for images, and (N, 3, 4) for volumes.
    """
    name, shape = "affine_grid", as_shape("affine_grid", size)
    require(name, len(shape) in (4, 5), f"a size of 4 or 5 lengths, but got {shape}")
    batch, _, *lengths = shape
    expected = batch, len(lengths), len(lengths) + 1
    needs = f"a theta of shape {expected} for size {shape}, but got {theta.shape}"
    require(name, theta.shape == expected, needs)
    steps = ((2 * np.arange(n) + 1 - n) / max(n - bool(align_corners), 1) for n in lengths)
    columns = [*np.meshgrid(*steps, indexing="ij")[::-1], np.ones(lengths)]
    theta = floating(theta)
    base = np.stack(columns, -1).reshape(-1, len(columns)).astype(computed_as(theta.dtype))
    # Not a product, which mixed precision would round by whole pixels
    rows = theta.widened().reshape((batch, 1, *expected[1:]))
    moved = (theta.owner.constant(base[:, None]) * rows).sum((3,))
    return moved.reshape((batch, *lengths, len(lengths))).cast(theta.dtype)
