"""`recompute` changes what is kept for backward, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from singa import autograd, device, layer, model, opt, tensor
from singa import functional as F
from singa._tape import mode
from support.taping import parameter
from support.values import normal


class Block(layer.Layer):
    def __init__(self, width):
        super().__init__()
        self.up, self.norm, self.down = layer.Linear(width), layer.BatchNorm2d(), layer.Linear(8)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x + self.down(F.dropout(F.gelu(self.norm(self.up(x))), 0.3))


class Net(model.Model):
    def __init__(self, recomputes, width, depth):
        super().__init__()
        self.blocks, self.recomputes = [Block(width) for _ in range(depth)], recomputes

    def forward(self, x):
        for block in self.blocks:
            x = F.recompute(block, x) if self.recomputes else block(x)
        return x

    def train_one_batch(self, x, y):
        loss = F.mse_loss(self.forward(x), y)
        self.optimizer(loss)
        return loss


def trained(dev, use_graph, recomputes, rows=13, width=19, depth=3):
    dev.SetRandSeed(1)
    x, y = (tensor.from_numpy(normal(seed, rows, 8), dev) for seed in (0, 1))
    net = Net(recomputes, width, depth)
    net.optimizer = opt.SGD(0.1, 0.9)
    net.compile([x], is_train=True, use_graph=use_graph)
    for _ in range(3):
        net(x, y)
    return net


def test_training_is_the_same_with_dropout_and_running_statistics(dev, use_graph):
    plain, again = (trained(dev, use_graph, recomputes) for recomputes in (False, True))
    assert again.blocks[0].calls == plain.blocks[0].calls
    for name, x in plain.get_states().items():
        assert_allclose(again.get_states()[name], x, rtol=1e-4, atol=1e-5, err_msg=name)


def test_only_one_block_is_held_at_a_time(use_graph, monkeypatch):
    dev, needs = device.get_default_device(), []
    allocate = dev.pool.take

    def take(nbytes):
        needs.append(dev.pool.used() + nbytes)
        return allocate(nbytes)

    def peak(recomputes):
        dev.release_memory()
        dev._arena_users.clear()
        needs.clear()
        before = dev.pool.used()
        trained(dev, use_graph, recomputes, rows=512, width=256, depth=8)
        return max(needs) - before

    monkeypatch.setattr(dev.pool, "take", take)
    assert peak(True) < 0.5 * peak(False)


@pytest.mark.parametrize("call", [F.recompute, lambda f, x: F.recompute(F.recompute, f, x)])
def test_backward_sees_what_forward_saw_and_has_a_gradient(call):
    autograd.training = True
    start = normal(0, 5)
    x = parameter(start)
    y = F.sum(call(lambda x: F.sin(F.sin(x)), x))
    (slope,) = autograd.grad(y, [x])
    bend = autograd.grad(F.sum(slope), x)
    sin, cos = np.sin(start), np.cos(start)
    assert_allclose(bend, -np.sin(sin) * cos**2 - np.cos(sin) * sin, rtol=1e-5)
    y = F.sum(call(lambda x: F.sin(F.sin(x)), x))
    x.set_value(0)
    assert_allclose(autograd.grad(y, x), np.cos(sin) * cos, rtol=1e-5)


def test_threads_and_tapes_that_take_turns_keep_their_own_results():
    def slopes(seed):
        with mode.overriding(training=True):
            xs = [parameter(normal(seed + i, 7)) for i in range(2)]
            ys = [F.recompute(lambda x: F.sin(F.sin(x)), x).sum() for x in xs]
            for x, y in [*zip(xs, ys, strict=True)] * 5:
                assert_allclose(autograd.grad(y, x), np.cos(np.sin(x)) * np.cos(x), atol=1e-6)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(slopes, range(0, 12, 2)))
