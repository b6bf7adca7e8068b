"""What a table's columns hold: numbers, text, classes, or nothing to learn from."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from singa.data._arrays import Array
from singa.data._classes import Spellings
from singa.data._csv import Table
from singa.data._errors import DataError, option, quoted, some
from singa.data._numbers import Numbers, is_missing
from singa.data._text import plain

_DISTINCT_SHARE = 0.9  # text with more different values than this is names or remarks
_COUNTER_NAME = re.compile(r"(?i:id|index|row|no\.?|#|(column|unnamed:) \d+|.*[ _]id)|.*[a-z]I[dD]")
_SPACES = re.compile("[ \xa0]+")
_ANSWERS = ({"y", "n"}, {"t", "f"}, {"m", "f"})


@dataclass(frozen=True)
class Texts:
    """A column's different texts, in order of appearance, and which each row has."""

    values: list[str]  # "" stands for missing
    places: Array

    @classmethod
    def read(cls, cells: Array) -> Self:
        seen: dict[str, int] = {}
        places = np.fromiter((seen.setdefault(cell, len(seen)) for cell in cells.tolist()), np.intp)
        names = ("" if is_missing(text) else _SPACES.sub(" ", plain(text)) for text in seen)
        return cls(list(seen), places).renamed(names)

    def renamed(self, names: Iterable[str]) -> Self:
        seen: dict[str, int] = {}
        places = np.fromiter((seen.setdefault(name, len(seen)) for name in names), np.intp)
        return type(self)(list(seen), places[self.places])

    def in_one_case(self) -> Self:
        """With "Yes", "yes" and "YES" all spelt as the commonest of them.

        Codes of one or two letters are left alone: "Aa" and "AA" may well differ. Answers
        such as "Y" and "n" are no codes.
        """
        counts = Counter(dict(zip(self.values, np.bincount(self.places).tolist(), strict=True)))
        usual = {text.casefold(): text for text, _ in reversed(counts.most_common())}
        answers = usual.keys() - {""} in _ANSWERS
        return self.renamed(
            usual[text.casefold()]
            if answers or len(text) > 2 or text.lower() in ("no", "ok")
            else text
            for text in self.values
        )


class Columns:
    """A table's columns, by name."""

    def __init__(self, table: Table) -> None:
        self.table, self.names = table, list(table.places)
        self._spellings = Spellings(self.names)
        self._numbers: dict[str, Numbers] = {}
        self._marks: set[str] = set()
        for name in self.names:
            numbers = self._numbers[name] = Numbers.read(table.cells(name), table.delimiter)
            self._marks |= numbers.marks if numbers.numeric else set()

    def find(self, wanted: Iterable[str], remedy: str) -> list[str]:
        """The table's own spelling of each of these names."""
        places = {name: self._spellings.place(" ".join(plain(name).split())) for name in wanted}
        if absent := [name for name, place in places.items() if place < 0]:
            raise DataError(
                f"{self.table.path} has no column {some(absent)}. Its columns are "
                f"{some(self.names, 30)}. {remedy}"
            )
        return [self.names[place] for place in places.values()]

    def check_only(self, rows: Array) -> None:
        """Let text among numbers pass in all other rows, which may be totals or footnotes."""
        for name, numbers in self._numbers.items():
            strays = numbers.text_rows
            self._numbers[name] = replace(numbers, text_rows=strays[np.isin(strays, rows)])

    def doubts(self, name: str) -> list[str]:
        """A note if a column that is mostly numbers has too much text to be read as numbers."""
        numbers = self._numbers[name]
        if numbers.numeric or numbers.count <= len(numbers.text_rows):
            return []
        return [
            f"Read as text, though mostly numbers: {self._describe(name, numbers.text_rows[0])}. "
            "If such cells are missing values, leave them empty"
        ]

    def numbers(self, name: str) -> Array:
        return self._numbers[name].values(
            self._marks, self.table.delimiter, lambda row: self._describe(name, row)
        )

    def texts(self, name: str) -> Texts:
        return Texts.read(self.table.cells(name))

    def content(self, name: str) -> Array | Texts:
        return self.numbers(name) if self._numbers[name].numeric else self.texts(name).in_one_case()

    def classes(self, name: str) -> Texts:
        """A label column, in which "1" and "1.0" are one class. "1E3" and "(1)" stay as written."""
        texts, numbers = self.texts(name), self._numbers[name]
        if not numbers.numeric or len(numbers.text_rows):
            return texts
        values = self.numbers(name)
        if len(fractional := np.flatnonzero(values % 1 > 0)):
            raise DataError(
                f"{self._describe(name, fractional[0])}, a fractional number, but a label must be "
                f"a class. Choose another column with {option('label')}; to predict a quantity, "
                "use Model.fit in Python."
            )
        first_rows = np.unique(texts.places, return_index=True)[1]
        return texts.renamed(
            f"{value:.0f}" if text.startswith("+") or {*text} & {*".,"} else text
            for text, value in zip(texts.values, values[first_rows], strict=True)
        )

    def _describe(self, name: str, row: int) -> str:
        cell = self.table.cells(name)[row]
        return f"{self.table.where(row)}: column {quoted(name)} has {quoted(cell)}"


def why_useless(name: str, content: Array | Texts, rows: Array) -> str | None:
    """Why these rows of a column can teach a model nothing, if so."""
    if isinstance(content, Texts):
        places = content.places[rows]
        if (places == places[0]).all():
            return "constant"
        present = places[np.array([text != "" for text in content.values])[places]]
        distinct = len(np.unique(present)) > _DISTINCT_SHARE * len(present)
        return "nearly all distinct" if distinct else None
    if len(np.unique(content[rows])) == 1:
        return "constant"
    if (content % 1 == 0).all():
        named = _COUNTER_NAME.fullmatch(name) and len(np.unique(content)) == len(content)
        if named or (np.diff(content) == 1).all():
            return "row counter"
    return None
