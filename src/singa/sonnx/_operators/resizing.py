"""Resizing, one axis at a time. Which elements to mix, and how, follows from the shapes."""

from collections.abc import Callable
from fractions import Fraction
from math import ceil
from typing import Literal

import numpy as np

from singa._core.dtypes import INT32, Array
from singa._ops import Value, take, where
from singa.sonnx._operators.table import NONE, Ints, Limit, along, axes_of, operator, require

Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_INTEGERS = Limit(
    "interpolating integers",
    lambda use: use.attributes["mode"] != "nearest" and use.gives_integers,
)


def _meant(scale: float) -> Fraction:
    """The simple fraction that a float32 stands for, if there is one: 1.2 is 6 / 5."""
    simple = Fraction(scale).limit_denominator(1000)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


def _places(mode: str, old: int, new: int, scale: Fraction, region: tuple[float, float]) -> Array:
    """Where in the input each element of the output lies.

    Each is one division of whole numbers, so a place on a boundary is exactly on it.
    """
    steps: Array = np.arange(new, dtype=float)
    up, down = scale.as_integer_ratio()
    if mode == "asymmetric":
        return np.asarray(steps * down / up)
    if mode == "tf_crop_and_resize":
        start, end = region
        if new == 1:
            return steps + (start + end) * (old - 1) / 2
        return start * (old - 1) + steps * (end - start) * (old - 1) / (new - 1)
    if new == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return steps
    if mode == "align_corners":
        return np.asarray(steps * (old - 1) / (new - 1))
    offset = old * up - new * down if mode == "half_pixel_symmetric" else 0
    return np.asarray((offset + (2 * steps + 1) * down - up) / (2 * up))


def _taps(places: Array, cubic: float | None, squeeze: float) -> tuple[Array, Array]:
    """For each place, a row of nearby indices and one of weights. `squeeze` widens the filter."""
    reach = ceil((1 if cubic is None else 2) / squeeze)
    indices = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(indices - places[:, None]) * squeeze
    if cubic is None:
        return indices, np.maximum(1 - d, 0)
    near, far = ((cubic + 2) * d - cubic - 3) * d * d + 1, cubic * (((d - 5) * d + 8) * d - 4)
    return indices, np.where(d <= 1, near, np.where(d < 2, far, 0))


def _picked(x: Value, indices: Array, axis: int) -> Value:
    return take(x, x.owner.constant(indices.clip(0, x.shape[axis] - 1).astype(INT32)), axis)


def _spread(x: Value, vector: Array, axis: int) -> Value:
    return along(x.owner.constant(vector.astype(x.dtype)), axis, x.ndim)


@operator("Resize", _INTEGERS)
def resize(
    x: Value,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: Ints | None = None,
    *,
    opset: int,
    mode: Literal["nearest", "linear", "cubic"],
    coordinate_transformation_mode: Coordinates = "asymmetric",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: Ints = NONE,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Value:
    if opset < 11:  # the scales came second
        roi, scales = None, roi
    chosen = axes_of(x, axes or None)
    given, lengths = sizes or scales or [], [x.shape[axis] for axis in chosen]
    fits = len(given) == len(chosen) and all(0 < n < np.inf for n in (*given, *lengths))
    require(fits, f"a positive scale or size for each of the lengths {lengths}, but got {given}")
    pairs = list(zip(given, lengths, strict=True))
    ratios = [Fraction(int(n), old) if sizes else _meant(n) for n, old in pairs]
    if not sizes:
        sizes = [int(np.float32(old) * np.float32(s)) for s, old in pairs]
    elif keep_aspect_ratio_policy != "stretch":
        ratios = [(min if keep_aspect_ratio_policy == "not_larger" else max)(ratios)] * len(ratios)
        sizes = [int(old * ratios[0] + Fraction(1, 2)) for old in lengths]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    roi = roi if crops and roi else [0.0] * len(chosen) + [1.0] * len(chosen)
    y, outside = x.widened(), []
    for i, (axis, old, new, scale) in enumerate(zip(chosen, lengths, sizes, ratios, strict=True)):
        region = roi[i], roi[i + len(chosen)]
        places = _places(coordinate_transformation_mode, old, new, scale, region)
        if np.array_equal(places, np.arange(old)):
            continue
        if crops:
            outside.append((axis, (places < 0) | (places > old - 1)))
        if mode == "nearest":
            rounding = "ceil" if opset < 11 and scale < 1 else nearest_mode
            y = _picked(y, _ROUNDINGS[rounding](places), axis)
            continue
        cubic = cubic_coeff_a if mode == "cubic" else None
        indices, weights = _taps(places, cubic, min(float(scale), 1) if antialias else 1)
        if exclude_outside:
            weights = weights * ((indices >= 0) & (indices < old))
        totals = weights.sum(1, keepdims=True)
        taps = zip(indices.T, (weights / np.where(totals, totals, 1)).T, strict=True)
        first, *others = (_picked(y, at, axis) * _spread(y, weight, axis) for at, weight in taps)
        y = sum(others, first)
    for axis, is_outside in outside:
        y = where(_spread(y, is_outside, axis), extrapolation_value, y)
    return y.cast(x.dtype)


@operator("Upsample", _INTEGERS)
def upsample(x: Value, scales: list[float], *, mode: Literal["nearest", "linear"]) -> Value:
    return resize(x, scales, opset=10, mode=mode)
