"""What a model holds, wherever it keeps it: names, files, devices and dtypes."""

from collections import deque, namedtuple
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

from singa import autograd, device, layer, model, opt, tensor
from singa._core import walk
from singa._core.walk import MOST_ITEMS
from singa.layer._states import to_save
from support.models import assert_states_equal, batch, put, states_of


class Wrapper:
    def __init__(self, inner):
        self.inner = inner


@dataclass(frozen=True, slots=True)
class Slotted:
    inner: object


Pair = namedtuple("Pair", "h c")

HOLDERS = {
    "held.0": (lambda x: [x], lambda held: held[0]),
    "held.1.0": (lambda x: (3, deque([x])), lambda held: held[1][0]),
    "held.key": (lambda x: {"key": x}, lambda held: held["key"]),
    "held.inner": (Wrapper, lambda held: held.inner),
    "held.0.inner": (lambda x: [Slotted(x)], lambda held: held[0].inner),
    "held.name": (lambda x: SimpleNamespace(name=x), lambda held: held.name),
    "held.x": (lambda x: lambda: x, lambda held: held()),
    "held.self": (lambda x: x.forward, lambda held: held),
    "held.func": (lambda x: partial(x), lambda held: held),
    f"held.{MOST_ITEMS}": (lambda x: [0] * MOST_ITEMS + [x], lambda held: held[-1]),
    "held.0.0": (lambda x: [[x]] + [[]] * MOST_ITEMS, lambda held: held[0][0]),
}


class Net(model.Model):
    def __init__(self, wrap=lambda x: [x], pick=lambda held: held[0]):
        super().__init__()
        self.held, self.pick = wrap(layer.Linear(4)), pick
        self.head, self.projection = layer.Linear(3), tensor.random((7, 7))
        self.optimizer = opt.SGD(0.1, 0.9)

    def forward(self, x):
        return self.head(self.pick(self.held)(x @ self.projection))

    def train_one_batch(self, x, y):
        self.optimizer(loss := autograd.softmax_cross_entropy(self.forward(x), y))
        return loss


def ready(net, dev, use_graph=False):
    net.to_device(dev)
    net.compile([batch(dev)[0]], use_graph=use_graph)
    return net


@pytest.fixture(params=["states", "safetensors"])
def move(request, tmp_path):
    def save_and_load(source, target):
        getattr(source, f"save_{request.param}")(tmp_path / "file")
        getattr(target, f"load_{request.param}")(tmp_path / "file")
        return target

    return save_and_load


@pytest.mark.parametrize("path", HOLDERS)
def test_a_layer_is_named_saved_and_listed_wherever_it_is_kept(dev, move, path):
    source, target = (ready(Net(*HOLDERS[path]), dev) for _ in range(2))
    source(*batch(dev))
    names = {"head.W", "head.b", f"{path}.W", f"{path}.b"}
    assert source.optimizer.moments.keys() == names  # before anything has asked for the names
    assert source.get_params().keys() == names
    assert f"\n{path} " in source.summary()
    x = tensor.to_numpy(batch(dev)[0])
    np.testing.assert_array_equal(move(source, target).predict(x), source.predict(x))


def test_a_path_of_attributes_comes_first_and_a_way_back_out_is_not_followed():
    net, inner = layer.Layer(), layer.Linear(2, 2, False)
    net.listed, net.other = [inner], layer.Linear(2, 2, False)
    net.register_layers(inner)
    inner.outer, net.loop = [net], []
    net.loop.append(net.loop)
    assert list(net.get_params()) == ["other.W", "Linear_0.W"]
    assert list(inner.get_params()) == ["Linear_0.W"]


def test_scratch_is_moved_but_not_saved(dev, move):
    source, target = (ready(Net(), dev) for _ in range(2))
    target.mark_scratch("projection", "held")
    before = tensor.to_numpy(target.projection)
    assert list(move(source, target).get_states()) == ["head.W", "head.b"]
    np.testing.assert_array_equal(target.projection, before)
    target.to_device(other := device.CppCPU())
    assert target.projection.device is target.held[0].W.device is other
    with pytest.raises(TypeError, match="needs the names"):
        target.mark_scratch(target.projection)


def test_a_file_from_before_lists_were_saved_loads_with_a_warning(dev, tmp_path):
    source, target = (ready(Net(), dev) for _ in range(2))
    arrays, path = to_save(source), tmp_path / "old"
    safetensors.numpy.save_file({n: x for n, x in arrays.items() if "head" in n}, path)
    with pytest.warns(UserWarning, match=r"held\.0\.W, held\.0\.b, projection, so they stay"):
        target.load_safetensors(path)
    np.testing.assert_array_equal(target.head.W, source.head.W)

    del arrays["held.0.b"]
    safetensors.numpy.save_file(arrays, path)
    with pytest.raises(ValueError, match=r"Missing from the file: held\.0\.b"):
        target.load_safetensors(path)


class Keeping(Net):
    """Its steps leave results in every kind of place."""

    def __init__(self):
        super().__init__()
        self.state, self.losses, self.recent = None, [], deque(maxlen=2)
        self.total = self.start = tensor.zeros((1,))
        self.box, self.pair = Wrapper(None), Pair(0, 0)

    def forward(self, x):
        self.seen = x
        return super().forward(x)

    def train_one_batch(self, x, y):
        loss = super().train_one_batch(x, y).clone()
        self.state, self.table = (x * 2, {"rows": x.shape[0], "y": y}), {3: loss}
        self.losses.append((len(self.losses), loss))
        self.recent.append(loss)
        self.total, self.box.inner, self.pair = self.total + loss, x + 1, Pair(loss, x)
        return loss

    def kept(self):
        names = "seen", "state", "table", "losses", "recent", "total", "start", "pair"
        return repr([*(getattr(self, name) for name in names), self.box.inner])


def without_names(net):
    for found in net._walk():
        if isinstance(found.item, tensor.Tensor) and not found.item.stores_grad:
            found.item.name = None
    return net.kept()


def test_results_come_back_as_they_were_and_leave_the_example_input_alone(dev, use_graph, move):
    source, target = ready(Keeping(), dev, use_graph), ready(Keeping(), dev, use_graph)
    example = target.seen
    for size in 2, 9, 5:
        source(*batch(dev, size, size))
    assert without_names(move(source, target)) == without_names(source)
    np.testing.assert_array_equal(example, batch(dev)[0])
    assert float(target(*batch(dev))) == float(source(*batch(dev)))


def test_the_sample_of_a_file_with_results_loads(dev):
    net = ready(Keeping(), dev)
    net.load_safetensors(Path(__file__).parents[1] / "fixtures/results-1.safetensors")
    assert [number for number, _ in net.losses] == [0, 1]
    assert float(net.total) == pytest.approx(sum(map(float, net.recent)))
    np.testing.assert_array_equal(net.state[0], batch(dev, 1)[0] * 2)


def test_an_earlier_file_loads_into_a_model_that_has_stepped_since(dev, move):
    source, target = ready(Keeping(), dev), ready(Keeping(), dev)
    target(*batch(dev))
    assert float(move(source, target).total) == 0


def test_two_names_for_one_state_stay_one_tensor(dev, move):
    source, target = ready(Keeping(), dev), ready(Keeping(), dev)
    source.total.set_value(3)
    assert move(source, target).total is target.start
    assert float(target.start) == 3


@pytest.mark.parametrize("table", [b"[", b"[1]", b'[["", "h", ["tensor", "absent"]]]'])
def test_a_damaged_table_of_results_changes_nothing(dev, tmp_path, table):
    source, target = (ready(Net(), dev) for _ in range(2))
    arrays = states_of(source) | {"lionet.results": np.frombuffer(table, np.uint8)}
    safetensors.numpy.save_file(arrays, tmp_path / "file")
    before = states_of(target)
    with pytest.raises(ValueError, match="damaged"):
        target.load_safetensors(tmp_path / "file")
    assert_states_equal(target, before)


def test_data_is_not_saved_and_steps_never_walk(dev, use_graph, move, monkeypatch):
    class Touchy:
        @property
        def __dict__(self):
            raise AssertionError("each sample was looked into")

    source, target = Net(), ready(Net(), dev)
    x = put(dev, [1.0])
    source.rows, source.pairs = [x] * (MOST_ITEMS + 1), [(x, 0)] + [Touchy()] * MOST_ITEMS
    source.table = [[[0.5]], *[[Touchy()]] * 100, [[0.5]]]
    ready(source, dev, use_graph)(*batch(dev))
    assert_states_equal(move(source, target), states_of(source))
    source._home_device()
    monkeypatch.setattr(walk, "_contents", None)
    for _ in range(3):
        source(*batch(dev))
        assert source._home_device() is dev


@pytest.mark.parametrize("dtype", [tensor.float16, tensor.bfloat16, tensor.float64])
@pytest.mark.parametrize(
    ("make", "shape", "run"),
    [
        (lambda: layer.Linear(3), (2, 3), None),
        (lambda: layer.Gemm(3), (2, 3), None),
        (lambda: layer.Sequential(layer.Conv2d(2, 2), layer.BatchNorm2d()), (2, 3, 4, 4), None),
        (lambda: layer.TransformerBlock(2), (2, 3, 4), None),
        (lambda: layer.CudnnRNN(3), (2, 3, 4), None),
        (lambda: layer.RNN(3, 3), (2, 3), lambda net, x: net([x, x], x)[1]),
        (lambda: layer.LSTM(3, 3), (2, 3), lambda net, x: net([x, x], (x, x))[1]),
        (lambda: layer.Dense("dense", 3), (2, 3), lambda net, x: net.forward(False, x)),
    ],
)
def test_inference_in_another_dtype_changes_nothing(dev, dtype, make, shape, run):
    net, run = make(), run or (lambda net, x: net(x))
    x = put(dev, np.random.default_rng(0).normal(size=shape))
    expected, before = tensor.to_numpy(run(net, x)), states_of(net)
    y = run(net, x.as_type(dtype))
    assert y.dtype == dtype
    np.testing.assert_allclose(y.as_type(tensor.float32), expected, atol=0.1)
    assert_states_equal(net, before)


def test_training_converts_only_the_parameters_that_it_trains(dev):
    net = layer.Linear(3, 2)
    net.W.requires_grad, autograd.training = False, True
    net(tensor.ones((1, 3), dev).as_type(tensor.float16))
    assert (net.W.dtype, net.b.dtype) == (tensor.float32, tensor.float16)
