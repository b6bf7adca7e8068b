"""Resizing by PyTorch's rules."""

from collections.abc import Sequence
from fractions import Fraction
from math import inf
from typing import Literal

import numpy as np

from singa._core.dtypes import Array
from singa._core.layout import Shape, channels_last
from singa._functional.arguments import Ints, require
from singa._functional.pooling import adaptive_pool
from singa._functional.promotion import floating
from singa._functional.resampling import CUBIC, mixed, picked, source_places
from singa._functional.windows import per_axis
from singa._ops import Value

Mode = Literal["nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"]
_AXES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}  # of the modes that mix
_NAME = "interpolate"
_MANY_CHANNELS = 4  # from here on, gathering whole pixels repays a copy to channels-last


def interpolate(
    x: Value,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    """(N, C, ...) with its last axes resized to `size`, or by `scale_factor`.

    `align_corners` keeps the centres of the outermost pixels in place, and not their outer edges.
    `antialias` widens the filter along an axis that shrinks.
    """
    needs = f"batch, channel and {_AXES.get(mode, 'more')} further axes for mode {mode!r}"
    fits = x.ndim == _AXES[mode] + 2 if mode in _AXES else x.ndim > 2
    require(_NAME, fits and min(x.shape[2:]), f"{needs}, with pixels, but got shape {x.shape}")
    needs = f"a linear or cubic mode for `align_corners` or `antialias`, but got {mode!r}"
    require(_NAME, mode in _AXES or (align_corners is None and not antialias), needs)
    sizes, scales = targets(x.shape[2:], size, scale_factor, recompute_scale_factor)
    if mode == "area":
        return adaptive_pool(floating(x), size=sizes, is_max=False)
    x = floating(x) if mode in _AXES else x
    y = x.widened() if mode in _AXES else x
    if x.shape[1] >= _MANY_CHANNELS:
        y = y.arranged(channels_last(x.ndim))
    # An axis that shrinks goes early, and one that grows late, so that there is least to move.
    for i in sorted(range(len(sizes)), key=lambda i: (scales[i], -i)):
        axis, old, new, scale = i + 2, x.shape[i + 2], sizes[i], scales[i]
        if mode not in _AXES:
            y = picked(y, _nearest(new, scale, 0.5 if mode == "nearest-exact" else 0), axis)
        elif antialias:
            y = _smoothed(y, axis, new, scale, mode, bool(align_corners))
        elif new != old or mode == "bicubic":
            places = source_places(
                "align_corners" if align_corners else "half_pixel", old, new, scale
            )
            y = mixed(y, places, axis, CUBIC if mode == "bicubic" else None)
    return y.cast(x.dtype)


def targets(
    lengths: Shape,
    size: Ints | None,
    factor: float | Sequence[float] | None,
    recompute: bool | None,
) -> tuple[Shape, list[Fraction]]:
    """The new lengths, and the scales by which to place their elements."""
    require(_NAME, (size is None) != (factor is None), "either `size` or `scale_factor`")
    if size is not None:
        require(_NAME, not recompute, "`scale_factor`, not `size`, for `recompute_scale_factor`")
        sizes = per_axis(_NAME, "size", size, len(lengths))
        return sizes, list(map(Fraction, sizes, lengths))
    factors = list(factor) if isinstance(factor, Sequence) else [factor or 0] * len(lengths)
    exact = [n * f for n, f in zip(lengths, factors, strict=False)]
    fits = len(factors) == len(lengths) and all(1 <= n < inf for n in exact)
    needs = f"a `scale_factor` that leaves a pixel of each of the lengths {lengths}"
    require(_NAME, fits, f"{needs}, but got {factor}")
    sizes = tuple(map(int, exact))
    return sizes, list(map(Fraction, sizes, lengths) if recompute else map(Fraction, factors))


def _nearest(count: int, scale: Fraction, offset: float) -> Array:
    """In float32, since PyTorch's rounding decides the places that fall on a boundary."""
    return np.floor((np.arange(count, dtype=np.float32) + offset) * np.float32(float(1 / scale)))


def _smoothed(x: Value, axis: int, new: int, scale: Fraction, mode: Mode, aligned: bool) -> Value:
    """Pillow's filters. As in PyTorch, aligned corners change only the scale."""
    old = x.shape[axis]
    if new == old:
        return x
    step = (old - 1) / (new - 1) if aligned and new > 1 else 0.0 if aligned else float(1 / scale)
    places, cubic = (np.arange(new) + 0.5) * step - 0.5, -0.5 if mode == "bicubic" else None
    return mixed(x, places, axis, cubic, squeeze=1 / max(step, 1), inside_only=True)
