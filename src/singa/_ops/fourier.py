"""The discrete Fourier transform, of any length in n log n, as products with small matrices.

Complex vectors are held as (count, 2, length): the real parts, and then the imaginary ones.
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np

from singa._core.dtypes import Array
from singa._core.settings import mixing
from singa._ops.base import Call, Composite, Gradients, Values
from singa._ops.indexing import pad
from singa._ops.products import matmul
from singa._ops.value import Value

# Up to these lengths one product beats the passes over memory that more stages would take. A
# prime's other way is two transforms of over twice its length.
MOST_DIRECT, MOST_DIRECT_PRIME = 64, 256


@dataclass(frozen=True, slots=True)
class Fourier(Composite):
    """The sum over j of `x[j] * exp(sign * 2 pi i j k / length)`, for each k."""

    sign: int

    def expand(self, x: Value) -> Values:
        with mixing(False):
            return (_transform(x, self.sign).arranged(),)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        return (Fourier(-self.sign)(dy),)


def _turns(steps: Array, whole: int, sign: int) -> Array:
    """Points on the unit circle. Whole turns come off as integers, so no angle is large."""
    points: Array = np.exp(sign * 2j * np.pi * (steps % whole) / whole)
    return points


def _constant(like: Value, array: Array) -> Value:
    return like.owner.constant(array.astype(like.dtype))


def _times(x: Value, factors: Array) -> Value:
    """(..., 2, length) times complex (..., length)."""
    real = _constant(x, factors.real[..., None, :])
    imaginary = _constant(x, np.stack([-factors.imag, factors.imag], -2))
    return x * real + x.along(x.ndim - 2, slice(None, None, -1)) * imaginary


def _transform(x: Value, sign: int) -> Value:
    count, _, n = x.shape
    rows = next(r for r in range(isqrt(n), 0, -1) if n % r == 0)
    if n <= (MOST_DIRECT if rows > 1 else MOST_DIRECT_PRIME):
        w = _turns(np.outer(np.arange(n), np.arange(n)), n, sign)
        matrix = _constant(x, np.block([[w.real, w.imag], [-w.imag, w.real]]))
        return matmul(x.reshape((count, 2 * n)), matrix).reshape(x.shape)
    if rows == 1:
        return _by_convolving(x, sign)
    # Cooley and Tukey: see a vector as a matrix, transform its columns, turn, and then its rows.
    columns = n // rows
    x = _along_last(x.reshape((count, 2, rows, columns)).transpose((0, 3, 1, 2)), sign)
    x = _times(x, _turns(np.outer(np.arange(columns), np.arange(rows)), n, sign))
    x = _along_last(x.transpose((0, 3, 2, 1)), sign)
    return x.transpose((0, 2, 3, 1)).reshape((count, 2, n))


def _along_last(x: Value, sign: int) -> Value:
    return _transform(x.reshape((x.shape[0] * x.shape[1], *x.shape[2:])), sign).reshape(x.shape)


def _by_convolving(x: Value, sign: int) -> Value:
    """Bluestein: as 2jk = j² + k² - (k - j)², this is a convolution, which any length can hold."""
    n = x.shape[2]
    length, chirp = 1 << (2 * n - 2).bit_length(), _turns(np.arange(n) ** 2, 2 * n, sign)
    response = np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()
    x = _transform(pad(_times(x, chirp), [(0, 0), (0, 0), (0, length - n)]), -1)
    x = _transform(_times(x, np.fft.fft(response) / length), 1)
    return _times(x[:, :, :n], chirp)
