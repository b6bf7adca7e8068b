"""The few names that programs take from SINGA's native binding.

`USE_CUDA` and `USE_OPENCL` say whether there is such a device. They look only when read.
"""

import os
from contextlib import suppress

from singa import device

__all__ = ["USE_CUDA", "USE_OPENCL", "NcclIdHolder"]

USE_CUDA: bool
USE_OPENCL: bool

_COUNTS = {"USE_CUDA": "get_num_gpus", "USE_OPENCL": "get_num_opencl_devices"}


class NcclIdHolder:
    """Names one group of workers. Make it in the parent process and pass it to each of them."""

    def __init__(self) -> None:
        from singa.dist._nccl import library

        self.id = os.urandom(16).hex()
        self._name = None  # NCCL's; where that is missing, `DistOpt` says what to do
        with suppress(ImportError):
            self._name = library().get_unique_id()


def __getattr__(name: str) -> bool:
    if name in _COUNTS:
        return bool(getattr(device, _COUNTS[name])())
    raise AttributeError(
        f"module {__name__!r} has no attribute {name!r}. It offers only {', '.join(__all__)}; "
        "compute with `singa.tensor` and `singa.autograd`."
    )
