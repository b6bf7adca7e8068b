"""Resizing one axis. Which elements to mix, and how, follows from the shapes alone."""

from fractions import Fraction
from math import ceil
from typing import Any, Literal

import numpy as np

from singa._core.dtypes import INT32, Array
from singa._core.layout import inverse
from singa._functional.arguments import along
from singa._ops import Value, take

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
CUBIC = -0.75  # the usual slope of the cubic filter at a distance of 1


def source_places(mode: Coordinates, old: int, new: int, scale: Fraction) -> Array:
    """Where in the input each element of the output lies.

    Each is one division of whole numbers, so a place on a boundary is exactly on it.
    """
    steps: Array = np.arange(new, dtype=float)
    up, down = map(float, scale.as_integer_ratio())
    if mode == "asymmetric":
        return np.asarray(steps * down / up)
    if new == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return steps
    if mode == "align_corners":
        return np.asarray(steps * (old - 1) / (new - 1))
    offset = old * up - new * down if mode == "half_pixel_symmetric" else 0
    return np.asarray((offset + (2 * steps + 1) * down - up) / (2 * up))


def cubic_weights(d: Any, slope: float) -> tuple[Any, Any]:
    """The cubic filter at distances `d`, an array or a value: up to 1, and from 1 to 2."""
    return (d * (slope + 2) - (slope + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * slope


def picked(x: Value, indices: Array, axis: int) -> Value:
    """The slices at `indices`, clamped to the axis. The axes lie in memory as those of `x` do."""
    length, order = x.shape[axis], x.order
    indices = indices.clip(0, length - 1).astype(INT32)
    repeats = len(indices) // length
    is_regular = np.array_equal(indices, np.arange(length).repeat(repeats))
    if is_regular and repeats == 1:
        return x
    stored, at = x.transpose(order), order.index(axis)
    before, after = stored.shape[:at], stored.shape[at + 1 :]
    if is_regular:  # a broadcast, whose gradient is a plain sum
        copies = stored.reshape((*before, length, 1, *after))
        y = copies.broadcast((*before, length, repeats, *after))
        return y.reshape((*before, len(indices), *after)).transpose(inverse(order))
    return take(stored, x.owner.constant(indices), at).transpose(inverse(order))


def mixed(
    x: Value,
    places: Array,
    axis: int,
    cubic: float | None = None,
    *,
    squeeze: float = 1,
    inside_only: bool = False,
) -> Value:
    """`x` between its elements, by the linear filter or by the cubic one with that slope.

    `squeeze`, up to 1, widens the filter. Beyond an end the last element repeats, unless only what
    is inside counts.
    """
    if np.array_equal(places, np.arange(x.shape[axis])) and squeeze == 1:
        return x
    reach = ceil((1 if cubic is None else 2) / squeeze)
    indices = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(indices - places[:, None]) * squeeze
    if cubic is None:
        weights = np.maximum(1 - d, 0)
    else:
        weights = np.select([d <= 1, d < 2], cubic_weights(d, cubic))
    if inside_only:
        weights = weights * ((indices >= 0) & (indices < x.shape[axis]))
    totals = weights.sum(1, keepdims=True)
    first, *others = (
        picked(x, at, axis) * along(x.owner.constant(weight.astype(x.dtype)), axis, x.ndim)
        for at, weight in zip(indices.T, (weights / np.where(totals, totals, 1)).T, strict=True)
    )
    return sum(others, first)
