"""Pictures with a mask each: a folder with `images/` and `masks/`, matched by stem."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from singa._core.dtypes import Array
from singa.data._classes import Labels
from singa.data._dataset import Dataset, Prepared
from singa.data._errors import DataError, check_count, option, some
from singa.data._image.datasets import (
    Readable,
    channel_statistics,
    form_of,
    level_notes,
    skipped_notes,
)
from singa.data._image.decoding import Files, Form, default_size, range_of_levels
from singa.data._image.listing import given_split, images_under
from singa.data._image.sources import Collection, Opening
from singa.data._named.catalogue import name_of
from singa.data._recipe import MaskRecipe
from singa.data._sources import Source, existing
from singa.data._split import split
from singa.io import FormatError
from singa.io._images import opened, shown_size

UNLABELLED = 255  # among other numbers than 0, as in PASCAL VOC; and in a data set's labels

_LARGEST_DEFAULT_SIZE = 128
_MOST_BETWEEN = 16  # levels between 0 and 255, where those two make up most of the masks
_HIGHEST_USUAL = 200  # of class numbers, which count up from 0
_ASPECT_TOLERANCE = 0.02


def holds_masks(source: Source) -> bool:
    path = Path(os.path.expanduser(source))
    return not name_of(source) and path.is_dir() and _subfolders(given_split(path)[0]) is not None


@dataclass(frozen=True)
class _Pairs:
    """The pictures that can be read, their resized masks, and the pixels of each mask number."""

    pictures: Readable
    masks: Array
    counts: Array
    notes: list[str]

    def dataset(self, recipe: MaskRecipe) -> Dataset:
        numbers, origin = [int(name) for name in recipe.classes], self.pictures.collection.origin
        if unknown := sorted({*np.flatnonzero(self.counts).tolist()} - {*numbers, UNLABELLED}):
            raise DataError(
                f"The masks of {origin} have the numbers {some(map(str, unknown))}, but the "
                f"classes are {some(recipe.classes)}. Number all masks the same way."
            )
        places = np.full(256, UNLABELLED, np.uint8)
        places[numbers] = range(len(numbers))
        images, kept = self.pictures.collection.images, self.pictures.numbers
        dataset = Dataset._of(
            self.pictures.store, places[self.masks], recipe, lambda n: images.source(int(kept[n]))
        )
        dataset._digests = self.pictures.digests
        return dataset


def prepare_masks(
    source: Source,
    val: Source | float,
    opening: Opening,
    *,
    seed: int,
    size: int | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    upright: bool,
    stored: MaskRecipe | None,
) -> Prepared:
    """With a `stored` recipe, nothing is measured: only the split is made again."""
    if (mean is None) != (std is None):
        raise DataError("mean and std go together: give both, or neither to have them measured.")
    folder, other = given_split(existing(source))
    other = other if isinstance(val, float) else _validation_folder(val)
    if (recipe := stored) is None:
        pictures = Files(_match(folder, opening.skip_bad)[0])
        size = default_size(pictures, _LARGEST_DEFAULT_SIZE) if size is None else size
        check_count("size", size, 1)
        levels = range_of_levels(pictures)
        recipe = MaskRecipe((), int(size), _floats(mean, 0), _floats(std, 1), upright, levels)
    first = _read(folder, form_of(recipe), opening)
    second = _read(other, form_of(recipe), opening) if other else first
    if other:
        train_rows, val_rows = np.arange(len(first.masks)), np.arange(len(second.masks))
    else:
        assert isinstance(val, float)
        train_rows, val_rows = split(first.pictures.digests, np.zeros(len(first.masks)), val, seed)
    if stored is None:
        if mean is None:
            mean, std = channel_statistics(first.pictures.store, train_rows)
        classes = _classes(first.counts, folder)
        recipe = replace(recipe, classes=classes, mean=_floats(mean, 0), std=_floats(std, 1))
    notes = first.notes + (second.notes if other else []) + level_notes(recipe)
    train, validation = first.dataset(recipe), second.dataset(recipe)
    return Prepared(train.subset(train_rows), validation.subset(val_rows), recipe, notes, [])


def labelled_masks(
    source: Source, recipe: MaskRecipe, opening: Opening
) -> tuple[Dataset, list[str]]:
    pairs = _read(_validation_folder(source), form_of(recipe), opening)
    return pairs.dataset(recipe), pairs.notes


def _floats(given: Sequence[float] | None, otherwise: float) -> tuple[float, ...]:
    return tuple(map(float, [otherwise] * 3 if given is None else given))


def _validation_folder(source: Source) -> Path:
    if not (path := existing(source)).is_dir():
        return path
    train, val = given_split(path)
    return val or train


def _subfolders(folder: Path) -> tuple[Path, Path] | None:
    inside = {path.name.lower(): path for path in folder.iterdir()} if folder.is_dir() else {}
    found = [inside[name] for name in ("images", "masks") if name in inside]
    return (found[0], found[1]) if len(found) == 2 and all(map(Path.is_dir, found)) else None


def _match(folder: Path, skip_bad: bool) -> tuple[list[str], list[str], list[str]]:
    """The paths of the pictures and of their masks, and notes."""
    if (subfolders := _subfolders(folder)) is None:
        raise DataError(f"To segment, {folder} must be a folder that holds images/ and masks/.")
    pictures, masks = map(_by_stem, subfolders)
    lonely = [f"{path} has no mask." for stem, path in pictures.items() if stem not in masks]
    if not pictures or len(lonely) == len(pictures) or (lonely and not skip_bad):
        cause = lonely[0] if lonely else f"{subfolders[0]} has no images."
        raise DataError(
            f"{cause} Each picture in images/ needs a PNG of the same stem in masks/, as a.jpg "
            f"has a.png. To leave out those without one, use {option('skip_bad')}."
        )
    notes = skipped_notes(lonely, str(folder))
    if spare := len(masks.keys() - pictures.keys()):
        notes.append(f"Passed over: {spare:,} masks in {folder} that have no picture")
    stems = [stem for stem in pictures if stem in masks]
    return [pictures[stem] for stem in stems], [masks[stem] for stem in stems], notes


def _by_stem(folder: Path) -> dict[str, str]:
    paths: dict[str, str] = {}
    for path in images_under(str(folder)):
        stem = os.path.splitext(os.path.relpath(path, folder))[0]
        if paths.setdefault(stem, path) != path:
            raise DataError(f"{paths[stem]} and {path} have the same stem. Rename or remove one.")
    return paths


def _read(folder: Path, form: Form, opening: Opening) -> _Pairs:
    from PIL.Image import Resampling, fromarray

    paths, mask_paths, notes = _match(folder, opening.skip_bad)
    masks, counts = np.empty((len(paths), form.size, form.size), np.uint8), np.zeros(256, np.int64)
    kept: list[str] = []
    problems = []
    for number, (path, mask_path) in enumerate(zip(paths, mask_paths, strict=True)):
        try:
            mask = fromarray(_numbers_in(mask_path))
            _check_shape(mask_path, mask.size, path, shown_size(path, upright=form.upright))
        except (DataError, FormatError, OSError) as error:
            if not opening.skip_bad:
                hint = f"To leave such pairs out, use {option('skip_bad')}."
                raise DataError(f"{error} {hint}") from error
            problems.append(str(error))
        else:
            masks[len(kept)] = np.asarray(mask.resize((form.size, form.size), Resampling.NEAREST))
            counts += mask.histogram()
            kept.append(path)
        opening.progress("Reading masks", number + 1, len(paths))
    if not kept:
        raise DataError(f"{folder} has no readable pair of a picture and a mask. {problems[0]}")
    collection = Collection(str(folder), Files(kept), Labels.of([""] * len(kept)), skipped=problems)
    pictures = Readable.of(collection, form, opening)
    return _Pairs(pictures, masks[pictures.numbers], counts, notes + pictures.notes())


def _numbers_in(path: str) -> Array:
    """A palette's colours only show the numbers, which are its indices."""
    if not os.path.isfile(path):  # a pipe would never finish
        raise DataError(f"{path} is not a file, or is a broken link. Replace or remove it.")
    with opened(path, None) as image:
        is_lossy = image.format in ("JPEG", "MPO")
        pixels = np.asarray(image.convert("L") if image.mode == "1" else image)
        colours = 3 if image.mode.startswith("RGB") else 1
    if is_lossy:
        raise DataError(f"{path} is a JPEG, which blurs the class numbers. Save masks as PNG.")
    if pixels.ndim == 3:
        if (pixels[..., :colours] != pixels[..., :1]).any() or (pixels[..., colours:] < 255).any():
            raise DataError(
                f"{path} has colours or transparency, but a mask holds class numbers. Save it as "
                "grey, or with a palette."
            )
        pixels = pixels[..., 0]
    if not np.array_equal(numbers := pixels.astype(np.uint8), pixels):
        raise DataError(
            f"{path} has values up to {pixels.max()}. Number the classes from 0 to 255."
        )
    return numbers


def _check_shape(mask: str, size: tuple[int, int], picture: str, other: tuple[int, int]) -> None:
    if abs(size[0] * other[1] / (size[1] * other[0]) - 1) > _ASPECT_TOLERANCE:
        raise DataError(
            f"{mask} is {size[0]} x {size[1]}, but {picture} shows as {other[0]} x {other[1]}. "
            "Give each mask the shape of its picture."
        )


def _classes(counts: Array, folder: Path) -> tuple[str, ...]:
    numbers = np.flatnonzero(counts).tolist()
    has_ends = len(numbers) > 2 + _MOST_BETWEEN and {*np.argsort(counts)[-2:].tolist()} == {0, 255}
    if has_ends and numbers[-2] > _HIGHEST_USUAL:
        raise DataError(
            f"The masks of {folder} are mostly 0 and 255, with {len(numbers) - 2} shades "
            "between, so their edges were smoothed. Set each pixel to 0 or 255."
        )
    if numbers != [0, 255]:
        numbers = [number for number in numbers if number != UNLABELLED]
    if len(numbers) < 2:
        raise DataError(f"The masks of {folder} have only one class, so there is nothing to learn.")
    return tuple(map(str, numbers))
