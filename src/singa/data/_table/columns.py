"""What a table's columns hold: numbers, dates, text, classes, or nothing to learn from."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from singa._core.dtypes import Array
from singa.data._arrays import distinct
from singa.data._classes import Spellings
from singa.data._errors import DataError, option, quoted, some
from singa.data._table.dates import is_named_for_dates, numbered_date, written_date
from singa.data._table.delimited import Table
from singa.data._table.numbers import Numbers, is_missing
from singa.data._text import plain

_DISTINCT_SHARE = 0.9  # text with more different values than this is names or remarks
_DATE_SHARE = 0.5  # a column with more dates than this is one of dates
_WRITTEN_SHARE = 0.1  # with fewer written dates, only a column's name makes its numbers dates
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
        seen, places = distinct(cells.tolist())
        names = ("" if is_missing(text) else _SPACES.sub(" ", plain(text)) for text in seen)
        return cls(seen, places).renamed(names)

    def renamed(self, names: Iterable[str]) -> Self:
        values, places = distinct(names)
        return type(self)(values, places[self.places])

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


@dataclass(frozen=True)
class Dates(Texts):
    """Texts whose dates have ISO's spelling. `day_first` is known if 31/01/2024 or such shows."""

    day_first: bool | None = None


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
        describe = partial(self._describe, name)
        return self._numbers[name].values(self._marks, self.table.delimiter, describe)

    def texts(self, name: str) -> Texts:
        return Texts.read(self.table.cells(name))

    def content(self, name: str) -> Array | Texts:
        return self.numbers(name) if self._numbers[name].numeric else self.texts(name).in_one_case()

    def as_dates(self, name: str, rows: Array) -> Dates | None:
        """The column, if it holds dates, unless it serves as well as plain text."""
        numbers, is_named = self._numbers[name], is_named_for_dates(name)
        if numbers.numeric and not is_named:
            return None
        texts = self.texts(name).in_one_case()
        counts = np.bincount(texts.places)
        present = counts[[text != "" for text in texts.values]].sum()
        written = counts[[any(written_date(text)) for text in texts.values]].sum()
        numbered = counts[[bool(numbered_date(text)) for text in texts.values]].sum()
        if is_named or written >= _WRITTEN_SHARE * present:
            written += numbered
        if written <= _DATE_SHARE * present:
            return None
        try:
            return self._dates(name, texts, None)
        except DataError:
            # The order of day and month does not matter if it cannot make two texts one date.
            if why_useless(name, texts, rows) or _are_apart(texts.values):
                return None
            raise

    def dates(self, name: str, day_first: bool | None) -> Dates:
        """A column known to hold dates. `day_first` counts only if it shows no order of its own."""
        return self._dates(name, self.texts(name), day_first)

    def _dates(self, name: str, texts: Texts, day_first: bool | None) -> Dates:
        written = map(written_date, texts.values)
        if shown := {bool(first) for first, second in written if bool(first) != bool(second)}:
            day_first = shown.pop() if len(shown) == 1 else None
        names = []
        for place, (first, second) in enumerate(map(_readings, texts.values)):
            if day_first is None and first != second:
                raise DataError(
                    f"{self._describe(name, int(np.argmax(texts.places == place)))}, which is "
                    f"ambiguous: it may be {first} or {second}. Write the dates year first, as "
                    "those are."
                )
            names.append(first if day_first else second)
        merged = texts.renamed(names)
        return Dates(merged.values, merged.places, day_first)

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


def _readings(text: str) -> tuple[str, str]:
    """What a cell among dates stands for, with the day first and with the month first."""
    first, second = written_date(text)
    otherwise = first or second or numbered_date(text) or text
    return first or otherwise, second or otherwise


def _are_apart(texts: list[str]) -> bool:
    """Whether these are different dates, with the day first and with the month first too."""
    readings = [_readings(text) for text in texts]
    return all(len({*dates}) == len(texts) for dates in zip(*readings, strict=True))


def why_useless(
    name: str, content: Array | Texts, rows: Array, literal: bool = False
) -> str | None:
    """Why these rows of a column can teach a model nothing, if so."""
    if isinstance(content, Texts):
        places = content.places[rows]
        if (places == places[0]).all():
            return "constant"
        present = places[np.array([text != "" for text in content.values])[places]]
        is_varied = len(np.unique(present)) > _DISTINCT_SHARE * len(present)
        return "nearly all distinct" if is_varied else None
    if len(np.unique(content[rows])) == 1:
        return "constant"
    # A row without a label may be a gap in the count, or a total that has no number.
    is_counter = _counts(name, content) or (not literal and _counts(name, content[rows]))
    return "row counter" if is_counter else None


def _counts(name: str, numbers: Array) -> bool:
    named = _COUNTER_NAME.fullmatch(name) and len(np.unique(numbers)) == len(numbers)
    return bool((numbers % 1 == 0).all() and (named or (np.diff(numbers) == 1).all()))
