"""`t[...]`, read and written."""

import operator
import sys
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from singa._core.errors import ShapeError
from singa._core.layout import Shape
from singa._ops import Value, scalar, where
from singa._ops.views import Paste


class OutOfRange(ShapeError, IndexError):
    """An index does not fit a shape."""


class Region(NamedTuple):
    """One slice for each axis, and the shape they select without the axes that integers index."""

    slices: tuple[slice, ...]
    numpy_shape: Shape

    @staticmethod
    def of(key: Any, shape: Shape) -> "Region":
        parts = list(key) if isinstance(key, tuple) else [key]
        gaps = [i for i, part in enumerate(parts) if part is Ellipsis] or [len(parts)]
        rest = parts[: gaps[0]], parts[gaps[0] + 1 :]
        missing = len(shape) - len(rest[0]) - len(rest[1])
        if missing < 0 or len(gaps) > 1:
            raise OutOfRange(
                f"Shape {shape} takes at most {len(shape)} indices and one `...`, but got {key!r}."
            )
        parts = [*rest[0], *[slice(None)] * missing, *rest[1]]
        slices = tuple(_as_slice(part, axis, shape) for axis, part in enumerate(parts))
        kept = ((n, part) for n, part in zip(shape, parts, strict=True) if isinstance(part, slice))
        return Region(slices, tuple(len(range(n)[part]) for n, part in kept))

    def fit(self, source: Value, shape: Shape) -> Value:
        """`source` spread over the region of `shape`, with or without its integer axes."""
        if source.ndim >= len(shape):
            return source.broadcast(shape)
        return source.broadcast(self.numpy_shape or (1,)).reshape(shape)

    def replaced(self, x: Value, source: Value) -> Value:
        """`x` with `source` in this region, as a function that the tape can differentiate."""
        whole = Paste.frame(x.spec)
        part = whole[self.slices]
        paste, zeros = Paste.of(x.spec, whole, part), scalar(0, x.dtype, x.shape)
        source = self.fit(source.cast(x.dtype), part.shape)
        return where(paste(zeros, source.filled(1)), paste(zeros, source), x)


def _as_slice(part: Any, axis: int, shape: Shape) -> slice:
    if isinstance(part, slice):
        return part
    if isinstance(part, bool) or not isinstance(part, int | np.integer):
        raise TypeError(
            f"A tensor is indexed by integers, slices, `...`, None, arrays and masks, but got "
            f"{type(part).__name__}."
        )
    index, length = operator.index(part), shape[axis]
    if not -length <= index < length:
        raise OutOfRange(f"Index {index} is out of range for axis {axis} of shape {shape}.")
    return slice(index % length, index % length + 1)


class _Probe:
    def __setitem__(self, counts: list[int], _value: object) -> None:
        counts.append(sys.getrefcount(self))


_Probe()[_counts := list[int]()] = None
TEMPORARY = _counts[0]  # the references to an object that is assigned into, and that nothing holds


def check_named(part: object, caller: FrameType) -> None:
    """Refuse `x[0][1] = 5`. Some versions of Python do not count a local name as a reference."""
    if not any(x is part for x in caller.f_locals.values()):
        raise TypeError(
            "Indexing a tensor copies, so an assignment like `x[0][1] = 5` would be lost. Write "
            "`x[0, 1] = 5`."
        )
