"""A table's labels: which rows have them, and whether they are classes, numbers or tags."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from singa._core.dtypes import Array
from singa.data._classes import Labels
from singa.data._encodings import Quantity, Tag
from singa.data._errors import DataError, option, quoted, some
from singa.data._recipe import TableRecipe
from singa.data._table.columns import Columns, Texts, bare_spelling, places_among, short_number
from singa.data._table.numbers import is_no_number

TASKS = ("classify", "regress", "tags")
_FEW_CLASSES = 20  # more different whole numbers than this are a quantity
_MANY = 0.05  # of the rows
_WORDS = ("na", "n/a", "null")  # these mean "missing", but may well name a class
_ANSWERS = (("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"), ("0", "1"))
_TRUTHS = {word: truth for pair in _ANSWERS for truth, word in enumerate(pair)}


@dataclass
class Labelled:
    """The rows that have labels, those labels, and what the user is to be told."""

    columns: Columns
    names: Sequence[str]
    task: str
    values: Array = field(init=False)  # as `Dataset.labels` has them
    classes: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)

    def targets(self, rows: Array) -> tuple[Quantity | Tag, ...]:
        """What the recipe keeps of numbers or tags, from these rows."""
        if self.task == "classify":
            return ()
        if self.task == "tags":
            return tuple(_tag(name, self.columns.texts(name)) for name in self.names)
        return tuple(
            Quantity(name, float(y.mean()), float(y.std()) or 1.0, float(y.min()), float(y.max()))
            for name, y in zip(self.names, self.values[rows].T, strict=True)
        )


def training_labels(columns: Columns, names: Sequence[str], task: str | None) -> Labelled:
    """`task` is what the user asked for; if None, the values decide."""
    if task == "classify" and len(names) > 1:
        raise DataError(
            f"Classes come from one column, but {option('label')} names {len(names)}. Name one, "
            "or leave the task out."
        )
    is_asked, task = task is not None, task or _task_for(columns, names)
    kept = _class_words(columns, names[0], is_asked) if task == "classify" else {}
    found = _with_labels(columns, names, task, kept)
    origin = f"the label column {quoted(names[0])} of {columns.table.origin}"
    hint = f" Or choose another with {option('label')}."
    if task != "classify":
        found.values, found.classes = _amounts(found), tuple(names)
        for name, values in zip(names, found.values.T, strict=True):
            if not np.ptp(values):
                cell = found.columns.describe(name, 0)
                raise DataError(f"{cell}, and so has every row. Add rows that differ.{hint}")
        return found
    written = _class_texts(found.columns, names[0], kept)
    merged = written.in_one_case()
    labels = Labels.of(merged.values[place] for place in merged.places.tolist())
    labels.check_trainable(origin, hint)
    found.values, found.classes = labels.places, labels.classes
    found.notes += _class_notes(labels, written.values, kept)
    return found


def known_labels(columns: Columns, recipe: TableRecipe) -> Labelled:
    """The labels of a table, read as the training data's were."""
    names = columns.find(recipe.labels, "Add it: it holds the true answers.")
    kept = [name.lower() for name in recipe.classes] if recipe.task == "classify" else []
    found = _with_labels(columns, names, recipe.task, kept)
    if recipe.task != "classify":
        found.values = _amounts(found)
        return found
    texts = found.columns.texts(names[0], kept)
    if (places := places_among(recipe.classes, texts.values)).min() < 0:
        texts = _class_texts(found.columns, names[0], kept)
        places = places_among(recipe.classes, texts.values)
    spelt = [recipe.classes[n] if n >= 0 else t for n, t in zip(places, texts.values, strict=True)]
    found.values = Labels(tuple(spelt), texts.places).among(recipe.classes, columns.table.origin)
    return found


def _task_for(columns: Columns, names: Sequence[str]) -> str:
    if len(names) > 1:
        are_tags = [_is_tag(columns.texts(name)) for name in names]
        for name, is_tag in zip(names, are_tags, strict=True):
            if not (all(are_tags) or columns.as_numbers(name).numeric):
                kind = "yes or no" if is_tag else "text"
                raise DataError(
                    f"Several labels must be all numbers, or all yes or no, but {quoted(name)} of "
                    f"{columns.table.origin} is {kind}. Train a model for it alone."
                )
        return "tags" if all(are_tags) else "regress"
    numbers = columns.as_numbers(names[0])
    if not numbers.numeric:
        return "classify"
    texts = [text for text in columns.texts(names[0]).values if not is_no_number(text)]
    is_few = len({*map(short_number, texts)}) <= min(_FEW_CLASSES, max(2, numbers.count // 2))
    if len(numbers.text_rows):
        return "classify" if is_few else "regress"
    if all(text.isdigit() and len(text) == len(texts[0]) for text in texts) and any(
        text.startswith("0") and text != "0" for text in texts
    ):
        return "classify"  # codes such as 007
    return "classify" if is_few and not (columns.numbers(names[0]) % 1 > 0).any() else "regress"


def _class_words(columns: Columns, name: str, is_asked: bool) -> Collection[str]:
    """Which of `NA` and its like are classes: those on many rows, if no column of numbers has them.

    A file that writes `NA` for a missing number means the same in its label, unless the user has
    asked for classes.
    """
    texts = columns.texts(name, _WORDS)
    counts: Counter[str] = Counter()
    for text, count in zip(texts.values, texts.counts.tolist(), strict=True):
        counts[text.lower()] += count
    words = {word for word in _WORDS if counts[word] >= max(2, _MANY * len(texts.places))}
    for other in columns.names if words and not is_asked else ():
        if (numbers := columns.as_numbers(other)).numeric:
            gaps = columns.table.cells(other)[np.isnan(numbers.with_point)]
            words -= {*np.strings.lower(gaps).tolist()}
    return words


def _with_labels(
    columns: Columns, names: Sequence[str], task: str, kept: Collection[str]
) -> Labelled:
    """Without the rows that lack a label, so that nothing in those is ever checked."""
    table, has_all, words = columns.table, np.ones(len(columns.table), bool), Counter[str]()
    for name in names:
        texts = columns.texts(name, kept)
        if task != "classify" or _is_graded(columns, name, kept):
            texts = texts.renamed("" if is_no_number(text) else text for text in texts.values)
        if not (present := texts.present).any():
            raise DataError(
                f"The label column {quoted(name)} of {table.origin} is empty. Fill it in, or "
                f"choose another with {option('label')}."
            )
        has_all &= present
        words.update(filter(None, table.cells(name)[~present].tolist()))
    if has_all.all():
        return Labelled(columns, names, task)
    if not has_all.any():
        raise DataError(f"No row of {table.origin} has all of {some(names)}. Name fewer labels.")
    found = Labelled(Columns(table.only(np.flatnonzero(has_all))), names, task)
    found.notes.append(f"Dropped rows: {(~has_all).sum():,} without a label in {table.origin}")
    if words:
        found.notes.append(f"  A label of {some(sorted(words))} counts as missing")
    common = [w for w, n in words.items() if w.lower() in _WORDS and n >= _MANY * len(table)]
    if common and task == "classify":
        found.findings.append(
            f"{sum(words[word] for word in common):,} of {len(table):,} rows were dropped, as "
            f"their label is {some(common)}. If that is a class, say so with the task classify: "
            f"{option('task')}."
        )
    return found


def _is_graded(columns: Columns, name: str, kept: Collection[str]) -> bool:
    """Whether classes are numbers, among which a dash is missing and no class."""
    numbers = columns.as_numbers(name)
    if not numbers.numeric or len(numbers.text_rows) or any(map(is_no_number, kept)):
        return False
    return numbers.count >= (1 - _MANY) * int(columns.texts(name).present.sum())


def _class_texts(columns: Columns, name: str, kept: Collection[str]) -> Texts:
    """A label column, in which "1" and "1.0" are one class. "1E3" and "(1)" stay as written."""
    texts, numbers = columns.texts(name, kept), columns.as_numbers(name)
    if numbers.count < len(texts.places):
        return texts
    values = columns.numbers(name)[np.unique(texts.places, return_index=True)[1]]
    return texts.renamed(
        np.format_float_positional(value, trim="-")
        if text.startswith("+") or {*text} & {*".,"}
        else text
        for text, value in zip(texts.values, values, strict=True)
    )


def _class_notes(labels: Labels, written: list[str], kept: Collection[str]) -> list[str]:
    notes = []
    if respelt := sorted({*written} - {*labels.classes}):
        notes.append(f"Merged: the labels {some(respelt)}, with their commoner letter case")
    bare = {name: bare_spelling(name).casefold() for name in labels.classes}
    counts = Counter(bare.values())
    if alike := [name for name in labels.classes if counts[bare[name]] > 1]:
        notes.append(
            f"Kept apart: the labels {some(alike)}, which differ only in letter case, letter "
            "width or a full stop. If they mean the same, spell them alike"
        )
    if words := [name for name in labels.classes if name.lower() in kept]:
        notes.append(
            f"Read as a class: {some(words)}. If it marks a missing label, name it with "
            f"{option('missing')}"
        )
    return notes


def _is_tag(texts: Texts) -> bool:
    return all(short_number(text).lower() in _TRUTHS or is_no_number(text) for text in texts.values)


def _tag(name: str, texts: Texts) -> Tag:
    rarest_first = (texts.values[place] for place in np.argsort(texts.counts, kind="stable"))
    spelt = {_TRUTHS[text.lower()]: text for text in map(short_number, rarest_first)}
    return Tag(name, spelt[0], spelt[1])


def _amounts(found: Labelled) -> Array:
    """(N, labels): float64 numbers, or float32 tags."""
    if found.task == "regress":
        return np.column_stack([found.columns.numbers(name) for name in found.names])
    truths = []
    for name in found.names:
        texts = found.columns.texts(name)
        known = [_TRUTHS.get(short_number(text).lower()) for text in texts.values]
        if None in known:
            raise DataError(
                f"{found.columns.describe(name, texts.first_row(known.index(None)))}, but a tag is "
                "yes or no, true or false, or 1 or 0. Correct it, or leave the cell empty."
            )
        truths.append(np.array(known, np.float32)[texts.places])
    return np.column_stack(truths)
