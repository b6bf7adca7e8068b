"""Kernels as OpenCL C 1.2.

OpenCL has no pointers into the middle of a buffer and little room for arguments, so a kernel takes
its buffers, a table of words with the offsets and numbers, and where its own words start.
"""

from collections.abc import Iterable, Sequence
from functools import cache

from singa._backends.gpu.builder import THREADS
from singa._backends.gpu.c import Dialect, render
from singa._compiler.ir import Type
from singa._compiler.launch import Kernel
from singa._ops.pointwise import FUNCTIONS

_PRELUDE = """\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define __align__(n) __attribute__((aligned(n)))
#define as_float32 as_float
#define as_float64 as_double
#define as_int32 as_int
#define as_uint32 as_uint
#define as_int64 as_long
#define as_uint64 as_ulong
"""


def _header(name: str, parameters: Sequence[tuple[Type, str, str]]) -> str:
    buffers, lines = [], []
    for i, (type, spelling, variable) in enumerate(parameters):
        word = f"words + start + {i}"
        if type.pointer:
            buffers.append(f"__global char* buffer{i}")
            lines.append(f"{spelling} {variable} = ({spelling})(buffer{i} + *({word}));")
        else:
            lines.append(f"{spelling} {variable} = *(__global const {spelling}*)({word});")
    arguments = ", ".join(["__global const long* restrict words", "int start", *buffers])
    size = f"__attribute__((reqd_work_group_size({THREADS}, 1, 1)))"
    return "\n".join([f"__kernel {size} void {name}({arguments}) {{", *lines])


_DIALECT = Dialect(
    header=_header,
    long="long",
    group="get_group_id(0)",
    thread="get_local_id(0)",
    barrier="barrier(CLK_LOCAL_MEM_FENCE)",
    local_array="__local",
    local_pointer="__local",
    global_pointer="__global",
    bitcast="as_{2}({1})",
)


def source(kernels: Iterable[Kernel], *, declare: bool = False) -> str:
    """One program. With `declare`, it does without the header that declares OpenCL's functions."""
    functions = [render(kernel, _DIALECT) for kernel in kernels]
    return "".join([_PRELUDE, _declarations() if declare else "", *functions])


@cache
def _declarations() -> str:
    arities = {name: len(function.gradients) for name, function in FUNCTIONS.items()}
    arities |= {"fabs": 1, "pow": 2, "fma": 3}
    pure = [f"size_t {name}(uint)" for name in ("get_group_id", "get_local_id")] + [
        f"{type} {name}({', '.join([type] * arity)})"
        for name, arity in arities.items()
        for type in ("float", "double")
    ]
    lines = [f"__attribute__((overloadable, const)) {line};\n" for line in pure]
    return "".join(["__attribute__((overloadable, convergent)) void barrier(uint);\n", *lines])
