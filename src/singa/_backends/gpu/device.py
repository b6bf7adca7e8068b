"""`Gpu`, the base of CUDA and OpenCL devices."""

from __future__ import annotations

import operator
import threading
from abc import abstractmethod
from typing import ClassVar, Self, cast

from singa._backends.cpu import CppCPU
from singa._backends.gpu.backend import GpuBackend
from singa._runtime import Device

_opened: dict[tuple[type[Gpu], int], Gpu] = {}
_lock = threading.Lock()


class Gpu(Device):
    """There is one object for each card: calling the class again gives the same device."""

    backend: GpuBackend
    kind: ClassVar[str]  # as `get_device` spells it
    _id: int

    def __new__(cls, id: int = 0) -> Self:
        id = operator.index(id)
        with _lock:
            if (cls, id) not in _opened:
                device = super().__new__(cls)
                Device.__init__(device)
                device._id = id
                device._open()
                _opened[cls, id] = device
            return cast(Self, _opened[cls, id])

    def __init__(self, id: int = 0) -> None:
        """All is done by `__new__`, once."""

    @abstractmethod
    def _open(self) -> None:
        """Connect to the driver and set `backend`, or raise `DeviceError`."""

    def __reduce__(self) -> tuple[type[Gpu], tuple[int]]:
        return type(self), (self._id,)

    def __repr__(self) -> str:
        return f"{self.kind}:{self._id}"

    def id(self) -> int:
        return self._id

    def host(self) -> Device:
        return CppCPU()

    @property
    def mixed_precision(self) -> bool:
        """Whether float32 products and convolutions round their operands and result to bfloat16.

        Tensors, and so weights and optimizer state, stay float32. Off at first.
        """
        return self.backend.precision.mixed

    @mixed_precision.setter
    def mixed_precision(self, on: bool) -> None:
        self._switch("mixed_precision", mixed=on)

    def _switch(self, name: str, **change: bool) -> None:
        for on in change.values():
            if not isinstance(on, bool):
                raise TypeError(f"{name} must be True or False, but got {on!r}.")
        self.backend.precision = self.backend.precision._replace(**change)
