"""Reading a table's rows as a recipe says."""

from collections.abc import Sequence

import numpy as np

from singa._core.dtypes import Array
from singa.data._classes import Spellings
from singa.data._encodings import (
    Column,
    DateTextColumn,
    MomentColumn,
    NumberColumn,
    ProseColumn,
    TextColumn,
)
from singa.data._recipe import TableRecipe
from singa.data._table.columns import Columns, Texts, places_among
from singa.data._table.inference import Content, values_of
from singa.data._table.moments import in_iso, read_moments
from singa.data._table.prose import Prose


def contents_for(recipe: TableRecipe, columns: Columns) -> list[Content]:
    names = columns.find((c.name for c in recipe.columns), "Add it: the model was trained with it.")
    return [
        _read(columns, name, column) for name, column in zip(names, recipe.columns, strict=True)
    ]


def _read(columns: Columns, name: str, column: Column) -> Content:
    if isinstance(column, MomentColumn):
        return read_moments(columns, name, column.dated, column.day_first)
    if isinstance(column, NumberColumn):
        return columns.numbers(name)
    texts = columns.texts(name)
    if isinstance(column, ProseColumn):
        return Prose(texts)
    if not isinstance(column, DateTextColumn):
        return texts
    spelt, _ = in_iso(columns, name, texts, column.day_first)
    return texts.renamed(date or text for date, text in zip(spelt, texts.values, strict=True))


def samples_of(contents: Sequence[Content], recipe: TableRecipe) -> Array:
    samples = np.empty((len(values_of(contents[0])), len(contents)))
    for place, (column, content) in enumerate(zip(recipe.columns, contents, strict=True)):
        if isinstance(content, Texts):
            assert isinstance(column, TextColumn)
            samples[:, place] = _places(content, column, recipe.version)
        else:
            samples[:, place] = values_of(content)
    return samples


def prose_of(contents: Sequence[Content]) -> dict[float, str]:
    """The running texts, by the numbers that samples have in their place."""
    return {k: x for c in contents if isinstance(c, Prose) for k, x in c.by_key().items()}


def _places(texts: Texts, column: TextColumn, version: int) -> Array:
    if version < 3:  # for which 1 and 1.0 are two texts
        places = np.array(list(map(Spellings(column.values).place, texts.values)))
    else:
        places = places_among(column.values, texts.values)
    found: Array = np.where(places < 0, len(column.values), places)[texts.places]
    return found
