"""A table's columns by name, as numbers or as texts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from singa._core.dtypes import Array
from singa.data._arrays import distinct
from singa.data._classes import Spellings
from singa.data._errors import DataError, quoted, some
from singa.data._table.numbers import Numbers, is_missing
from singa.data._table.table import Table
from singa.data._text import plain

_SPACES = re.compile("[ \xa0]+")
_ANSWERS = ({"y", "n"}, {"t", "f"}, {"m", "f"})
_PLAIN_NUMBER = re.compile(r"\+?(-?(?:0|[1-9][0-9]*))(?:[.,]0{1,2}|(\.[0-9]*[1-9])0*)?")


@dataclass(frozen=True)
class Texts:
    """A column's different texts, in order of appearance, and which each row has."""

    values: list[str]  # "" stands for missing
    places: Array

    @classmethod
    def read(cls, cells: Array, kept: Collection[str] = ()) -> Self:
        """`kept` has words, in lower case, that are values here though they usually mean none."""
        seen, places = distinct(cells.tolist())
        names = (
            "" if is_missing(text) and text.lower() not in kept else _SPACES.sub(" ", plain(text))
            for text in seen
        )
        return cls(seen, places).renamed(names)

    @property
    def counts(self) -> Array:
        return np.bincount(self.places, minlength=len(self.values))

    @property
    def present(self) -> Array:
        """Whether each row has a value."""
        found: Array = np.array([text != "" for text in self.values])[self.places]
        return found

    def first_row(self, place: int) -> int:
        return int(np.argmax(self.places == place))

    def renamed(self, names: Iterable[str]) -> Self:
        values, places = distinct(names)
        return type(self)(values, places[self.places])

    def in_one_case(self) -> Self:
        """With "Yes", "yes" and "YES" all spelt as the commonest of them.

        Codes of one or two letters are left alone: "Aa" and "AA" may well differ. Answers
        such as "Y" and "n" are no codes.
        """
        usual = self._commonest(str.casefold)
        answers = usual.keys() - {""} in _ANSWERS
        return self.renamed(
            usual[text.casefold()]
            if answers or len(text) > 2 or text.lower() in ("no", "ok")
            else text
            for text in self.values
        )

    def in_one_spelling(self) -> Self:
        """In one case, and also with "Oslo." as "Oslo" if that is commoner, and 1.0 as 1."""
        texts = self.in_one_case()
        usual = texts._commonest(bare_spelling)
        return texts.renamed(short_number(usual[bare_spelling(text)]) for text in texts.values)

    def _commonest(self, key: Callable[[str], str]) -> dict[str, str]:
        counts = Counter(dict(zip(self.values, self.counts.tolist(), strict=True)))
        return {key(text): text for text, _ in reversed(counts.most_common())}


def bare_spelling(text: str) -> str:
    """Without wide letters, a closing full stop, or needless zeros."""
    narrow = unicodedata.normalize("NFKC", text)
    return short_number(narrow.removesuffix(".") or narrow)


def short_number(text: str) -> str:
    """`1.0` and `+1` as `1`, and `2.50` as `2.5`. Any other text stays as it is."""
    found = _PLAIN_NUMBER.fullmatch(text)
    return found[1] + (found[2] or "") if found else text


def places_among(known: Sequence[str], texts: Sequence[str]) -> Array:
    """Where each text is among the known, as written or else in another spelling; else -1."""
    exact, bare = Spellings(known), Spellings([bare_spelling(text) for text in known])
    places = ((exact.place(text), text) for text in texts)
    return np.array([n if n >= 0 else bare.place(bare_spelling(text)) for n, text in places])


class Columns:
    def __init__(self, table: Table) -> None:
        self.table, self.names = table, list(table.places)
        self._spellings = Spellings(self.names)
        self._numbers: dict[str, Numbers] = {}

    def find(self, wanted: Iterable[str], remedy: str) -> list[str]:
        """The table's own spelling of each of these names."""
        names = [str(name) for name in wanted]
        places = [self._spellings.place(" ".join(plain(name).split())) for name in names]
        if absent := [name for name, place in zip(names, places, strict=True) if place < 0]:
            raise DataError(
                f"{self.table.origin} has no column {some(absent)}. Its columns are "
                f"{some(self.names, 30)}. {remedy}"
            )
        return [self.names[place] for place in places]

    def as_numbers(self, name: str) -> Numbers:
        """What the column would be as numbers, whether or not it is."""
        if name not in self._numbers:
            self._numbers[name] = Numbers.read(self.table.cells(name), self.table.delimiter)
        return self._numbers[name]

    def numbers(self, name: str) -> Array:
        describe = partial(self.describe, name)
        return self.as_numbers(name).values(self._marks, self.table.delimiter, describe)

    def texts(self, name: str, kept: Collection[str] = ()) -> Texts:
        return Texts.read(self.table.cells(name), kept)

    def describe(self, name: str, row: int) -> str:
        cell = self.table.cells(name)[row]
        return f"{self.table.where(row)}: column {quoted(name)} has {quoted(cell)}"

    def _marks(self) -> set[str]:
        """The decimal marks that the table's columns of numbers show."""
        every = map(self.as_numbers, self.names)
        return {mark for numbers in every if numbers.numeric for mark in numbers.marks}
