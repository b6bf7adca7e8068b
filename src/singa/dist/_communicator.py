"""What the ranks of a job can do together, given a way to sum and a way to gather."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from singa._core.dtypes import FLOAT64, UINT8, Array
from singa._ops import Value
from singa._runtime.block import device_of

T = TypeVar("T")
Finish: TypeAlias = Callable[[Value], None]  # waits for a result, and stores it in its argument
Facts: TypeAlias = tuple[str, ...]


class Communicator:
    """The ranks of a job. This class serves a job of one, and its subclasses larger ones."""

    rank = local_rank = 0
    size = local_size = 1

    def __init__(self) -> None:
        self.bytes_sent = 0  # of the tensors that this rank has handed to collectives
        self.in_flight: dict[Hashable, Finish] = {}

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    # What a subclass supplies

    def start_sum(self, numbers: Array) -> Callable[[], Array]:
        """Begin to add up all ranks' vectors, in place. The result waits for the sum."""
        return lambda: numbers

    def start_gather(self, data: Array) -> Callable[[], list[Array]]:
        """Begin to collect all ranks' vectors of bytes, which may differ in length."""
        return lambda: [data]

    def start_sum_of(self, x: Value) -> Finish:
        """`start_sum` for a copy of a vector on a device, by way of the host."""
        total = self.start_sum(np.array(device_of(x)._on_host(x)))
        return lambda y: device_of(y)._store(y, total())

    def advance(self) -> None:
        """Let what has been started move on, without waiting."""

    def abort(self, status: int) -> None:
        """End all ranks at once, if there are others that this one can end."""

    # Made of those

    def sum(self, *numbers: float) -> list[float]:
        return list(map(float, self.start_sum(np.array(numbers, FLOAT64))()))

    def any(self, condition: object) -> bool:
        return bool(condition if self.size == 1 else self.sum(bool(condition))[0])

    def barrier(self) -> None:
        self.sum(0)

    def all_gather(self, item: T) -> list[T]:
        if self.size == 1:
            return [item]
        parts = self.start_gather(np.frombuffer(pickle.dumps(item), UINT8))()
        return [pickle.loads(part.tobytes()) for part in parts]

    def agree(self, facts: Sequence[str]) -> None:
        """Raise on every rank unless all have the same `facts`."""
        checksum = zlib.crc32("\n".join(facts).encode(errors="replace"))
        if self.sum(checksum) == [self.size * checksum]:
            return
        first, *others = self.all_gather(facts)
        for rank, theirs in enumerate(others, 1):
            for ours, different in zip_longest(first, theirs, fillvalue="nothing more"):
                if ours != different:
                    raise ValueError(
                        f"The ranks differ: rank 0 has {ours}, but rank {rank} has {different}. "
                        "Give all ranks the same model, data and options."
                    )


def cut(whole: Array, lengths: Any) -> list[Array]:
    """`whole` in consecutive parts of these lengths."""
    return np.split(whole, np.cumsum(lengths)[:-1])
