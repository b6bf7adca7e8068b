"""Whole networks, against SINGA's numbers and against NumPy in float64."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from singa import autograd, layer, model, opt, tensor
from support.models import put, states_of


class Classifier(model.Model):
    def train_one_batch(self, x, y):
        out = self.forward(x)
        loss = autograd.softmax_cross_entropy(out, y)
        self.optimizer(loss)
        return out, loss


class SingasCnn(Classifier):
    def __init__(self):
        super().__init__()
        self.conv, self.bn = layer.Conv2d(4, 3, padding=1), layer.BatchNorm2d()
        self.largest, self.average = layer.MaxPool2d(2, 2), layer.AvgPool2d(3, 2, 1)
        self.fc = layer.Linear(3)
        self.optimizer = opt.SGD(0.05, 0.9, weight_decay=0.01)

    def forward(self, x):
        maps = self.average(self.largest(autograd.relu(self.bn(self.conv(x)))))
        return self.fc(autograd.flatten(maps))


def test_singas_cnn(dev, use_graph):
    def check(found, expected):
        np.testing.assert_allclose(tensor.to_numpy(found), expected, rtol=1e-4, atol=1e-5)

    values, net = (
        np.load(Path(__file__).parents[1] / "fixtures/singa-values/train_cnn.npz"),
        SingasCnn(),
    )
    net.compile([put(dev, values["x"][0])], use_graph=use_graph)
    net.set_states({name: values[f"init/{name}"] for name in net.get_states()})
    for step in range(5):
        out, loss = net(put(dev, values["x"][step]), put(dev, values["y"][step]))
        check(out, values["logits"][step])
        check(loss, values["losses"][[step]])
    assert len(net.get_states()) == 8
    for name, state in net.get_states().items():
        check(state, values[f"final/{name}"])
    net.eval()
    for _ in range(2):
        check(net(put(dev, values["x"][0])), values["eval_logits"])


class Residual(Classifier):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = layer.Conv2d(37, 3, padding=1, bias=False), layer.BatchNorm2d()
        self.branch = layer.Conv2d(37, 3, padding=1)
        self.pool, self.fc = layer.MaxPool2d(2, 2), layer.Linear(7)
        self.optimizer = opt.SGD(RATE, 0.9, weight_decay=0.01)

    def forward(self, x):
        h = autograd.relu(self.norm(self.stem(x)))
        return self.fc(autograd.flatten(self.pool(h + self.branch(h))))


RATE = 1e-4
MAPS = (0, 2, 3)


def patches(x):
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))


def convolve(x, w):
    return np.einsum("nchwij,kcij->nkhw", patches(x), w, optimize=True)


def weight_gradient(x, dy):
    return np.einsum("nchwij,nkhw->kcij", patches(x), dy, optimize=True)


def reference_step(s, moments, x, y):
    """Train `Residual`'s states `s` on one batch. Returns the logits and the loss."""
    n, scale = len(x), s["norm.scale"][:, None, None]
    z = convolve(x, s["stem.W"])
    mean, variance = z.mean(MAPS, keepdims=True), z.var(MAPS, keepdims=True)
    normal = (z - mean) / np.sqrt(variance + 1e-5)
    h = np.maximum(normal * scale + s["norm.bias"][:, None, None], 0)
    total = h + convolve(h, s["branch.W"]) + s["branch.b"][:, None, None]
    windows = total[:, :, :18, :22].reshape(n, 37, 9, 2, 11, 2)
    pooled = windows.max((3, 5), keepdims=True)
    logits = pooled.reshape(n, -1) @ s["fc.W"] + s["fc.b"]
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)

    d_logits = (chances - np.eye(7)[y]) / n
    d_windows = (windows == pooled) * (d_logits @ s["fc.W"].T).reshape(pooled.shape)
    d_total = np.pad(d_windows.reshape(n, 37, 18, 22), [(0, 0), (0, 0), (0, 1), (0, 1)])
    d_h = (d_total + convolve(d_total, s["branch.W"].swapaxes(0, 1)[..., ::-1, ::-1])) * (h > 0)
    centred = (
        d_h - d_h.mean(MAPS, keepdims=True) - normal * (d_h * normal).mean(MAPS, keepdims=True)
    )
    gradients = {
        "fc.W": pooled.reshape(n, -1).T @ d_logits,
        "fc.b": d_logits.sum(0),
        "branch.W": weight_gradient(h, d_total),
        "branch.b": d_total.sum(MAPS),
        "norm.scale": (d_h * normal).sum(MAPS),
        "norm.bias": d_h.sum(MAPS),
        "stem.W": weight_gradient(x, centred * scale / np.sqrt(variance + 1e-5)),
    }
    for name, gradient in gradients.items():
        moments[name] = 0.9 * moments.get(name, 0) + gradient + 0.01 * s[name]
        s[name] = s[name] - RATE * moments[name]
    s["norm.running_mean"] = 0.1 * s["norm.running_mean"] + 0.9 * mean.ravel()
    s["norm.running_var"] = 0.1 * s["norm.running_var"] + 0.9 * z.var(MAPS, ddof=1)
    return logits, -np.log(chances[range(n), y]).mean()


@pytest.mark.parametrize("size", [1, 5])
def test_a_residual_network_of_awkward_sizes(dev, use_graph, size):
    rng, net = np.random.default_rng(1), Residual()
    net.compile([tensor.Tensor((size, 13, 19, 23), dev)], use_graph=use_graph)
    states, moments = {name: x.astype(float) for name, x in states_of(net).items()}, {}
    for _ in range(4):
        x, y = rng.normal(size=(size, 13, 19, 23)).astype(np.float32), rng.integers(7, size=size)
        out, loss = net(put(dev, x), put(dev, y))
        logits, expected_loss = reference_step(states, moments, x.astype(float), y)
        np.testing.assert_allclose(tensor.to_numpy(out), logits, atol=1e-3)
        assert float(loss) == pytest.approx(expected_loss, abs=1e-3)
    for name, found in states_of(net).items():
        np.testing.assert_allclose(found, states[name], rtol=1e-4, atol=1e-5, err_msg=name)
    # The moments are sums of gradients. A near tie in ReLU or pooling may move a few elements.
    for name, found in net.optimizer.get_states()["moments"].items():
        error = np.abs(tensor.to_numpy(found) - moments[name]) / np.abs(moments[name]).max()
        assert np.median(error) < 1e-3, name
        assert error.max() < 3e-2, name
