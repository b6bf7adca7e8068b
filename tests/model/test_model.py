import functools
import gc
import inspect
import subprocess
import sys

import pytest

from singa import autograd, layer, model, opt, tensor
from support.models import Small, batch, compiled, put, settles, states_of, train


@pytest.mark.parametrize(
    ("name", "signature"),
    {
        "compile": "inputs, is_train=True, use_graph=False, sequential=False, precision=None",
        "train": "mode=True",
        "eval": "",
        "graph": "mode=True, sequential=False",
        "save_states": "fpath, aux_states={}",
        "load_states": "fpath",
        "save_safetensors": "fpath, metadata=None",
        "load_safetensors": "fpath",
        "summary": "",
    }.items(),
)
def test_public_signatures(name, signature):
    parameters = inspect.signature(getattr(model.Model(), name)).parameters.values()
    shown = [p.name if p.default is p.empty else f"{p.name}={p.default}" for p in parameters]
    assert ", ".join(shown) == signature


def test_a_model_is_a_layer_that_reserves_no_common_names():
    assert model.__all__ == ["Model"]
    assert isinstance(model.Model(), layer.Layer)
    for name in ("optimizer", "set_optimizer", "loss", "layers", "device", "step", "_device"):
        assert not hasattr(model.Model(), name)


def test_importing_loads_no_file_formats():
    program = "import sys; from singa import model, opt; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"safetensors", "singa.model._zip", "rich", "PIL"}.isdisjoint(loaded)


def test_compile_makes_parameters_computes_nothing_and_sets_the_modes(dev):
    autograd.training = True
    net = Small()
    net.compile([batch(dev)[0]], is_train=False, use_graph=False, sequential=True)
    states = states_of(net)
    assert states["hidden.W"].shape == (7, 6)
    assert states["hidden.W"].all()
    assert not states["norm.running_mean"].any()
    assert (net.training, autograd.training, net.graph_mode, net.sequential) == (0, 0, 0, 1)
    net.train()
    net.graph()
    assert (net.training, autograd.training, net.graph_mode, net.sequential) == (1, 1, 1, 0)


def test_compile_is_optional(dev):
    expected = train(compiled(Small(), dev, False), dev, 4)
    autograd.training = False
    dev.SetRandSeed(0)
    net = Small()
    assert train(net, dev, 4) == pytest.approx(expected, rel=1e-4)
    assert not autograd.training


def test_a_model_in_training_mode_trains_whatever_another_has_set(dev, use_graph):
    net, twin = (compiled(Small(), dev, use_graph) for _ in range(2))
    expected = train(twin, dev, 3)
    twin.eval()
    assert train(net, dev, 3) == expected


def logged(step):
    @functools.wraps(step)
    def wrapper(self, *args):
        self.log = args
        return step(self, *args)

    return wrapper


class Stepping:
    def train_one_batch(self, x, y):
        return Small.train_one_batch(self, x, y)


class FromMixin(Stepping, Small):
    pass


class Extended(Small):
    def train_one_batch(self, x, y):
        return super().train_one_batch(x * 1, y)


class Decorated(Small):
    train_one_batch = logged(Small.train_one_batch)


@pytest.mark.parametrize("kind", [Small, FromMixin, Extended, Decorated])
def test_a_direct_call_of_the_step_uses_the_graph(dev, kind):
    net = compiled(kind(), dev, True)
    assert settles(lambda: net.train_one_batch(*batch(dev)))
    assert not settles(lambda: net.forward(batch(dev)[0]))
    net.graph(False)
    assert not settles(lambda: net.train_one_batch(*batch(dev)))


def test_a_step_may_be_assigned_to_an_instance(dev):
    net, x = compiled(Small(), dev, True), put(dev, [1.0])
    for factor in (2, 3):
        net.train_one_batch = functools.partial(tensor.eltwise_mult, rhs=factor)
        assert [float(net(x)) for _ in range(3)] == [factor] * 3


def test_a_step_may_take_no_tensor(dev):
    class Descent(model.Model):
        def train_one_batch(self):
            self.optimizer(self.w * self.w)

    net = Descent()
    net.w = tensor.Tensor((1,), dev, stores_grad=True).set_value(1)
    net.optimizer = opt.SGD(0.25)
    assert [net() for _ in range(4)] == [None] * 4
    assert float(net.w) == 1 / 16


def test_evaluation_is_differentiable_while_autograd_trains(dev):
    net = compiled(Small(), dev, True)
    net.eval()
    autograd.training = True
    for _ in range(3):
        assert len(autograd.gradients(tensor.sum(net(batch(dev)[0])))) == 5


def test_a_deleted_model_gives_its_memory_back(dev):
    def use():
        train(compiled(Small(), dev, True), dev, 3)
        gc.collect()
        return dev.GetAllocatedMem()

    assert use() >= use() >= use()


def test_mistakes_are_explained(dev):
    with pytest.raises(TypeError, match=r"compile\(\[x\]\)"):
        Small().compile(batch(dev)[0])
    with pytest.raises(NotImplementedError, match=r"Model is in training mode.*eval\(\)"):
        model.Model()(batch(dev)[0])


def test_summary(dev):
    net = Small()
    assert "call `compile`" in net.summary()
    compiled(net, dev, False).out.b.requires_grad = False
    net.again = net.out
    net.extras = [tensor.Tensor((1000,), dev, stores_grad=True)]
    assert repr(net.summary()).splitlines() == [
        "Layer    Type         Shapes                 Parameters",
        "(model)  Small        extras.0 (1000,)            1,000",
        "hidden   Linear       W (7, 6)                       42",
        "norm     BatchNorm2d  scale (6,), bias (6,)          12",
        "drop     Dropout",
        "out      Linear       W (6, 3), b (3,)               21",
        "1,075 parameters, 1,072 trainable; all states take 4,348 bytes",
    ]
