"""Whatever the user calls data, as batches of arrays."""

from collections.abc import Generator, Iterable, Iterator, Sized
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from singa import tensor
from singa._core.dtypes import Array
from singa._train.run.scores import Legend
from singa.data import DataError, Dataset, Loader

Batch: TypeAlias = tuple[Array, Any]  # inputs, and targets or None

BATCH_SIZE = 64


class Stream:
    """The user's own batches, with the methods of a `Loader`."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return self._length

    def epoch(self, epoch: int, start: int = 0) -> Generator[Batch, None, None]:
        """Every epoch is one more pass."""
        yield from map(_as_batch, islice(self._batches, start, None))

    @cached_property
    def _length(self) -> int:
        if isinstance(self._batches, Iterator):
            raise DataError(
                f"Training reads its batches once an epoch, but a {type(self._batches).__name__} "
                "can be read only once. Pass a list, or an object with an `__iter__` method."
            )
        if isinstance(self._batches, Sized):
            return len(self._batches)
        return sum(1 for _ in self._batches)


Batches: TypeAlias = Loader | Stream


def as_dataset(x: Any, y: Any) -> Dataset | None:
    """The samples in `x` and `y`, or None if `x` holds batches."""
    if isinstance(x, Dataset | Loader):
        if y is not None:
            raise DataError(f"A {type(x).__name__} brings its own labels. Leave y out.")
        return x if isinstance(x, Dataset) else None
    if y is None and not is_array(x):
        return None
    return Dataset(_as_array(x), None if y is None else _as_array(y))


def as_batches(
    x: Any, y: Any = None, batch_size: int | None = None, *, shuffle_seed: int | None = None
) -> Batches:
    """Samples are cut into batches, in order unless there is a seed. Batches stay as they are."""
    if (dataset := as_dataset(x, y)) is not None:
        size = BATCH_SIZE if batch_size is None else batch_size
        shuffle = shuffle_seed is not None
        return Loader(dataset, batch_size=size, shuffle=shuffle, seed=shuffle_seed or 0)
    if not isinstance(x, Iterable) or isinstance(x, str | bytes):
        raise DataError(
            f"Data must be arrays or an iterable of batches, but is a {type(x).__name__}. "
            "Read files with `data.load`."
        )
    if batch_size is not None:
        raise DataError("x is in batches already, so batch_size has no say. Leave it out.")
    return x if isinstance(x, Loader) else Stream(x)


def is_array(x: object) -> bool:
    return isinstance(x, tensor.Tensor) or hasattr(x, "__array__")


def _as_array(x: Any) -> Array:
    return tensor.to_numpy(x) if isinstance(x, tensor.Tensor) else np.asarray(x)


def _as_batch(batch: Any) -> Batch:
    x, y = batch if isinstance(batch, tuple | list) and len(batch) == 2 else (batch, None)
    if not (is_array(x) and len(x.shape)):
        raise DataError(
            f"A batch must be a pair (inputs, targets) of arrays, but has a {type(x).__name__} "
            "for inputs. If this is a list of samples, pass it through `numpy.array`."
        )
    return _as_array(x), None if y is None else _as_array(y)


def legend_of(val: Batches | None) -> Legend:
    """Samples have their own names only if they come from a data set, in its order."""
    if not isinstance(val, Loader) or val._shuffle:
        return Legend()
    return Legend(val.dataset.source, val.dataset.thumbnail, val.dataset.cells)
