"""Fourier transforms, and the windows that taper their frames."""

from collections.abc import Sequence

import numpy as np

from singa._core.dtypes import Array, DType
from singa._functional import fourier
from singa._functional.shapes import movedim, select
from singa._ops import Executor, Value, pad
from singa.sonnx._operators.table import axis_of, operator, require


@operator("DFT")
def transform(
    x: Value, length: int | None = None, axis: int = -2, *, inverse: int, onesided: int
) -> Value:
    """The last axis has a real part, and perhaps an imaginary one."""
    parts, axis = x.shape[-1] if x.ndim else 0, axis_of(x, axis)
    fits = parts in (1, 2) and axis < x.ndim - 1
    require(fits, f"a last axis of 1 or 2 that comes after axis {axis}, but got shape {x.shape}")
    if onesided and not inverse:
        require(parts == 1, f"a real signal for `onesided`, but got shape {x.shape}")
        return fourier.rfft(select(x, -1, 0), length, axis)
    x = pad(x, [*[(0, 0)] * (x.ndim - 1), (0, 2 - parts)])
    if onesided:
        signal = fourier.irfft(x, length, axis)
        return signal.reshape((*signal.shape, 1))
    return (fourier.ifft if inverse else fourier.fft)(x, length, axis)


@operator("STFT")
def transform_frames(
    x: Value, hop: int, window: Value | None = None, length: int | None = None, *, onesided: int
) -> Value:
    """PyTorch writes a real signal without its last axis."""
    x = x.reshape((*x.shape, 1)) if x.ndim == 2 else x
    require(x.ndim == 3, f"(N, samples, 1 or 2) signals, but got shape {x.shape}")
    length = (window.size if window else x.shape[1]) if length is None else length
    needs = f"a positive step, and frames of 1 to {x.shape[1]}, but got {hop} and {length}"
    require(hop > 0 and 0 < length <= x.shape[1], needs)
    pieces = fourier.frames(x.widened().mT, length, hop)  # (N, parts, frames, length)
    if window:
        require(window.shape == (length,), f"a window of {length}, but got shape {window.shape}")
        pieces *= window.widened()
    return transform(movedim(pieces, 1, -1), inverse=0, onesided=onesided).cast(x.dtype)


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
