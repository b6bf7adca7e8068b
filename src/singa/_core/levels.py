"""Weights as int8 levels, with a scale for each output."""

import numpy as np

from singa._core.dtypes import FLOAT32, INT8, Array


def symmetric_levels(weights: Array, axis: int, highest: int = 127) -> tuple[Array, Array]:
    """Levels within ±`highest`, and the float32 scales along `axis` that restore them."""
    wide, others = weights.astype(FLOAT32), tuple(i for i in range(weights.ndim) if i != axis)
    scales = np.maximum(wide.max(others, keepdims=True), -wide.min(others, keepdims=True)) / highest
    if not np.isfinite(scales).all():
        raise ValueError("Weights that are infinite or not a number have no int8 form.")
    scales[scales < np.finfo(FLOAT32).tiny] = 1  # kernels take anything less for 0
    wide /= scales
    return np.rint(wide, out=wide).astype(INT8), scales.ravel()
