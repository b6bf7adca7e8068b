"""Each layer's values and gradients, against float64 references."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytest

from singa import autograd, layer, tensor
from support import layer_references as ref
from support.layers import forward_and_backward, noise, randomize


class Case(NamedTuple):
    make: Any
    shapes: list
    reference: Any  # of the inputs, and the parameters by name
    keywords: Any = None  # arrays that get no gradient


def one_axis(reference):
    """A reference for images, applied to (N, C, L)."""

    def apply(x, **parameters):
        lifted = {k: v[:, :, None] if k == "W" else v for k, v in parameters.items()}
        return reference(x[:, :, None], **lifted)[:, :, 0]

    return apply


def separable(x, **p):
    x = ref.conv(x, **ref.within(p, "depthwise_conv"), stride=(2, 2), pads=(1,) * 4, groups=13)
    return ref.conv(x, **ref.within(p, "point_conv"))


def attention(heads, visible=True):
    def apply(query, key=None, value=None, **p):
        key = query if key is None else key
        return ref.attention(query, key, key if value is None else value, p, heads, visible)

    return apply


def smoothed_loss(x):
    targets = np.eye(13)[LABELS] * 0.8 + 0.2 / 13
    return -(targets * np.log(ref.softmax(x))).sum(keepdims=True)[0] / 5


ONE, FIVE, SMALL = (1, 13, 19, 23), (5, 13, 19, 23), (5, 6, 7, 9)
STEPS = 1e-7, -1e-7  # of central differences
LABELS = np.array([3, 0, 12, 7, 3])
PADDING = np.arange(7) < np.array([[7], [3], [0], [1], [5]])  # one sequence is all padding
PAIRS = noise(5, 7, 7, seed=7) > 0
BY_HEAD = noise(1, 3, 7, 7, seed=8) > 0

CASES = {
    "Linear": Case(lambda: layer.Linear(37), [(5, 13)], ref.linear),
    "Linear of sequences": Case(lambda: layer.Linear(13, bias=False), [(1, 19, 37)], ref.linear),
    "Gemm": Case(lambda: layer.Gemm(37), [(5, 13)], lambda x, W, b: x @ W.T + b),
    "Gemm transposed": Case(
        lambda: layer.Gemm(37, 0.5, 3.0, True, False, bias_shape=(5, 1)),
        [(13, 5)],
        lambda x, W, b: 0.5 * x.T @ W + 3 * b,
    ),
    "Embedding": Case(lambda: layer.Embedding(13, 37), [], lambda W: W[LABELS], {"x": LABELS}),
    "Conv2d": Case(
        lambda: layer.Conv2d(37, 3, padding=1), [FIVE], partial(ref.conv, pads=(1,) * 4)
    ),
    "Conv2d with ReLU": Case(
        lambda: layer.Conv2d(37, (2, 5), stride=(2, 3), padding=(0, 1, 2, 3), activation="RELU"),
        [ONE],
        lambda x, W, b: ref.conv(x, W, b, (2, 3), (0, 1, 2, 3)).clip(0),
    ),
    "Conv2d in groups": Case(
        lambda: layer.Conv2d(9, 3, padding=(1, 2), dilation=(2, 1), group=3, bias=False),
        [SMALL],
        partial(ref.conv, pads=(1, 1, 2, 2), dilation=(2, 1), groups=3),
    ),
    "Conv2d SAME_UPPER": Case(
        lambda: layer.Conv2d(5, (4, 2), stride=2, dilation=(1, 3), pad_mode="SAME_UPPER"),
        [SMALL],
        partial(ref.conv, stride=(2, 2), pads=(1, 2, 1, 2), dilation=(1, 3)),
    ),
    "Conv1d": Case(
        lambda: layer.Conv1d(37, 4, stride=2, padding=(1, 3), dilation=2),
        [(5, 13, 23)],
        one_axis(partial(ref.conv, stride=(1, 2), pads=(0, 0, 1, 3), dilation=(1, 2))),
    ),
    "SeparableConv2d": Case(
        lambda: layer.SeparableConv2d(37, 3, stride=2, padding=1, bias=True), [ONE], separable
    ),
    "ConvTranspose2d": Case(
        lambda: layer.ConvTranspose2d(37, 3, stride=2, padding=1, output_padding=(1, 0)),
        [ONE],
        partial(ref.conv_transpose, stride=(2, 2), pads=(1,) * 4, extra=(1, 0)),
    ),
    "ConvTranspose2d in groups": Case(
        lambda: layer.ConvTranspose2d(9, (2, 3), padding=(0, 1, 5, 0), dilation=2, group=3),
        [SMALL],
        partial(ref.conv_transpose, stride=(1, 1), pads=(0, 1, 5, 0), dilation=(2, 2), groups=3),
    ),
    "ConvTranspose1d": Case(
        lambda: layer.ConvTranspose1d(13, 2, stride=3, output_padding=2),
        [(5, 37, 19)],
        one_axis(partial(ref.conv_transpose, stride=(1, 3), pads=(0,) * 4, extra=(0, 2))),
    ),
    "MaxPool2d": Case(
        lambda: layer.MaxPool2d(2), [FIVE], lambda x: ref.pool(x, np.nanmax, (2, 2), (2, 2))
    ),
    "MaxPool2d SAME_LOWER": Case(
        lambda: layer.MaxPool2d((4, 3), 2, pad_mode="SAME_LOWER"),
        [SMALL],
        lambda x: ref.pool(x, np.nanmax, (4, 3), (2, 2), (2, 1, 1, 1)),
    ),
    "AvgPool2d": Case(
        lambda: layer.AvgPool2d(3, 2, (2, 1)),
        [ONE],
        lambda x: ref.pool(x, np.nanmean, (3, 3), (2, 2), (2, 2, 1, 1)),
    ),
    "MaxPool1d": Case(
        lambda: layer.MaxPool1d(3, 2, 1),
        [SMALL],
        lambda x: ref.pool(x, np.nanmax, (1, 3), (1, 2), (0, 0, 1, 1)),
    ),
    "AvgPool1d": Case(
        lambda: layer.AvgPool1d(3),
        [(5, 13, 23)],
        one_axis(lambda x: ref.pool(x, np.nanmean, (1, 3), (1, 3))),
    ),
    "AdaptiveAvgPool2d to a pixel": Case(
        lambda: layer.AdaptiveAvgPool2d(1), [ONE], lambda x: ref.adaptive_pool(x, np.mean, (1, 1))
    ),
    "AdaptiveAvgPool2d evenly": Case(
        lambda: layer.AdaptiveAvgPool2d((7, 3)),
        [SMALL],
        lambda x: ref.adaptive_pool(x, np.mean, (7, 3)),
    ),
    "AdaptiveAvgPool2d": Case(
        lambda: layer.AdaptiveAvgPool2d((5, 7)),
        [ONE],
        lambda x: ref.adaptive_pool(x, np.mean, (5, 7)),
    ),
    "AdaptiveMaxPool2d": Case(
        lambda: layer.AdaptiveMaxPool2d((10, 4)),
        [SMALL],
        lambda x: ref.adaptive_pool(x, np.max, (10, 4)),
    ),
    "BatchNorm2d": Case(layer.BatchNorm2d, [FIVE], ref.batch_norm),
    "BatchNorm2d of one image": Case(layer.BatchNorm2d, [ONE], ref.batch_norm),
    "BatchNorm2d of rows": Case(layer.BatchNorm2d, [(5, 37)], ref.batch_norm),
    "LayerNorm": Case(layer.LayerNorm, [(5, 19, 37)], ref.layer_norm),
    "LayerNorm of images": Case(
        lambda: layer.LayerNorm(axis=1, epsilon=0.1), [ONE], partial(ref.layer_norm, epsilon=0.1)
    ),
    "GroupNorm": Case(lambda: layer.GroupNorm(3), [SMALL], partial(ref.group_norm, groups=3)),
    "GroupNorm by channel": Case(
        lambda: layer.GroupNorm(13), [ONE], partial(ref.group_norm, groups=13)
    ),
    "ReLU": Case(layer.ReLU, [(5, 37)], lambda x: x.clip(0)),
    "Sigmoid": Case(layer.Sigmoid, [(5, 37)], lambda x: 1 / (1 + np.exp(-x))),
    "Tanh": Case(layer.Tanh, [(5, 37)], np.tanh),
    "GELU": Case(layer.GELU, [(5, 37)], ref.gelu),
    "SiLU": Case(layer.SiLU, [(5, 37)], lambda x: x / (1 + np.exp(-x))),
    "SoftMax": Case(layer.SoftMax, [(5, 37)], ref.softmax),
    "Add": Case(layer.Add, [(5, 37), (37,)], np.add),
    "Flatten": Case(lambda: layer.Flatten(2), [SMALL], lambda x: x.reshape(30, 63)),
    "label smoothing": Case(
        lambda: layer.SoftMaxCrossEntropy(label_smoothing=0.2),
        [(5, 13)],
        smoothed_loss,
        {"t": LABELS},
    ),
    "attention": Case(lambda: layer.MultiHeadAttention(3), [(1, 19, 39)], attention(3)),
    "causal attention to another sequence": Case(
        lambda: layer.MultiHeadAttention(2, causal=True, bias=False),
        [(5, 4, 6), (5, 7, 13), (5, 7, 3)],
        attention(2, np.tri(4, 7, 3)),
    ),
    "causal attention to a shorter sequence": Case(
        lambda: layer.MultiHeadAttention(2, causal=True),
        [(5, 7, 6), (5, 4, 6)],
        attention(2, np.tri(7, 4, -3)),
    ),
    "masked attention": Case(
        lambda: layer.MultiHeadAttention(3),
        [(5, 7, 6)],
        attention(3, PAIRS & PADDING[:, None]),
        {"mask": PAIRS, "key_mask": PADDING},
    ),
    "attention masked by head": Case(
        lambda: layer.MultiHeadAttention(3),
        [(5, 7, 6)],
        attention(3, BY_HEAD.swapaxes(0, 1)),
        {"mask": BY_HEAD.astype(np.float32)},
    ),
    "TransformerBlock": Case(
        lambda: layer.TransformerBlock(3, 13, causal=True),
        [(5, 7, 6)],
        lambda x, **p: ref.transformer_block(x, p, 3, np.tri(7) * PAIRS[0]),
        {"mask": PAIRS[0]},
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_values_and_gradients_match_float64(dev, use_graph, case):
    arrays = [noise(*shape, seed=seed) for seed, shape in enumerate(case.shapes)]
    keywords = {k: tensor.from_numpy(v, dev) for k, v in (case.keywords or {}).items()}
    net = case.make()
    net(*(tensor.from_numpy(x, dev) for x in arrays), **keywords)
    point = randomize(net) | {i: x.astype(np.float64) for i, x in enumerate(arrays)}

    def reference(point):
        named = {k: v for k, v in point.items() if isinstance(k, str)}
        return case.reference(*(point[i] for i in range(len(arrays))), **named)

    expected = reference(point)
    dy = noise(*expected.shape, seed=9)

    y, gradients = forward_and_backward(dev, use_graph, partial(net, **keywords), arrays, dy)

    assert y.shape == expected.shape
    np.testing.assert_allclose(y, expected, atol=2e-5 * abs(expected).max())
    assert {k: g.shape for k, g in gradients.items()} == {k: v.shape for k, v in point.items()}
    # An error of length e in a gradient moves its product with a random direction by about e.
    for key, gradient in gradients.items():
        for seed in 20, 21:
            direction = noise(*gradient.shape, seed=seed).astype(np.float64)
            above, below = (reference(point | {key: point[key] + h * direction}) for h in STEPS)
            slope = np.vdot(above - below, dy) / (STEPS[0] - STEPS[1])
            tolerance = 1e-4 * float(np.linalg.norm(gradient)) + 2e-5
            assert np.vdot(gradient, direction) == pytest.approx(slope, abs=tolerance), key


def test_layers_of_several_arguments_pass_them_on(dev):
    p, q = ref.softmax(noise(5, 13)), ref.softmax(noise(5, 13, seed=1))
    x, t = tensor.from_numpy(p, dev), tensor.from_numpy(q, dev)
    binary = q * np.log(p + 1e-4) + (1 - q) * np.log(1.0001 - p)

    for y, expected in [
        (layer.Cat(1)([x, t]), np.hstack([p, q])),
        (layer.Reshape()(x, (-1, 5)), p.reshape(13, 5)),
        (layer.CrossEntropy()(x, t), [-(q * np.log(p)).sum() / 5]),
        (layer.BinaryCrossEntropy()(x, t), [-binary.sum() / 5]),
        (layer.MeanSquareError()(x, t), [((p - q) ** 2).mean()]),
    ]:
        np.testing.assert_allclose(tensor.to_numpy(y), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (layer.BatchNorm2d, ref.batch_norm),
        (layer.LayerNorm, ref.layer_norm),
        (lambda: layer.GroupNorm(2), partial(ref.group_norm, groups=2)),
    ],
    ids=["batch", "layer", "group"],
)
def test_norms_are_accurate_at_a_large_offset(dev, use_graph, make, reference):
    x, dy, net = noise(5, 6, 19, 23) + 4096, noise(5, 6, 19, 23, seed=1), make()
    net(tensor.from_numpy(x, dev))
    parameters = randomize(net)

    y, far = forward_and_backward(dev, use_graph, net, [x], dy)
    _, near = forward_and_backward(dev, use_graph, net, [x - 4096], dy)

    # Numbers this large are 0.0005 apart, and so a float32 mean can be no closer.
    np.testing.assert_allclose(y, reference(x.astype(np.float64), **parameters), atol=3e-3)
    for key, gradient in near.items():
        np.testing.assert_allclose(far[key], gradient, atol=3e-3 * abs(gradient).max())


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(tensor.float16, 2e-2), (tensor.float64, 1e-12)],
    ids=["half", "double"],
)
def test_parameters_follow_the_dtype_of_the_input(dev, dtype, tolerance):
    autograd.training = True
    net = layer.Sequential(layer.Conv2d(6, 5, 3), layer.BatchNorm2d(), layer.Linear(7, 3))
    x = tensor.from_numpy(noise(*SMALL), dev).as_type(dtype)

    y = net(x)

    p = {k: tensor.to_numpy(v).astype(np.float64) for k, v in net.get_params().items()}
    expected = ref.conv(tensor.to_numpy(x).astype(np.float64), **ref.within(p, "Conv2d_0"))
    expected = ref.batch_norm(expected, **ref.within(p, "BatchNorm2d_1"))
    assert {t.dtype for t in (y, *net.get_params().values())} == {dtype}
    assert net[1].running_var.dtype != tensor.float16
    np.testing.assert_allclose(
        tensor.to_numpy(y), ref.linear(expected, **ref.within(p, "Linear_2")), atol=tolerance
    )


@pytest.mark.parametrize(
    "make",
    [lambda: layer.Conv2d(5, 3), layer.BatchNorm2d, lambda: layer.MaxPool2d(2)],
    ids=["Conv2d", "BatchNorm2d", "MaxPool2d"],
)
def test_a_layer_is_one_creator_whose_backward_gives_the_input_and_then_the_parameters(dev, make):
    net, x = make(), noise(*SMALL)
    autograd.training = True
    y = net(tensor.from_numpy(x, dev))
    dy = noise(*y.shape, seed=1)

    raw = y.creator.backward(tensor.from_numpy(dy, dev).data)

    _, gradients = forward_and_backward(dev, False, net, [x], dy)
    for key, got in zip([0, *net.get_params()], raw if net.get_params() else [raw], strict=True):
        np.testing.assert_array_equal(tensor.to_numpy(tensor.from_raw_tensor(got)), gradients[key])
