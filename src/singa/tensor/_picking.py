"""Indexing by arrays, masks and `None`, by NumPy's rules."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from singa._core.dtypes import INT64
from singa._core.layout import broadcast_shapes
from singa._functional.arguments import conformed
from singa._functional.indexing import checked, flat_places, nonzero, placed
from singa._functional.shapes import movedim, unbind
from singa._ops import Value, take, where
from singa._ops.indexing import arange
from singa._tape import Variable
from singa.tensor._indexing import OutOfRange, Region
from singa.tensor._lifting import as_operand

_ARRAYS = (Variable, np.ndarray, list, range)


def _is_array(part: Any) -> bool:
    return isinstance(part, _ARRAYS) and not (isinstance(part, np.ndarray) and part.ndim == 0)


def is_plain(key: Any) -> bool:
    """Whether `key` has only integers, slices and `...`."""
    return not any(x is None or _is_array(x) for x in (key if isinstance(key, tuple) else (key,)))


class Picking:
    """A key. Its `arrays` are given to each call again, as values."""

    def __init__(self, key: Any, beside: Variable) -> None:
        parts = key if isinstance(key, tuple) else (key,)
        self.arrays = [as_operand("Indexing", x, beside) for x in parts if _is_array(x)]
        kinds = iter(["mask" if x._is_truth else "places" for x in self.arrays])
        self._parts = [next(kinds) if _is_array(x) else x for x in parts]

    def _expanded(self, x: Value, arrays: tuple[Value, ...]) -> list[Any]:
        """One part for each axis of `x`, and the Nones. A mask becomes an index for each axis."""
        rest, parts = iter(arrays), list[Any]()
        for part in self._parts:
            if part == "mask":
                mask = next(rest)
                parts += zip(unbind(nonzero(mask), 1), mask.shape, strict=True)
            else:
                parts.append((next(rest), None) if part == "places" else part)
        missing = x.ndim - sum(part is not None and part is not ... for part in parts)
        gaps = [i for i, part in enumerate(parts) if part is ...] or [len(parts)]
        if missing < 0 or len(gaps) > 1:
            raise OutOfRange(f"Shape {x.shape} takes at most {x.ndim} indices and one `...`.")
        parts[gaps[0] : gaps[0] + 1] = [slice(None)] * missing
        return parts

    def read(self, x: Value, *arrays: Value) -> Value:
        parts, whole = self._expanded(x, arrays), x.shape
        lengths = iter(x.shape)
        x = x.reshape([1 if part is None else next(lengths) for part in parts])
        plain = (slice(None) if part is None or type(part) is tuple else part for part in parts)
        x = x[Region.of(tuple(plain), x.shape).slices]
        axes = [axis for axis, part in enumerate(parts) if type(part) is tuple]
        if not axes:
            return x.copy()
        if any(parts[axis][1] not in (None, x.shape[axis]) for axis in axes):
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise OutOfRange(f"A mask needs the lengths of its axes of {whole}, but got {shapes}.")
        indices = [checked("Indexing", parts[a][0], x.shape, a, wraps=True) for a in axes]
        broadcast_shapes("Indexing", [index.shape for index in indices])
        first = axes[0] if axes[-1] - axes[0] < len(axes) else 0  # parted axes go to the front
        x, stop = movedim(x, axes, range(first, first + len(axes))), first + len(axes)
        rows = x.reshape((*x.shape[:first], prod(x.shape[first:stop]), *x.shape[stop:]))
        return take(rows, flat_places(indices, x.shape[first:stop]), first)

    @property
    def written(self) -> Callable[..., Value]:
        """Takes `x`, what is to be written, and the arrays."""
        return self._filled if self._parts == ["mask"] else self._scattered

    def _filled(self, x: Value, source: Value, mask: Value) -> Value:
        """With one number, Python need not read the mask."""
        if source.size != 1 or mask.shape != x.shape[: mask.ndim]:
            return self._scattered(x, source, mask)
        flags = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        return where(flags, source.cast(x.dtype).reshape(()), x)

    def _scattered(self, x: Value, source: Value, *arrays: Value) -> Value:
        everywhere = flat_places([arange(x, axis) for axis in range(x.ndim)], x.shape)
        places = self.read(everywhere.cast(INT64), *arrays)
        fitted = conformed(source, places.shape) if source.size == places.size else None
        return placed(x, places, fitted or source.broadcast(places.shape), "replace")
