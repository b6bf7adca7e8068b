"""From a kernel to a cubin, through the disk cache. This needs no card."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from singa._backends.gpu.builder import THREADS
from singa._backends.gpu.c import Dialect, render
from singa._backends.kernel_cache import kernel_cache
from singa._compiler.ir import Type
from singa._compiler.launch import Kernel, generator_digest

_PRELUDE = """\
template <class To, class From> __device__ inline To bits_as(From x) {
  union { From from; To to; } both = {x};
  return both.to;
}
"""


def _header(name: str, parameters: Sequence[tuple[Type, str, str]]) -> str:
    arguments = ", ".join(f"{spelling} {variable}" for _, spelling, variable in parameters)
    return f'extern "C" __global__ __launch_bounds__({THREADS}) void {name}({arguments}) {{'


_DIALECT = Dialect(
    header=_header,
    long="long long",
    group="blockIdx.x",
    thread="threadIdx.x",
    barrier="__syncthreads()",
    local_array="__shared__",
    local_pointer="",
    global_pointer="",
    bitcast="bits_as<{0}>({1})",
)


def cubin(kernel: Kernel, capability: int) -> bytes:
    """Machine code for cards of one compute capability, such as 90."""
    generator = generator_digest(Path(__file__).parents[1])
    key = repr(("cuda", capability, _checked(nvrtc.nvrtcVersion()), generator))
    return kernel_cache.fetch(
        key + kernel.description(),
        lambda: _compile(_PRELUDE + render(kernel, _DIALECT), capability),
    )


def _compile(source: str, capability: int) -> bytes:
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        options = [f"--gpu-architecture=sm_{capability}".encode(), b"--fmad=false", b"-w"]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise RuntimeError(f"NVRTC cannot compile for sm_{capability}: {log[:-1].decode()}")
        return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, measure: Any, fill: Any) -> bytes:
    data = bytearray(*_checked(measure(program)))
    _checked(fill(program, data))
    return bytes(data)


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    if returned[0]:
        raise RuntimeError(f"NVRTC reports {returned[0].name}.")
    return returned[1:]
