"""Fourier transforms. A complex number is a last axis of 2, which `axis` and `axes` leave out."""

from collections.abc import Callable
from math import prod
from typing import Literal

import numpy as np

from singa import _ops
from singa._functional import shapes
from singa._functional.arguments import Ints, along, as_axes, as_integers, require
from singa._functional.elementwise import named
from singa._functional.promotion import floating
from singa._functional.shapes import movedim
from singa._ops import Value, take
from singa._ops.fourier import Fourier
from singa._ops.indexing import arange

Norm = Literal["backward", "ortho", "forward"] | None


def _resized(x: Value, axis: int, length: int) -> Value:
    """Cut, or filled up with zeros."""
    if length <= x.shape[axis]:
        return x.along(axis, slice(length))
    return _ops.pad(x, [(0, length - n if a == axis else 0) for a, n in enumerate(x.shape)])


def _along(x: Value, axis: int, length: int, sign: int) -> Value:
    x = movedim(_resized(x, axis, length), axis, -1)
    y = Fourier(sign)(x.reshape((prod(x.shape[:-2]), 2, length)))
    return movedim(y.reshape(x.shape), -1, axis)


def _from_real(x: Value, axis: int, length: int) -> Value:
    spectrum = _along(_resized(x.reshape((*x.shape, 1)), x.ndim, 2), axis, length, -1)
    return _resized(spectrum, axis, length // 2 + 1)


def _to_real(x: Value, axis: int, length: int) -> Value:
    """A frequency that stands for its mirror image too adds twice its real part."""
    counts = np.where(np.arange(length // 2 + 1) * 2 % length, 2, 1).astype(x.dtype)
    x = _resized(x, axis, counts.size) * along(x.owner.constant(counts), axis, x.ndim)
    return shapes.select(_along(x, axis, length, 1), -1, 0)


def _transformed(name: str, x: Value, s: Ints | None, axes: Ints | None, norm: Norm) -> Value:
    """`name` begins with "i" for an inverse, and then with "r" if the signal is real."""
    inverse, real, x = name[0] == "i", "r" in name[:2], floating(x)
    takes_real = real and not inverse
    needs = (
        f"complex numbers, as a last axis of 2, but got shape {x.shape}. For real ones, use `rfft` "
        "and its like, or `stack([x, zeros_like(x)], -1)`"
    )
    require(name, takes_real or (x.ndim > 1 and x.shape[-1] == 2), needs)
    shape = x.shape if takes_real else x.shape[:-1]
    given = None if s is None else as_integers(name, "lengths", s)
    chosen = as_axes(name, range(-len(given or shape), 0) if axes is None else axes, shape)
    require(name, chosen, "an axis to transform")
    lengths = [shape[axis] for axis in chosen]
    if real and inverse:
        lengths[-1] = 2 * lengths[-1] - 2
    if given is not None:
        require(name, len(given) == len(chosen), f"a length for each of axes {chosen}, but got {s}")
        lengths = [old if n == -1 else n for n, old in zip(given, lengths, strict=True)]
    require(name, min(lengths) > 0, f"lengths of 1 or more, but got {tuple(lengths)}")

    y, passes = x.widened(), list(zip(chosen, lengths, strict=True))
    y = _from_real(y, *passes[-1]) if takes_real else y
    for axis, length in passes[:-1] if real else passes:
        y = _along(y, axis, length, 1 if inverse else -1)
    y = _to_real(y, *passes[-1]) if real and inverse else y
    power = 0.5 if norm == "ortho" else float(inverse != (norm == "forward"))
    return (y * prod(lengths) ** -power if power else y).cast(x.dtype).arranged()


def _family(name: str, doc: str) -> tuple[Callable[..., Value], ...]:
    def one(x: Value, n: int | None = None, axis: int = -1, norm: Norm = None) -> Value:
        return _transformed(name, x, n, axis, norm)

    def two(x: Value, s: Ints | None = None, axes: Ints = (-2, -1), norm: Norm = None) -> Value:
        return _transformed(f"{name}2", x, s, axes, norm)

    def many(x: Value, s: Ints | None = None, axes: Ints | None = None, norm: Norm = None) -> Value:
        return _transformed(f"{name}n", x, s, axes, norm)

    return (
        named(one, name, doc),
        named(two, f"{name}2", f"`{name}` over two axes, whose lengths are `s`."),
        named(many, f"{name}n", f"`{name}` over any axes: by default all, or the last `len(s)`."),
    )


fft, fft2, fftn = _family("fft", "The spectrum of complex numbers, cut or padded to length `n`.")
ifft, ifft2, ifftn = _family("ifft", "The inverse of `fft`.")
rfft, rfft2, rfftn = _family("rfft", "The first `n // 2 + 1` frequencies of real numbers.")
irfft, irfft2, irfftn = _family("irfft", "The inverse of `rfft`. An odd length needs `n`.")


def frames(x: Value, length: int, hop: int) -> Value:
    """The last axis as two: a piece of `length` for every `hop`, as long as a whole one fits."""
    grid = x.strided(((x.shape[-1] - length) // hop + 1, length), (0, 0))
    return take(x, arange(grid, 0) * hop + arange(grid, 1), x.ndim - 1)


def stft(
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    pad_mode: Literal["constant", "reflect", "replicate", "circular"] = "reflect",
    normalized: bool = False,
    onesided: bool = True,
) -> Value:
    """The spectra of the frames of real signals (..., samples), as (..., frequencies, frames, 2).

    By default frames are `n_fft // 4` apart, and the window is all ones.
    """
    hop = n_fft // 4 if hop_length is None else hop_length
    width, x = n_fft if win_length is None else win_length, floating(x)
    needs = f"0 < win_length <= n_fft and a hop_length above 0, but got {width}, {n_fft} and {hop}"
    require("stft", 0 < width <= n_fft and hop > 0, needs)
    weights = x.owner.constant(np.ones(width, x.dtype)) if window is None else window
    needs = f"a window of win_length, {width}, but got shape {weights.shape}"
    require("stft", weights.shape == (width,), needs)
    signal = shapes.pad(x.widened(), [n_fft // 2] * 2, pad_mode) if center else x.widened()
    needs = f"at least n_fft, {n_fft}, samples on the last axis, but got shape {x.shape}"
    require("stft", signal.shape[-1] >= n_fft, needs)
    margin = (n_fft - width) // 2
    weights = _ops.pad(weights.cast(signal.dtype), [(margin, n_fft - width - margin)])
    pieces, norm = frames(signal, n_fft, hop) * weights, "ortho" if normalized else None
    if onesided:
        spectra = rfft(pieces, norm=norm)
    else:
        spectra = fft(shapes.stack([pieces, pieces.filled(0)], -1), norm=norm)
    return shapes.transpose(spectra, -3, -2).cast(x.dtype)
