"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from singa._core.dtypes import Array
from singa.data._arrays import distinct
from singa.data._errors import DataError, option

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?"})
# These mean "no value" among numbers and dates, but may be categories among texts.
_NO_NUMBER = frozenset(
    {"-", "--", "\u2013", "\u2014", ".", "none", "nat", "<na>", "n.a.", "\\n"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
)
_LARGEST = 1e38  # about float32's
NUMERIC_SHARE = 0.9  # a column with more numbers than this is meant to have nothing else

_CURRENCY = r"[$€£¥₹]?\s?"
_AMOUNT = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+\u2212]?){_CURRENCY}(?P<later_sign>[-\u2212]?)"
    rf"(?P<digits>[0-9.,](?:[0-9.,'\u2019\s]{{0,400}}[0-9.,])?)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"\s?(?P<percent>%?){_CURRENCY}(?(bracket)\))"
)
_DOLLARS = re.compile(r"[-(]?[$£¥₹][0-9]")  # those who put these first write decimal points
_ROUND_THOUSANDS = re.compile(r"-?[0-9]{1,3},[0-9]{2}0")
_DIGITS = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}'\u2019\s][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:{re.escape(group)}[0-9]{{2}})+{re.escape(group)}[0-9]{{3}})"  # 12,34,567
        rf"(?:[{mark}](?P<fraction>[0-9]*))?"
    )
    for mark, group in (".,", ",.")
}


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def is_no_number(text: str) -> bool:
    """Whether this stands for a missing number or date. Accounting formats write `$ -`."""
    return is_missing(text) or text.lower().strip("$€£¥₹ ") in _NO_NUMBER


def is_number(text: str) -> bool:
    return not all(map(math.isnan, _values(text)))


def _values(text: str) -> tuple[float, float]:
    """The number with a point for its decimal mark, and with a comma. NaN if it is none."""
    amount = _AMOUNT.fullmatch(unicodedata.normalize("NFKC", text))
    return (_value(amount, "."), _value(amount, ",")) if amount else (math.nan, math.nan)


def _value(amount: re.Match[str], mark: str) -> float:
    parts = _DIGITS[mark].fullmatch(amount["digits"])
    if not parts or not (parts["whole"] or parts["fraction"]):
        return math.nan
    whole = "".join(filter(str.isdigit, parts["whole"]))
    value = float(f"{whole}.{parts['fraction'] or ''}{amount['exponent'] or ''}")
    negative = amount["bracket"] or amount["later_sign"] or amount["sign"] not in ("", "+")
    return (-value if negative else value) / (100 if amount["percent"] else 1)


def _groups_thousands(texts: Collection[str]) -> bool:
    """Whoever writes 7 in place of 7,000 would write the decimal 1,200 as 1,2."""
    if any(map(_DOLLARS.match, texts)):
        return True
    return any(map(str.isdecimal, texts)) and any(map(_ROUND_THOUSANDS.fullmatch, texts))


@dataclass(frozen=True)
class Numbers:
    """A column read with each decimal mark. NaN stands for a missing cell, or for text."""

    with_point: Array
    with_comma: Array
    marks: frozenset[str]  # those that some cell can only be read with
    text_rows: Array
    groups_thousands: bool = False  # whether its "1,234" can hardly have a decimal comma

    @classmethod
    def read(cls, cells: Array, delimiter: str) -> Self:
        return cls._read_plain(cells, delimiter) or cls._read_any(cells)

    @classmethod
    def _read_plain(cls, cells: Array, delimiter: str) -> Self | None:
        """Many times as fast, for bare numbers whose decimal mark is beyond doubt."""
        found = {mark: np.strings.find(cells, mark) for mark in ".,_"}
        marks = "".join(mark for mark, places in found.items() if (places >= 0).any())
        if marks not in ("", ".", ","):
            return None
        if marks and (marks, delimiter) != (".", ","):
            decimals = (np.strings.str_len(cells) - found[marks] - 1)[found[marks] >= 0]
            if (decimals == 3).all():  # these may be thousands
                return None
            cells = np.strings.replace(cells, ",", ".")
        try:
            values = np.where(cells == "", "nan", cells).astype(np.float64)
        except ValueError:
            return None
        return cls(values, values, frozenset(marks), np.arange(0))

    @classmethod
    def _read_any(cls, cells: Array) -> Self:
        seen, places = distinct(cells.tolist())
        readings = np.fromiter(map(_values, seen), (np.float64, 2))
        point, comma = ~np.isnan(readings.T)
        text = ~(point | comma | np.fromiter(map(is_no_number, seen), bool))
        marks = "." * bool((point & ~comma).any()) + "," * bool((comma & ~point).any())
        with_point, with_comma = readings[places].T
        text_rows = np.flatnonzero(text[places])
        return cls(with_point, with_comma, frozenset(marks), text_rows, _groups_thousands(seen))

    @property
    def count(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.with_point) | ~np.isnan(self.with_comma)))

    @property
    def numeric(self) -> bool:
        """Whether this is a column of numbers, with perhaps some stray text."""
        count = self.count
        return count > NUMERIC_SHARE * (count + len(self.text_rows))

    def values(
        self,
        file_marks: Callable[[], Collection[str]],
        delimiter: str,
        cell: Callable[[int], str],
    ) -> Array:
        """The numbers. `1,234` is settled by the column's other cells, or else by the file's.

        `cell` describes a row's cell for a message. A comma-separated file that
        settles nothing has decimal points, with a warning.
        """
        if len(self.text_rows):
            raise DataError(
                f"{cell(self.text_rows[0])}, which is not a number, and the column needs numbers. "
                f"Correct it; or, if it marks a missing value, name it with {option('missing')}."
            )
        point, comma = self.with_point, self.with_comma
        open_rows = np.flatnonzero((point < comma) | (point > comma))  # neither is NaN
        marks = set(self.marks or (file_marks() if len(open_rows) else ()))
        if len(open_rows) and len(marks) != 1:
            # A file split by commas or tabs has decimal points, unless it shows a comma.
            with_commas = open_rows[np.abs(point[open_rows]) > np.abs(comma[open_rows])]
            has_points = not self.marks and (delimiter == "," or (delimiter == "\t" and not marks))
            if len(doubtful := with_commas if has_points else open_rows):
                low, high = sorted((point[doubtful[0]], comma[doubtful[0]]), key=abs)
                message = (
                    f"{cell(doubtful[0])}, which is ambiguous: it may be {low:g} or {high:g}. Save "
                    "the file without thousands separators, or with another number of decimals."
                )
                if not (has_points and delimiter == ","):
                    raise DataError(message)
                if not self.groups_thousands:
                    warnings.warn(f"{message} It is read as {high:g}.", stacklevel=2)
            marks = {"."}
        first, second = (comma, point) if marks == {","} else (point, comma)
        values = np.where(np.isnan(first), second, first) + 0.0  # which makes -0 into 0
        if len(huge := np.flatnonzero(np.abs(values) > _LARGEST)):
            raise DataError(
                f"{cell(huge[0])}, but numbers must be within {_LARGEST:g} of 0. Correct it, or "
                "leave the cell empty."
            )
        return values
