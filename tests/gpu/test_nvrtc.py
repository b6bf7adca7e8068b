"""Every kind of CUDA kernel compiles to a cubin, which takes no card."""

import numpy as np
import pytest

from singa._backends.gpu.backend import GpuBackend
from singa._compiler.graph import Graph, Slot
from singa._compiler.kernels import ctc, indexing, ordering, pooling, random, recurrent
from singa._compiler.plan import Plan
from singa._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT32, INT64
from singa._ops import Gather, Scatter, Spec, Window, elementwise, matmul
from singa._ops.cells import CELLS
from singa._ops.ctc import Arrivals
from singa._ops.ordering import ArgSort, Scan
from singa._ops.pointwise import FUNCTIONS
from singa._ops.pooling import MaxPool
from singa._ops.random import Uniform
from singa._ops.recurrent import Recurrence, RecurrenceGrad
from singa._ops.windows import Fold
from support.optional import need

INTEGERS = [np.dtype(each) for each in (np.int8, np.uint8, INT32, INT64)]


def compiled(build):
    """Compile what `build(new)` computes from `new(dtype, *shape)`. Returns the kernels."""
    need("cuda.bindings.nvrtc")
    from singa._backends.cuda.nvrtc import cubin

    backend, inputs = GpuBackend("a large card", 1 << 40), []
    graph = Graph(backend.decompose)

    def new(dtype, *shape):
        inputs.append(Slot.value(graph, Spec(shape, dtype)))
        return inputs[-1]

    results = [y.buffer for y in build(new)]
    plan = Plan(graph, backend, [x.buffer for x in inputs], results, {})
    kernels = {step.kernel for step in plan.steps}
    assert all(cubin(kernel, 90).startswith(b"\x7fELF") for kernel in kernels)
    return kernels


def grid_kernels(kernels):
    return {kernel.structure[0] for kernel in kernels if callable(kernel.structure[0])}


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, FLOAT32, FLOAT64, *INTEGERS], ids=str)
def test_functions_reductions_and_products_of_each_dtype(dtype):
    def build(new):
        x, large = new(dtype, 5, 7), new(dtype, 1024, 1024)
        functions = [
            elementwise(name, *[x] * len(function.gradients))
            for name, function in FUNCTIONS.items()
            if not (function.integers_only if dtype in FLOATS else function.floats_only)
        ]
        casts = [x.cast(other) for other in (*FLOATS, *INTEGERS) if other != dtype]
        return [*functions, *casts, x.min((1,)), large.sum((0,)), matmul(x, x.mT)]

    assert {kernel.function.__name__ for kernel in compiled(build)} == {"loop", "product"}


@pytest.mark.parametrize(("dtype", "size"), [(FLOAT32, 4), (BFLOAT16, 1 << 14)], ids=str)
def test_grid_kernels_with_narrow_and_wide_indices(dtype, size):
    def build(new):
        window = Window((3, 3), (2, 2), ((1, 1), (1, 1)))
        y, chosen = MaxPool(window).outputs(new(dtype, size, size, 5, 5))
        spread = y.strided((*y.shape, 3, 3), (*y.strides, 0, 0))
        x, picks = new(dtype, size, 3, size), new(INT64, size, 3, size)
        numbers = Uniform(size**2)(new(INT64, 1), new(INT64, 1))
        scattered = Scatter(1, "add")(x, picks, Gather(1)(x, picks))
        return Fold(window, (5, 5))(spread, chosen), numbers, scattered, y.max((1,))

    expected = {pooling.max_pool, pooling.fold, indexing.gather, indexing.scatter, random.uniform}
    assert grid_kernels(compiled(build)) == expected


def test_scans_sorts_and_paths():
    def build(new):
        x = new(BFLOAT16, 3, 99, 5)
        paths = Arrivals()(new(FLOAT32, 2, 3, 5), new(FLOAT32, 3, 5))
        return Scan(True, 1)(x, x), ArgSort(7, True)(new(FLOAT32, 3, 99)), paths

    expected = {ordering.scan, ordering.sort_keys, ordering.sort_runs, ordering.merge, ctc.arrive}
    assert grid_kernels(k for k in compiled(build) if k.function.__name__ != "loop") == expected


@pytest.mark.parametrize("name", CELLS)
def test_recurrent_sweeps(name):
    def build(new):
        cell, lengths = CELLS[name], new(INT32, 3)
        x, w = new(FLOAT32, 2, 3, cell.gates * 5), new(FLOAT32, 5, cell.gates * 5)
        bias, states = new(FLOAT32, cell.gates * 5), [new(FLOAT32, 3, 5)] * cell.states
        forward = Recurrence(name, reverse=False, batch_first=False, remembers=True)
        *results, notes = forward.outputs(x, w, bias, bias, lengths, *states)
        return RecurrenceGrad(name, False, False).outputs(notes, w, lengths, *results)

    assert grid_kernels(compiled(build)) == {recurrent.forward_step, recurrent.backward_step}
