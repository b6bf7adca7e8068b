"""Random training loops with Python state give the same numbers in graph mode as in eager mode."""

import itertools
import random

import numpy as np
import pytest

from singa import autograd, layer, model, opt, tensor
from support.models import batch, put, states_of

COUNT = 0


def by_a_global(net, h):
    global COUNT
    COUNT += 1
    return h * (1 + COUNT % 3 / 4)


def by_an_iterator(net, h):
    return h + next(net.numbers)


def by_a_generator(net, h):
    return h + put(h.device, net.generator.normal(size=h.shape) / 8)


def by_chance(net, h):
    return autograd.tanh(h) if random.random() < 0.5 else h


def by_a_value(net, h):
    return h * 0.5 if int(float(tensor.sum(abs(h)))) % 2 else h


def by_a_setting(net, h):
    net.settings["calls"] += 1
    return autograd.leakyrelu(h, net.settings["slope"])


def by_the_last_step(net, h):
    mixed = h + 0.5 * net.last if net.last is not None and net.last.shape == h.shape else h
    net.last = h
    return mixed


def by_a_running_total(net, h):
    with autograd.no_grad():
        net.total *= 0.5
        net.total += autograd.reduce_mean(h, [0])
    return h - net.total


def by_a_write(net, h):
    h = h * 1
    h[:, net.generator.integers(6).item()] = 0.25
    return h


def by_a_layer(net, h):
    return net.spares[next(net.turns)](h)


def by_dropout(net, h):
    return net.drop(h)


def by_the_batch(net, h):
    return net.norm(h)


def by_a_stopped_gradient(net, h):
    return h + (h.clone() if next(net.turns) else h) * 0.5


PIECES = [value for name, value in globals().copy().items() if name.startswith("by_")]


def at_once(net, loss):
    net.optimizer(loss)


def in_groups(net, loss):
    (net.optimizer if next(net.turns) else net.optimizer.accumulate)(loss)


def with_hands(net, loss):
    for parameter, gradient in autograd.backward(loss):
        parameter -= gradient * (0.05 / (1 + len(net.log)))


def twice(net, loss):
    net.optimizer(loss)
    net.optimizer(loss * 0.5)


def unless_odd(net, loss):
    if int(float(loss) * 4) % 2:
        net.optimizer.lr *= 0.75
    net.optimizer(loss)


def with_a_penalty(net, loss):
    net.optimizer(loss + tensor.sum(autograd.grad(loss, net.out.W) ** 2) * 0.1)


UPDATES = [at_once, in_groups, with_hands, twice, unless_odd, with_a_penalty]

CHANGES = [
    lambda net, draw: net.settings.update(slope=draw.random()),
    lambda net, draw: setattr(net.drop, "ratio", draw.choice([0, 0.25, 0.5])),
    lambda net, draw: setattr(net.norm, "momentum", draw.choice([0.1, 0.9])),
    lambda net, draw: setattr(net.optimizer, "lr", draw.random() / 20),
    lambda net, draw: setattr(net.optimizer, "weight_decay", draw.choice([0, 0.1])),
    lambda net, draw: setattr(net.optimizer, "clip_norm", draw.choice([None, 0.5])),
    lambda net, draw: setattr(net.first.W, "requires_grad", draw.random() < 0.5),
    lambda net, draw: net.norm.train(draw.random() < 0.5),
    lambda net, draw: net.spares.reverse(),
    lambda net, draw: net.out.b.set_value(draw.random()),
]


class Net(model.Model):
    def __init__(self, seed, dev):
        super().__init__()
        draw = random.Random(seed)
        self.pieces, self.update = draw.sample(PIECES, 4), draw.choice(UPDATES)
        self.optimizer = draw.choice(
            [opt.SGD(0.05), opt.SGD(0.05, 0.9), opt.Adam(0.01, epsilon=0.01)]
        )
        self.first, self.out = layer.Linear(6), layer.Linear(3)
        self.spares = [layer.Linear(6), layer.LayerNorm()]
        self.drop, self.norm = layer.Dropout(0.25), layer.BatchNorm2d()
        self.numbers, self.turns = itertools.count(0, 0.01), itertools.cycle([0, 1, 1, 0, 1])
        self.generator, self.settings = np.random.default_rng(seed), {"calls": 0, "slope": 0.1}
        self.last, self.total, self.log = None, tensor.zeros((1, 6), dev), []

    def forward(self, x):
        h = self.first(x)
        for piece in self.pieces:
            h = piece(self, h)
        return self.out(h)

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        self.update(self, loss)
        self.log.append(loss)


def outcome(seed, dev, use_graph):
    global COUNT
    COUNT, draw = 0, random.Random(-seed)
    random.seed(seed)
    dev.SetRandSeed(seed)
    net, evaluations = Net(seed, dev), []
    net.graph(use_graph)
    for step in range(12):
        x, y = batch(dev, step, size=draw.choice([5, 5, 5, 3]))
        if step and draw.random() < 0.1:
            with pytest.raises(ValueError, match="from 0 to 2"):
                net(x, put(dev, [3] * x.shape[0]))
        net(x, y)
        if draw.random() < 0.3:
            draw.choice(CHANGES)(net, draw)
        if draw.random() < 0.2:
            evaluations += net.predict(tensor.to_numpy(x)).ravel().tolist()
    losses = [float(loss) for loss in net.log]
    return {
        "losses": losses,
        "evaluations": evaluations,
        "calls": net.settings["calls"],
    } | states_of(net)


@pytest.mark.parametrize("seed", range(24))
def test_graph_mode_equals_eager_mode(dev, seed):
    eager, graph = (outcome(seed, dev, use_graph) for use_graph in (False, True))
    assert graph.keys() == eager.keys()
    for name, expected in eager.items():
        np.testing.assert_allclose(graph[name], expected, rtol=1e-3, atol=1e-4, err_msg=name)
