"""Numbered images, wherever they are kept, and decoding them to one size."""

from __future__ import annotations

import os
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from singa._core.dtypes import Array
from singa._core.settings import thread_count
from singa.data._arrays import Indices, picture
from singa.data._background import map_ahead
from singa.data._errors import DataError
from singa.io import FormatError
from singa.io._images import decode_image, deep_levels, image_size

if TYPE_CHECKING:
    from PIL.Image import Image

    from singa.io._image_records import ImageRecord
    from singa.io._index import RecordIndex

_T = TypeVar("_T")

_LARGEST_DEFAULT_SIZE = 64
_SIDES_MEASURED = 1000
_IMAGES_PER_TASK = 8  # enough to hide the cost of handing work to a thread


@dataclass(frozen=True)
class Form:
    """What images are decoded to."""

    size: int
    channels: int
    upright: bool
    levels: tuple[float, float] | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return (self.size, self.size, self.channels)


class Images(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def source(self, number: int) -> str: ...

    @abstractmethod
    def image(self, number: int, form: Form) -> Image:
        """The image with `form`'s channels, at any scale that is not too small for it."""

    @abstractmethod
    def short_side(self, number: int) -> int: ...

    def levels(self, number: int) -> tuple[float, float] | None:
        """The darkest and the lightest, if the image has more than 8 bits."""
        return None

    def files(self) -> Sequence[str]:
        """The files that the images are read from."""
        return ()


@dataclass(frozen=True)
class Files(Images):
    paths: Sequence[str]

    def __len__(self) -> int:
        return len(self.paths)

    def source(self, number: int) -> str:
        return self.paths[number]

    def image(self, number: int, form: Form) -> Image:
        if not os.path.isfile(path := self.paths[number]):  # a pipe would never finish
            raise FormatError(f"{path} is not a file, or is a broken link. Replace or remove it.")
        return decode_file(path, path, form)

    def short_side(self, number: int) -> int:
        return min(image_size(self.paths[number])) if os.path.isfile(self.paths[number]) else 0

    def levels(self, number: int) -> tuple[float, float] | None:
        return deep_levels(self.paths[number]) if os.path.isfile(self.paths[number]) else None

    def files(self) -> Sequence[str]:
        return self.paths


@dataclass(frozen=True)
class Records(Images):
    index: RecordIndex
    places: Sequence[int]  # of the records in use

    def __len__(self) -> int:
        return len(self.places)

    def source(self, number: int) -> str:
        return self._read(number)[1]

    def record(self, number: int) -> ImageRecord:
        from singa.io._image_records import ImageRecord

        return ImageRecord.parse(*self._read(number))

    def image(self, number: int, form: Form) -> Image:
        if (record := self.record(number)).is_raw:
            return record.image(grayscale=form.channels == 1)
        return decode_file(record.pixel, record.name, form)

    def short_side(self, number: int) -> int:
        if (record := self.record(number)).is_raw:
            return min(record.image().size)
        return min(image_size(record.pixel))

    def levels(self, number: int) -> tuple[float, float] | None:
        return None if (record := self.record(number)).is_raw else deep_levels(record.pixel)

    def files(self) -> Sequence[str]:
        path = self.index.path
        return [os.path.join(path, "data.mdb") if os.path.isdir(path) else path]

    def _read(self, number: int) -> tuple[bytes, str]:
        key, value = self.index[self.places[number]]
        return value, self.index.describe(self.places[number], key)


@dataclass(frozen=True)
class Pixels(Images):
    name: str
    array: Array  # uint8 (N, H, W, C)

    def __len__(self) -> int:
        return len(self.array)

    def source(self, number: int) -> str:
        return f"{self.name}/{number}"

    def image(self, number: int, form: Form) -> Image:
        return picture(self.array[number]).convert("L" if form.channels == 1 else "RGB")

    def short_side(self, number: int) -> int:
        return int(min(self.array.shape[1:3]))


@dataclass(frozen=True)
class Decoding:
    """A store that decodes its images each time they are asked for."""

    images: Images
    form: Form

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.images), *self.form.shape)

    def __getitem__(self, rows: Indices, /) -> Array:
        batch = np.empty((len(rows), *self.form.shape), np.uint8)
        with closing(decode(self.images, rows.tolist(), self.form)) as results:
            for place, result in enumerate(results):
                if isinstance(result, str):
                    raise DataError(result)
                batch[place] = result
        return batch


def decode(
    images: Images, numbers: Sequence[int], form: Form
) -> Generator[Array | str, None, None]:
    """Each image's pixels, or what is wrong with it. Pillow frees the GIL, so threads share it."""
    from PIL.Image import Resampling

    from singa._backends.cpu.resources import usable_cores

    def decode_one(number: int) -> Array | str:
        try:
            image = images.image(number, form)
        except FormatError as error:
            return str(error)
        except OSError as error:
            return f"{images.source(number)} cannot be read: {error.strerror or error}."
        resized = image.resize((form.size, form.size), Resampling.BICUBIC)
        return np.asarray(resized).reshape(form.shape)

    def decode_some(start: int) -> list[Array | str]:
        return [decode_one(number) for number in numbers[start : start + _IMAGES_PER_TASK]]

    threads = thread_count() or usable_cores()
    starts = range(0, len(numbers), _IMAGES_PER_TASK)
    with closing(map_ahead(decode_some, starts, threads=threads, ahead=2 * threads)) as results:
        for some in results:
            yield from some


def default_size(images: Images, largest: int = _LARGEST_DEFAULT_SIZE) -> int:
    """The median short side, up to a limit, of evenly spread images whose headers can be read."""
    sides = list(_measured(images.short_side, _spread(images)))
    return min(statistics.median_low(sides or [largest]), largest)


def range_of_levels(images: Images) -> tuple[float, float] | None:
    """From the darkest level to the lightest of all deep images, if a spread of them has any."""
    if not any(_measured(images.levels, _spread(images))):
        return None
    lows, highs = zip(*_measured(images.levels, range(len(images))), strict=True)
    return (min(lows), max(highs)) if min(lows) < max(highs) else None


def _spread(images: Images) -> list[int]:
    numbers = np.linspace(0, len(images) - 1, min(len(images), _SIDES_MEASURED)).round()
    return [int(number) for number in numbers]


def _measured(measure: Callable[[int], _T | None], numbers: Iterable[int]) -> Iterator[_T]:
    for number in numbers:
        with suppress(FormatError, OSError):  # decoding reports what is wrong
            if found := measure(number):
                yield found


def decode_file(source: str | bytes, name: str, form: Form) -> Image:
    return decode_image(
        source,
        name=name,
        grayscale=form.channels == 1,
        min_side=form.size,
        upright=form.upright,
        levels=form.levels,
    )
