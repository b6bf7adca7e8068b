"""Kernels for other CPUs' vectors give the same results here, and none imports a symbol."""

import re

import numpy as np
import pytest

from singa import device
from singa._backends.cpu.builder import Vectors
from singa._backends.cpu.jit import Jit
from singa._ops import Conv, Softmax, Window, matmul, max_pool
from support.values import normal, with_gradients

cpu = device.get_default_device()


def network(x, first, second, dense):
    x = Conv(Window((3, 3), padding=((1, 1), (1, 1))), 1)(x, first).map("tanh")
    x = Conv(Window((3, 3), (2, 2)), 1)(max_pool(x - x.mean((0, 2, 3)), Window((2, 2))), second)
    return Softmax((1,))(matmul(x.reshape((5, dense.shape[0])), dense))


@pytest.mark.parametrize("vectors", [Vectors(16, 32), Vectors(4, 32)], ids=["avx512", "neon"])
def test_other_vector_shapes_match_float64(monkeypatch, vectors):
    shapes = (5, 11), (5, 37, 19, 23), (45, 37, 3, 3), (13, 45, 3, 3), (13 * 8 * 10, 11)
    arrays = [normal(seed, *shape) / 8 for seed, shape in enumerate(shapes)]
    expected = with_gradients(cpu, False, network, *(x.astype(float) for x in arrays))
    monkeypatch.setattr(cpu.backend, "jit", Jit(vectors))

    for got, wanted in zip(with_gradients(cpu, True, network, *arrays), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())


def test_compiled_kernels_call_no_library(monkeypatch):
    jit = Jit()
    monkeypatch.setattr(cpu.backend, "jit", jit)
    x = normal(0, 5, 37)
    with_gradients(cpu, True, lambda x: (x.map("erf") ** x).map("log1p").map("floor") * x, x, x)

    assert jit._addresses
    for kernel in jit._addresses:
        assembly = jit._machine.emit_assembly(jit.module(kernel, "kernel"))
        assert not re.search(r"^\s*(call|bl)", assembly, re.MULTILINE)
