"""Run programs on PyTorch's own threads, so that no second pool spins against them."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from singa._backends.cpu.jit import host_jit
from singa._backends.cpu.threads import MOST_THREADS, OpenMpTeam
from singa.device import default_device


@cache
def _team() -> OpenMpTeam | None:
    """None where PyTorch was built with no OpenMP library that has GCC's entry point."""
    if not torch.backends.openmp.is_available():  # type: ignore[no-untyped-call]
        return None
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return None if parallel is None else OpenMpTeam(host_jit(), parallel)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.cache_clear)


@contextmanager
def on_torch_threads() -> Iterator[int]:
    """Hold the CPU device, with as many threads as PyTorch has. Gives that number."""
    backend = default_device.backend
    with default_device.lock:
        before = backend.threads, backend.pool
        try:
            backend.threads, backend.pool = min(torch.get_num_threads(), MOST_THREADS), _team()
            yield backend.threads
        finally:
            backend.threads, backend.pool = before
