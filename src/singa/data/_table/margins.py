"""Rows that are no samples: units under the header, and totals and footnotes at the end.

A word that other rows have is a category, and its row a sample. A few new rows may not repeat
theirs, so the categories of training count too.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from singa.data._classes import Spellings
from singa.data._errors import quoted
from singa.data._table.columns import places_among
from singa.data._table.dates import time_of_day, written_date
from singa.data._table.numbers import Numbers, is_no_number, is_number
from singa.data._table.table import Table

_TOP, _BOTTOM = 2, 10  # rows that are looked at
_COMPARED = 100  # ordinary rows that they are compared with
_SUMMARY = re.compile(
    r"(?i)(grand |overall )?(totals?|sum|average|avg\.?|mean|median)( (all|for|of|\d|\().*)?:?"
)
_SUBTOTALS = ("Subtotal", "subtotal", "SUBTOTAL", "Sub-total", "Sub total", "Sub Total")
_SHOWN = 5

Known = Mapping[str, Sequence[str] | None]  # by column: its categories, or None for prose


def without_margins(table: Table, known: Known) -> tuple[Table, list[str]]:
    """The table's samples, and a note of each other row."""
    rows, dropped, first, last = _Rows(table, known), {}, 0, len(table) - 1
    while first < min(_TOP, last) and rows.is_remark(first):
        dropped[first], first = "units", first + 1
    while last > max(first, len(table) - 1 - _BOTTOM):
        if rows.is_total(last, first):
            dropped[last] = "totals"
        elif rows.is_remark(last) or rows.is_footnote(last):
            dropped[last] = "a footnote"
        else:
            break
        last -= 1
    dropped |= dict.fromkeys(rows.subtotals(), "a subtotal")
    notes = [
        f"Left out as {dropped[row]}: {table.where(row)}, starting with "
        f"{quoted(next(filter(None, rows.cells(row))))}"
        for row in sorted(dropped)[:_SHOWN]
    ]
    notes += [f"  and {len(dropped) - _SHOWN:,} more rows"] * (len(dropped) > _SHOWN)
    return table.only(np.delete(np.arange(len(table)), list(dropped))), notes


def _is_value(text: str) -> bool:
    return is_number(text) or any(written_date(text)) or time_of_day(text) is not None


class _Rows:
    def __init__(self, table: Table, known: Known) -> None:
        self._table, self._names = table, list(table.places)
        spellings = Spellings(self._names)
        self._known = {spellings.place(name): values for name, values in known.items()}

    def cells(self, row: int) -> list[str]:
        return self._table.written(np.array([row]))[0]

    @cached_property
    def _usual(self) -> dict[int, list[str]]:
        rows = np.unique(np.linspace(0, len(self._table) - 1, _COMPARED).astype(np.intp))
        return dict(zip(rows.tolist(), self._table.written(rows), strict=True))

    def _others(self, row: int, place: int) -> list[str]:
        cells = (cells[place] for other, cells in self._usual.items() if other != row)
        return [text for text in cells if not is_no_number(text)]

    def _holds_values(self, row: int, place: int) -> bool:
        """Whether, in the other rows, a column has numbers or dates."""
        others = self._others(row, place)
        return 2 * sum(map(_is_value, others)) > len(others)

    def _recurs(self, text: str, place: int) -> bool:
        if places_among(self._known.get(place) or (), [text])[0] >= 0:
            return True
        return bool(np.count_nonzero(self._table.cells(self._names[place]) == text) > 1)

    def _filled(self, row: int) -> dict[int, str]:
        return {n: text for n, text in enumerate(self.cells(row)) if not is_no_number(text)}

    def is_remark(self, row: int) -> bool:
        """Whether a row has only words of its own, some of them where numbers belong."""
        filled = self._filled(row)
        if any(map(_is_value, filled.values())):
            return False
        return any(self._holds_values(row, place) for place in filled) and not any(
            self._recurs(text, place) for place, text in filled.items()
        )

    def is_footnote(self, row: int) -> bool:
        """Whether a row is a phrase in the first column, and nothing else."""
        filled = self._filled(row)
        if list(filled) != [0] or " " not in filled[0] or _is_value(filled[0]):
            return False
        if self._known.get(0, ()) is None:
            return False
        is_prose = len(self._names) > 2 or ": " in filled[0]
        return is_prose and len(self._names) > 1 and not self._recurs(filled[0], 0)

    def is_total(self, row: int, first: int) -> bool:
        """Whether a row is numbers and at most a title: the word for a total, or any over sums."""
        filled = self._filled(row)
        words = {place: text for place, text in filled.items() if not is_number(text)}
        if len(words) > 1 or len(words) == len(filled):
            return False
        if any(self._recurs(text, place) for place, text in words.items()):
            return False
        if any(map(_SUMMARY.fullmatch, words.values())):
            return True
        summed = filled.keys() - words.keys()
        # One number alone may be the sum of those above it by chance.
        is_set_apart = len(summed) > 1 or len(filled) < len(self._names)
        return is_set_apart and all(self._is_sum(row, first, place) for place in summed)

    def _is_sum(self, row: int, first: int, place: int) -> bool:
        numbers = Numbers.read(self._table.cells(self._names[place]), self._table.delimiter)
        for values in numbers.with_point, numbers.with_comma:
            above = np.nan_to_num(values[first:row], posinf=0, neginf=0)
            with np.errstate(over="ignore", invalid="ignore"):
                is_close = abs(above.sum() - values[row]) < 1e-4 * abs(values[row])
            if is_close and np.count_nonzero(above) > 2:
                return True
        return False

    def subtotals(self) -> list[int]:
        """The rows of numbers that have no word but "Subtotal", in one of the first columns."""
        rows: set[int] = set()
        for name in self._names[:3]:
            cells = self._table.cells(name)
            for word in _SUBTOTALS:
                rows.update(np.flatnonzero(np.strings.startswith(cells, word)).tolist())
        found = [r for r in rows if sum(not is_number(t) for t in self._filled(r).values()) == 1]
        return found if 2 * len(found) <= len(self._table) else []
