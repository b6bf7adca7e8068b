import inspect

import numpy as np
import pytest

from singa import initializer, layer, tensor
from singa.proto import model_pb2

MATRIX, FILTERS, VECTOR = (200, 60), (40, 20, 3, 5), (10_000,)


def filled(dev, fill, shape, *args):
    t = tensor.Tensor(shape, dev)
    fill(t, *args)
    return tensor.to_numpy(t).astype(np.float64)


def check_distribution(values, kind, variance, mean=0):
    standard = (values - mean) / variance**0.5
    assert abs(standard.mean()) < 0.04
    assert (standard**2).mean() == pytest.approx(1, rel=0.05)
    if kind == "uniform":
        assert abs(standard).max() == pytest.approx(3**0.5 - 0.005, abs=0.0051)
    else:
        assert abs(standard).max() > 3  # not truncated


@pytest.mark.parametrize("kind", ["normal", "uniform"])
@pytest.mark.parametrize("family", ["lecun", "he", "glorot"])
@pytest.mark.parametrize(
    ("shape", "fan_in", "fan_out"), [(MATRIX, 200, 60), (FILTERS, 300, 600), (VECTOR, 100, 100)]
)
def test_variance_follows_the_fans(dev, kind, family, shape, fan_in, fan_out):
    variance = {"lecun": 1 / fan_in, "he": 2 / fan_in, "glorot": 2 / (fan_in + fan_out)}[family]
    check_distribution(filled(dev, getattr(initializer, f"{family}_{kind}"), shape), kind, variance)


@pytest.mark.parametrize(
    ("fill", "shape", "args", "kind", "variance", "mean"),
    [
        (initializer.xavier, FILTERS, (), "uniform", 2 / 60, 0),
        (initializer.glorot, FILTERS, (), "normal", 2 / 60, 0),
        (initializer.msra, FILTERS, (), "normal", 2 / 40, 0),
        (initializer.gaussian, VECTOR, (0, 8), "normal", 2 / 8, 0),
        (initializer.gaussian, VECTOR, (2, 8), "normal", 2 / 5, 0),
        (initializer.uniform, VECTOR, (8,), "uniform", 1 / 8, 0),
        (initializer.uniform, VECTOR, (2, 8), "uniform", 1 / 5, 0),
        (initializer.Uniform().Fill, VECTOR, (), "uniform", 1 / 12, 0.5),
        (initializer.Gaussian(3, 2).fill, VECTOR, (), "normal", 4, 3),
        (initializer.Xavier().Fill, MATRIX, (), "uniform", 2 / 260, 0),
        (initializer.MSRA().Fill, MATRIX, (), "normal", 2 / 200, 0),
    ],
)
def test_older_forms_draw_as_stated(dev, fill, shape, args, kind, variance, mean):
    check_distribution(filled(dev, fill, shape, *args), kind, variance, mean)


@pytest.mark.parametrize("shape", [(13, 37), (37, 13), (5, 5)])
def test_eye_and_orthogonal_fill_matrices(dev, shape):
    np.testing.assert_array_equal(filled(dev, initializer.eye, shape), np.eye(*shape))
    first, second = (filled(dev, initializer.orthogonal, shape, 3) for _ in range(2))
    np.testing.assert_allclose(np.linalg.svd(first, compute_uv=False), 3, rtol=1e-6)
    assert (first != second).all()


def test_one_seed_gives_the_same_weights_in_any_memory_order(dev):
    weights, plain = layer.Conv2d(3, 4, 5).W, tensor.Tensor((4, 3, 5, 5), dev)
    weights.to_device(dev)
    for t in weights, plain:
        dev.SetRandSeed(1)
        initializer.he_normal(t)
    np.testing.assert_array_equal(weights, plain)


@pytest.mark.parametrize("serialise", [False, True])
@pytest.mark.parametrize(
    ("fields", "kind", "settings"),
    [
        ({"value": 2}, initializer.Constant, {"value": 2}),
        ({"type": "Uniform", "min": -3}, initializer.Uniform, {"low": -3, "high": 1}),
        ({"type": "gaussian", "mean": 2, "std": 4}, initializer.Gaussian, {"mean": 2, "std": 4}),
        ({"type": "xavier"}, initializer.Xavier, {}),
        ({"type": "MSRA"}, initializer.MSRA, {}),
    ],
)
def test_a_conf_picks_and_sets_up_an_initializer(serialise, fields, kind, settings):
    conf = model_pb2.FillerConf(**fields)
    conf = conf.SerializeToString() if serialise else conf
    created, by_hand = initializer.create_initializer(conf), kind()
    by_hand.Setup(conf)
    assert type(created) is kind and isinstance(created, initializer.Initializer)
    assert vars(created) == vars(by_hand) == settings


@pytest.mark.parametrize("method", ["fill", "Fill"])
def test_a_subclass_may_define_either_spelling(dev, method):
    sevens = type("Sevens", (initializer.Initializer,), {method: initializer.Constant(7).fill})()
    for fill in sevens.fill, sevens.Fill:
        np.testing.assert_array_equal(filled(dev, fill, (2,)), [7, 7])


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: initializer.eye(tensor.Tensor((2, 2, 2))), "eye needs a matrix"),
        (lambda: initializer.orthogonal(tensor.Tensor((2,))), "orthogonal needs a matrix"),
        (lambda: initializer.MSRA().Fill(tensor.Tensor(FILTERS)), "MSRA needs a matrix"),
        (lambda: initializer.xavier(tensor.Tensor((2,))), "xavier needs two axes"),
        (lambda: initializer.gaussian(tensor.Tensor((2,))), "needs a positive fan_in"),
        (lambda: initializer.uniform(tensor.Tensor((2,)), -1, 1), "use `Tensor.uniform`"),
        (lambda: initializer.he_normal(tensor.Tensor((2,), None, tensor.int32)), "needs floats"),
        (lambda: initializer.create_initializer(b"\xff"), "bytes are not one"),
        (lambda: initializer.create_initializer(model_pb2.FillerConf(type="he")), "got 'he'"),
    ],
)
def test_bad_input_is_refused(act, message):
    with pytest.raises(ValueError, match=message):
        act()


def test_functions_have_singas_parameters():
    extras = {"orthogonal": ["gain"], "gaussian": ["fan_in", "fan_out"]}
    extras["uniform"] = extras["gaussian"]
    for name in set(filter(str.islower, initializer.__all__)) - {"create_initializer"}:
        parameters = inspect.signature(getattr(initializer, name)).parameters
        assert list(parameters) == ["t", *extras.get(name, [])]
