"""Samples that are fetched by number."""

import copy
import hashlib
import io
from collections.abc import Callable
from functools import cached_property
from typing import Self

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

    @cached_property
    def _digests(self) -> Digests:
        return digests(self._store, self._rows)


def _selection(indices: ArrayLike | slice) -> Array | slice:
    if isinstance(indices, slice):
        return indices
    chosen = np.atleast_1d(indices)
    return chosen if chosen.size else chosen.astype(np.intp)


def _numbers(name: str, values: ArrayLike) -> Array:
    array = np.asarray(values)
    if array.ndim == 0 or array.dtype.kind in "OSTUMm":
        raise DataError(
            f"{name} must be an array of numbers with one entry per sample, but is a "
            f"{type(values).__name__} of shape {array.shape} and type {array.dtype}. Convert it to "
            "numbers, or read files with data.load."
        )
    return array
