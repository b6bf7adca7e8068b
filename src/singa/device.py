"""Devices, and finding out which there are."""

from singa._backends.cpu import CppCPU
from singa._backends.cpu.threads import MOST_THREADS
from singa._core.errors import DeviceError
from singa._runtime import Block, Device

__all__ = [
    "Block",
    "CppCPU",
    "Device",
    "create_cpu_device",
    "default_device",
    "get_default_device",
    "get_device",
    "get_num_threads",
    "set_num_threads",
]

default_device = CppCPU()


def get_default_device() -> CppCPU:
    """The host, where tensors go unless told otherwise."""
    return default_device


def create_cpu_device() -> CppCPU:
    """The host: there is only one."""
    return default_device


def get_device(name: str) -> Device:
    """The device called `name`, as `--device` spells it."""
    if name.strip().lower() != "cpu":
        raise DeviceError(f"There is no device called {name!r}. Use cpu.")
    return default_device


def get_num_threads() -> int:
    """How many threads the CPU's kernels use."""
    return default_device.backend.threads


def set_num_threads(count: int) -> None:
    """Use `count` threads on the CPU from now on. Results do not depend on it."""
    if count not in range(1, MOST_THREADS + 1):
        raise ValueError(f"set_num_threads needs from 1 to {MOST_THREADS}, but got {count!r}.")
    default_device.backend.threads = int(count)
