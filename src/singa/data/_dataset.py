"""Samples that are fetched by number."""

import copy
import hashlib
import io
from collections.abc import Callable, Mapping
from functools import cached_property
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from singa._core.dtypes import Array
from singa.data._arrays import Digests, Indices, Store, digests, picture
from singa.data._errors import DataError
from singa.data._recipe import ImageRecipe, Recipe
from singa.data._split import split

_THUMBNAIL_SIDE = 96


class Dataset:
    """Inputs `x`, with labels `y` if there are any. Arrays are used as given, and not copied.

    `numpy.load(path, mmap_mode="r")` gives an array that may be larger than memory.
    """

    _prose: Mapping[float, str] = {}  # a table's running texts, by what samples have for them
    _widths: Array | None = None  # what each sample is padded to, if they are sequences

    def __init__(self, x: ArrayLike, y: ArrayLike | None = None) -> None:
        inputs = _numbers("x", x)
        labels = None if y is None else _numbers("y", y)
        if labels is not None and len(labels) != len(inputs):
            raise DataError(
                f"x has {len(inputs):,} samples but y has {len(labels):,}. Give one label per "
                "sample, along the first axis."
            )
        self._hold(inputs, labels, None, "sample {}".format)

    @classmethod
    def _of(
        cls, store: Store, labels: Array | None, recipe: Recipe, source: Callable[[int], str]
    ) -> Self:
        dataset = cls.__new__(cls)
        dataset._hold(store, labels, recipe, source)
        return dataset

    def _hold(
        self,
        store: Store,
        labels: Array | None,
        recipe: Recipe | None,
        source: Callable[[int], str],
    ) -> None:
        self._store, self._source = store, source
        self._rows: Indices = np.arange(store.shape[0])
        self._cells: Callable[[Indices], dict[str, list[str]]] = lambda rows: {}
        self.labels, self.recipe = labels, recipe

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} samples of shape {self.shape}>"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.recipe.shape if self.recipe else self._store.shape[1:]

    def samples(self, indices: ArrayLike | slice = slice(None)) -> Array:
        """These samples as they are stored, before the recipe: images are uint8 (N, H, W, C)."""
        return self._store[self._rows[_selection(indices)]]

    def inputs(self, indices: ArrayLike | slice = slice(None)) -> Array:
        """These samples as a model takes them; by default, all."""
        return self._finish(self.samples(indices))

    def source(self, index: int) -> str:
        """Where a sample came from: a file, `file:line`, or a record."""
        return self._source(int(self._rows[index]))

    def cells(self, indices: ArrayLike | slice = slice(None)) -> dict[str, list[str]]:
        """These rows of a table as they are written, by column. Other data has none."""
        return self._cells(self._rows[_selection(indices)])

    def with_samples(self, samples: Array) -> Self:
        """The same data set with other values for `samples()`."""
        if samples.shape != (shape := (len(self), *self._store.shape[1:])):
            raise DataError(f"The samples must have shape {shape}, but have {samples.shape}.")
        other, rows = copy.copy(self), self._rows
        other._hold(samples, self.labels, self.recipe, self.source)
        other._cells = lambda chosen: self._cells(rows[chosen])
        vars(other).pop("_digests", None)
        return other

    def thumbnail(self, index: int) -> bytes | None:
        """A small PNG of a sample as the model sees it, or None unless it is an image."""
        if not isinstance(self.recipe, ImageRecipe):
            return None
        image = picture(self.samples([index])[0])
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        image.save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def subset(self, indices: ArrayLike | slice) -> Self:
        """These samples, in this order. Nothing is read."""
        chosen, part = _selection(indices), copy.copy(self)
        part._rows = self._rows[chosen]
        part.labels = None if self.labels is None else self.labels[chosen]
        part._widths = None if self._widths is None else self._widths[chosen]
        if "_digests" in vars(self):
            part._digests = self._digests[chosen]
        return part

    def split(self, fraction: float = 0.2, seed: int = 0) -> tuple[Self, Self]:
        """A training and a validation part, with identical inputs on one side.

        With one integer label per sample, each class is split.
        """
        classes = self.labels
        if classes is None or classes.size != len(self) or classes.dtype.kind not in "biu":
            classes = np.zeros(len(self), np.int8)
        train, val = split(self._digests, classes.ravel(), fraction, seed)
        return self.subset(train), self.subset(val)

    def fingerprint(self) -> str:
        """A hash of the samples, their labels and their order, but not of where they are kept."""
        found = hashlib.sha256(self._digests.tobytes())
        if self.labels is not None:
            found.update(self.labels.tobytes())
        return found.hexdigest()

    def _finish(self, samples: Array) -> Array:
        return self.recipe.apply(samples) if self.recipe else samples

    def _with_widths(self, widths: Array) -> Self:
        other = copy.copy(self)
        other._widths = widths
        return other

    def _narrowest_first(self) -> Self:
        assert self._widths is not None
        return self.subset(np.argsort(self._widths, kind="stable"))

    @cached_property
    def _digests(self) -> Digests:
        return digests(self._store, self._rows)


class Folded(Dataset):
    """Table rows whose samples and inputs have one more column: the row's fold.

    They train an ensemble in which each member holds one fold out, and then validate it.
    """

    @classmethod
    def of(cls, rows: Dataset, folds: Array) -> Self:
        assert rows.recipe is not None
        samples = np.column_stack([rows.samples(), folds])
        folded = cls._of(samples, rows.labels, rows.recipe, rows.source)
        folded._cells, folded._prose = rows.cells, rows._prose
        return folded

    @property
    def shape(self) -> tuple[int, ...]:
        return (super().shape[0] + 1,)

    def plain(self) -> Dataset:
        """The same rows, without their folds."""
        assert self.recipe is not None
        rows = Dataset._of(self.samples()[:, :-1], self.labels, self.recipe, self.source)
        rows._cells, rows._prose = self.cells, self._prose
        return rows

    def _finish(self, samples: Array) -> Array:
        return np.column_stack([super()._finish(samples), samples[:, -1].astype(np.float32)])


class Prepared(NamedTuple):
    """What a reader makes of labelled data. `findings` are reasons to distrust a result."""

    train: Dataset
    val: Dataset
    recipe: Recipe
    notes: list[str]
    findings: list[str]


def _selection(indices: ArrayLike | slice) -> Array | slice:
    if isinstance(indices, slice):
        return indices
    chosen = np.atleast_1d(indices)
    return chosen if chosen.size else chosen.astype(np.intp)


def _numbers(name: str, values: ArrayLike) -> Array:
    array = np.asarray(values)
    # A DataFrame with columns of floats and of booleans gives an array of objects.
    if array.dtype == object and all(isinstance(x, Real | np.bool_) for x in array.flat):
        array = np.array(array.tolist())
    if array.ndim == 0 or array.dtype.kind in "OSTUMm":
        raise DataError(
            f"{name} must be an array of numbers with one entry per sample, but is a "
            f"{type(values).__name__} of shape {array.shape} and type {array.dtype}. Convert it to "
            "numbers, or read files with data.load."
        )
    return array
