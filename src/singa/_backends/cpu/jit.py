"""From a kernel to the address of its machine code, through the disk cache."""

import ctypes
import os
import threading
from functools import cache
from hashlib import sha256
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from singa._backends.cpu.builder import CpuBuilder, Vectors
from singa._backends.cpu.dots import Dots
from singa._backends.cpu.llvm import render
from singa._backends.kernel_cache import kernel_cache
from singa._compiler.launch import Kernel, generator_digest

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Jit:
    """Compiles for the host. Another shape of `vectors` gives the same results, more slowly."""

    def __init__(self, vectors: Vectors | None = None) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.triple: str = llvm.get_process_triple()
        cpu, features = llvm.get_host_cpu_name(), _host_features()
        self.vectors = vectors or _vectors(self.triple, features)
        self.dots = Dots() if vectors else Dots.of(cpu, features.split(","))
        target = llvm.Target.from_triple(self.triple)
        # The engine takes over the machine that it is given, so it gets one of its own.
        self._machine, engines = (
            target.create_target_machine(cpu, features, opt=2, jit=True) for _ in range(2)
        )
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), engines)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._engine))  # workers run its code at exit
        source = generator_digest(Path(__file__).parent)
        self.identity = repr(
            (self.triple, cpu, features, self.vectors, llvmlite.__version__, source)
        )
        self._addresses: dict[Kernel, int] = {}

    def address(self, kernel: Kernel) -> int:
        with _lock:
            if kernel not in self._addresses:
                key = self.identity + kernel.description()
                name = f"{kernel.function.__name__}_{sha256(key.encode()).hexdigest()[:16]}"
                code = kernel_cache.fetch(key, lambda: self._compile(kernel, name))
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
                self._engine.finalize_object()
                self._addresses[kernel] = self._engine.get_function_address(name)
            return self._addresses[kernel]

    def _compile(self, kernel: Kernel, name: str) -> bytes:
        return bytes(self._machine.emit_object(module(kernel, name, self.vectors, self._machine)))


def module(
    kernel: Kernel, name: str, vectors: Vectors, machine: llvm.TargetMachine
) -> llvm.ModuleRef:
    """Vectors are explicit, so promoting variables and tidying branches is all it takes."""
    k = CpuBuilder(kernel, vectors)
    width = f'"min-legal-vector-width"="{32 * vectors.lanes}"'
    built = llvm.parse_assembly(render(name, k.parameters, k.body, width))
    built.triple, built.data_layout = machine.triple, str(machine.target_data)
    built.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(built, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
    return built


def _host_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then implies them
        return ""


def _vectors(triple: str, features: str) -> Vectors:
    present = features.split(",")
    if "+avx512f" in present:
        return Vectors(16, 32)
    if "+avx" in present:
        return Vectors(8, 16)
    return Vectors(4, 16 if triple.startswith("x86") else 32)


_one_jit = cache(Jit)


def host_jit() -> Jit:
    with _lock:  # so that `fork` waits until LLVM is set up
        return _one_jit()
