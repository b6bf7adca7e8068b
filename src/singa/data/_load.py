"""The ways in: a name or a path becomes data sets."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from singa.data._dataset import Dataset
from singa.data._errors import DataError, check_count, option, quoted, some
from singa.data._image.datasets import labelled_images, prepare_images, unlabelled_images
from singa.data._named.catalogue import SAMPLE
from singa.data._progress import Progress, silently
from singa.data._recipe import ImageRecipe, Recipe, TableRecipe
from singa.data._sources import Collection, Opening, Source
from singa.data._split import check_fraction
from singa.data._table.datasets import labelled_table, prepare_table, unlabelled_tables

_DEFAULT_FRACTION = 0.2
_CLASSES_SHOWN = 20


@dataclass(frozen=True)
class Data:
    """Labelled data, ready to train on. `description` has the lines that tell how it was read."""

    train: Dataset
    val: Dataset
    recipe: Recipe
    description: list[str]

    @property
    def classes(self) -> tuple[str, ...]:
        """The class that each label stands for."""
        return self.recipe.classes

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that training sees. Moving the files does not change it."""
        parts = [self.train.fingerprint(), self.val.fingerprint(), self.recipe.to_dict()]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def load(
    source: Source | None = None,
    *,
    val: float | Source | None = None,
    seed: int = 0,
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    upright: bool = True,
    skip_bad: bool = False,
    label: str | None = None,
    ignore: str | Sequence[str] = (),
    literal: bool = False,
    encoding: str | None = None,
    progress: Progress | None = None,
) -> Data:
    """Read one of `NAMES`, an image folder, list or record file, or a CSV; by default, the sample.

    `val` is other such data, or the fraction to set aside (0.2) unless the data comes split.

    Images are resized to `size` and standardised, with `mean` and `std` if those are given. Unless
    `upright`, EXIF orientations are not applied. `skip_bad` leaves out unreadable images.
    A table's classes are in the column `label` (the last), and `ignore` names columns to drop.
    `literal` reads it as release 0.1 did, with dates left as the text or numbers they are.
    `progress(what, done, total)` is called during slow work.
    """
    source = SAMPLE if source is None else source
    check_count("seed", seed, 0)
    held_out = _held_out(val)
    opening = Opening(encoding, skip_bad, progress or silently)
    recipe: Recipe

    if not (found := opening.collections(source)):
        _refuse(source, "a table", size=size, mean=mean, std=std)
        _refuse(source, "a table", skip_bad=skip_bad or None, upright=None if upright else False)
        ignore = [ignore] if isinstance(ignore, str) else ignore
        train, validation, recipe, notes = prepare_table(
            source,
            held_out,
            seed=seed,
            label=label,
            ignore=ignore,
            encoding=encoding,
            literal=literal,
        )
        return Data(train, validation, recipe, _describe(source, train, validation, recipe) + notes)

    other: Collection | float
    if not isinstance(held_out, float):
        other = opening.validation(held_out)
    else:
        other = found[1] if found[1:] else held_out
    _refuse(source, "images", label=label, ignore=ignore or None, literal=literal or None)
    if not any(isinstance(part, Collection) and part.listed for part in (found[0], other)):
        _refuse(source, "images", encoding=encoding)
    train, validation, recipe, notes = prepare_images(
        found[0], other, opening, seed=seed, size=size, mean=mean, std=std, upright=upright
    )
    if found[1:] and isinstance(held_out, float) and val is not None:
        notes.append(f"Split: kept as the data gives it, in place of the fraction {val}")
    return Data(train, validation, recipe, _describe(source, train, validation, recipe) + notes)


def _held_out(val: float | Source | None) -> float | Source:
    if isinstance(val, str | os.PathLike):
        return val
    check_fraction(fraction := _DEFAULT_FRACTION if val is None else float(val))
    return fraction


def load_labelled(
    source: Source,
    recipe: Recipe,
    *,
    skip_bad: bool = False,
    encoding: str | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """Data to evaluate a model on; of data that comes split, the validation part.

    What is left out is counted in a warning.
    """
    if isinstance(recipe, TableRecipe):
        _refuse(source, "a table", skip_bad=skip_bad or None)
        dataset, notes = labelled_table(source, recipe, encoding)
    else:
        assert isinstance(recipe, ImageRecipe)
        opening = Opening(encoding, skip_bad, progress or silently)
        dataset, notes = labelled_images(source, recipe, opening)
    if notes:
        warnings.warn("\n".join(notes), stacklevel=2)
    return dataset


def load_inputs(
    files: Source | Iterable[Source],
    recipe: Recipe,
    *,
    encoding: str | None = None,
    skip_bad: bool = False,
) -> Dataset:
    """Images, folders of images, or CSVs to predict, in order. Images decode as they are used.

    `skip_bad` first tries them all, and leaves out those that are unreadable, with a warning.
    """
    sources = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not sources:
        raise DataError("There is nothing to read. Give at least one file or folder.")
    if isinstance(recipe, TableRecipe):
        _refuse(sources[0], "a table", skip_bad=skip_bad or None)
        return unlabelled_tables(sources, recipe, encoding)
    assert isinstance(recipe, ImageRecipe)
    _refuse(sources[0], "images", encoding=encoding)
    dataset, notes = unlabelled_images(sources, recipe, skip_bad=skip_bad)
    if notes:
        warnings.warn("\n".join(notes), stacklevel=2)
    return dataset


def _refuse(source: Source, content: str, **options: object) -> None:
    """Raise if any of these options, which mean nothing for `content`, is set."""
    for name, value in options.items():
        if value is not None:
            raise DataError(
                f"{option(name)} does not apply to {os.fspath(source)}, which is read as "
                f"{content}. Leave it out."
            )


def _describe(source: Source, train: Dataset, val: Dataset, recipe: Recipe) -> list[str]:
    assert train.labels is not None
    counts = np.bincount(train.labels, minlength=len(recipe.classes))
    classes = [f"{quoted(c)} {n:,}" for c, n in zip(recipe.classes, counts, strict=True)]
    more = ", ..." if len(classes) > _CLASSES_SHOWN else ""
    unit = "rows" if isinstance(recipe, TableRecipe) else "images"
    lines = [
        f"Data: {os.fspath(source)}, {len(train):,} training and {len(val):,} validation {unit}",
        f"Classes: {len(classes):,} ({', '.join(classes[:_CLASSES_SHOWN])}{more})",
    ]
    shape = " x ".join(map(str, recipe.shape))
    if isinstance(recipe, TableRecipe):
        names = some(column.name for column in recipe.columns)
        return [*lines, f"Label: {quoted(recipe.label)}", f"Input: {shape} values, from {names}"]
    return [*lines, f"Input: {shape} ({'grey' if recipe.shape[0] == 1 else 'RGB'})"]
