"""From tables to data sets and their recipe."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from singa._core.dtypes import Array
from singa.data._arrays import Indices, digests
from singa.data._classes import Labels, Spellings
from singa.data._dataset import Dataset
from singa.data._errors import DataError, option, quoted, some
from singa.data._image.listing import is_image
from singa.data._recipe import Column, DateColumn, NumberColumn, TableRecipe, TextColumn
from singa.data._sources import Source, check_text, existing
from singa.data._split import split
from singa.data._table.columns import Columns, Dates, Texts, why_useless
from singa.data._table.delimited import Table, read_table

_TEXT_VALUES = 100


def prepare_table(
    source: Source,
    val: Source | float,
    *,
    seed: int,
    label: str | None,
    ignore: Sequence[str],
    encoding: str | None,
    literal: bool,
) -> tuple[Dataset, Dataset, TableRecipe, list[str]]:
    """The training and validation sets, their recipe, and notes for the user."""
    columns = Columns(_open(source, encoding))
    path = columns.table.path
    ignored = columns.find(ignore, f"Correct {option('ignore')}.")
    label = columns.names[-1] if label is None else label
    [label] = columns.find([label], f"Correct {option('label')}.")
    if label in ignored:
        raise DataError(
            f"{quoted(label)} is the label column of {path}, so it cannot be ignored. Name another "
            f"with {option('label')}."
        )
    written = columns.classes(label)
    labels, rows, notes = _labels(written.in_one_case(), columns, label)
    labels.check_trainable(
        f"the label column {quoted(label)} of {path}", f" Or choose another with {option('label')}."
    )
    if columns.table.header_line > 1:
        notes.append(f"Header: line {columns.table.header_line} of {path}")
    if respelt := sorted({*written.values} - {"", *labels.classes}):
        notes.append(f"Merged: the labels {some(respelt)}, with their commoner letter case")
    cases = Counter(name.casefold() for name in labels.classes)
    if alike := [name for name in labels.classes if cases[name.casefold()] > 1]:
        notes.append(
            f"Kept apart: the labels {some(alike)}, which may be codes that differ in letter case. "
            "If they mean the same, spell them alike"
        )

    contents, dropped = {}, defaultdict(list, ignored=ignored)
    for name in columns.names:
        if name != label and name not in ignored:
            dates = None if literal else columns.as_dates(name, rows)
            notes += [f"Read as dates: {quoted(name)}"] if dates else columns.doubts(name)
            content = dates or columns.content(name)
            if reason := why_useless(name, content, rows, literal):
                dropped[reason].append(name)
            else:
                contents[name] = content
    reasons = [f"{some(names)} ({reason})" for reason, names in dropped.items() if names]
    if not contents:
        raise DataError(
            f"{path} has no column to learn {quoted(label)} from. Dropped: "
            f"{'; '.join(reasons) or 'none'}. Add columns of numbers or of categories."
        )
    notes += [f"Dropped columns: {reason}" for reason in reasons]

    if isinstance(val, float):
        cells = np.column_stack(
            [c.places if isinstance(c, Texts) else c for c in contents.values()]
        )
        train_rows, val_rows = split(digests(cells, rows), labels.places, val, seed)
    else:
        train_rows = np.arange(len(rows))
    fitted = tuple(_fit(name, content, rows[train_rows]) for name, content in contents.items())
    recipe = TableRecipe(labels.classes, label, fitted)
    whole = _dataset(columns, list(contents.values()), recipe).subset(rows)
    whole.labels = labels.places
    if isinstance(val, float):
        return whole.subset(train_rows), whole.subset(val_rows), recipe, notes
    validation, more_notes = labelled_table(val, recipe, encoding)
    return whole, validation, recipe, notes + more_notes


def labelled_table(
    source: Source, recipe: TableRecipe, encoding: str | None
) -> tuple[Dataset, list[str]]:
    columns = _open_for(recipe, source, encoding)
    path = columns.table.path
    [label] = columns.find([recipe.label], "Add it: it holds the true classes.")
    labels, rows, notes = _labels(columns.classes(label), columns, label)
    dataset = _dataset(columns, _contents(columns, recipe), recipe).subset(rows)
    dataset.labels = labels.among(recipe.classes, str(path))
    return dataset, notes


def unlabelled_tables(
    sources: Sequence[Source], recipe: TableRecipe, encoding: str | None
) -> Dataset:
    parts = []
    for source in sources:
        columns = _open_for(recipe, source, encoding)
        parts.append(_dataset(columns, _contents(columns, recipe), recipe))
    starts = np.cumsum([0, *map(len, parts)])

    def source_of(row: int) -> str:
        part = int(np.searchsorted(starts, row, "right")) - 1
        return parts[part].source(row - starts[part])

    return Dataset._of(np.concatenate([part.samples() for part in parts]), None, recipe, source_of)


def _open_for(recipe: TableRecipe, source: Source, encoding: str | None) -> Columns:
    return Columns(_open(source, encoding, [c.name for c in recipe.columns]))


def _open(source: Source, encoding: str | None, expected: Sequence[str] = ()) -> Table:
    path = existing(source)
    if path.is_dir() or is_image(path.name):
        raise DataError(f"{path} is not a table, and the model takes table rows. Give a CSV file.")
    check_text(path)
    return read_table(path, encoding, expected)


def _labels(texts: Texts, columns: Columns, name: str) -> tuple[Labels, Indices, list[str]]:
    """The labels, the rows that have one, and a note of the others, which go unchecked."""
    path = columns.table.path
    rows = np.flatnonzero(np.array([text != "" for text in texts.values])[texts.places])
    if not len(rows):
        raise DataError(
            f"The label column {quoted(name)} of {path} is empty. Fill it in, or choose another "
            f"with {option('label')}."
        )
    notes = []
    if len(lacking := np.delete(columns.table.cells(name), rows)):
        columns.check_only(rows)
        notes.append(f"Dropped rows: {len(lacking):,} without a label in {path}")
        if words := sorted({*lacking.tolist()} - {""}):
            notes.append(
                f"  A label of {some(words)} counts as missing. If it is a class, rename it"
            )
    return Labels.of(texts.values[place] for place in texts.places[rows].tolist()), rows, notes


def _fit(name: str, content: Array | Texts, rows: Indices) -> Column:
    if isinstance(content, Texts):
        counts = np.bincount(content.places[rows])
        commonest = np.argsort(-counts, kind="stable")[:_TEXT_VALUES]
        values = tuple(content.values[p] for p in commonest if counts[p])
        if isinstance(content, Dates):
            return DateColumn(name, values, content.day_first)
        return TextColumn(name, values)
    numbers = content[rows]
    missing = np.isnan(numbers)
    median = 0.0 if missing.all() else float(np.median(numbers[~missing]))
    numbers[missing] = median
    std = float(numbers.std()) if np.ptp(numbers) else 0.0
    return NumberColumn(name, median, float(numbers.mean()), std or 1.0, bool(missing.any()))


def _contents(columns: Columns, recipe: TableRecipe) -> list[Array | Texts]:
    """A new table's columns, read as the training data's were."""
    names = columns.find((c.name for c in recipe.columns), "Add it: the model was trained with it.")

    def read(name: str, column: Column) -> Array | Texts:
        if isinstance(column, DateColumn):
            return columns.dates(name, column.day_first)
        return columns.numbers(name) if isinstance(column, NumberColumn) else columns.texts(name)

    return list(map(read, names, recipe.columns))


def _dataset(columns: Columns, contents: list[Array | Texts], recipe: TableRecipe) -> Dataset:
    """All of a table's rows, without labels."""
    path, lines = columns.table.path, columns.table.lines
    samples = np.empty((len(lines), len(contents)))
    for place, (column, content) in enumerate(zip(recipe.columns, contents, strict=True)):
        if isinstance(content, Texts):
            assert isinstance(column, TextColumn)
            content = _places(content, column, path)
        samples[:, place] = content
    return Dataset._of(samples, None, recipe, lambda row: f"{path}:{lines[row]}")


def _places(texts: Texts, column: TextColumn, path: Path) -> Array:
    known = Spellings(column.values)
    places = np.array([known.place(text) for text in texts.values])
    if (places < 0).all() and len(column.values) < _TEXT_VALUES and any(texts.values):
        warnings.warn(
            f"{path}: column {quoted(column.name)} has only values that training never saw, such "
            f"as {some(texts.values, 3)}. The known ones are {some(column.values, 3)}.",
            stacklevel=2,
        )
    return np.where(places < 0, len(column.values), places)[texts.places]
