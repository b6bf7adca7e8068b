"""Devices, and finding out which there are.

The GPU back ends, and their libraries, are imported when one is first asked for.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, overload

from singa._backends.cpu import CppCPU
from singa._backends.cpu.threads import MOST_THREADS
from singa._backends.cuda import platform as _cuda
from singa._backends.opencl import platform as _opencl
from singa._core import settings
from singa._core.errors import DeviceError
from singa._runtime import Block, Device

if TYPE_CHECKING:
    from singa._backends.cuda.device import CudaGPU
    from singa._backends.opencl.device import OpenclDevice

    OpenclGPU = OpenclDevice

__all__ = [
    "Block",
    "CppCPU",
    "CudaGPU",
    "Device",
    "OpenclDevice",
    "OpenclGPU",
    "check_device",
    "create_cpu_device",
    "create_cuda_gpu",
    "create_cuda_gpu_on",
    "create_cuda_gpus",
    "create_cuda_gpus_on",
    "create_opencl_device",
    "default_device",
    "device_query",
    "enable_lazy_alloc",
    "get_default_device",
    "get_device",
    "get_gpu_ids",
    "get_gpu_mem_size",
    "get_num_gpus",
    "get_num_opencl_devices",
    "get_num_opencl_platforms",
    "get_num_threads",
    "set_num_threads",
]

default_device = CppCPU()


def __getattr__(name: str) -> Any:
    if name == "CudaGPU":
        from singa._backends.cuda.device import CudaGPU

        return CudaGPU
    if name in ("OpenclDevice", "OpenclGPU"):
        from singa._backends.opencl.device import OpenclDevice

        return OpenclDevice
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def get_device(name: str) -> Device:
    """The device called `name`: "cpu", "cuda" or "opencl", or a later one such as "cuda:1"."""
    kind, colon, number = str(name).strip().lower().partition(":")
    if kind == "cpu" and not colon:
        return default_device
    if kind not in ("cuda", "opencl") or (colon and not (number.isdecimal() and len(number) < 10)):
        raise DeviceError(
            f"There is no device called {name!r}. Use cpu, cuda or opencl, or one such as cuda:1; "
            "`singa devices` lists them."
        )
    return (_open_card if kind == "cuda" else create_opencl_device)(int(number or 0))


def enable_lazy_alloc(enable: bool) -> None:
    """A hint that changes nothing: a graph's memory is always planned ahead."""


# The CPU


def get_default_device() -> CppCPU:
    """The host, where tensors go unless told otherwise."""
    return default_device


def create_cpu_device() -> CppCPU:
    """The host: there is only one."""
    return default_device


def get_num_threads() -> int:
    """How many threads the CPU's kernels use."""
    return default_device.backend.threads


def set_num_threads(count: int) -> None:
    """Use `count` threads on the CPU from now on. Results do not depend on it."""
    if count not in range(1, MOST_THREADS + 1):
        raise ValueError(f"set_num_threads needs from 1 to {MOST_THREADS}, but got {count!r}.")
    default_device.backend.threads = int(count)


# CUDA


def get_num_gpus() -> int:
    """The number of CUDA cards: 0 without a driver, or without the `cuda` extra."""
    return _cuda.find().cards


def check_device(id: int) -> bool:
    """Whether CUDA card `id` can be opened."""
    try:
        _cuda.memory(id)
    except DeviceError:
        return False
    return True


def get_gpu_ids() -> list[int]:
    """The CUDA cards that can be opened."""
    return [id for id in range(get_num_gpus()) if check_device(id)]


@overload
def get_gpu_mem_size(id: int) -> tuple[int, int]: ...
@overload
def get_gpu_mem_size(id: None = None) -> list[tuple[int, int]]: ...
def get_gpu_mem_size(id: int | None = None) -> tuple[int, int] | list[tuple[int, int]]:
    """A CUDA card's (free, total) bytes; with no `id`, a list for all cards."""
    return list(map(_cuda.memory, range(get_num_gpus()))) if id is None else _cuda.memory(id)


def device_query(id: int, verbose: bool = False) -> str:
    """A CUDA card's memory and limits, one to a line. `verbose` adds what kind of card it is."""
    return _cuda.describe(id, verbose)


def create_cuda_gpu() -> Device:
    """CUDA card 0."""
    return create_cuda_gpu_on(0)


def create_cuda_gpu_on(device_id: int) -> Device:
    """The CUDA card with this id, or the device that `SINGA_REPLACE_CUDA` names."""
    return create_cuda_gpus_on([device_id])[0]


def create_cuda_gpus(num: int | Iterable[int], init_size: int = 0) -> list[Device]:
    """The first `num` cards that can be opened, or those in a list of ids."""
    if isinstance(num, Iterable):
        return create_cuda_gpus_on(num, init_size)
    ids = range(num) if settings.cuda_replacement() else get_gpu_ids()
    if not 0 <= operator.index(num) <= len(ids):
        remedy = _remedy_without_cards() or f"Ask for 0 to {len(ids)}."
        raise DeviceError(f"Cannot open {num} CUDA card(s): {len(ids)} can be used. {remedy}")
    return create_cuda_gpus_on(ids[:num], init_size)


def create_cuda_gpus_on(device_ids: Iterable[int], init_size: int = 0) -> list[Device]:
    """These cards, each with `init_size` MiB set aside for its tensors. More is taken as needed.

    The device that `SINGA_REPLACE_CUDA` names, if it is set, takes the place of every card.
    """
    if operator.index(init_size) < 0:
        raise ValueError(f"init_size must be 0 MiB or more, but is {init_size}.")
    ids = list(map(operator.index, device_ids))
    if replacement := settings.cuda_replacement():
        return [get_device(replacement)] * len(ids)
    if ids and (remedy := _remedy_without_cards()):
        raise DeviceError(f"There is no device cuda:{ids[0]}. {remedy}")
    cards = list(map(_open_card, ids))
    for card in cards if init_size else ():
        card.reserve(operator.index(init_size) << 20)
    return [*cards]


def _open_card(id: int) -> CudaGPU:
    from singa._backends.cuda.device import CudaGPU

    return CudaGPU(id)


def _remedy_without_cards() -> str:
    remedy = _cuda.find().remedy
    return remedy and f"{remedy} To run this program on the CPU, set SINGA_REPLACE_CUDA=cpu."


# OpenCL


def get_num_opencl_platforms() -> int:
    """0 without a driver, or without the `opencl` extra."""
    return len(_opencl.find().platforms)


def get_num_opencl_devices() -> int:
    """The number of devices of every type, over all platforms."""
    return len(_opencl.find().devices)


def create_opencl_device(id: int = 0) -> OpenclDevice:
    """`id` counts as `get_num_opencl_devices` does."""
    from singa._backends.opencl.device import OpenclDevice

    return OpenclDevice(id)
