"""The public names, their signatures, and SINGA 2.0's forms of the constructors."""

import inspect

import numpy as np
import pytest

from singa import autograd, layer, tensor

POOLING = "kernel_size, stride=None, padding=0, pad_mode='NOTSET'"
CONVOLUTION = "nb_kernels, kernel_size, *, stride=1, padding=0, "
PLAIN = f"{CONVOLUTION}dilation=1, group=1, bias=True, pad_mode='NOTSET'"
TRANSPOSED = f"{CONVOLUTION}output_padding=0, dilation=1, group=1, bias=True"
SIGNATURES = {
    "Layer": "name=None",
    "Sequential": "*layers",
    "Linear": "out_features, *, bias=True",
    "Gemm": "nb_kernels, alpha=1.0, beta=1.0, transA=False, transB=True, bias=True, "
    "bias_shape=None",
    "Embedding": "input_dim, output_dim, initializer='gaussian'",
    "Conv1d": PLAIN,
    "Conv2d": f"{PLAIN}, activation='NOTSET', cudnn_prefer='fastest', workspace_MB_limit=1024",
    "ConvTranspose1d ConvTranspose2d": TRANSPOSED,
    "SeparableConv2d": f"{CONVOLUTION}bias=False",
    "BatchNorm2d": "*, momentum=0.9, synchronized=False",
    "LayerNorm": "*, axis=-1, epsilon=1e-05",
    "RMSNorm": "*, axis=-1, epsilon=1e-06",
    "InstanceNorm": "*, epsilon=1e-05",
    "GroupNorm": "num_groups, *, epsilon=1e-05",
    "Pooling2d": "kernel_size, stride=None, padding=0, is_max=True, pad_mode='NOTSET'",
    "MaxPool2d AvgPool2d MaxPool1d AvgPool1d": POOLING,
    "AdaptiveAvgPool2d AdaptiveMaxPool2d": "output_size",
    "ReLU Sigmoid Tanh GELU SiLU SoftMax Add Reshape": "",
    "CrossEntropy BinaryCrossEntropy MeanSquareError": "",
    "SoftMaxCrossEntropy": "*, label_smoothing=0.0",
    "Flatten": "axis=1",
    "Dropout": "ratio=0.5",
    "Cat": "axis=0",
    "MultiHeadAttention": "num_heads, *, causal=False, dropout=0.0, bias=True",
    "TransformerBlock": "num_heads, hidden_features=None, *, causal=False, dropout=0.0",
}


@pytest.mark.parametrize(
    ("name", "expected"),
    [(name, text) for names, text in SIGNATURES.items() for name in names.split()],
)
def test_each_layer_is_public_with_its_signature(name, expected):
    kind = getattr(layer, name)
    _, *parameters = inspect.signature(kind.__init__).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    assert name in layer.__all__
    assert issubclass(kind, layer.Layer)
    assert str(bare) == f"({expected})"


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda: layer.Linear(3, 2), {"W": (3, 2), "b": (2,)}),
        (lambda: layer.Linear(3, 2, False), {"W": (3, 2)}),
        (lambda: layer.Linear(3, out_features=2, bias=False), {"W": (3, 2)}),
        (lambda: autograd.Linear(in_features=3, out_features=2), {"W": (3, 2), "b": (2,)}),
        (lambda: layer.Linear(out_features=2), {}),
        (lambda: layer.Conv2d(4, 6, kernel_size=5, group=2), {"W": (6, 2, 5, 5), "b": (6,)}),
        (lambda: layer.Conv2d(4, out_channels=6, kernel_size=1, bias=0), {"W": (6, 4, 1, 1)}),
        (lambda: layer.Conv2d(6, kernel_size=5), {}),
        (lambda: layer.Conv2d(6, 5), {}),
        (
            lambda: layer.SeparableConv2d(4, 6, 3),
            {"depthwise_conv.W": (4, 1, 3, 3), "point_conv.W": (6, 4, 1, 1)},
        ),
        (lambda: layer.BatchNorm2d(num_features=4), {"scale": (4,), "bias": (4,)}),
    ],
)
def test_parameters_exist_at_once_exactly_when_the_input_size_is_given(make, shapes):
    assert {name: p.shape for name, p in make().get_params().items()} == shapes


def test_old_forms_take_their_other_settings_by_position(dev):
    x = tensor.zeros((1, 4, 9, 9), dev)
    assert layer.Conv2d(4, 6, 3, 2, 1)(x).shape == (1, 6, 5, 5)
    assert layer.SeparableConv2d(4, 6, 3, 2, 1)(x).shape == (1, 6, 5, 5)
    assert layer.BatchNorm2d(4, 0.25).momentum == 0.25


def test_the_first_input_overrides_the_size_of_an_old_form(dev):
    net = layer.Sequential(
        layer.Conv2d(1, 6, 3),
        layer.SeparableConv2d(1, 5, 1),
        layer.BatchNorm2d(1),
        layer.Linear(1, 2),
    )
    assert net(tensor.zeros((1, 4, 9, 9), dev)).shape == (1, 5, 7, 2)


def test_weights_that_were_set_survive_the_first_input_or_refuse_it(dev):
    net = layer.Linear(3, 1)
    net.W.copy_from_numpy(np.array([1, 2, 3]))
    with pytest.raises(ValueError, match=r"given W of shape \(3, 1\), but its input needs \(4, 1"):
        net(tensor.ones((1, 4), dev))
    np.testing.assert_array_equal(net(tensor.ones((1, 3), dev)), [[6]])
