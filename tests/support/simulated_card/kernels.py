"""Running a kernel's CUDA text on the host, where a misaligned vector traps."""

import ctypes
import re

import numpy as np

from singa._backends.gpu.builder import THREADS
from singa._backends.gpu.c import name_of, render
from support.simulated_card.driver import state
from support.simulated_card.native import array_at, built

_MATH = """fabs fma floor ceil rint sqrt exp expm1 log log1p pow erf
sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"""

# A group's threads are fibers, and `hop` goes from one to another. <math.h> would triple the time
# that a kernel takes to build.
_BEFORE = r"""
#define __global__
#define __device__
#define __launch_bounds__(n)
#define __align__(n) __attribute__((aligned(n)))
#define __shared__ static
#define MATH(name) \
  template <class... A> float name(float x, A... a) { return __builtin_##name##f(x, a...); } \
  template <class... A> double name(double x, A... a) { return __builtin_##name(x, a...); }
static struct { unsigned x; } blockIdx, threadIdx;
extern "C" void hop(void** from, void* to);
asm(".text\n.hidden hop\nhop: push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp,(%rdi); mov %rsi,%rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n");
static void *scheduler, *fibers[THREADS];
static void __syncthreads() { hop(&fibers[threadIdx.x], scheduler); }
""" + "".join(f"MATH({name})\n" for name in _MATH.split())

_AFTER = r"""
static long* words;
static bool ended[THREADS];
static void once() { CALL; }
static void life() { once(); ended[threadIdx.x] = true; __syncthreads(); }
extern "C" bool run(unsigned groups, long* arguments, char* stacks, long stack_bytes) {
  words = arguments;
  for (blockIdx.x = 0; blockIdx.x < groups; blockIdx.x++) {
    for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) {
      if (!HAS_BARRIERS) { once(); continue; }
      void** top = (void**)(stacks + (threadIdx.x + 1) * stack_bytes);
      top[-2] = (void*)life, fibers[threadIdx.x] = top - 8, ended[threadIdx.x] = false;
    }
    for (int left = HAS_BARRIERS * THREADS; left;) {
      for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++)
        hop(&scheduler, fibers[threadIdx.x]), left -= ended[threadIdx.x];
      if (left % THREADS) return false;
    }
  }
  return true;
}
"""
_FLAGS = (
    *("-ffp-contract=off", "-fno-strict-aliasing", "-mfma", f"-DTHREADS={THREADS}", "-lm"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),
)
_STACK_BYTES = 1 << 16
_stacks = np.empty(THREADS * _STACK_BYTES, np.uint8)
_compiled, _loaded = {}, {}


class Function:
    def __init__(self, source):
        self.name, parameters = re.search(r"\) void (\w+)\((.*)\) \{", source).groups()
        types = [parameter.rsplit(" ", 1)[0] for parameter in parameters.split(", ")]
        arguments = ", ".join(f"*({type}*)(words + {i})" for i, type in enumerate(types))
        call, barriers = f"{self.name}({arguments})", int("__syncthreads" in source)
        text = _BEFORE + source + _AFTER.replace("CALL", call)
        # With the GIL held, since all kernels share the stacks.
        self.run = ctypes.PyDLL(str(built(text, *_FLAGS, f"-DHAS_BARRIERS={barriers}"))).run
        self.run.argtypes = ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long
        self.run.restype = ctypes.c_bool
        self.count = len(types)


class Module:
    """`cupy.cuda.Module`, and the function that it holds."""

    def load(self, cubin):
        self.card, self.function = state.thread.card, _compiled[cubin]

    def get_function(self, name):
        assert name == self.function.name
        self.ptr = id(self)
        _loaded[self.ptr] = self
        return self


def launch(entry, groups, *rest):
    *shape, shared, stream, parameters, extra = rest
    module = _loaded[entry]
    assert 0 < groups < 2**31 and (*shape, shared, extra) == (1, 1, THREADS, 1, 1, 0, 0)
    assert module.card == state.thread.card
    pointers = array_at(parameters, np.int64, (module.function.count,), (1,)).tolist()
    words = np.array([ctypes.c_int64.from_address(pointer).value for pointer in pointers])

    def work():
        is_whole = module.function.run(groups, words.ctypes.data, _stacks.ctypes.data, _STACK_BYTES)
        assert is_whole, f"Some threads of {module.function.name} skip a barrier."

    state.submit(stream, work)


def install():
    """Build each kernel for the host too, whenever its cubin is asked for."""
    from singa._backends.cuda import nvrtc

    def cubin(kernel, capability, real=nvrtc.cubin):
        code = real(kernel, capability)
        assert name_of(kernel).encode() in code
        _compiled[code] = Function(nvrtc._PRELUDE + render(kernel, nvrtc._DIALECT))
        return code

    nvrtc.cubin = cubin
