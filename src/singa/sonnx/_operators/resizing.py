"""Resizing, one axis at a time."""

from collections.abc import Callable
from fractions import Fraction
from typing import Literal

import numpy as np

from singa._core.dtypes import Array
from singa._functional.arguments import along
from singa._functional.resampling import CUBIC, Coordinates, mixed, picked, source_places
from singa._ops import Value, where
from singa.sonnx._operators.table import NONE, Ints, Limit, axes_of, operator, require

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


def _cropped(old: int, new: int, start: float, end: float) -> Array:
    """Where in the input each element of the output lies, if those span only part of it."""
    if new == 1:
        return np.array([(start + end) * (old - 1) / 2])
    return start * (old - 1) + np.arange(new) * (end - start) * (old - 1) / (new - 1)


@operator("Resize", _INTEGERS)
def resize(
    x: Value,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: Ints | None = None,
    *,
    opset: int,
    mode: Literal["nearest", "linear", "cubic"],
    coordinate_transformation_mode: Literal[Coordinates, "tf_crop_and_resize"] = "asymmetric",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: Ints = NONE,
    antialias: int = 0,
    cubic_coeff_a: float = CUBIC,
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
    roi = roi or [0.0] * len(chosen) + [1.0] * len(chosen)
    y, outside = x.widened(), []
    for i, (axis, old, new, scale) in enumerate(zip(chosen, lengths, sizes, ratios, strict=True)):
        if coordinate_transformation_mode == "tf_crop_and_resize":
            places = _cropped(old, new, roi[i], roi[i + len(chosen)])
            outside.append((axis, (places < 0) | (places > old - 1)))
        else:
            places = source_places(coordinate_transformation_mode, old, new, scale)
        if mode == "nearest":
            rounding = "ceil" if opset < 11 and scale < 1 else nearest_mode
            y = picked(y, _ROUNDINGS[rounding](places), axis)
            continue
        cubic = cubic_coeff_a if mode == "cubic" else None
        squeeze = min(float(scale), 1) if antialias else 1
        y = mixed(y, places, axis, cubic, squeeze=squeeze, inside_only=bool(exclude_outside))
    for axis, is_outside in outside:
        if is_outside.any():
            flags = along(y.owner.constant(is_outside.astype(y.dtype)), axis, y.ndim)
            y = where(flags, extrapolation_value, y)
    return y.cast(x.dtype)


@operator("Upsample", _INTEGERS)
def upsample(x: Value, scales: list[float], *, mode: Literal["nearest", "linear"]) -> Value:
    return resize(x, scales, opset=10, mode=mode)
