import numpy as np
import pytest

from singa import opt, tensor
from singa._tape.replay import Replayer, run_eagerly
from support.models import Small, batch, in_both_modes, settles, train
from support.optional import need


def ours(dev, use_graph, optimizer, w, gradients):
    run = Replayer() if use_graph else run_eagerly
    for gradient in gradients:
        run(dev, optimizer.update, w, tensor.Tensor((), dev, w.dtype, gradient))
    return tensor.to_numpy(w)


def pytorchs(name, start, gradients, **settings):
    """The change in `start`."""
    torch = need("torch")
    w = torch.tensor(start)
    optimizer = getattr(torch.optim, name)([w], **settings)
    for gradient in gradients:
        w.grad = torch.tensor(gradient)
        optimizer.step()
    return w.numpy() - start


def as_linear(x):
    return x.T


def as_filters(x):
    return x.reshape(len(x), -1)


@pytest.fixture
def in_float64(monkeypatch):
    """PyTorch orthogonalizes in bfloat16, which would hide a small mistake."""
    torch = need("torch")
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)


@pytest.mark.usefixtures("in_float64")
@pytest.mark.parametrize(
    ("shape", "order", "to_torch", "settings", "group"),
    [
        ((13, 37), (0, 1), as_linear, {}, {}),
        ((37, 13), (0, 1), as_linear, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}, {}),
        ((37, 13), (0, 1), as_filters, {"ns_steps": 2, "eps": 99}, {"outputs_first": True}),
        ((19, 3, 2, 2), (2, 3, 1, 0), as_filters, {"ns_coefficients": (2, -1.5, 0.5)}, {}),
    ],
)
def test_matrices_match_pytorch(dev, use_graph, shape, order, to_torch, settings, group):
    start, *gradients = np.random.default_rng(0).normal(size=(4, *shape))
    w = tensor.Tensor(device=dev, data=start.transpose(order)).transpose(np.argsort(order).tolist())
    optimizer = opt.Muon(0.1, **settings)
    if group:
        optimizer.register(w, group)
    found = ours(dev, use_graph, optimizer, w, gradients) - start
    expected = pytorchs("Muon", to_torch(start), list(map(to_torch, gradients)), lr=0.1, **settings)
    np.testing.assert_allclose(to_torch(found), expected, atol=3e-6)


def test_the_defaults_are_pytorchs_to_within_its_bfloat16(dev):
    start, *gradients = np.random.default_rng(0).normal(size=(4, 13, 37))
    found = ours(dev, False, opt.Muon(), tensor.Tensor(device=dev, data=start), gradients) - start
    expected = pytorchs("Muon", start.T, [g.T for g in gradients]).T
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("shape", [(37,), (13, 37)])
def test_vectors_and_chosen_matrices_take_adamw(dev, use_graph, shape):
    start, *gradients = np.random.default_rng(0).normal(size=(4, *shape))
    w, optimizer = tensor.Tensor(device=dev, data=start), opt.Muon(0.1)
    if len(shape) == 2:
        optimizer.register(w, adamw=True)
    expected = pytorchs("AdamW", start, gradients, lr=0.1, weight_decay=0.1)
    found = ours(dev, use_graph, optimizer, w, gradients) - start
    np.testing.assert_allclose(found, expected, atol=3e-6)


def test_a_whole_model_trains_as_one_program_and_follows_the_options(dev):
    def story(net):
        losses = train(net, dev, 3)
        net.optimizer.ns_steps = 1
        return losses + train(net, dev, 3)

    net = in_both_modes(dev, lambda: Small(opt.Muon(0.05)), story)
    states = net.optimizer.get_states()
    assert set(states["moments"]) == {"hidden.W", "out.W"}
    assert set(states["m"]) == {"norm.scale", "norm.bias", "out.b"}
    assert settles(lambda: net(*batch(dev)))


@pytest.mark.parametrize(
    "bad",
    [{"ns_steps": 100}, {"ns_coefficients": (1, 2)}, {"adjust_lr_fn": "rms"}, {"momentum": 1}],
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=f"Muon needs `{next(iter(bad))}`"):
        opt.Muon(**bad)
