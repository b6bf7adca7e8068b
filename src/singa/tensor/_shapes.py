"""Counting the elements of a shape, and reading one from text."""

import re
from math import prod

from singa._core.errors import ShapeError
from singa._core.layout import Shape
from singa._functional.arguments import Integers, as_shape
from singa._ops import Value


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
