"""Batches in an order, and with random changes, that depend only on seed, epoch and step."""

import copy
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from singa._core.dtypes import Array
from singa.data._background import map_ahead
from singa.data._dataset import Dataset
from singa.data._errors import DataError, check_count
from singa.data._padding import grouped
from singa.data._randomness import generators_of, seeded, shift_and_mirror
from singa.data._recipe import MaskRecipe

Transform = Callable[[Any], ArrayLike]
Batch = tuple[Array, Any]  # inputs, and labels or None

_ORDER, _AUGMENTATION, _TRANSFORM = range(3)  # independent streams of random numbers


class Loader:
    """Batches `(inputs, labels)` of a `Dataset` or of arrays. An epoch has each sample once.

    Each `for` loop over the loader runs the next epoch; `epoch` runs a chosen one.

    `augment` shifts and mirrors images, and any masks; as "nudge" it only shifts, half as far.
    `transform` gets each stored sample and returns another;
    its generators and the global ones are seeded. It runs in the caller's thread, or in `workers`
    processes with the same results. A thread keeps `prefetch` batches ready; by default it does so
    unless the samples are in memory, where they are quicker to fetch than to hand over.

    `world_size` loaders, each with its `rank`, share every batch of `batch_size` among them.
    """

    def __init__(
        self,
        x: Dataset | ArrayLike,
        y: ArrayLike | None = None,
        *,
        batch_size: int = 64,
        shuffle: bool = True,
        seed: int = 0,
        augment: bool | Literal["nudge"] = False,
        transform: Transform | None = None,
        workers: int = 0,
        prefetch: int | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        if isinstance(x, Dataset) and y is not None:
            raise DataError("A Dataset brings its own labels; leave y out.")
        self.dataset = x if isinstance(x, Dataset) else Dataset(x, y)
        if prefetch is None:
            store = self.dataset._store
            in_memory = isinstance(store, np.ndarray) and not isinstance(store.base, np.memmap)
            prefetch = 0 if in_memory and not workers else 2 * max(workers, 1)
        check_count("world_size", world_size, 1)
        check_count("batch_size", batch_size, world_size)
        check_count("seed", seed, 0)
        check_count("workers", workers, 0)
        check_count("prefetch", prefetch, 0)
        check_count("rank", rank, 0)
        if rank >= world_size:
            raise DataError(f"rank must be below world_size, {world_size}, but is {rank}.")
        if workers and transform is None:
            raise DataError("Workers run the transform, and there is none; leave workers out.")
        if prefetch < workers:
            raise DataError(f"{workers} workers need prefetch={workers} or more, not {prefetch}.")
        self.batch_size, self.seed = batch_size, seed
        self._shuffle, self._augment, self._transform = shuffle, augment, transform
        self._workers, self._prefetch = workers, prefetch
        self._rank, self._world_size = rank, world_size
        self._next_epoch = 0

    def __len__(self) -> int:
        """The steps in an epoch, which are the same for every rank."""
        full, rest = divmod(len(self.dataset), self.batch_size)
        # A rest too small to give each rank a sample joins the batch before it.
        return full + (rest >= (self._world_size if full else 1))

    def __iter__(self) -> Generator[Batch, None, None]:
        return self.epoch(self._next_epoch)

    def step_size(self, step: int) -> int:
        """How many samples all ranks together have at `step`."""
        last = step == len(self) - 1
        return len(self.dataset) - step * self.batch_size if last else self.batch_size

    def epoch(self, epoch: int, start: int = 0) -> Generator[Batch, None, None]:
        """The batches of `epoch` from step `start` on. Both count from 0."""
        check_count("epoch", epoch, 0)
        check_count("start", start, 0)
        if start > len(self):
            raise DataError(f"Cannot start at step {start} of an epoch of {len(self)} steps.")
        self._next_epoch = epoch + 1
        return self._batches(epoch, range(start, len(self)))

    def _batches(self, epoch: int, steps: range) -> Generator[Batch, None, None]:
        order: Array = np.arange(len(self.dataset))
        if self._shuffle:
            (generator := np.random.default_rng([_ORDER, epoch, self.seed])).shuffle(order)
            if (widths := self.dataset._widths) is not None:
                order = grouped(order, widths, self.batch_size, generator)
        transform: Callable[..., Array] = _Transforming(self._transform or np.asarray)

        def fetch(step: int) -> Array:
            return self.dataset.samples(order[self._share(step)])

        def finish(step: int, samples: Array) -> Batch:
            if self._transform and len(samples):
                samples = transform(samples, [_TRANSFORM, epoch, step, self._rank, self.seed])
            inputs, labels = self.dataset._finish(samples), self.dataset.labels
            labels = None if labels is None else labels[order[self._share(step)]]
            if self._augment:
                draws, gently = self._draws(epoch, step), self._augment == "nudge"
                inputs = shift_and_mirror(inputs, draws, gently=gently)
                if labels is not None and isinstance(self.dataset.recipe, MaskRecipe):
                    labels = shift_and_mirror(labels[:, None], draws, gently=gently)[:, 0]
            return inputs, labels

        ahead = partial(map_ahead, tasks=steps, threads=self._workers or 1, ahead=self._prefetch)
        with ExitStack() as stack:
            if self._workers:
                from singa.data._workers import Workers

                transform = stack.enter_context(
                    closing(Workers(transform, self._workers, self._transform))
                )
            if self._transform and not self._workers:
                # The transform borrows the process's generators, so it runs on the caller's turn.
                yield from map(finish, steps, stack.enter_context(closing(ahead(fetch))))
            else:
                yield from ahead(lambda step: finish(step, fetch(step)))

    def _for_rank(self, rank: int, world_size: int) -> "Loader":
        loader = copy.copy(self)
        loader._rank, loader._world_size = rank, world_size
        return loader

    def _share(self, step: int) -> slice:
        """This rank's places in the epoch's order."""
        start = step * self.batch_size
        return slice(start + self._rank, start + self.step_size(step), self._world_size)

    def _draws(self, epoch: int, step: int) -> Array:
        """Drawn for the whole batch, so a sample's change is the same with any number of ranks."""
        generator = np.random.default_rng([_AUGMENTATION, epoch, step, self.seed])
        return generator.random((self.step_size(step), 3))[self._rank :: self._world_size]


class _Transforming:
    """A transform of batches. A worker's copy finds the generators that were copied with it."""

    def __init__(self, transform: Transform) -> None:
        self._transform = transform

    @cached_property
    def _generators(self) -> list[Any]:
        return generators_of(self._transform)

    def __call__(self, samples: Array, key: Sequence[int]) -> Array:
        with seeded(key, self._generators):
            return _stacked([np.asarray(self._transform(sample)) for sample in samples])


def _stacked(results: list[Array]) -> Array:
    if any(result.dtype == object for result in results):
        raise DataError("The transform must return an array of numbers. Does it lack a return?")
    if len(shapes := {result.shape for result in results}) > 1:
        raise DataError(
            f"The transform gave samples of shapes {sorted(shapes)[:2]}, which make no batch. "
            "End it with a crop or a resize to one size."
        )
    return np.stack(results)
