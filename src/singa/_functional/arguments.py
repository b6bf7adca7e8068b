"""Shapes and axes as users write them. `name` is the function that asks, for the error."""

import operator
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, SupportsIndex, TypeAlias

from singa._core.errors import ShapeError
from singa._core.layout import Shape, resolve_axis
from singa._ops import Value

Ints: TypeAlias = int | Sequence[int]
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


def along(vector: Value, axis: int, rank: int) -> Value:
    """`vector`, shaped to broadcast along one axis of `rank`."""
    return vector.reshape([vector.size if a == axis else 1 for a in range(rank)])


def require(name: str, condition: object, needs: str) -> None:
    if not condition:
        raise ShapeError(f"{name} needs {needs}.")
