"""Finding out whether a launcher has started this process, and joining its job."""

import os
from importlib.util import find_spec

from singa._core.extras import install
from singa.dist._communicator import Communicator
from singa.dist._job import join, joined

# How MPICH and Intel MPI, Open MPI, and Slurm's srun tell a process the size of its job.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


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
    if joined().size == 1 and (size := launched_size()):
        need_mpi()
        from singa.dist._mpi import MpiCommunicator

        join(MpiCommunicator(size))
    return joined()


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
