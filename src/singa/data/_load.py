"""The ways in: a name, a path or a DataFrame becomes data sets."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from singa.data._dataset import Dataset, Prepared
from singa.data._description import describe, shared_samples
from singa.data._errors import DataError, check_count, option
from singa.data._image.datasets import labelled_images, prepare_images, unlabelled_images
from singa.data._image.masks import holds_masks, labelled_masks, prepare_masks
from singa.data._image.sources import Collection, Opening, holds_images
from singa.data._named.catalogue import SAMPLE
from singa.data._progress import Progress, silently
from singa.data._recipe import ImageRecipe, MaskRecipe, Recipe, TableRecipe
from singa.data._sources import Source
from singa.data._split import check_fraction
from singa.data._table.datasets import Reading, labelled_table, prepare_table, unlabelled_tables
from singa.data._table.files import is_in_memory, is_text, name_of

Frame: TypeAlias = Any  # a DataFrame, or `Rows`

_DEFAULT_FRACTION = 0.2


@dataclass(frozen=True)
class Data:
    """Labelled data, ready to train on.

    `description` has the lines that tell how it was read, and `findings` any reasons to distrust
    a score on it.
    """

    train: Dataset
    val: Dataset
    recipe: Recipe
    description: list[str]
    findings: list[str] = field(default_factory=list)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class that each label stands for; for numbers and tags, the label columns."""
        return self.recipe.classes

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that training sees. Moving the files does not change it."""
        recipe = {name: x for name, x in self.recipe.to_dict().items() if name != "identifiers"}
        parts = [self.train.fingerprint(), self.val.fingerprint(), recipe]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def load(
    source: Source | Frame | None = None,
    *,
    val: float | Source | Frame | None = None,
    seed: int = 0,
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    upright: bool = True,
    skip_bad: bool = False,
    label: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] = (),
    task: str | None = None,
    types: Mapping[str, str] | None = None,
    missing: str | Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    folds: int = 0,
    prose: bool = False,
    encoding: str | None = None,
    recipe: Recipe | None = None,
    progress: Progress | None = None,
) -> Data:
    """Read one of `NAMES`, a table, or an image folder, list or record file (the sample).

    `val` is other such data, or the fraction to set aside (0.2) unless the data comes split.

    Images are resized to `size` and standardised, with `mean` and `std` if those are given. Unless
    `upright`, EXIF orientations are not applied. `skip_bad` leaves out unreadable images.

    A table's answers are in the columns `label` (the last), and their values decide the `task`
    unless it is given. `ignore` names columns to drop, `types` overrides what columns hold, and
    `missing` has further texts that mean an empty cell. Rows of one `group` stay on one side, and
    the latest by `time` validate. With `folds`, both sides have all rows, each with its fold.
    With `prose`, columns of running text are kept, for an encoder to read.

    A stored `recipe` is applied as it is, in place of the options that would shape a new one.
    `progress(what, done, total)` is called during slow work.
    """
    source = SAMPLE if source is None else source
    if not (isinstance(source, str | os.PathLike) or is_in_memory(source)):
        raise DataError(
            f"load takes a name, a path or a DataFrame, but got a {type(source).__name__}. Give "
            "arrays to data.Dataset, and collect a lazy frame first."
        )
    check_count("seed", seed, 0)
    held_out = _held_out(val)
    opening = Opening(encoding, skip_bad, progress or silently)
    labels, ignored, markers = map(_texts, (label, ignore, missing))
    of_tables: dict[str, object] = {
        "label": labels,
        "ignore": ignored,
        "types": types,
        "missing": markers,
    }
    of_tables["prose"] = prose
    splitting = {"group": group, "time": time, "folds": folds}

    usual = recipe.task if recipe else None
    if (task or usual) == "segment" or (
        not (task or usual or is_in_memory(source)) and holds_masks(source)
    ):
        if is_in_memory(source) or os.path.isfile(source):
            raise DataError(
                "Segmentation needs a folder of images and masks, not a table or a single file. "
                "Give that folder, or another task."
            )
        _refuse(
            source,
            "images with masks",
            **{n: x or None for n, x in (of_tables | splitting).items()},
            encoding=encoding,
        )
        if not isinstance(recipe, MaskRecipe | None):
            raise DataError(f"The task is to segment, but the recipe's is to {recipe.task}.")
        prepared = prepare_masks(
            _of_images(source),
            held_out if isinstance(held_out, float) else _of_images(held_out),
            opening,
            seed=seed,
            size=size,
            mean=mean,
            std=std,
            upright=upright,
            stored=recipe,
        )
        return _data(source, prepared, held_out)

    if is_table(source, encoding):
        _refuse(source, "a table", size=size, mean=mean, std=std)
        _refuse(source, "a table", skip_bad=skip_bad or None, upright=None if upright else False)
        _check_encoding([source] if isinstance(held_out, float) else [source, held_out], encoding)
        _check_split(val, held_out, group, time, folds)
        if not isinstance(recipe, TableRecipe | None):
            raise DataError(f"{name_of(source)} is a table, but the recipe is for images.")
        reading = Reading(
            labels, ignored, task, types or {}, markers, group, time, folds, encoding, prose
        )
        return _data(source, prepare_table(source, held_out, seed, reading, recipe), held_out)

    found = opening.collections(source)
    other: Collection | float
    if isinstance(held_out, float):
        other = found[1] if found[1:] else held_out
    else:
        other = opening.validation(_of_images(held_out))
    _refuse(source, "images", **{name: x or None for name, x in (of_tables | splitting).items()})
    _refuse(source, "images with classes", task=None if task == "classify" else task)
    if not any(isinstance(part, Collection) and part.listed for part in (found[0], other)):
        _refuse(source, "images", encoding=encoding)
    if not isinstance(recipe, ImageRecipe | None):
        raise DataError(f"{name_of(source)} holds images, but the recipe is for a table.")
    prepared = prepare_images(
        found[0],
        other,
        opening,
        seed=seed,
        size=size,
        mean=mean,
        std=std,
        upright=upright,
        stored=recipe,
    )
    if found[1:] and isinstance(held_out, float) and val is not None:
        prepared.notes.append(f"Split: kept as the data gives it, in place of the fraction {val}")
    return _data(source, prepared, other)


def is_table(source: Source | Frame | None, encoding: str | None = None) -> bool:
    """Whether `load` would read this as a table."""
    return is_in_memory(source) or (source is not None and not holds_images(source, encoding))


def _data(source: Source | Frame, prepared: Prepared, held_out: object) -> Data:
    train, val, recipe, notes, findings = prepared
    if not isinstance(held_out, float):
        findings = findings + shared_samples(train, val)
    return Data(train, val, recipe, describe(name_of(source), train, val, recipe) + notes, findings)


def _texts(given: str | Iterable[str] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    every = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    return tuple(str(text).strip() for text in every)


def _held_out(val: float | Source | Frame | None) -> float | Source | Frame:
    if isinstance(val, str | os.PathLike) or is_in_memory(val):
        return val
    check_fraction(fraction := _DEFAULT_FRACTION if val is None else float(val))
    return fraction


def _check_split(
    val: object, held_out: object, group: str | None, time: str | None, folds: int
) -> None:
    if folds and (val is not None or time is not None):
        raise DataError("With folds, every row validates in its turn. Leave out val and time.")
    for name, column in ("group", group), ("time", time):
        if column is not None and not (isinstance(held_out, float) and held_out):
            raise DataError(
                f"{option(name)} chooses the rows to set aside, but with this {option('val')} none "
                "are. Leave one of them out."
            )


def _check_encoding(sources: Sequence[Source | Frame], encoding: str | None) -> None:
    if not any(map(is_text, sources)):
        _refuse(sources[0], "typed cells", encoding=encoding)


def _of_images(source: Source | Frame) -> Source:
    if is_in_memory(source):
        raise DataError(f"{name_of(source)} is a table, but the model takes images. Give those.")
    return source


def load_labelled(
    source: Source | Frame,
    recipe: Recipe,
    *,
    skip_bad: bool = False,
    encoding: str | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """Data to evaluate a model on; of data that comes split, the validation part.

    A warning counts what is left out, and names columns that are unlike the training data's.
    """
    if isinstance(recipe, TableRecipe):
        _refuse(source, "a table", skip_bad=skip_bad or None)
        _check_encoding([source], encoding)
        dataset, notes, unlike = labelled_table(source, recipe, encoding)
        notes += unlike
    else:
        assert isinstance(recipe, ImageRecipe)
        opening = Opening(encoding, skip_bad, progress or silently)
        if isinstance(recipe, MaskRecipe):
            _refuse(source, "images with masks", encoding=encoding)
            dataset, notes = labelled_masks(_of_images(source), recipe, opening)
        else:
            dataset, notes = labelled_images(_of_images(source), recipe, opening)
    if notes:
        warnings.warn("\n".join(notes), stacklevel=2)
    return dataset


def load_inputs(
    files: Source | Frame | Iterable[Source | Frame],
    recipe: Recipe,
    *,
    encoding: str | None = None,
    skip_bad: bool = False,
) -> Dataset:
    """Images, folders of images, or tables to predict, in order. Images decode as they are used.

    `skip_bad` first tries them all, and leaves out those that are unreadable. A warning counts
    what is left out, and names columns that are unlike the training data's.
    """
    sources: list[Any] = [files]
    if not (isinstance(files, str | os.PathLike) or is_in_memory(files)):
        sources = list(files)
    if not sources:
        raise DataError("There is nothing to read. Give at least one file or folder.")
    if isinstance(recipe, TableRecipe):
        _refuse(sources[0], "a table", skip_bad=skip_bad or None)
        _check_encoding(sources, encoding)
        dataset, notes = unlabelled_tables(sources, recipe, encoding)
    else:
        assert isinstance(recipe, ImageRecipe)
        _refuse(sources[0], "images", encoding=encoding)
        dataset, notes = unlabelled_images([*map(_of_images, sources)], recipe, skip_bad=skip_bad)
    if notes:
        warnings.warn("\n".join(notes), stacklevel=2)
    return dataset


def _refuse(source: Source | Frame, content: str, **options: object) -> None:
    """Raise if any of these options, which mean nothing for `content`, is set."""
    for name, value in options.items():
        if value is not None:
            raise DataError(
                f"{option(name)} does not apply to {name_of(source)}, which is read as "
                f"{content}. Leave it out."
            )
