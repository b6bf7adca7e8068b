"""The processes, or ranks, of a job that `singa launch`, `mpiexec` or `srun` has started.

With no launcher there is one rank, and MPI is not needed. All ranks must call `barrier`,
`all_gather` and `broadcast` in the same order.
"""

from collections.abc import Iterable
from typing import TypeVar

from singa.dist._collectives import copy_from_first
from singa.dist._world import world
from singa.tensor import Tensor

__all__ = ["all_gather", "barrier", "broadcast", "local_rank", "rank", "world_size"]

_T = TypeVar("_T")


def rank() -> int:
    """This process's number in the job, from 0."""
    return world().rank


def world_size() -> int:
    """The number of ranks."""
    return world().size


def local_rank() -> int:
    """This process's number among the ranks of its machine."""
    return world().local_rank


def barrier() -> None:
    """Return once every rank has called this."""
    world().barrier()


def all_gather(item: _T) -> list[_T]:
    """Each rank's `item`, in the order of the ranks. Items travel as pickles."""
    return world().all_gather(item)


def broadcast(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors`, such as a model's states, with rank 0's."""
    tensors = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    if others := [type(x).__name__ for x in tensors if not isinstance(x, Tensor)]:
        raise TypeError(
            f"broadcast needs tensors, but got {others[0]}. Pass `get_states().values()`, or use "
            "`all_gather` for other things."
        )
    copy_from_first(world(), tensors)
