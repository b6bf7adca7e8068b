"""Columns of dates and of times."""

from dataclasses import dataclass

import numpy as np

from singa._core.dtypes import Array
from singa.data._errors import DataError, option
from singa.data._table.columns import Columns, Texts
from singa.data._table.dates import (
    days_of,
    is_named_for_dates,
    numbered_date,
    time_of_day,
    with_a_day,
    written_date,
)
from singa.data._table.numbers import is_no_number

_JUDGED = 500  # cells that decide what a column holds
_WRITTEN_SHARE = 0.1  # with so many written dates, the numbers beside them are dates too
_SERIALS_END = "2051"  # a column that goes on past this holds amounts, whatever its name
_FEWEST_COMPACT = 10  # different numbers such as 20240131, which are then no dates by chance


@dataclass(frozen=True)
class Moments:
    """Days since 1970 or, unless `dated`, shares of a day. NaN is missing."""

    days: Array
    dated: bool
    day_first: bool | None = None  # known if 31/01/2024 or such shows


def shares_of_moments(columns: Columns, name: str) -> tuple[float, float]:
    """The shares of a column's values that are dates, and that are times of day."""
    cells = columns.table.cells(name)
    cells = cells[cells != ""]
    spread = np.unique(np.linspace(0, len(cells) - 1, min(len(cells), _JUDGED)).astype(np.intp))
    texts = [text for text in cells[spread].tolist() if not is_no_number(text)]
    if not texts:
        return 0, 0
    numbered = [date for text in texts if (date := numbered_date(text))]
    if columns.as_numbers(name).numeric:
        if len(numbered) < len(texts):
            return 0, 0
        is_compact = all(len(text) == 8 and text.isdigit() for text in texts)
        by_name = is_named_for_dates(name) and (is_compact or max(numbered) < _SERIALS_END)
        return float(by_name or (is_compact and len({*texts}) >= _FEWEST_COMPACT)), 0
    dates = sum(any(written_date(with_a_day(text))) for text in texts)
    if dates >= _WRITTEN_SHARE * len(texts):
        dates += len(numbered)
    return dates / len(texts), sum(time_of_day(text) is not None for text in texts) / len(texts)


def read_moments(columns: Columns, name: str, dated: bool, day_first: bool | None) -> Moments:
    """A column known to hold them. `day_first` counts only if it shows no order of its own."""
    texts = columns.texts(name)
    texts = texts.renamed("" if is_no_number(text) else with_a_day(text) for text in texts.values)
    if dated:
        spelt, day_first = in_iso(columns, name, texts, day_first)
        days = [days_of(date) if date else None for date in spelt]
    else:
        days = [time_of_day(text) for text in texts.values]
    for place, (text, day) in enumerate(zip(texts.values, days, strict=True)):
        if text and day is None:
            raise DataError(
                f"{columns.describe(name, texts.first_row(place))}, which is not a "
                f"{'date' if dated else 'time of day'}, and the column needs those. Correct it; "
                f"or, if it marks a missing value, name it with {option('missing')}."
            )
    return Moments(np.array(days, np.float64)[texts.places], dated, day_first)


def in_iso(
    columns: Columns, name: str, texts: Texts, day_first: bool | None
) -> tuple[list[str], bool | None]:
    """Each of the values in ISO's spelling, or "" if it is no date; and whether days come first."""
    written = [written_date(text) for text in texts.values]
    if shown := {bool(first) for first, second in written if bool(first) != bool(second)}:
        day_first = shown.pop() if len(shown) == 1 else None
    spelt = []
    for place, (first, second) in enumerate(written):
        if day_first is None and first and second and first != second:
            raise DataError(
                f"{columns.describe(name, texts.first_row(place))}, which is ambiguous: it may be "
                f"{first} or {second}. Write the dates year first, as those are."
            )
        either = first or second or numbered_date(texts.values[place])
        spelt.append((first if day_first else second) or either)
    return spelt, day_first


def cycles_in(days: Array, dated: bool) -> tuple[str, ...]:
    """The cycles that these moments, none of them missing, can show."""
    whole = np.unique(np.floor(days))
    span = np.ptp(whole)
    shown = {
        "day": len(np.unique((days % 1).round(6))) > 1,
        # Dates a month apart fall on any weekday, which then means nothing.
        "week": dated and span >= 7 and len(np.unique(whole % 7)) > 1 and np.diff(whole).min() < 28,
        "year": dated and span >= 180 and np.diff(whole).min() < 360,
    }
    return tuple(cycle for cycle, is_shown in shown.items() if is_shown)
