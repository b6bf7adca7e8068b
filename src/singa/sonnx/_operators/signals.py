"""Fourier transforms, and the windows that taper their frames."""

from collections.abc import Sequence

import numpy as np

from singa._core.dtypes import Array, DType
from singa._ops import Executor, Value
from singa.sonnx._operators.table import operator, require


def _cosines(weights: Sequence[float], size: int, periodic: int, dtype: DType) -> Array:
    """The window whose `weights` are those of each harmonic, from the constant on."""
    require(size >= 0, f"a length of 0 or more, but got {size}")
    angles = 2 * np.pi * np.arange(size) / max(size - (not periodic), 1)
    return np.asarray(np.cos(np.outer(angles, range(len(weights)))) @ weights, dtype)


@operator("HannWindow")
def hann(
    size: int, *, periodic: int, result: DType, output_datatype: int, owner: Executor
) -> Value:
    """`result` is what `output_datatype` stands for, as for the other windows."""
    return owner.constant(_cosines((0.5, -0.5), size, periodic, result))


@operator("HammingWindow")
def hamming(
    size: int,
    *,
    periodic: int,
    result: DType,
    output_datatype: int,
    owner: Executor,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
) -> Value:
    return owner.constant(_cosines((alpha, -beta), size, periodic, result))


@operator("BlackmanWindow")
def blackman(
    size: int, *, periodic: int, result: DType, output_datatype: int, owner: Executor
) -> Value:
    return owner.constant(_cosines((0.42, -0.5, 0.08), size, periodic, result))
