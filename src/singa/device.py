"""Devices, and finding out which there are."""

from singa._backends.cpu import CppCPU
from singa._runtime import Block, Device

__all__ = [
    "Block",
    "CppCPU",
    "Device",
    "create_cpu_device",
    "default_device",
    "get_default_device",
]

default_device = CppCPU()


def get_default_device() -> CppCPU:
    """The host, where tensors go unless told otherwise."""
    return default_device


def create_cpu_device() -> CppCPU:
    """The host: there is only one."""
    return default_device
