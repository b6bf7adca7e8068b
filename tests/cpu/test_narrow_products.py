"""Products with 16-bit and 8-bit operands: on the host's instructions, and on others' emulated."""

import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from singa import device, tensor
from singa._backends.cpu import dots
from singa._backends.cpu.builder import Vectors
from singa._backends.cpu.jit import module
from singa._backends.cpu.kernels import words
from singa._backends.cpu.kernels.product import product
from singa._core import settings
from singa._core.dtypes import BFLOAT16, FLOAT32, INT32
from singa._ops import Conv, Window, matmul
from singa._tape.replay import Replayer
from support.values import compute, convolution_reference, lying_in, normal, with_gradients

cpu = device.get_default_device()
ORDERS = [(0, 1), (1, 0)]


def of_bfloat16(k, total, a, b):
    for shift in 0, 16:
        x, y = (((v.bitcast(INT32) << shift) & -65536).bitcast(FLOAT32) for v in (a, b))
        total = k.fma(x, y, total)
    return total


def of_bytes(left_mask):
    def dot(k, total, a, b):
        for shift in 0, 8, 16, 24:
            x, y = ((v.bitcast(INT32) << shift) >> 24 for v in (a, b))
            total += (x & left_mask) * y
        return total

    return dot


@pytest.fixture
def use(monkeypatch):
    """Makes the host seem to have an instruction. One that it lacks is emulated."""
    has = {
        *cpu.backend.jit.dots,
        *(["vpmaddwd"] if cpu.backend.jit.dots.int8 == "vpdpbusd" else []),
    }
    emulations = {"bfdot": of_bfloat16, "vdpbf16ps": of_bfloat16, "sdot": of_bytes(-1)}

    def use(name):
        if name and name not in has:
            monkeypatch.setitem(dots.DOTS, name, emulations.get(name, of_bytes(255)))
            monkeypatch.setattr(cpu.backend.jit, "identity", cpu.backend.jit.identity + "emulated")
        monkeypatch.setattr(cpu.backend.jit, "dots", dots.Dots(name, name))
        cpu.Reset()

    yield use
    cpu.Reset()


@pytest.fixture
def mixed(use, monkeypatch):
    use("vdpbf16ps")
    monkeypatch.setattr(words, "FEWEST_USES", 0)
    with settings.mixing(True):
        yield


def rounded(x):
    return x.astype(BFLOAT16).astype(float)


def assert_near(got, expected, tolerance=2e-6):
    assert_allclose(got.astype(float), expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float16, np.int8], ids=str)
@pytest.mark.parametrize("order", ORDERS)
def test_float32_times_narrow_weights_is_exact_float32(dev, use_graph, dtype, order):
    b = lying_in(order, (normal(1, 343, 149) * 20).astype(dtype))
    for rows in (1, 3, 29) if dev is cpu else (3,):
        a, dy = normal(0, rows, 343), normal(2, rows, 149)
        y, da, db = with_gradients(dev, use_graph, matmul, dy, a, b)
        assert_near(y, a @ b.astype(float))
        assert_near(da, dy @ b.astype(float).T)
        assert db.dtype == dtype
        if dtype != np.int8:
            assert_near(db, a.T.astype(float) @ dy, 1e-2)


@pytest.mark.parametrize("left", ORDERS)
@pytest.mark.parametrize("right", ORDERS)
def test_mixed_products_round_only_their_operands(mixed, use_graph, left, right):
    a, b = lying_in(left, normal(0, 62, 702)), lying_in(right, normal(1, 702, 150))
    dy = normal(2, 62, 150)
    y, da, db = with_gradients(cpu, use_graph, matmul, dy, a, b)
    a, b, dy = map(rounded, (a, b, dy))
    for got, expected in (y, a @ b), (da, dy @ b.T), (db, a.T @ dy):
        assert_near(got, expected)


def test_mixed_products_skip_zeros_in_either_half_of_a_word(mixed):
    a, b, dy = normal(0, 130, 702), normal(1, 702, 75), normal(2, 130, 75)
    a *= normal(3, 130, 702) > 2.5
    y, _, db = with_gradients(cpu, True, matmul, dy, a, b)
    assert_near(y, rounded(a) @ rounded(b))
    assert_near(db, rounded(a).T @ rounded(dy))


def test_mixed_products_take_slices_and_repeated_batches(mixed):
    a, b = normal(0, 3, 13, 41), normal(1, 1, 44, 19)
    (y,) = compute(cpu, True, lambda a, b: matmul(a[:, :, 1:23], b[:, ::2]), a, b)
    assert_near(y, rounded(a)[:, :, 1:23] @ rounded(b)[:, ::2])


def test_mixed_convolutions_round_only_their_operands(mixed):
    window = Window((3, 3), (2, 2), ((1, 1), (1, 1)))
    x, w, dy = normal(0, 4, 12, 11, 9), normal(1, 20, 6, 3, 3), normal(2, 4, 20, 6, 5)
    found = with_gradients(cpu, True, Conv(window, 2), dy, x, w)
    expected = convolution_reference(*map(rounded, (x, w, dy)), window, 2)
    for got, wanted in zip(found, expected, strict=True):
        assert_near(got, wanted)


def bytes_and_their_product(depth):
    rng = np.random.default_rng(depth)
    a, b = (
        rng.integers(0, 256, (29, depth), np.uint8),
        rng.integers(-128, 128, (depth, 75), np.int8),
    )
    a[0], b[:, 0] = 255, -128
    return a, b, a.astype(int) @ b.astype(int)


@pytest.mark.parametrize("name", [None, "vpdpbusd", "vpmaddwd", "sdot"])
@pytest.mark.parametrize("depth", [37, 2212])
def test_products_of_bytes_are_exact(use, name, depth):
    use(name)
    a, b, expected = bytes_and_their_product(depth)
    assert_array_equal(compute(cpu, True, lambda a, b: matmul(a, b) + 1, a, b)[0], expected + 1)


@pytest.mark.parametrize("name", ["vpdpbusd", "vpmaddwd", "sdot"])
def test_products_with_packed_bytes_are_exact(use, name):
    use(name)
    a, b, expected = bytes_and_their_product(2212)
    weights = cpu.upload(b)

    def step(x):
        return tensor.Tensor._wrap(matmul(x._value, weights))

    y = Replayer()(cpu, step, tensor.Tensor._wrap(cpu.upload(a)))
    assert_array_equal(tensor.to_numpy(y), expected)


def test_products_of_bytes_are_exact_on_every_device(dev, use_graph):
    a, b, expected = bytes_and_their_product(1100)
    with settings.mixing(True):
        assert_array_equal(compute(dev, use_graph, matmul, a, b)[0], expected)


X86, ARM = "x86_64-linux-gnu", "aarch64-linux-gnu"


@pytest.mark.parametrize(
    ("name", "vectors", "triple", "processor"),
    [
        ("vdpbf16ps", Vectors(16, 32), X86, "znver4"),
        ("vpdpbusd", Vectors(16, 32), X86, "cascadelake"),
        ("vpdpbusd", Vectors(8, 16), X86, "alderlake"),
        ("vpmaddwd", Vectors(8, 16), X86, "haswell"),
        ("bfdot", Vectors(4, 32), ARM, "neoverse-v1"),
        ("sdot", Vectors(4, 32), ARM, "neoverse-n1"),
    ],
)
def test_each_instruction_compiles_for_its_target(monkeypatch, name, vectors, triple, processor):
    plans = []
    monkeypatch.setattr(cpu, "link", lambda _, plan: plans.append(plan) or (lambda blocks: None))
    dtype = FLOAT32 if "bf" in name else INT32
    compute(cpu, True, words.WordProduct(0, 1, None, name, dtype), normal(0, 9, 9), normal(0, 9, 9))
    (kernel,) = {x.kernel for x in plans[0].steps if x.kernel.function is product}
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(processor, opt=2)
    assert re.search(rf"\s{name}\s", machine.emit_assembly(module(kernel, "k", vectors, machine)))


@pytest.mark.parametrize(
    ("processor", "features", "expected"),
    [
        ("znver5", "avx2 avx512f avx512bf16 avx512vnni avxvnni", ("vdpbf16ps", "vpdpbusd")),
        ("sapphirerapids", "avx2 avx512f avx512bf16 avx512vnni", (None, "vpdpbusd")),
        ("znver3", "avx2", (None, "vpmaddwd")),
        ("neoverse-v1", "bf16 dotprod", ("bfdot", "sdot")),
        ("sandybridge", "avx", (None, None)),
    ],
)
def test_a_host_uses_only_what_is_faster(processor, features, expected):
    assert dots.Dots.of(processor, [f"+{name}" for name in features.split()]) == expected
