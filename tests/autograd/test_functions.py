"""Every function against float64 NumPy, and its gradients against finite differences of that."""

import inspect
import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pytest

from singa import autograd, tensor
from support.modes import run
from support.taping import constant, parameter

rng = np.random.default_rng(0)


def between(low, high, *shape):
    """Numbers that float32 holds exactly, so that both sides start from the same ones."""
    return rng.uniform(low, high, shape).astype(np.float32).astype(np.float64)


def some(*shape):
    return between(-2, 2, *shape)


class Case(NamedTuple):
    name: str
    reference: object
    inputs: tuple
    settings: dict


def case(name, reference, *inputs, **settings):
    return Case(name, reference, inputs, settings)


def softmax(x, axes=1):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


def cross_entropy(q, p):
    return -(q * np.log(p)).sum() / len(p)


def scattered(x, indices, updates, axis):
    y = x.copy()
    for place in np.ndindex(indices.shape):
        y[(*place[:axis], indices[place], *place[axis + 1 :])] = updates[place]
    return y


def unfolded(x, size, channel):
    """`depth_to_space`, given which input channel feeds place (i, j) of output channel c."""
    n, depth, h, w = x.shape
    y = np.empty((n, depth // size**2, h * size, w * size))
    for c, i, j in np.ndindex(y.shape[1], size, size):
        y[:, c, i::size, j::size] = x[:, channel(c, i, j)]
    return y


def folded(x, size, channel):
    n, depth, h, w = x.shape
    y = np.empty((n, depth * size**2, h // size, w // size))
    for c, i, j in np.ndindex(depth, size, size):
        y[:, channel(c, i, j)] = x[:, c, i::size, j::size]
    return y


def depth_first(c, i, j):
    return (i * 2 + j) * 3 + c


def depth_last(c, i, j):
    return c * 4 + i * 2 + j


erf, norm = np.vectorize(math.erf), partial(np.linalg.norm, axis=1)
X, Y, ROW, CUBE = some(5, 19), some(5, 19), some(19), some(3, 5, 7)
POSITIVE, UNIT, CHANCES = (
    between(0.2, 3, 5, 19),
    between(-0.9, 0.9, 5, 19),
    between(0.1, 0.9, 5, 19),
)
LABELS, WEIGHTS = rng.integers(0, 19, 5), rng.integers(0, 4, (5, 19))
ONE_HOT, MASK = np.eye(19)[LABELS], rng.integers(0, 2, (5, 1)).astype(bool)
PLACES, UPDATES = np.array([[0, -1, 3, 3], [18, 2, -19, 7]]), some(2, 4)
ROWS = np.array([[4.0, 0, 4], [2, 1, 4]])

PLAIN = {
    "abs": np.abs,
    "negative": np.negative,
    "identity": np.copy,
    "exp": np.exp,
    "erf": erf,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "sign": np.sign,
    "ceil": np.ceil,
    "floor": np.floor,
    "round": np.rint,
    "rounde": np.rint,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "leakyrelu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "selu": lambda x: 1.0507 * np.where(x > 0, x, 1.67326 * (np.exp(x) - 1)),
    "softmax": softmax,
    "log_softmax": lambda x: np.log(softmax(x)),
}

CASES = [
    *(case(name, reference, X) for name, reference in PLAIN.items()),
    case("log", np.log, POSITIVE),
    case("sqrt", np.sqrt, POSITIVE),
    case("reciprocal", np.reciprocal, POSITIVE),
    case("acosh", np.arccosh, POSITIVE + 1),
    case("tan", np.tan, UNIT),
    case("asin", np.arcsin, UNIT),
    case("acos", np.arccos, UNIT),
    case("atanh", np.arctanh, UNIT),
    case("leakyrelu", lambda x: np.where(x > 0, x, -3 * x), X, a=-3),
    case("elu", lambda x: np.where(x > 0, x, 0.3 * np.expm1(x)), X, alpha=0.3),
    case("selu", lambda x: 3 * np.where(x > 0, x, 2 * np.expm1(x)), X, alpha=2, gamma=3),
    case("prelu", lambda x, s: np.where(x > 0, x, s * x), some(5, 1), ROW),
    case("hardsigmoid", lambda x: np.clip(0.2 * x + 0.5, 0, 1), 2 * X),
    case("hardsigmoid", lambda x: np.clip(0.7 * x + 0.1, 0, 1), X, alpha=0.7, gamma=0.1),
    case("clip", lambda x: np.clip(x, -1, 0.5), X, min=-1, max=0.5),
    case("clip", lambda x: np.minimum(x, 0), X, max=0),
    case("softmax", lambda x: softmax(x, (1, 2)), CUBE),
    case("softmax", lambda x: softmax(x, 2), CUBE, axis=-1),
    case("softmax", lambda x: softmax(x, 0), ROW),
    case("log_softmax", lambda x: np.log(softmax(x, (0, 1))), X, axis=0),
    case("dropout", np.copy, X, ratio=0.0),
    case("cast", np.copy, X, to=tensor.float64),
    case("add", np.add, some(5, 1), ROW),
    case("sub", np.subtract, ROW, X),
    case("mul", np.multiply, X, ROW),
    case("div", np.divide, ROW, POSITIVE),
    case("pow", np.power, POSITIVE, ROW),
    case("less", np.less, X, ROW),
    case("greater", np.greater, X, ROW),
    case("sum", lambda *xs: reduce(np.add, xs), X, ROW, Y),
    case("sum", np.copy, X),
    case("add_all", np.add, X, Y),
    case("mean", lambda *xs: reduce(np.add, xs) / 3, X, ROW, Y),
    case("max", lambda *xs: reduce(np.maximum, xs), X, ROW, Y),
    case("min", lambda *xs: reduce(np.minimum, xs), X, ROW, Y),
    case("reduce_sum", lambda x: x.sum(keepdims=True), CUBE),
    case("reduce_sum", lambda x: x.sum((0, 2)), CUBE, axes=[0, -1], keepdims=0),
    case("reduce_mean", lambda x: x.mean(1, keepdims=True), CUBE, axes=(1,)),
    case("reduce_mean", np.mean, CUBE, keepdims=False),
    case("globalaveragepool", lambda x: x.mean((2, 3), keepdims=True), some(2, 3, 5, 7)),
    case("globalaveragepool", lambda x: x.mean(1, keepdims=True), CUBE, data_format="last"),
    case("matmul", np.matmul, X, some(19, 7)),
    case("matmul", np.matmul, some(2, 1, 3, 5), CUBE),
    case("matmul", np.matmul, ROW, some(19)),
    case("gemm", np.matmul, X, some(19, 7)),
    case("gemm", lambda a, b, c: 2 * a.T @ b + c / 4, X, Y, ROW, alpha=2, beta=0.25, transA=1),
    case("gemm", lambda a, b, c: a @ b.T + c, X, Y, some(5, 1), transB=True),
    case("add_bias", np.add, X, ROW),
    case("add_bias", np.add, X, some(1, 19)),
    case("add_bias", lambda x, b: x + b[:, None], X, some(5), axis=1),
    case("cossim", lambda a, b: (a * b).sum(1) / norm(a) / norm(b), X, Y),
    case("reshape", lambda x: x.reshape(3, 7, 5), CUBE, shape=(0, 7, -1)),
    case("flatten", lambda x: x.reshape(3, 35), CUBE),
    case("flatten", lambda x: x.reshape(15, 7), CUBE, axis=-1),
    case("flatten", lambda x: x.reshape(1, 105), CUBE, axis=0),
    case("flatten", lambda x: x.reshape(105, 1), CUBE, axis=3),
    case("transpose", lambda x: x.transpose(2, 0, 1), CUBE, shape=[2, 0, 1]),
    case("squeeze", np.squeeze, some(1, 5, 1, 3)),
    case("squeeze", np.squeeze, some(1, 1)),
    case("squeeze", lambda x: x[:, :, 0], some(1, 5, 1, 3), axis=[-2]),
    case("unsqueeze", lambda x: x[..., None], X),
    case("unsqueeze", lambda x: x[None], ROW, axis=[0]),
    case("unsqueeze", lambda x: x[None, :, None, :, None], X, axis=[1, 0, 9]),
    case("cat", lambda *xs: np.concatenate(xs, 1), X, some(5, 2), Y, axis=-1),
    case("split", lambda x: np.split(x, [4, 5], 1), X, axis=1, parts=[4, 1, 14]),
    case("split", lambda x: np.split(x, 3), CUBE, axis=0, parts=None, num_output=3),
    case("slice", lambda x: x[1:, :-2], CUBE, starts=[1, 0], ends=[2**63 - 1, -2]),
    case("slice", lambda x: x[:, 17:2:-3], X, starts=[17], ends=[2], axes=[-1], steps=[-3]),
    case("tile", lambda x: np.tile(x, (2, 1)), X, repeats=2),
    case("tile", lambda x: np.tile(x, (2, 1, 3)), some(5, 3), repeats=[2, 1, 3]),
    case("expand", lambda x: x * np.ones((2, 1, 3)), some(5, 1), shape=(2, 1, 3)),
    case("upsample", lambda x: np.kron(x, np.ones((2, 3))), X, mode="nearest", scales=[2.0, 3.0]),
    case("depth_to_space", lambda x: unfolded(x, 2, depth_first), some(2, 12, 1, 3), blocksize=2),
    case("space_to_depth", lambda x: folded(x, 2, depth_first), some(2, 3, 2, 6), blocksize=2),
    *(
        case(name, partial(reference, size=2, channel=depth_last), x, blocksize=2, mode="CRD")
        for name, reference, x in [
            ("depth_to_space", unfolded, some(1, 12, 2, 3)),
            ("space_to_depth", folded, some(1, 3, 4, 6)),
        ]
    ),
    *(
        case(
            "pad", partial(np.pad, pad_width=[(7, 2), (1, 3)], mode=m), X, mode=m, pads=[7, 1, 2, 3]
        )
        for m in ("constant", "reflect", "edge")
    ),
    case(
        "pad",
        lambda x: np.pad(x[1:], [(0, 2), (0, 0)], constant_values=1.5),
        X,
        mode="constant",
        pads=[-1, 0, 2, 0],
        constant=1.5,
    ),
    case("gather", lambda x: x[:, [[0, 4], [4, 2]]], CUBE, axis=1, indices=[[0, -1], [4, -3]]),
    case("gather", lambda x: x[..., 3], CUBE, axis=-1, indices=np.array(3)),
    case("embedding", lambda x, w: w[np.rint(x).astype(int)], ROWS, X),
    case(
        "scatter_elements",
        lambda x: scattered(x, PLACES, UPDATES, 1),
        X,
        indices=PLACES,
        updates=UPDATES.tolist(),
        axis=1,
    ),
    case("where", lambda x, y: np.where(MASK, x, y), X, ROW, condition=MASK),
    case("softmax_cross_entropy", lambda x: cross_entropy(ONE_HOT, softmax(x)), X, t=LABELS),
    case(
        "softmax_cross_entropy",
        lambda x: cross_entropy(0.8 * ONE_HOT + 0.2 / 19, softmax(x)),
        X,
        t=LABELS[:, None].astype(np.float32),
        label_smoothing=0.2,
    ),
    case(
        "softmax_cross_entropy",
        lambda x: cross_entropy(WEIGHTS / WEIGHTS.sum(1, keepdims=True), softmax(x)),
        X,
        t=WEIGHTS,
    ),
    case("cross_entropy", lambda x: cross_entropy(POSITIVE, x), CHANCES, t=POSITIVE),
    case(
        "binary_cross_entropy",
        lambda x: cross_entropy(ONE_HOT, x + 1e-4) + cross_entropy(1 - ONE_HOT, 1.0001 - x),
        CHANCES,
        t=ONE_HOT,
    ),
    case("mse_loss", lambda x: np.mean((x - Y) ** 2), X, t=Y),
    case("ranking_loss", lambda p, n: np.maximum(0, 0.7 - p + n).sum() / 5, X, Y, M=0.7),
]

# These have no slope, and jump at the points that matter, so only their values are compared.
A, B = np.array([[0, 0, -2, 0.5, 3]]), np.array([[0, 1, 0, 7, 3], [0, 0, -2, 0, 0]])
HALVES = np.array([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 8388609, np.inf], np.float32)
STEPS = [
    case("equal", np.equal, A, B),
    case("_and", np.logical_and, A, B),
    case("_or", np.logical_or, A, B),
    case("_xor", np.logical_xor, A, B),
    case("_not", np.logical_not, A),
    case("round", lambda x: [-3, -1, 0, 1, 2, 3, 8388609, np.inf], HALVES),
    case("rounde", np.rint, HALVES),
    case("cast", np.trunc, X, to=tensor.int32),
    case("shape", np.shape, CUBE),
]
READ_IN_PYTHON = {"nonzero", "constant_of_shape"}
OTHERS = {"grad", "watch", "backward", "gradients", "no_grad", "onehot"}


def listed(returned):
    return list(returned) if isinstance(returned, tuple | list) else [returned]


def outputs(case, *xs):
    function = getattr(autograd, case.name)
    return listed(function(*([xs] if case.name == "cat" else xs), **case.settings))


def finite_differences(case, dys, which, step=1e-6):
    def total(place, shift):
        inputs = [x.copy() for x in case.inputs]
        inputs[which][place] += shift
        ys = listed(case.reference(*inputs))
        return sum(np.vdot(y, dy) for y, dy in zip(ys, dys, strict=True))

    shape = case.inputs[which].shape
    slopes = [
        (total(place, step) - total(place, -step)) / (2 * step) for place in np.ndindex(shape)
    ]
    return np.reshape(slopes, shape)


def assert_close(got, expected):
    assert [x.shape for x in got] == [x.shape for x in expected]
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-5, atol=1e-5)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_value_and_gradients_match_float64(case, dev, use_graph):
    expected = [np.atleast_1d(y).astype(float) for y in listed(case.reference(*case.inputs))]
    dys = [np.random.default_rng(i).normal(size=y.shape) for i, y in enumerate(expected)]
    xs, upstream = [parameter(x, dev) for x in case.inputs], [constant(dy, dev) for dy in dys]

    def step(*xs):
        ys = outputs(case, *xs)
        direct = listed(ys[0].creator.backward(*(dy.data for dy in upstream)))
        walks = [autograd.gradients(y, dy) for y, dy in zip(ys, upstream, strict=True)]
        return ys, tensor.from_raw_tensors(direct), [[walk[id(x)] for walk in walks] for x in xs]

    ys, direct, walked = run(dev, use_graph, step, *xs)

    slopes = [finite_differences(case, dys, which) for which in range(len(xs))]
    assert_close(ys, expected)
    assert_close(direct, slopes)
    assert_close([np.sum(parts, 0) for parts in walked], slopes)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_second_derivatives_match_float64(case):
    """Along one direction, of a function of the outputs that is not linear in them."""
    rng, step = np.random.default_rng(0), 1e-4
    directions = [rng.normal(size=x.shape) for x in case.inputs]

    def height(shift):
        inputs = (x + shift * v for x, v in zip(case.inputs, directions, strict=True))
        return sum(np.sin(y, dtype=float).sum() for y in listed(case.reference(*inputs)))

    def along(y):
        slopes = zip(autograd.grad(y, xs), directions, strict=True)
        return sum(autograd.reduce_sum(g * constant(v, dtype=float), keepdims=0) for g, v in slopes)

    xs = [parameter(x, dtype=float) for x in case.inputs]
    total = sum(autograd.reduce_sum(autograd.sin(y), keepdims=0) for y in outputs(case, *xs))
    expected = (height(step) - 2 * height(0) + height(-step)) / step**2
    assert float(along(along(total))) == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("case", STEPS, ids=lambda case: case.name)
def test_step_function_is_exact(case, dev, use_graph):
    xs = [parameter(x, dev) for x in case.inputs]
    (y,) = run(dev, use_graph, partial(outputs, case), *xs)
    np.testing.assert_array_equal(y, np.asarray(case.reference(*case.inputs), float))


def test_the_tables_miss_no_function():
    functions = {name for name in autograd.__all__ if inspect.isfunction(getattr(autograd, name))}
    assert functions == {case.name for case in CASES + STEPS} | READ_IN_PYTHON | OTHERS


@pytest.mark.parametrize("case", CASES + STEPS, ids=lambda case: case.name)
def test_class_given_the_settings_does_what_the_function_does(case):
    autograd.training = False
    xs = [constant(x) for x in case.inputs]
    ys = outputs(case, *xs)
    kind = type(ys[0].creator)
    assert getattr(autograd, kind.__name__) is kind
    assert all(y.creator is ys[0].creator for y in ys)
    assert [source.variable for source in ys[0].creator.sources] == xs
    assert all(hasattr(ys[0].creator, setting) for setting in case.settings)

    again = kind(**case.settings)(*xs)

    assert isinstance(again, tuple)
    for a, b in zip(again, ys, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_onehot_follows_onnx(axis, dev, use_graph):
    indices = np.array([[0, -1, 2.7], [4, -5, -4]])
    rows = np.vstack([np.eye(4), np.zeros(4)])[[[0, 3, 2], [4, 4, 0]]]

    def step(x):
        return autograd.onehot(axis, x, np.array([4.0]), [-1, 2.5])

    y = run(dev, use_graph, step, constant(indices, dev))
    expected = np.moveaxis(np.where(rows, 2.5, -1), -1, axis).astype(np.float32)
    np.testing.assert_array_equal(y, expected, strict=True)


def test_functions_whose_shapes_come_from_data(dev):
    positions = autograd.nonzero(constant(B, dev))
    np.testing.assert_array_equal(positions, np.array(np.nonzero(B), np.int32), strict=True)
    filled = autograd.constant_of_shape(constant([2, 3], dev, np.int32), 7)
    np.testing.assert_array_equal(filled, np.full((2, 3), 7, np.float32), strict=True)
    assert positions.device is filled.device is dev


@pytest.mark.parametrize(
    ("name", "dtypes", "result"),
    [
        *((name, "int32 int32", "int32") for name in ("add", "div", "pow", "less", "max")),
        *((name, "int32 float32", "float32") for name in ("mul", "matmul", "prelu", "sum")),
        *((name, "int32", "float32") for name in ("exp", "softmax", "gelu", "reduce_mean")),
        *((name, "int32", "int32") for name in ("relu", "abs", "round", "shape")),
        *((name, "float16", "float16") for name in ("gelu", "softmax", "dropout", "mean")),
        *((name, "float16 int32", "float16") for name in ("softmax_cross_entropy", "mse_loss")),
        *((name, "float64 float32", "float64") for name in ("add", "cross_entropy", "cossim")),
        ("reduce_sum", "uint8", "int32"),
    ],
)
def test_result_dtype(name, dtypes, result, dev):
    xs = [constant([[1, 2], [3, 4]], dev, dtype) for dtype in dtypes.split()]
    assert np.asarray(getattr(autograd, name)(*xs)).dtype == result


@pytest.mark.parametrize("name", ["max", "min"])
def test_a_tie_goes_to_the_first(name, dev):
    y = getattr(autograd, name)(*(constant([1], dev) for _ in range(3)))
    dxs = tensor.from_raw_tensors(y.creator.backward(1.0))
    assert [float(dx) for dx in dxs] == [1, 0, 0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: autograd.add_bias(x, tensor.ones((19,), x.device)),
        lambda x: autograd.slice(x, [0], [5]),
        lambda x: autograd.split(x, 0, [5])[0],
        lambda x: autograd.tile(x, 1),
        lambda x: autograd.expand(x, (2, 5, 19)),
        lambda x: autograd.cast(x, tensor.float32),
    ],
)
def test_result_has_memory_of_its_own(function, dev):
    x = constant(X, dev)
    function(x).set_value(9)
    np.testing.assert_array_equal(x, X)


def test_transpose_gives_a_permuted_view(dev):
    once = autograd.transpose(constant(X, dev), (1, 0))
    assert once.is_transpose()
    assert not autograd.transpose(once, (-1, 0)).is_transpose()
