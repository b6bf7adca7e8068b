"""SINGA's endless iterator over a list of image files."""

import os
import random
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np

from singa._core.dtypes import Array
from singa.data._background import map_ahead
from singa.data._errors import DataError, check_count
from singa.data._image.listing import read_image_list
from singa.data._randomness import seeded

ImageTransform = Callable[[str], Sequence[Any]]
ImageBatch = tuple[Array, Any]  # float32 (N, 3, H, W) in 0..255, and int32 or text labels
_Entry = tuple[str, str, str | None]  # where in the list, the image's path, and its label


class ImageBatchIter:
    """Batches of the images in a list file, whose lines are a path, `delimiter` and a label.

    `image_transform` turns a path into a list of Pillow images, each of which is a sample. It runs
    in a worker process, up to `capacity` batches ahead. The list repeats for ever. Seeding `random`
    before `start` reproduces the order and the transform's draws.
    """

    def __init__(
        self,
        img_list_file: str | os.PathLike[str],
        batch_size: int,
        image_transform: ImageTransform,
        shuffle: bool = True,
        delimiter: str = " ",
        image_folder: str | os.PathLike[str] | None = None,
        capacity: int = 10,
    ) -> None:
        self._batches: Generator[ImageBatch | None, None, None] | None = None
        check_count("batch_size", batch_size, 1)
        check_count("capacity", capacity, 1)
        self.img_list_file, self.image_folder = img_list_file, image_folder
        self.batch_size, self.image_transform = batch_size, image_transform
        self.shuffle, self.delimiter, self.capacity = shuffle, delimiter, capacity
        lines = read_image_list(Path(img_list_file), image_folder or "", delimiter)
        self._entries = [(f"{img_list_file}:{n}", path, label) for n, path, label, _ in lines]
        self.num_samples = len(self._entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ImageBatch:
        if self._batches is None:
            self.start()
        assert self._batches
        try:
            batch = next(self._batches)
        except BaseException:
            self.end()
            raise
        assert batch
        return batch

    next = __next__

    def start(self) -> None:
        """Begin loading, from the start of the list. The first `next` does so too."""
        self.end()
        maker = _BatchMaker(
            self._entries,
            self.batch_size,
            self.image_transform,
            self.shuffle,
            random.getrandbits(64),
        )
        self._batches = _in_background(maker, self.capacity)
        next(self._batches)

    def end(self) -> None:
        """Stop loading, and end the worker."""
        if self._batches:
            self._batches.close()
        self._batches = None

    stop = end


def _in_background(maker: "_BatchMaker", capacity: int) -> Generator[ImageBatch | None, None, None]:
    """None once loading has begun, then the batches."""
    from singa.data._workers import Workers

    def fetch(number: int) -> ImageBatch | None:
        if number == 0:
            return None
        images, labels = worker(number)
        return images.astype(np.float32, order="C"), labels

    with closing(Workers(maker, 1, maker.transform)) as worker:
        yield from map_ahead(fetch, count(), threads=1, ahead=capacity)


class _BatchMaker:
    """Makes the next batch each time it is called, in the worker."""

    def __init__(
        self, entries: list[_Entry], size: int, transform: ImageTransform, shuffle: bool, seed: int
    ) -> None:
        self._entries, self._size, self.transform = entries, size, transform
        self._order, self._seed = random.Random(seed) if shuffle else None, seed
        self._numbered = all(label and label.isdecimal() for _, _, label in entries)
        self._waiting: list[_Entry] = []

    def __call__(self, number: int) -> ImageBatch:
        images: list[Array] = []
        labels: list[Any] = []
        with seeded([number, self._seed]):
            while len(images) < self._size:
                where, path, label = self._next_entry()
                made = self._images(where, path)
                if not 0 < len(made) <= self._size - len(images):
                    raise DataError(
                        f"{where}: image_transform made {len(made)} images of {path}, and the "
                        f"batch of {self._size} has room for {self._size - len(images)}. It must "
                        "make at least one, and batch_size must be a multiple of how many."
                    )
                images += made
                labels += [label] * len(made)
                if odd := [image.shape for image in made if image.shape != images[0].shape]:
                    raise DataError(
                        f"{where}: {path} became an image of shape {odd[0]}, in a batch of "
                        f"{images[0].shape}. End image_transform with a crop or a resize."
                    )
        batch = np.stack(images)
        return batch, np.array(list(map(int, labels)), np.int32) if self._numbered else labels

    def _next_entry(self) -> _Entry:
        if not self._waiting:
            self._waiting = self._entries[::-1]
            if self._order:
                self._order.shuffle(self._waiting)
        return self._waiting.pop()

    def _images(self, where: str, path: str) -> list[Array]:
        try:
            return [
                np.asarray(image.convert("RGB")).transpose(2, 0, 1)
                for image in self.transform(path)
            ]
        except Exception as error:
            error.add_note(f"While image_transform made a list of images of {path} ({where}).")
            raise
