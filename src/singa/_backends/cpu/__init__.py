"""The host device: kernels compiled through LLVM, run by a pool of native threads."""

from singa._backends.cpu.device import CppCPU

__all__ = ["CppCPU"]
