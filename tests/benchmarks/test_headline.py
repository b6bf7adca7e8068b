"""From the same weights, each contestant's timed step gives the same run of losses."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from singa import tensor
from support.optional import need

BATCH, STEPS = 2, 3
FLATTENED = {"lenet": 800, "vgg": 4096}  # the inputs of the layer that follows 4 x 4 feature maps


@pytest.fixture(params=["mlp", "lenet", "vgg", "resnet18", "char-rnn"])
def workload(request, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setitem(import_module("harness").BATCH, request.param, BATCH)
    return request.param


def losses(step, workload):
    (batch,) = import_module("harness").batches(workload, 1)
    return np.array([step(*batch) for _ in range(STEPS)])


def ours(workload):
    """The first weights, in order and with the LSTM's four apart, and the losses."""
    net, step = import_module("product").build(workload, use_graph=True)
    if workload == "char-rnn":  # as it starts, its loss hardly depends on its input
        net.body.out.W.gaussian(0, 1)
        net.body.lstm.W.gaussian(0, 0.1)
    weights = [tensor.to_numpy(x) for x in net.get_params().values()]
    if workload == "char-rnn":
        wx, wh, bx, bh = np.split(weights[0], np.cumsum([1024 * 96, 1024 * 256, 1024]))
        weights[:1] = wx.reshape(1024, 96).T, wh.reshape(1024, 256).T, bx, bh
    return weights, losses(step, workload)


def in_torch(workload, weights):
    torch = need("torch")

    def loaded(net):
        for array, parameter in zip(weights, net.parameters(), strict=True):
            source = torch.from_numpy(array.T if array.ndim == 2 else array)
            assert source.shape == parameter.shape
            parameter.data.copy_(source)
        return net

    return losses(import_module("peers").torch_step(workload, "channels-last", loaded), workload)


def in_jax(workload, weights, monkeypatch):
    need("jax")
    peers = import_module("peers")

    def channels_last(array):
        if array.ndim == 2 and len(array) == FLATTENED.get(workload):
            return array.reshape(-1, 16, array.shape[1]).swapaxes(0, 1).reshape(array.shape)
        return array.transpose(2, 3, 1, 0) if array.ndim == 4 else array

    supply, forward = iter(weights), peers.jax_forward

    def loading(workload, create, x):
        def loaded(*shape, **options):
            array, source = create(*shape, **options), channels_last(next(supply))
            assert source.shape == shape
            array[...] = source
            return array

        return forward(workload, loaded, x)

    with monkeypatch.context() as patch:
        patch.setattr(peers, "jax_forward", loading)
        step = peers.jax_step(workload)
    assert next(supply, None) is None
    return losses(step, workload)


def test_every_contestant_takes_the_same_steps(workload, monkeypatch):
    weights, expected = ours(workload)
    for got in in_torch(workload, weights), in_jax(workload, weights, monkeypatch):
        assert got[0] == pytest.approx(expected[0], rel=1e-4)
        np.testing.assert_allclose(got[0] - got[1:], expected[0] - expected[1:], rtol=3e-3)
