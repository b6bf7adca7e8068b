"""The few names that programs take from SINGA's native binding.

`USE_CUDA` and `USE_OPENCL` say whether there is such a device. They look only when read.
"""

import os
from contextlib import suppress

from singa import device, tensor
from singa.tensor._raw import RawTensor

__all__ = ["USE_CUDA", "USE_OPENCL", "Axpy", "NcclIdHolder", "Square", "SumAll"]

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


def Axpy(alpha: float | RawTensor, x: RawTensor, y: RawTensor) -> None:
    """`y += alpha * x`, on raw tensors. `alpha` is a number, or a raw tensor of one element."""
    source, target = _wrapped("Axpy", x), _wrapped("Axpy", y)
    if isinstance(alpha, RawTensor):
        target += _wrapped("Axpy", alpha).reshape((1,)) * source
    else:
        tensor.axpy(alpha, source, target)


def Square(x: RawTensor) -> RawTensor:
    """`x * x`."""
    return tensor.square(_wrapped("Square", x)).data


def SumAll(x: RawTensor) -> RawTensor:
    """The sum of all elements, of shape (1,)."""
    return tensor.sum(_wrapped("SumAll", x)).reshape((1,)).data


def _wrapped(who: str, x: RawTensor) -> tensor.Tensor:
    if not isinstance(x, RawTensor):
        raise TypeError(f"{who} needs raw tensors, but got {type(x).__name__}. Pass `t.data`.")
    return tensor.from_raw_tensor(x)


def __getattr__(name: str) -> bool:
    if name in _COUNTS:
        return bool(getattr(device, _COUNTS[name])())
    raise AttributeError(
        f"module {__name__!r} has no attribute {name!r}. It offers only {', '.join(__all__)}; "
        "compute with `singa.tensor` and `singa.autograd`."
    )
