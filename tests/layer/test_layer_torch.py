"""The layers that SINGA lacks keep PyTorch's conventions, so that weights carry over."""

import numpy as np
import pytest

from singa import layer, tensor
from support.layers import forward_and_backward, noise, randomize
from support.optional import need

IMAGES, VOLUMES = (5, 6, 7, 9), (2, 6, 5, 7, 9)


def block(torch, x, p):
    peer = torch.nn.TransformerEncoderLayer(
        6, 3, 24, 0, "gelu", batch_first=True, norm_first=True, dtype=torch.float64
    )
    parts = ("query", "key", "value")
    weights = {
        "self_attn.in_proj_weight": torch.cat([p[f"attention.{n}.W"].T for n in parts]),
        "self_attn.in_proj_bias": torch.cat([p[f"attention.{n}.b"] for n in parts]),
    }
    linears = {"self_attn.out_proj": "attention.output", "linear1": "hidden", "linear2": "output"}
    for theirs, ours in linears.items():
        weights |= {f"{theirs}.weight": p[f"{ours}.W"].T, f"{theirs}.bias": p[f"{ours}.b"]}
    for theirs, ours in {"norm1": "attention_norm", "norm2": "hidden_norm"}.items():
        weights |= {f"{theirs}.weight": p[f"{ours}.scale"], f"{theirs}.bias": p[f"{ours}.bias"]}
    future = torch.ones(7, 7, dtype=torch.bool).triu(1)
    return torch.func.functional_call(peer, weights, (x, future), strict=True)


def functional(name, *settings, leading=()):
    return lambda torch, x, p: getattr(torch.nn.functional, name)(
        x, *leading, *p.values(), *settings
    )


CASES = {
    "Conv1d": (
        lambda: layer.Conv1d(4, 3, stride=2, padding=1, group=2),
        (5, 6, 19),
        functional("conv1d", 2, 1, 1, 2),
    ),
    "ConvTranspose2d": (
        lambda: layer.ConvTranspose2d(
            4, 3, stride=2, padding=2, output_padding=1, dilation=3, group=2
        ),
        IMAGES,
        functional("conv_transpose2d", 2, 2, 1, 2, 3),
    ),
    "Conv3d": (
        lambda: layer.Conv3d(4, (2, 3, 1), stride=(1, 2, 3), padding=(1, 2, 0), group=2),
        VOLUMES,
        functional("conv3d", (1, 2, 3), (1, 2, 0), 1, 2),
    ),
    "ConvTranspose3d": (
        lambda: layer.ConvTranspose3d(5, 2, stride=2, padding=(0, 1, 0), output_padding=(1, 0, 0)),
        VOLUMES,
        functional("conv_transpose3d", 2, (0, 1, 0), (1, 0, 0)),
    ),
    "MaxPool3d": (lambda: layer.MaxPool3d((2, 1, 3)), VOLUMES, functional("max_pool3d", (2, 1, 3))),
    "AvgPool3d": (
        lambda: layer.AvgPool3d(3, 2, 1),
        VOLUMES,
        functional("avg_pool3d", 3, 2, 1, False, False),
    ),
    "AdaptiveAvgPool2d": (
        lambda: layer.AdaptiveAvgPool2d((9, 4)),
        IMAGES,
        functional("adaptive_avg_pool2d", (9, 4)),
    ),
    "AdaptiveMaxPool2d": (
        lambda: layer.AdaptiveMaxPool2d(5),
        IMAGES,
        functional("adaptive_max_pool2d", 5),
    ),
    "GroupNorm": (lambda: layer.GroupNorm(2), IMAGES, functional("group_norm", leading=[2])),
    "TransformerBlock": (lambda: layer.TransformerBlock(3, causal=True), (5, 7, 6), block),
}


@pytest.mark.parametrize(("make", "shape", "peer"), CASES.values(), ids=CASES)
def test_values_and_gradients_match_pytorch(dev, make, shape, peer):
    torch = need("torch")
    net, x = make(), noise(*shape)
    dy = noise(*net(tensor.from_numpy(x, dev)).shape, seed=1)
    parameters = {k: torch.tensor(v, requires_grad=True) for k, v in randomize(net).items()}
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = peer(torch, leaf, parameters)
    expected.backward(torch.tensor(dy, dtype=torch.float64))

    y, gradients = forward_and_backward(dev, False, net, [x], dy)

    np.testing.assert_allclose(y, expected.detach().numpy(), rtol=1e-4, atol=1e-4)
    for key, theirs in {0: leaf, **parameters}.items():
        np.testing.assert_allclose(gradients[key], theirs.grad.numpy(), rtol=1e-4, atol=1e-4)
