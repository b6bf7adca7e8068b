import copy
from textwrap import dedent

import numpy as np
import pytest

from singa import layer, tensor
from support.models import Small, batch, compiled, train


class Scaled(layer.ReLU):
    def forward(self, x, by=1):
        return super().forward(x) * by


def test_hooks_run_once_in_order_and_replace_arguments_and_results(dev):
    part, x = Scaled(), tensor.ones((1,), dev)
    part.register_forward_pre_hook(lambda _, args: args[0] + 1)
    part.register_forward_pre_hook(lambda _, args: (args[0] * 2,), prepend=True)
    part.register_forward_pre_hook(lambda _, args, named: (args, {"by": 10}), with_kwargs=True)
    part.register_forward_hook(lambda _, args, named, y: y + named["by"], with_kwargs=True)
    with part.register_forward_hook(lambda _, args, y: y * args[0]) as handle:
        assert float(part(x)) == float(part.forward(x)) == (3 * 10 + 10) * 3
    handle.remove()
    assert float(part(x)) == float(copy.deepcopy(part)(x)) == 40


def test_hooks_come_and_go_between_steps(dev, use_graph):
    net, plain = (compiled(Small(), dev, use_graph) for _ in "12")
    assert train(net, dev, 3) == train(plain, dev, 3)
    seen, (x, y), weights = [], batch(dev), np.array(net.hidden.W)
    with (
        net.hidden.register_forward_hook(lambda _, args, out: seen.append(out)),
        net.register_forward_hook(lambda _, args, out: out * 0),
    ):
        assert float(net(x, y)[1]) == pytest.approx(np.log(3))
    np.testing.assert_allclose(seen[0], np.asarray(x) @ weights, atol=1e-5)
    assert float(net(x, y)[1]) != pytest.approx(np.log(3))
    net.eval()
    with net.register_forward_hook(lambda _, args, out: seen.append(out)):
        assert [net(x), net(x)] == seen[1:]


def test_a_pre_hook_comes_before_set_up_and_may_remove_itself(dev):
    def once(_, args):
        handle.remove()
        return args[0].reshape((1, 6))

    linear, inner, calls = layer.Linear(2), layer.Sequential(), []
    handle = linear.register_forward_pre_hook(once)
    inner.register_forward_hook(lambda part, *_: calls.append(part))
    layer.Sequential(inner, linear)(tensor.ones((2, 3), dev))
    assert (linear.W.shape, calls, linear._forward_hooks) == ((6, 2), [inner], [])


def test_a_hook_that_cannot_work_is_refused(dev):
    part = layer.ReLU()
    with pytest.raises(TypeError, match="must be a function"):
        part.register_forward_hook(None)
    part.register_forward_pre_hook(lambda _, args, named: args, with_kwargs=True)
    with pytest.raises(TypeError, match="a dict of keywords"):
        part(tensor.ones((1,), dev))
    part.forward = abs
    with pytest.raises(TypeError, match="has been replaced"):
        part.register_forward_hook(print)


class Own(layer.Layer):
    def __repr__(self):
        return "two\nlines"


class Tower(layer.Layer):
    def __init__(self, width, table=(), causal=False):
        super().__init__()
        self.width, self.table, self.causal = width, table, causal
        conv = layer.Conv2d(width, 3, stride=2, bias=False)
        self.stem = layer.Sequential(conv, layer.BatchNorm2d(), relu := layer.ReLU(), relu)
        self.blocks = [layer.Dropout(), Own(), self]

    def forward(self, x):
        return self.stem(x)


def test_repr_shows_the_nesting_and_the_settings():
    tower = Tower(4, list(range(100)))
    assert (
        repr(tower.stem[0]) == "Conv2d(nb_kernels=4, kernel_size=(3, 3), stride=(2, 2), bias=False)"
    )
    tower.stem[0].initialize(tensor.Tensor((1, 3, 5, 5)))
    assert repr(tower) == dedent("""\
        Tower(
          width=4
          (stem): Sequential(
            (Conv2d_0): Conv2d(in_channels=3, nb_kernels=4, kernel_size=(3, 3), stride=(2, 2), bias=False)
            (BatchNorm2d_1): BatchNorm2d(momentum=0.9)
            (ReLU_2): ReLU()
            (ReLU_3): ReLU(the same as stem.ReLU_2)
          )
          (blocks.0): Dropout(ratio=0.5)
          (blocks.1): two
          lines
        )""")  # noqa: E501
