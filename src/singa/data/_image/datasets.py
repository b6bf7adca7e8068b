"""From labelled images to data sets and their recipe."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from singa.data._arrays import Digests, Indices, Store, chunks, picture
from singa.data._classes import Labels
from singa.data._dataset import Dataset, Prepared
from singa.data._errors import DataError, check_count
from singa.data._image.cache import decode_once
from singa.data._image.decoding import (
    Decoding,
    Files,
    Form,
    Pixels,
    decode,
    default_size,
    range_of_levels,
)
from singa.data._image.listing import images_under
from singa.data._image.sources import Collection, Opening
from singa.data._recipe import ImageRecipe
from singa.data._sources import Source, existing
from singa.data._split import split

_SKIPPED_SHOWN = 10


@dataclass(frozen=True)
class Readable:
    """The images of a collection that can be decoded; `numbers` are their places in it."""

    collection: Collection
    store: Store
    digests: Digests
    numbers: Indices
    skipped: list[str]

    @classmethod
    def of(cls, collection: Collection, form: Form, opening: Opening) -> "Readable":
        images, numbers = collection.images, np.arange(len(collection.images))
        if isinstance(images, Pixels):
            store = images.array if images.array.shape[1:] == form.shape else Decoding(images, form)
            return cls(collection, store, Dataset(images.array)._digests, numbers, [])
        decoded = decode_once(images, collection.origin, form, opening.skip_bad, opening.progress)
        skipped = [*collection.skipped, *decoded.skipped.values()]
        if not decoded.shape[0]:
            raise DataError(" ".join([f"{collection.origin} has no readable image.", *skipped[:1]]))
        kept = np.delete(numbers, list(decoded.skipped))
        return cls(collection, decoded, decoded.digests, kept, skipped)

    @property
    def labels(self) -> Labels:
        return self.collection.labels.subset(self.numbers)

    def dataset(self, recipe: ImageRecipe) -> Dataset:
        images, numbers = self.collection.images, self.numbers
        labels = self.labels.among(recipe.classes, self.collection.origin)
        dataset = Dataset._of(self.store, labels, recipe, lambda n: images.source(int(numbers[n])))
        dataset._digests = self.digests
        return dataset

    def notes(self) -> list[str]:
        return [*self.collection.notes, *skipped_notes(self.skipped, self.collection.origin)]


def prepare_images(
    collection: Collection,
    val: Collection | float,
    opening: Opening,
    *,
    seed: int,
    size: int | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    upright: bool,
    stored: ImageRecipe | None,
) -> Prepared:
    """With a `stored` recipe, nothing is measured: only the split is made again."""
    images, classes = collection.images, collection.labels.classes
    if stored:
        size, mean, std, classes = stored.size, stored.mean, stored.std, stored.classes
    if (mean is None) != (std is None):
        raise DataError("mean and std go together: give both, or neither to have them measured.")
    check_count("size", size := default_size(images) if size is None else size, 1)
    channels = images.array.shape[3] if isinstance(images, Pixels) else 3
    levels = stored.levels if stored else range_of_levels(images)

    def recipe_with(mean: Sequence[float], std: Sequence[float]) -> ImageRecipe:
        return ImageRecipe(
            classes, int(size), tuple(map(float, mean)), tuple(map(float, std)), upright, levels
        )

    # What can be refused is refused before the slow decoding.
    recipe = stored or recipe_with(
        [0] * channels if mean is None else mean, [1] * channels if std is None else std
    )
    if isinstance(val, Collection):
        val.labels.among(classes, val.origin)
    if not collection.skipped:
        wraps = len(classes) == 1 and os.path.isdir(
            inner := os.path.join(collection.origin, *classes)
        )
        hint = f" If the classes are the subfolders of {inner}, give that folder." if wraps else ""
        collection.labels.check_trainable(collection.origin, hint)

    first = Readable.of(collection, form_of(recipe), opening)
    first.labels.check_trainable(f"{collection.origin}, without the unreadable images,")
    if isinstance(val, Collection):
        second = Readable.of(val, form_of(recipe), opening)
        train_rows, val_rows = np.arange(len(first.numbers)), np.arange(len(second.numbers))
    else:
        second = first
        train_rows, val_rows = split(first.digests, first.labels.places, val, seed)
    if mean is None:
        recipe = recipe_with(*channel_statistics(first.store, train_rows))
    notes = first.notes() + (second.notes() if second is not first else [])
    notes += level_notes(recipe)
    train, validation = first.dataset(recipe), second.dataset(recipe)
    return Prepared(train.subset(train_rows), validation.subset(val_rows), recipe, notes, [])


def labelled_images(
    source: Source, recipe: ImageRecipe, opening: Opening
) -> tuple[Dataset, list[str]]:
    collection = opening.validation(source)
    collection.labels.among(recipe.classes, collection.origin)
    readable = Readable.of(collection, form_of(recipe), opening)
    return readable.dataset(recipe), readable.notes()


def unlabelled_images(
    sources: Sequence[Source], recipe: ImageRecipe, *, skip_bad: bool
) -> tuple[Dataset, list[str]]:
    paths: list[str] = []
    for path in map(existing, sources):
        found = list(images_under(str(path))) if path.is_dir() else [str(path)]
        if not found:
            raise DataError(f"{path} has no images. Give image files, or folders of them.")
        paths += found
    form, problems = form_of(recipe), {}
    if skip_bad:
        results = enumerate(decode(Files(paths), range(len(paths)), form))
        problems = {number: result for number, result in results if isinstance(result, str)}
        paths = [path for number, path in enumerate(paths) if number not in problems]
    notes = skipped_notes(list(problems.values()), "the input")
    if not paths:
        raise DataError("\n".join(["No image is readable.", *notes]))
    return Dataset._of(Decoding(Files(paths), form), None, recipe, paths.__getitem__), notes


def skipped_notes(problems: list[str], origin: str) -> list[str]:
    count = [f"Skipped: {len(problems):,} unreadable in {origin}"] if problems else []
    return count + [f"  {problem}" for problem in problems[:_SKIPPED_SHOWN]]


def level_notes(recipe: ImageRecipe) -> list[str]:
    if not (levels := recipe.levels):
        return []
    return [f"Levels: {levels[0]:g} is black and {levels[1]:g} white in deep pictures"]


def form_of(recipe: ImageRecipe) -> Form:
    return Form(recipe.size, len(recipe.mean), recipe.upright, recipe.levels)


def channel_statistics(store: Store, rows: Indices) -> tuple[list[float], list[float]]:
    """Each channel's mean and standard deviation in 0..1, from exact counts of its levels."""
    counts = np.zeros((store.shape[3], 256), np.int64)
    for chunk in chunks(store, rows):
        counts += np.reshape(picture(chunk.reshape(-1, *chunk.shape[2:])).histogram(), (-1, 256))
    shares, levels = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
    mean = (shares * levels).sum(1)
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1))
    return mean.tolist(), np.where(std > 0, std, 1).tolist()
