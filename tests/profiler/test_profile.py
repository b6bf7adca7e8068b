import json
import math
from contextlib import nullcontext

import numpy as np
import pytest

from singa import autograd, layer, model, opt, profiler, tensor
from singa._backends.cuda.cudnn import CudnnConvolution, Problem
from singa._compiler.graph import Node, Slot
from singa._core.dtypes import FLOAT32
from singa._ops import Conv, ConvInputGrad, ConvWeightGrad, Spec
from singa._ops.windows import Window
from singa._runtime.work import flops
from singa.profiler import _profile


def ones(dev, *shape):
    return tensor.from_numpy(np.ones(shape, np.float32), dev)


class Net(model.Model):
    def __init__(self, part):
        super().__init__()
        self.part, self.optimizer = part, opt.SGD(0.1)

    def forward(self, x):
        return self.part(x)

    def train_one_batch(self, x):
        loss = autograd.reduce_mean(self.forward(x), keepdims=0)
        self.optimizer(loss)
        return loss


@pytest.fixture
def round_ceilings(monkeypatch):
    monkeypatch.setattr(_profile, "measure_ceilings", lambda _: profiler.Ceilings(100.0, 10.0))


def test_a_product_is_counted_on_every_call_and_only_inside_the_blocks(dev):
    a, b, found = ones(dev, 5, 7), ones(dev, 7, 3), profiler.Profile(dev)
    for _ in range(2):
        with found:
            tensor.mult(a, b)
        tensor.mult(a, b)
    (kernel,) = found.kernels
    assert (kernel.name, kernel.calls) == ("Contract (5, 7) (7, 3)", 2)
    assert (kernel.flops, kernel.bytes) == (2 * 2 * 5 * 7 * 3, 2 * 4 * (35 + 21 + 15))
    assert found.seconds == pytest.approx(kernel.seconds + found.python_seconds)


def test_a_broadcast_operand_is_read_once(dev):
    x, row = ones(dev, 6, 4), ones(dev, 4)
    with profiler.Profile(dev) as found:
        autograd.add(x, row)
    assert [kernel[3:] for kernel in found.kernels] == [(24, 4 * (24 + 4 + 24))]


@pytest.mark.parametrize("winograd", "01")
def test_a_convolution_is_credited_with_the_direct_count(dev, winograd, monkeypatch):
    monkeypatch.setenv("SINGA_WINOGRAD", winograd)
    x, conv = ones(dev, 2, 32, 16, 16), layer.Conv2d(48, 3, padding=1, bias=False)
    conv(x)
    with profiler.Profile(dev) as found:
        conv(x)
    assert sum(kernel.flops for kernel in found.kernels) == 2 * (2 * 48 * 16 * 16) * (32 * 9)


def test_the_three_passes_of_a_convolution_count_the_same_through_cudnn_too():
    shapes = (2, 6, 9, 9), (8, 3, 3, 3), (2, 8, 4, 4)
    x, w, y = (Slot.value(None, Spec(shape, FLOAT32)) for shape in shapes)
    settings = Window((3, 3), (2, 2)), 2
    for node in (
        Node(Conv(*settings), (x, w), (y,)),
        Node(ConvInputGrad(*settings, (9, 9)), (y, w), (x,)),
        Node(ConvWeightGrad(*settings), (x, y), (w,)),
    ):
        library = node._replace(op=CudnnConvolution(Problem(node.op, FLOAT32, shapes, False)))
        assert flops(node) == flops(library) == 2 * (2 * 8 * 4 * 4) * (3 * 9)


def test_a_recurrence_is_credited_with_its_products(dev):
    x, lstm = ones(dev, 2, 5, 3), layer.CudnnRNN(8)
    lstm(x)
    with profiler.Profile(dev) as found:
        lstm(x)
    (sweep,) = (kernel for kernel in found.kernels if kernel.name.startswith("Recurrence"))
    assert sweep.flops == 2 * (2 * 5) * (8 * 4 * 8)


def test_profiling_changes_no_result_and_sees_both_passes(dev, use_graph):
    def trained(around):
        dev.SetRandSeed(0)
        net, x = Net(layer.Linear(6)), ones(dev, 4, 9)
        net.compile([x], use_graph=use_graph)
        net(x)
        with around:
            net(x)
        net(x)
        return tensor.to_numpy(net.part.W)

    found = profiler.Profile(dev)
    np.testing.assert_array_equal(trained(found), trained(nullcontext()))
    assert sum(k.calls for k in found.kernels if k.flops >= 2 * 4 * 9 * 6) == 2
    assert [k.seconds for k in found.kernels] == sorted(k.seconds for k in found.kernels)[::-1]


def test_profiles_nest_and_leave_the_devices_own_timing_alone(dev, capsys):
    x = ones(dev, 3, 3)
    dev.Reset()
    with profiler.Profile(dev) as outer:
        tensor.mult(x, x)
        dev.SetVerbosity(2)
        try:
            with profiler.Profile(dev) as inner:
                tensor.mult(x, x)
            dev.PrintTimeProfiling()
        finally:
            dev.SetVerbosity(0)
    assert [found.kernels[0].calls for found in (outer, inner)] == [2, 1]
    assert capsys.readouterr().out.splitlines()[-1].split()[1:3] == ["1", "Contract"]


def test_the_table_divides_by_the_steps_and_the_ceilings(dev, round_ceilings):
    a, b = ones(dev, 64, 64), ones(dev, 2, 2)
    with profiler.Profile(dev) as found:
        for x in a, a, b, b:
            tensor.mult(x, x)
    peak, _, first, more, python, whole = found.table(top=1, steps=2).splitlines()
    kernel, (ms, share, calls, gflops, of_peak, gbytes, *_) = found.kernels[0], first.split()
    rate = kernel.flops / kernel.seconds / 1e9
    assert peak.endswith("100.0 GFLOP/s, 10.0 GB/s") and first.endswith(kernel.name)
    assert (ms, calls) == (f"{500 * kernel.seconds:.3f}", "1")
    assert (gflops, of_peak) == (f"{rate:.1f}", f"{rate / 100:.0%}")
    assert gbytes == f"{kernel.bytes / kernel.seconds / 1e9:.1f}"
    assert share == f"{kernel.seconds / found.seconds:.1%}"
    assert more.endswith("1 more") and python.endswith("Python") and "100.0%" in whole
    assert "more" not in str(found)


def test_the_trace_has_each_call_inside_its_block(dev, tmp_path):
    x = ones(dev, 3, 3)
    with profiler.Profile(dev) as found:
        tensor.mult(tensor.mult(x, x), x)
    found.save_trace(tmp_path / "trace.json")
    block, first, second = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["ph"] for event in (block, first, second)} == {"X"}
    edges = [edge for e in (first, second) for edge in (e["ts"], e["ts"] + e["dur"])]
    assert [block["ts"], *edges, block["dur"]] == sorted([0, *edges, block["dur"]])
    assert first["args"] == {"flops": 54, "bytes": 72}


def test_the_ceilings_are_numbers_and_their_memory_is_given_back(dev):
    before = dev.GetAllocatedMem()
    assert all(0 < ceiling < math.inf for ceiling in profiler.measure_ceilings(dev))
    assert dev.GetAllocatedMem() < before + 2**20


def test_an_error_ends_the_profile(dev):
    x = ones(dev, 3, 3)
    with pytest.raises(ZeroDivisionError), profiler.Profile(dev) as found:
        tensor.mult(x, x)
        raise ZeroDivisionError
    tensor.mult(x, x)
    assert found.kernels[0].calls == 1


def test_misuse_is_explained():
    with pytest.raises(TypeError, match="get_device"):
        profiler.Profile("cpu")
    found = profiler.Profile()
    assert str(found) == "Nothing has been timed yet."
    with found:
        with pytest.raises(RuntimeError, match="already running"), found:
            pass
        with pytest.raises(RuntimeError, match="after its `with` block"):
            found.table()
    with pytest.raises(ValueError, match="1 or more"):
        found.table(steps=0)
