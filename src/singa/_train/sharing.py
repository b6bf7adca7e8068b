"""How the ranks of a job share a run: its batches, its statistics and its random numbers."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from singa import layer
from singa._train.batches import Batch, Batches, Stream
from singa.data import DataError, Loader
from singa.dist._collectives import describe
from singa.dist._communicator import Communicator

if TYPE_CHECKING:
    from singa.model import Model

_SEED_STRIDE = 0x9E3779B97F4A7C15  # far apart, so that no rank repeats a nearby seed's numbers


class _SharedStream(Stream):
    """Every rank goes through the same batches, and takes its part of each."""

    def __init__(self, whole: Stream, ranks: Communicator) -> None:
        super().__init__(whole._batches)
        self._ranks = ranks

    def epoch(self, epoch: int, start: int = 0) -> Generator[Batch, None, None]:
        part = slice(self._ranks.rank, None, self._ranks.size)
        with closing(super().epoch(epoch, start)) as batches:
            for x, y in batches:
                _check_enough(len(x), self._ranks)
                yield x[part], None if y is None else y[part]


def own_part(batches: Batches, ranks: Communicator) -> Batches:
    """This rank's part of each batch."""
    if ranks.size == 1:
        return batches
    if isinstance(batches, Stream):
        return _SharedStream(batches, ranks)
    _check_enough(min(batches.batch_size, len(batches.dataset)), ranks)
    return batches._for_rank(ranks.rank, ranks.size)


def whole(batches: Batches | None, ranks: Communicator) -> Batches | None:
    """All of each batch, even from a loader that was made for one rank."""
    return batches._for_rank(0, 1) if ranks.size > 1 and isinstance(batches, Loader) else batches


def fingerprint(batches: Batches | None) -> str:
    """The user's own batches may differ on every pass, so only their number is known."""
    if isinstance(batches, Loader):
        return f"{batches.dataset.fingerprint()}, seed {batches.seed}"
    return "none" if batches is None else f"{len(batches)} batches"


def check_alike(
    ranks: Communicator, net: Model, train: Batches, val: Batches | None, **options: object
) -> None:
    if ranks.size > 1:
        options |= {"training data": fingerprint(train), "validation data": fingerprint(val)}
        for name, batches in ("batch size", train), ("validation batch size", val):
            options[name] = getattr(batches, "batch_size", None)
        facts = [f"{name} {value}" for name, value in options.items()]
        facts += map(describe, net.get_states().values())
        layers = ((x.name, x.item) for x in net._walk() if isinstance(x.item, layer.Layer))
        ranks.agree([*facts, *(f"{name} of type {type(x).__name__}" for name, x in layers)])


def own_seed(seed: int, ranks: Communicator) -> int:
    """From rank 0's, so that ranks drop out different units."""
    return (seed + ranks.rank * _SEED_STRIDE + 2**63) % 2**64 - 2**63


@contextmanager
def synchronized_batch_norm(net: Model) -> Iterator[None]:
    """Every batch norm sees the batches of all ranks, until the block ends."""
    norms = [
        x for x in net._layers_within() if isinstance(x, layer.BatchNorm2d) and not x.synchronized
    ]
    for norm in norms:
        norm.synchronized = True
    try:
        yield
    finally:
        for norm in norms:
            norm.synchronized = False


def _check_enough(samples: int, ranks: Communicator) -> None:
    if samples < ranks.size:
        raise DataError(
            f"A batch of {samples} cannot give a sample to each of {ranks.size} ranks. Use larger "
            "batches, or fewer ranks."
        )
