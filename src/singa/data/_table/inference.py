"""What a training table's columns hold, and the encoding that suits each."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from singa._core.dtypes import Array
from singa.data._arrays import Indices
from singa.data._encodings import Column, MomentColumn, NumberColumn, ProseColumn, TextColumn
from singa.data._errors import option, quoted, some
from singa.data._table.columns import Columns, Texts
from singa.data._table.moments import Moments, cycles_in, read_moments, shares_of_moments
from singa.data._table.numbers import NUMERIC_SHARE
from singa.data._table.prose import Prose, is_prose

TYPES = ("number", "category", "date", "text", "prose")
TEXT_VALUES = 100
_DISTINCT_SHARE = 0.9  # text with more different values than this is names or remarks
_FEW_GRADES = 12  # so few values are categories if any is text, as 1, 2 and 3+ are
_COUNTER_NAME = re.compile(r"(?i:id|index|row|no\.?|#|(column|unnamed:) \d+|.*[ _]id)|.*[a-z]I[dD]")

Content: TypeAlias = Array | Moments | Texts | Prose


@dataclass
class Inferred:
    """The columns to learn from, why each other is dropped, and notes for the user."""

    contents: dict[str, Content] = field(default_factory=dict)
    dropped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)

    @property
    def reasons(self) -> list[str]:
        return [f"{some(names)} ({reason})" for reason, names in self.dropped.items()]


def infer(columns: Columns, names: list[str], types: Mapping[str, str], prose: bool) -> Inferred:
    """Without `prose`, running text is like any other."""
    found = Inferred()
    for name in names:
        content = content_of(columns, name, types.get(name), found.notes)
        reason = _why_useless(name, content, columns.table.rows)
        if prose and isinstance(content, Texts) and _is_prose(content, types.get(name), reason):
            content, reason = Prose(columns.texts(name)), None
        if reason == "constant" or (reason and types.get(name, "text") == "text"):
            found.dropped[reason].append(name)
        else:
            found.contents[name] = content
    return found


def _is_prose(texts: Texts, kind: str | None, reason: str | None) -> bool:
    if reason == "constant" or kind == "category":
        return False
    return kind == "prose" or (kind == "text" and reason is not None) or is_prose(texts)


def content_of(columns: Columns, name: str, kind: str | None, notes: list[str]) -> Content:
    """A column as the `kind` that the user named, or else as what its values show."""
    dates, times = shares_of_moments(columns, name) if kind in (None, "date") else (0, 0)
    if kind == "date" or max(dates, times) > NUMERIC_SHARE:
        notes.append(f"Read as {'dates' if dates >= times else 'times of day'}: {quoted(name)}")
        return read_moments(columns, name, dates >= times, None)
    if kind == "number" or (kind is None and _holds_numbers(columns, name)):
        values = columns.numbers(name)
        marks = columns.table.cells(name)[np.isnan(values)]
        if len(marks := marks[marks != ""]):
            spelt = some(dict.fromkeys(marks.tolist()), 5)
            notes.append(f"Read as missing: {len(marks):,} in {quoted(name)}, written {spelt}")
        return values
    if kind is None:
        notes += _doubts(columns, name, max(dates, times))
    texts = columns.texts(name)
    return texts.in_one_case() if kind in ("text", "prose") else texts.in_one_spelling()


def _holds_numbers(columns: Columns, name: str) -> bool:
    numbers = columns.as_numbers(name)
    if numbers.numeric and len(numbers.text_rows):
        return len(columns.texts(name).values) > _FEW_GRADES
    return numbers.numeric


def _doubts(columns: Columns, name: str, share_of_moments: float) -> list[str]:
    """A note if a column that is mostly numbers or dates has too much text to be read as those."""
    numbers = columns.as_numbers(name)
    remedy = f"If a text there marks a missing value, name it with {option('missing')}"
    if share_of_moments > 0.5:
        return [f"Read as text, though mostly dates or times: {quoted(name)}. {remedy}"]
    if numbers.count > len(numbers.text_rows) > 0:
        example = columns.describe(name, numbers.text_rows[0])
        return [f"Read as text, though mostly numbers: {example}. {remedy}"]
    return []


def values_of(content: Content) -> Array:
    """A number for each row, which equal cells share."""
    if isinstance(content, Texts):
        return content.places
    if isinstance(content, Prose):
        return content.keys
    return content.days if isinstance(content, Moments) else content


def _why_useless(name: str, content: Content, rows: Indices) -> str | None:
    """Why a column can teach a model nothing, if so. `rows` has gaps where some were dropped."""
    values = values_of(content)
    different = len(np.unique(values))
    if different == 1:
        return "constant"
    if isinstance(content, Texts):
        present = values[content.present]
        is_varied = len(np.unique(present)) > _DISTINCT_SHARE * len(present)
        return "nearly all distinct" if is_varied else None
    if isinstance(content, Moments) or different < len(values) or not (values % 1 == 0).all():
        return None
    steps = np.diff(values)
    counts = ((steps == 1) | (steps == np.diff(rows))).all()
    return "row counter" if counts or _COUNTER_NAME.fullmatch(name) else None


def fit(name: str, content: Content, rows: Indices) -> Column:
    """The encoding of a column, from these rows alone."""
    if isinstance(content, Prose):
        return ProseColumn(name)
    if isinstance(content, Texts):
        counts = np.bincount(content.places[rows])
        commonest = np.argsort(-counts, kind="stable")[:TEXT_VALUES]
        return TextColumn(name, tuple(content.values[p] for p in commonest if counts[p]))
    numbers = values_of(content)[rows]
    missing = np.isnan(numbers)
    median = 0.0 if missing.all() else float(np.median(numbers[~missing]))
    numbers[missing] = median
    low, high = float(numbers.min()), float(numbers.max())
    std = float(numbers.std()) if high > low else 0.0
    mean, indicator = float(numbers.mean()), bool(missing.any())
    column = NumberColumn(name, median, mean, std or 1.0, indicator, low, high)
    if not isinstance(content, Moments):
        return column
    cycles = cycles_in(numbers if missing.all() else numbers[~missing], content.dated)
    return MomentColumn(
        **vars(column), cycles=cycles, day_first=content.day_first, dated=content.dated
    )
