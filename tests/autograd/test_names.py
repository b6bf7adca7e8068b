"""The public names, which must stay as they are."""

import inspect
import subprocess
import sys

import pytest

from singa import autograd, layer

UNARY = """relu sigmoid tanh softplus softsign abs exp log sqrt sign negative reciprocal identity
erf ceil floor sin cos tan asin acos atan sinh cosh asinh acosh atanh round rounde _not shape
nonzero gelu silu"""

# For each group of functions: their parameters, and those of their classes.
SIGNATURES = {
    UNARY: ("x", ""),
    "add sub mul div pow less greater equal _and _or _xor cossim": ("a, b", ""),
    "sum mean max min add_all": ("*xs", ""),
    "leakyrelu": ("x, ...", "a=0.01"),
    "elu": ("x, ...", "alpha=1"),
    "selu": ("x, ...", "alpha=1.67326, gamma=1.0507"),
    "prelu": ("x, slope", ""),
    "clip": ("x, ...", "min=None, max=None"),
    "hardsigmoid": ("x, ...", "alpha=0.2, gamma=0.5"),
    "reduce_sum reduce_mean": ("x, ...", "axes=None, keepdims=1"),
    "matmul embedding": ("x, w", ""),
    "gemm": ("A, B, C=None, ...", "alpha=1.0, beta=1.0, transA=0, transB=0"),
    "add_bias": ("x, b, ...", "axis=0"),
    "softmax log_softmax flatten": ("x, ...", "axis=1"),
    "dropout": ("x, ...", "seed=0, ratio=0.5"),
    "reshape transpose expand": ("x, ...", "shape"),
    "squeeze": ("x, ...", "axis=[]"),
    "unsqueeze": ("x, ...", "axis=-1"),
    "cat": ("xs, ...", "axis=0"),
    "split": ("x, ...", "axis, parts, num_output=None"),
    "slice": ("x, ...", "starts, ends, axes=None, steps=None"),
    "tile": ("x, ...", "repeats"),
    "gather": ("x, ...", "axis, indices"),
    "scatter_elements": ("x, ...", "indices, updates, axis=0"),
    "where": ("x, y, ...", "condition"),
    "pad": ("x, ...", "mode, pads, constant=0.0"),
    "upsample": ("x, ...", "mode, scales"),
    "depth_to_space space_to_depth": ("x, ...", "blocksize, mode='DCR'"),
    "globalaveragepool": ("x, ...", "data_format='channels_first'"),
    "cast": ("x, ...", "to"),
    "constant_of_shape": ("x, ...", "value=0"),
    "onehot": ("axis, indices, depth, values", "axis, depth, values"),
    "softmax_cross_entropy": ("x, ...", "t, *, label_smoothing=0.0"),
    "cross_entropy binary_cross_entropy mse_loss": ("x, ...", "t"),
    "ranking_loss": ("pos, neg, ...", "M=0.2"),
}
FUNCTIONS = {name: pair for names, pair in SIGNATURES.items() for name in names.split()}

RESPELLED = """ReLU LeakyRelu PRelu SeLU SoftMax SoftPlus SoftSign HardSigmoid GlobalAveragePool
NonZero OneHot UpSample CosSim SoftMaxCrossEntropy"""
IRREGULAR = {name.lower(): name for name in RESPELLED.split()}
IRREGULAR |= {"cat": "Concat", "mseloss": "MeanSquareError"}


def class_name(function):
    return IRREGULAR.get(function.replace("_", ""), function.title().replace("_", ""))


def parameters(function):
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))[1:-1]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_and_class_have_their_signatures(name):
    function, kind = getattr(autograd, name), getattr(autograd, class_name(name))
    own, settings = FUNCTIONS[name]
    assert parameters(function) == own.replace("...", settings)
    assert parameters(kind) == settings
    assert issubclass(kind, autograd.Operator)
    assert function.__name__ == name and function.__doc__
    assert "Value" not in str(inspect.signature(function))


def test_nothing_else_is_public():
    others = {"Operator", "Operation", "ElemMatmul", "training", "backward", "gradients", "no_grad"}
    others |= {"grad", "watch"}
    assert sorted(autograd.__all__) == sorted({*FUNCTIONS, *map(class_name, FUNCTIONS), *others})
    assert parameters(autograd.backward) == parameters(autograd.gradients) == "y, dy=None"
    assert parameters(autograd.Operator) == "name=None"
    assert autograd.Operation is autograd.Operator
    assert autograd.ElemMatmul is autograd.Mul
    assert not hasattr(autograd, "conv2d")


LAYERS = """Layer Linear Conv2d SeparableConv2d BatchNorm2d Pooling2d MaxPool1d MaxPool2d AvgPool1d
AvgPool2d RNN LSTM"""


@pytest.mark.parametrize("name", LAYERS.split())
def test_layers_are_found_under_their_old_names(name):
    assert getattr(autograd, name) is getattr(layer, name)


def test_import_leaves_training_off_and_layers_unloaded():
    check = "assert autograd.training is False and 'singa.layer' not in sys.modules"
    code = f"import sys; from singa import autograd; {check}"
    subprocess.run([sys.executable, "-c", code], check=True)
