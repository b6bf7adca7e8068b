"""`precision="mixed"` rounds a training step's products, and nothing else."""

import numpy as np
import pytest

from singa import device, layer, model, opt, tensor
from singa import functional as F
from singa._backends.cpu.dots import Dots
from singa._backends.cpu.kernels import words
from support.values import normal

cpu = device.get_default_device()
X, Y = normal(0, 256, 128), normal(1, 256, 128)


class Plain(model.Model):
    def __init__(self):
        super().__init__()
        self.linear = layer.Linear(128)

    def forward(self, x):
        return self.linear(x)


class Stepping(Plain):
    def train_one_batch(self, x, y):
        self.optimizer(F.mse_loss(out := self.forward(x), y))
        return out


def error(net, out):
    return np.abs(np.asarray(out) - X.astype(float) @ np.asarray(net.linear.W)).max()


@pytest.mark.filterwarnings("ignore:Training in float32")
def test_only_steps_are_rounded_and_only_while_it_is_asked_for(use_graph):
    net, x, y = Stepping(), tensor.from_numpy(X), tensor.from_numpy(Y)
    net.optimizer, mixes = opt.SGD(0.0), cpu.backend.gains_by_mixing
    for precision, rounds in ("mixed", mixes), (None, mixes), ("float32", False):
        net.compile([x], use_graph=use_graph, precision=precision)
        assert error(net, net(x, y)) < 0.05
        assert (error(net, net(x, y)) > 1e-4) == rounds
        net.eval()
        assert error(net, net(x)) < 1e-4


@pytest.mark.filterwarnings("ignore:Training in float32")
def test_fit_learns_the_same_in_both():
    losses = []
    for precision in "float32", "mixed":
        history = Plain().fit(X, Y, epochs=3, batch_size=256, val=None, precision=precision)
        losses.append(history[-1]["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
    assert (losses[1] != losses[0]) == cpu.backend.gains_by_mixing


@pytest.mark.filterwarnings("ignore:Training in float32")
def test_transforms_and_grids_are_not_rounded(monkeypatch, use_graph):
    monkeypatch.setattr(words, "FEWEST_USES", 0)

    class Exact(Plain):
        def train_one_batch(self, x, theta):
            return F.rfft(x), F.affine_grid(theta, (2, 1, 3, 5, 7), align_corners=True)

    net, theta = Exact(), normal(2, 2, 3, 4)
    net.compile([tensor.from_numpy(X)], use_graph=use_graph, precision="mixed")
    spectrum, grid = map(np.asarray, net(tensor.from_numpy(X), tensor.from_numpy(theta)))
    assert np.abs(spectrum @ [1, 1j] - np.fft.rfft(X.astype(float))).max() < 1e-4
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in (3, 5, 7)), indexing="ij")
    assert np.abs(grid - np.einsum("nij,jdhw->ndhwi", theta, [x, y, z, x * 0 + 1])).max() < 1e-5


def test_a_host_that_would_gain_nothing_says_so(monkeypatch):
    monkeypatch.setattr(cpu.backend.jit, "dots", Dots())
    with pytest.warns(RuntimeWarning, match="Training in float32"):
        Plain().compile([tensor.from_numpy(X)], precision="mixed")


def test_another_precision_is_refused():
    with pytest.raises(ValueError, match='"float32" or "mixed"'):
        Plain().fit(X, Y, precision="bf16")
