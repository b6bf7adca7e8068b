"""The job that this process has joined, and how a rank that fails ends it."""

import sys
import time
from collections.abc import Callable

from singa.dist._communicator import Communicator

_GRACE_SECONDS = 1.0

_job = Communicator()


def join(communicator: Communicator) -> None:
    """Make these the ranks of this process's job, unless it has some."""
    global _job
    if _job.size == 1 < communicator.size:
        _job = communicator


def joined() -> Communicator:
    """The ranks that this process has joined so far, or else a job of one."""
    return _job


def fail(communicator: Communicator, message: str, status: int, say: Callable[[str], None]) -> None:
    """Say what went wrong on this rank, and end the whole job.

    Rank 0 goes first, so an error that all ranks have is usually shown once.
    """
    time.sleep(_GRACE_SECONDS if communicator.rank else 0)
    sys.stdout.flush()
    say(f"Rank {communicator.rank} of {communicator.size} failed.\n{message}")
    communicator.abort(status)
