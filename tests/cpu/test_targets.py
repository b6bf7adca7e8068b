"""Kernels for other CPUs give the same results here, keep to their registers, and fill 64 cores."""

import re
from itertools import groupby

import llvmlite.binding as llvm
import numpy as np
import pytest

from singa import autograd, device, model, opt, tensor, zoo
from singa._backends.cpu.builder import Vectors
from singa._backends.cpu.jit import Jit, module
from singa._backends.cpu.kernels.product import TILES, product
from singa._backends.cpu.kernels.winograd_product import products
from singa._backends.cpu.kernels.winograd_thin import thin
from singa._compiler.launch import Launch
from singa._ops import Conv, Softmax, Window, matmul, max_pool
from singa._runtime.work import flops
from support.values import normal, with_gradients

PRODUCTS = product, products
SPILL = r"mm\d.*%rsp|%rsp.*mm\d|\bq\d.*\[sp"  # of a vector; a bound or a stride may be read there
cpu = device.get_default_device()
AVX512, AVX2, NEON = Vectors(16, 32), Vectors(8, 16), Vectors(4, 32)
SHAPES = (5, 11), (5, 37, 19, 23), (45, 37, 3, 3), (45, 1, 3, 3), (13, 45, 3, 3), (13 * 8 * 10, 11)


def network(x, first, depthwise, second, dense):
    same = Window((3, 3), padding=((1, 1), (1, 1)))
    x = Conv(same, 45)(Conv(same, 1)(x, first).map("tanh"), depthwise)
    x = Conv(Window((3, 3), (2, 2)), 1)(max_pool(x - x.mean((0, 2, 3)), Window((2, 2))), second)
    return Softmax((1,))(matmul(x.reshape((5, dense.shape[0])), dense))


def arrays():
    return [normal(seed, *shape) / 8 for seed, shape in enumerate(SHAPES)]


@pytest.mark.parametrize("vectors", [AVX512, NEON], ids=["avx512", "neon"])
def test_other_vector_shapes_match_float64(monkeypatch, vectors):
    expected = with_gradients(cpu, False, network, *(x.astype(float) for x in arrays()))
    monkeypatch.setattr(cpu.backend, "jit", Jit(vectors))

    for got, wanted in zip(with_gradients(cpu, True, network, *arrays()), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())


def planned(monkeypatch, run):
    """The (launch, node) pairs of the longest program that `run` makes. None is compiled or run."""
    plans = []
    monkeypatch.setattr(cpu, "link", lambda _, plan: plans.append(plan) or (lambda blocks: None))
    try:
        run()
    finally:
        cpu.Reset()
    plan = max(plans, key=lambda plan: len(plan.steps))
    return [pair for pair in zip(plan.steps, plan.served, strict=True) if type(pair[0]) is Launch]


def innermost_loops(assembly):
    """The text of each basic block that LLVM's comments say is in a loop with no other inside."""
    blocks = re.split(r"^(?=\.LBB)", assembly, flags=re.MULTILINE)
    loops = (re.match(r"(\.LBB\w+):(.*)\s\1$", block, re.DOTALL | re.MULTILINE) for block in blocks)
    return [loop[2] for loop in loops if loop]


@pytest.mark.parametrize(
    ("vectors", "triple", "name", "multiply_add"),
    [
        (AVX512, "x86_64-linux-gnu", "skylake-avx512", r"vfmadd.*zmm"),
        (AVX2, "x86_64-linux-gnu", "haswell", r"vfmadd.*ymm"),
        (NEON, "aarch64-linux-gnu", "neoverse-n1", r"fmla"),
    ],
    ids=["avx512", "avx2", "neon"],
)
def test_kernels_compile_for_each_target_and_products_spill_nothing(
    monkeypatch, vectors, triple, name, multiply_add
):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(name, opt=2)
    monkeypatch.setattr(cpu.backend, "jit", Jit(vectors))
    launches = planned(monkeypatch, lambda: with_gradients(cpu, True, network, *arrays()))

    kernels = {each.kernel for x, _ in launches for each in (x, *x.callees)}
    any_product = next(kernel for kernel in kernels if kernel.function is product)
    kernels |= {any_product._replace(structure=(tile, "fma")) for tile in TILES[vectors.registers]}
    for kernel in kernels:
        assembly = machine.emit_assembly(module(kernel, "kernel", vectors, machine))
        assert not re.search(r"^\s*(callq?|bl)\s+\w", assembly, re.MULTILINE)  # no symbol
        if kernel.function in PRODUCTS:
            loops = [x for x in innermost_loops(assembly) if len(re.findall(multiply_add, x)) > 1]
            assert loops, kernel.structure
            assert not [x for x in loops if re.search(SPILL, x)], kernel.structure


def test_the_polynomials_call_no_library(monkeypatch):
    def function(x):
        return (x.map("erf") ** x).map("log1p").map("floor") * x

    jit, x = cpu.backend.jit, normal(0, 5, 37)
    for launch, _ in planned(monkeypatch, lambda: with_gradients(cpu, True, function, x, x)):
        built = module(launch.kernel, "kernel", jit.vectors, jit._machine)
        assert not re.search(r"^\s*(call|bl)", jit._machine.emit_assembly(built), re.MULTILINE)


class Classifier(model.Model):
    def __init__(self, body):
        super().__init__()
        self.body, self.optimizer = body, opt.SGD(0.1)

    def forward(self, x):
        return self.body.forward(x)

    def train_one_batch(self, x, y):
        self.optimizer(autograd.softmax_cross_entropy(self.forward(x), y))


@pytest.mark.parametrize(
    ("name", "batch", "training"),
    [("resnet18", 32, True), ("mobilenet_v2", 32, True), ("resnet18", 1, False)],
)
def test_a_step_has_tasks_enough_for_64_cores(monkeypatch, name, batch, training):
    """A node's arithmetic is shared evenly by its products, or is in its first launch."""
    net, x = Classifier(zoo.create(name)), tensor.Tensor((batch, 3, 224, 224))
    net.compile([x], is_train=training, use_graph=True)
    labels = [tensor.from_numpy(np.zeros(batch, np.int32))] * training
    monkeypatch.setattr(cpu.backend, "threads", 64)
    launches = planned(monkeypatch, lambda: net(x, *labels))

    work, used = 0, 0
    for _, pairs in groupby(launches, key=lambda pair: id(pair[1])):
        own, nodes = zip(*pairs, strict=True)
        tasks = np.array(
            [x.size[0] for x in own if x.kernel.function in (*PRODUCTS, thin) and x.size[0]]
            or own[0].size
        )
        work += flops(nodes[0])
        used += flops(nodes[0]) * np.mean(np.ceil(tasks / 64) * 64 / tasks)
    assert work / used > 0.8
