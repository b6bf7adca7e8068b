"""From tables to data sets and their recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from singa._core.dtypes import Array
from singa.data._arrays import Indices, digests
from singa.data._dataset import Dataset, Folded, Prepared
from singa.data._encodings import ProseColumn, TextColumn
from singa.data._errors import DataError, check_count, option, quoted, some
from singa.data._recipe import TableRecipe
from singa.data._table.columns import Columns, Texts
from singa.data._table.files import TableSource, open_table
from singa.data._table.findings import drift, leaks
from singa.data._table.inference import TYPES, Content, Inferred, fit, infer, values_of
from singa.data._table.labels import TASKS, Labelled, known_labels, training_labels
from singa.data._table.samples import contents_for, prose_of, samples_of
from singa.data._table.splits import Order
from singa.data._table.table import Table


@dataclass(frozen=True)
class Reading:
    """The options of `load` that say how to read a table."""

    label: Sequence[str]
    ignore: Sequence[str]
    task: str | None
    types: Mapping[str, str]
    missing: tuple[str, ...]
    group: str | None
    time: str | None
    folds: int
    encoding: str | None
    prose: bool

    def __post_init__(self) -> None:
        if self.task not in (None, *TASKS):
            raise DataError(
                f"{option('task')} must be one of {some(TASKS)} for a table, but is {self.task!r}."
            )
        for name, kind in self.types.items():
            if kind not in TYPES:
                raise DataError(
                    f"The type of {quoted(name)} must be one of {some(TYPES)}, but is {kind!r}."
                )
            if kind == "prose" and not self.prose:
                raise DataError(
                    f"{quoted(name)} can be prose only where an encoder reads it, as in `singa "
                    "train`. Give it another type."
                )
        if self.folds:
            check_count("folds", self.folds, 2)


def prepare_table(
    source: TableSource,
    val: TableSource | float,
    seed: int,
    reading: Reading,
    stored: TableRecipe | None,
) -> Prepared:
    """With a `stored` recipe, nothing is inferred: only the split is made again."""
    if stored:
        columns, notes = _open_for(stored, source, reading.encoding, is_new=False)
        labelled = known_labels(columns, stored)
        contents = contents_for(stored, labelled.columns)
    else:
        table, notes = open_table(source, reading.encoding)
        columns = Columns(replace(table, missing=reading.missing))
        labelled, inferred = _infer(columns, reading)
        contents = list(inferred.contents.values())
    columns, table = labelled.columns, labelled.columns.table
    notes += labelled.notes
    if table.header_line > 1:
        notes.append(f"Header: line {table.header_line} of {table.origin}")

    order = Order.read(columns, *(_named(columns, reading, role) for role in ("group", "time")))
    if stored and stored.version < 3:  # which kept equal rows on one side
        order = replace(order, groups=_equal_rows(contents), stream=())
    classes = labelled.values if labelled.task == "classify" else np.zeros(len(table), np.int8)
    folds = stored.folds if stored else reading.folds
    train_rows, val_rows = np.arange(len(table)), np.arange(0)
    if isinstance(val, float) and not folds:
        train_rows, val_rows = order.split(classes, val, seed)
    recipe = stored or _recipe(labelled, inferred, train_rows, reading)
    if not stored:
        notes += [*inferred.notes, *(f"Dropped columns: {reason}" for reason in inferred.reasons)]

    samples = samples_of(contents, recipe)
    whole = _dataset([table], samples, labelled.values, recipe, prose_of(contents))
    findings = labelled.findings + leaks(samples, labelled.values, recipe)
    train: Dataset
    validation: Dataset
    if folds:
        train = validation = Folded.of(whole, order.folds(classes, folds, seed))
    elif isinstance(val, float):
        train, validation = whole.subset(train_rows), whole.subset(val_rows)
    else:
        validation, left_out, unlike = labelled_table(val, recipe, reading.encoding)
        train, notes, findings = whole, notes + left_out, findings + unlike
    return Prepared(train, validation, recipe, notes + order.note, findings)


def labelled_table(
    source: TableSource, recipe: TableRecipe, encoding: str | None
) -> tuple[Dataset, list[str], list[str]]:
    """The rows that have labels, notes of the others, and how they differ from training's."""
    columns, notes = _open_for(recipe, source, encoding)
    labelled = known_labels(columns, recipe)
    table, contents = labelled.columns.table, contents_for(recipe, labelled.columns)
    samples = samples_of(contents, recipe)
    dataset = _dataset([table], samples, labelled.values, recipe, prose_of(contents))
    return dataset, notes + labelled.notes, list(drift(table.origin, contents, recipe))


def unlabelled_tables(
    sources: Sequence[TableSource], recipe: TableRecipe, encoding: str | None
) -> tuple[Dataset, list[str]]:
    tables, samples, notes, prose = [], [], [], {}
    for source in sources:
        columns, left_out = _open_for(recipe, source, encoding)
        contents = contents_for(recipe, columns)
        tables.append(columns.table)
        samples.append(samples_of(contents, recipe))
        prose.update(prose_of(contents))
        notes += [*left_out, *drift(columns.table.origin, contents, recipe)]
    return _dataset(tables, np.concatenate(samples), None, recipe, prose), notes


def _open_for(
    recipe: TableRecipe, source: TableSource, encoding: str | None, *, is_new: bool = True
) -> tuple[Columns, list[str]]:
    """The training table is read as it was before it had a recipe."""
    known: dict[str, Sequence[str] | None] = dict.fromkeys(recipe.prose)
    known |= {c.name: c.values for c in recipe.columns if isinstance(c, TextColumn)}
    if recipe.task == "classify":
        known[recipe.labels[0]] = recipe.classes
    names = [column.name for column in recipe.columns]
    table, notes = open_table(source, encoding, names, known if is_new else {})
    return Columns(replace(table, missing=recipe.missing)), notes


def _named(columns: Columns, reading: Reading, role: str) -> str | None:
    name = getattr(reading, role)
    return None if name is None else columns.find([name], f"Correct {option(role)}.")[0]


def _infer(columns: Columns, reading: Reading) -> tuple[Labelled, Inferred]:
    origin, group = columns.table.origin, _named(columns, reading, "group")
    ignored = columns.find(reading.ignore, f"Correct {option('ignore')}.")
    typed = columns.find(reading.types, f"Correct {option('types')}.")
    types = dict(zip(typed, reading.types.values(), strict=True))
    labels = columns.find(reading.label or columns.names[-1:], f"Correct {option('label')}.")
    labels = list(dict.fromkeys(labels))
    for name in labels:
        if name in ignored or name == group:
            raise DataError(
                f"{quoted(name)} is the label column of {origin}, so it cannot be ignored or name "
                f"the groups. Name another with {option('label')}."
            )
    task = reading.task
    for name in types.keys() & labels:
        implied = {"number": "regress", "category": "classify", "text": "classify"}.get(types[name])
        if implied is None or task not in (None, implied):
            raise DataError(
                f"The label {quoted(name)} cannot have the type {types[name]} here. Leave its type "
                f"out, and use {option('task')}."
            )
        task = implied
    labelled = training_labels(columns, labels, task)
    unused = {*labels, *ignored, group}
    used = [name for name in columns.names if name not in unused]
    inferred = infer(labelled.columns, used, types, reading.prose)
    for reason, names in ("ignored", ignored), ("the groups", [group] if group else []):
        if names:
            inferred.dropped[reason] = names
    if not inferred.contents:
        raise DataError(
            f"{origin} has no column to learn {some(labels)} from. Dropped: "
            f"{'; '.join(inferred.reasons) or 'none'}. Add columns of numbers or of categories, or "
            f"keep one with {option('types')}."
        )
    return labelled, inferred


def _recipe(labelled: Labelled, inferred: Inferred, rows: Indices, reading: Reading) -> TableRecipe:
    dropped = {n for why, names in inferred.dropped.items() if why != "constant" for n in names}
    columns = tuple(fit(name, content, rows) for name, content in inferred.contents.items())
    return TableRecipe(
        labelled.classes,
        labelled.names[0],
        columns,
        labelled.targets(rows),
        tuple(name for name in labelled.columns.names if name in dropped),
        reading.missing,
        reading.folds,
        4 if any(isinstance(column, ProseColumn) for column in columns) else 3,
    )


def _equal_rows(contents: Sequence[Content]) -> Array:
    merged = (c.in_one_case() if isinstance(c, Texts) else c for c in contents)
    cells = np.column_stack([values_of(content) for content in merged])
    return digests(cells, np.arange(len(cells)))


def _dataset(
    tables: list[Table],
    samples: Array,
    labels: Array | None,
    recipe: TableRecipe,
    prose: dict[float, str],
) -> Dataset:
    """`samples` has the rows of these tables, one after another."""
    starts = np.cumsum([0, *map(len, tables)])

    def source(row: int) -> str:
        part = int(np.searchsorted(starts, row, "right")) - 1
        return tables[part].where(row - starts[part])

    def cells(rows: Indices) -> dict[str, list[str]]:
        parts = np.searchsorted(starts, rows, "right") - 1
        found = {name: [""] * len(rows) for table in tables for name in table.places}
        for part, table in enumerate(tables):
            places = np.flatnonzero(parts == part)
            written = table.written(rows[places] - starts[part])
            for place, row in zip(places.tolist(), written, strict=True):
                for name, cell in zip(table.places, row, strict=True):
                    found[name][place] = cell
        return found

    dataset = Dataset._of(samples, labels, recipe, source)
    dataset._cells, dataset._prose = cells, prose
    return dataset
