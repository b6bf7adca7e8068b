"""Shapes and axes as users write them."""

import operator
import re
from collections.abc import Iterable
from math import prod
from typing import Any, SupportsIndex, TypeAlias

from singa._core.errors import ShapeError
from singa._core.layout import Shape, resolve_axis
from singa._ops import Value

Integers: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


def as_integers(name: str, what: str, given: Any) -> tuple[int, ...]:
    """One whole number or a sequence of them, as a tuple. `name` needs them as its `what`."""
    try:
        return tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        raise ShapeError(f"{name} needs whole numbers as {what}, but got {given!r}.") from None


def as_shape(name: str, shape: Integers) -> Shape:
    lengths = as_integers(name, "a shape", shape)
    if min(lengths, default=0) < 0:
        raise ShapeError(f"{name} needs a shape with no negative length, but got {lengths}.")
    return lengths


def as_axes(name: str, axes: Integers, shape: Shape) -> tuple[int, ...]:
    """Distinct axes of `shape`, counted from the front."""
    given = as_integers(name, "axes", axes)
    resolved = tuple(resolve_axis(name, axis, shape) for axis in given)
    if len(set(resolved)) < len(resolved):
        raise ShapeError(f"{name} needs each axis at most once, but got {given}.")
    return resolved


def as_axis(name: str, axis: SupportsIndex, shape: Shape) -> int:
    return as_axes(name, [axis], shape)[0]


def inferred(shape: Integers, size: int) -> Shape:
    """`shape` with its -1, if there is one, worked out so that it holds `size` elements."""
    lengths = as_integers("reshape", "a shape", shape)
    rest = -prod(lengths)
    if lengths.count(-1) == 1 and rest > 0 and size % rest == 0:
        return tuple(size // rest if n == -1 else n for n in lengths)
    if min(lengths, default=0) < 0:
        raise ShapeError(f"reshape cannot divide {size} elements into shape {lengths}.")
    return lengths


def ranked(x: Value) -> Value:
    """`x` as users get it: they have no rank 0, so one number has shape (1,)."""
    return x if x.shape else x.reshape((1,))


def conformed(x: Value, shape: Shape) -> Value | None:
    """`x` in `shape`, if they differ only in axes of length 1."""
    if x.shape == shape:
        return x
    same = [n for n in x.shape if n != 1] == [n for n in shape if n != 1]
    return x.reshape(shape) if same else None


def count(x: Value) -> int:
    """The number of elements that users see: the empty `Tensor()`, of rank 0, has none."""
    return x.size if x.shape else 0


def product(shape: Integers) -> int:
    """The number of elements in `shape`."""
    return prod(as_shape("product", shape))


def check_shape(shape: Integers | str, ndim: int | None = None, nonzero: bool = False) -> Shape:
    """A tuple from a sequence, or from text such as "(3, 32, 32)".

    Raises if it has a rank other than `ndim`, or holds a zero when `nonzero`.
    """
    lengths = _parsed(shape) if isinstance(shape, str) else as_shape("check_shape", shape)
    if ndim is not None and len(lengths) != ndim:
        raise ShapeError(f"check_shape needs a shape of rank {ndim}, but got {lengths}.")
    if nonzero and 0 in lengths:
        raise ShapeError(f"check_shape needs a shape with no length of 0, but got {lengths}.")
    return lengths


def _parsed(text: str) -> Shape:
    inner = text.strip()
    if inner[:1] + inner[-1:] in ("()", "[]"):
        inner = inner[1:-1].strip()
    words = inner.removesuffix(",").split(",") if inner else []
    if not text.strip() or not all(re.fullmatch(r"[0-9]{1,19}L?", w.strip()) for w in words):
        raise ShapeError(f'check_shape needs text such as "(3, 32, 32)", but got {text!r}.')
    return tuple(int(word.strip().removesuffix("L")) for word in words)
