"""Small models, and running one story in both modes."""

import numpy as np

from singa import autograd, layer, model, opt, tensor
from support.modes import planning, running


def put(dev, array):
    return tensor.from_numpy(np.asarray(array), dev)


def batch(dev, seed=0, size=5, width=7, classes=3):
    rng = np.random.default_rng(seed)
    return put(dev, rng.normal(size=(size, width))), put(dev, rng.integers(classes, size=size))


def states_of(net):
    return {name: tensor.to_numpy(x) for name, x in net.get_states().items()}


def assert_states_equal(net, expected):
    found = states_of(net)
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, err_msg=name, strict=True)


class Small(model.Model):
    """Linear, batch norm, ReLU, dropout, linear. Subclasses change `objective` or the step."""

    def __init__(self, optimizer=None, ratio=0.0):
        super().__init__()
        self.hidden, self.norm = layer.Linear(6, bias=False), layer.BatchNorm2d()
        self.drop, self.out = layer.Dropout(ratio), layer.Linear(3)
        self.optimizer = optimizer or opt.SGD(0.1, 0.9)

    def forward(self, x):
        return self.out(self.drop(autograd.relu(self.norm(self.hidden(x)))))

    def objective(self, out, y):
        return autograd.softmax_cross_entropy(out, y)

    def train_one_batch(self, x, y, *args, **kwargs):
        out = self.forward(x)
        loss = self.objective(out, y, *args, **kwargs)
        self.optimizer(loss)
        return out, loss


def compiled(net, dev, use_graph, width=7):
    dev.SetRandSeed(0)
    net.compile([tensor.Tensor((5, width), dev)], use_graph=use_graph)
    return net


def train(net, dev, steps, *args, **kwargs):
    """The losses of `steps` steps, on batches that are the same in every test."""
    return [float(net(*batch(dev, seed), *args, **kwargs)[1]) for seed in range(steps)]


def in_both_modes(dev, make, story):
    """Check that `story(net)` gives the same numbers and states. Returns the graph's model."""
    nets, results = [], []
    for use_graph in (False, True):
        nets.append(compiled(make(), dev, use_graph))
        results.append(story(nets[-1]))
    np.testing.assert_allclose(results[1], results[0], rtol=1e-3, atol=1e-4)
    eager, graph = map(states_of, nets)
    for name, expected in eager.items():
        np.testing.assert_allclose(graph[name], expected, rtol=1e-3, atol=1e-4, err_msg=name)
    return nets[1]


def settles(call):
    """Whether `call()` comes to run as one program, which it has planned before."""
    for _ in range(4):
        with planning() as plans, running() as runs:
            call()
        if (plans.call_count, runs.call_count) == (0, 1):
            return True
    return False
