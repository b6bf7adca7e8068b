"""Class names and their numbers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from singa._core.dtypes import Array
from singa.data._arrays import Indices, distinct
from singa.data._errors import DataError, some

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")


@dataclass(frozen=True)
class Labels:
    """Each sample's class, as a place in `classes`."""

    classes: tuple[str, ...]
    places: Array

    @classmethod
    def of(cls, names: Iterable[str]) -> Self:
        """From each sample's class name. Classes are sorted: by value if all are whole numbers."""
        seen, places = distinct(names)
        numeric = all(map(_WHOLE_NUMBER.fullmatch, seen))
        classes = sorted(seen, key=lambda name: (int(name) if numeric else 0, name))
        return cls(tuple(classes), cls(tuple(seen), places).among(classes, ""))

    def subset(self, rows: Indices) -> Self:
        return type(self)(self.classes, self.places[rows])

    def among(self, classes: Sequence[str], origin: str) -> Array:
        """Each sample's place in the training data's `classes`. Letter case may differ."""
        known = Spellings(classes)
        places = np.array([known.place(name) for name in self.classes], np.int32)
        if unknown := [self.classes[c] for c in np.unique(self.places) if places[c] < 0]:
            raise DataError(
                f"{origin} has classes that the training data lacks: {some(unknown)}. The known "
                f"classes are {some(classes)}. Rename or remove the others."
            )
        return places[self.places]

    def check_trainable(self, origin: str, hint: str = "") -> None:
        counts = np.bincount(self.places, minlength=len(self.classes))
        if len(self.classes) < 2:
            raise DataError(
                f"Training needs at least two classes, but {origin} has only {some(self.classes)}. "
                f"Add another.{hint}"
            )
        if empty := [name for name, count in zip(self.classes, counts, strict=True) if not count]:
            raise DataError(
                f"{origin} has no sample of {some(empty)}. Add samples, or remove those classes."
            )
        if 2 * len(self.lone()) > len(self.places):
            raise DataError(
                f"Most samples of {origin} are alone in their class, such as those of "
                f"{some(self.lone(), 3)}, so nothing can be learnt. Add samples.{hint}"
            )

    def lone(self) -> list[str]:
        """The classes that have one sample."""
        return [self.classes[c] for c in np.flatnonzero(np.bincount(self.places) == 1)]


class Spellings:
    """Finds a text among known ones: as it is written, or else in another letter case."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._exact = {text: place for place, text in enumerate(texts)}
        self._folded: dict[str, int] = {}
        for place, text in enumerate(texts):
            self._folded[text.casefold()] = -1 if text.casefold() in self._folded else place

    def place(self, text: str) -> int:
        """Where `text` is, or -1."""
        return self._exact.get(text, self._folded.get(text.casefold(), -1))
