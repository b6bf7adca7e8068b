"""Finding out whether a launcher has started this process, and joining its job."""

import os
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec

from singa._core.extras import install
from singa.dist._communicator import Communicator

# How MPICH and Intel MPI, Open MPI, and Slurm's srun tell a process the size of its job.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_GRACE_SECONDS = 1.0

_job = Communicator()


def launched_size() -> int:
    """The number of ranks that a launcher has started, or 0 if this process is on its own.

    A launcher's only task, such as the shell of `srun --pty bash`, is on its own.
    """
    sizes = (int(os.environ.get(name) or 0) for name in _SIZE_VARIABLES)
    return next((size for size in sizes if size > 1), 0)


def need_mpi() -> None:
    if find_spec("mpi4py") is None:
        raise ImportError(f"Several ranks need MPI. {install('mpi')}")


def world() -> Communicator:
    """All ranks of this job. The first call waits for the others."""
    if _job.size == 1 and (size := launched_size()):
        need_mpi()
        from singa.dist._mpi import MpiCommunicator

        join(MpiCommunicator(size))
    return _job


def join(communicator: Communicator) -> None:
    """Make these the ranks of this process's job, unless it has some."""
    global _job
    if _job.size == 1 < communicator.size:
        _job = communicator


def joined() -> Communicator:
    """The ranks that this process has joined so far, or else a job of one."""
    return _job


def own_card(communicator: Communicator) -> int:
    """The id of this rank's CUDA card: its number among the ranks that see the same cards.

    That is its local rank, unless the launcher shows each rank only its own. All ranks must ask.
    """
    if communicator.size == 1:
        return 0
    import socket

    from singa._backends.cuda import platform

    seen = socket.gethostname(), platform.bus_addresses()
    return communicator.all_gather(seen)[: communicator.rank].count(seen)


def fail(communicator: Communicator, message: str, status: int, say: Callable[[str], None]) -> None:
    """Say what went wrong on this rank, and end the whole job.

    Rank 0 goes first, so an error that all ranks have is usually shown once.
    """
    time.sleep(_GRACE_SECONDS if communicator.rank else 0)
    sys.stdout.flush()
    say(f"Rank {communicator.rank} of {communicator.size} failed.\n{message}")
    communicator.abort(status)
