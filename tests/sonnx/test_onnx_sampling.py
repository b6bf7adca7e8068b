"""The random operators, by their statistics, and those that choose or transform by frequency."""

import numpy as np
import pytest

from support.onnx_models import assert_same, in_runtime, model_of, node, some

# isort: split
from singa import autograd, sonnx, tensor

COUNT = 20_011
CHANCES = np.float32([[0.1, 0.2, 0.7]])


@pytest.mark.parametrize(
    ("name", "x", "settings", "dtype", "mean", "variance"),
    [
        ("RandomUniform", None, {"shape": [COUNT], "low": 2.0, "high": 5.0}, "f4", 3.5, 0.75),
        ("RandomUniformLike", np.zeros(COUNT, "i4"), {"dtype": 10}, "f2", 0.5, 1 / 12),
        ("RandomNormal", None, {"shape": [1, COUNT], "mean": -1.0, "scale": 0.5}, "f4", -1, 0.25),
        ("RandomNormalLike", np.zeros(COUNT), {}, "f8", 0, 1),
        ("Bernoulli", np.full(COUNT, 0.3, "f4"), {"dtype": 9}, "?", 0.3, 0.21),
        ("Multinomial", np.log(CHANCES) + 90, {"sample_size": COUNT}, "i4", 1.6, 0.44),
    ],
)
def test_each_run_draws_afresh_and_a_seed_replaces_the_devices(
    dev, name, x, settings, dtype, mean, variance
):
    inputs = {} if x is None else {"x": x}

    def draws(device_seed, **seed):
        dev.SetRandSeed(device_seed)
        model = model_of([node(name, [*inputs], ["y"], **settings, **seed)], inputs)
        rep = sonnx.prepare(model, dev)
        return [rep.run(inputs)[0] for _ in range(3)]

    ys = draws(1)
    assert len({y.tobytes() for y in ys}) == 3
    for y in ys:
        assert (y.dtype, y.size) == (dtype, COUNT)
        assert y.mean(dtype=float) == pytest.approx(mean, abs=0.03)
        assert y.var(dtype=float) == pytest.approx(variance, rel=0.05)
    assert np.array_equal(ys, draws(1))
    assert not np.array_equal(ys, draws(2))
    assert np.array_equal(draws(1, seed=0.0), draws(2, seed=0.0))
    assert not np.array_equal(draws(1, seed=0.0), draws(1, seed=0.5))


def test_a_random_length_is_drawn_on_each_run():
    nodes = [
        node("RandomUniform", [], ["r"], shape=[1], low=1.0, high=1000.0),
        node("Cast", ["r"], ["n"], to=7),
        node("ConstantOfShape", ["n"], ["y"]),
    ]
    rep = sonnx.prepare(model_of(nodes, {}))
    assert len({rep.run([])[0].size for _ in range(4)}) > 2


def test_dropout_that_the_file_switches_on(dev):
    dropout = node("Dropout", ["x", "ratio", "on"], ["y", "mask"], seed=0)
    y, mask = sonnx.run_node(dropout, [x := some(COUNT), np.float32(0.75), np.array(True)], dev)
    assert mask.mean() == pytest.approx(0.25, abs=0.02)
    assert_same([y], [x * mask * 4])


@pytest.mark.parametrize(
    ("name", "shape", "weights", "settings"),
    [
        ("DFT", (3, 13, 5, 2), {"n": 21, "axis": 1}, {"inverse": 1}),
        ("DFT", (3, 13, 1), {"n": 9}, {"onesided": 1}),
        ("STFT", (2, 101), {"hop": 7, "window": some(22)}, {}),
        ("STFT", (1, 101, 2), {"hop": 7, "": 0, "n": 22}, {"onesided": 0}),
        ("TopK", (3, 301, 5), {"k": [19]}, {"axis": 1, "largest": 0}),
        ("CumSum", (3, 301, 5), {"axis": -2}, {"exclusive": 1, "reverse": 1}),
    ],
)
def test_as_onnx_runtime(dev, name, shape, weights, settings):
    x, outputs = some(*shape).round(1), ["y", "places"][: 1 + (name == "TopK")]
    given = {key: array for key, array in weights.items() if key}
    model = model_of([node(name, ["x", *weights], outputs, **settings)], {"x": x}, outputs, given)
    assert_same(sonnx.prepare(model, dev).run([x]), in_runtime(model, x), 2e-4)


def test_the_weight_of_an_einsum_trains():
    x, w = some(5, 3, 7), some(3, 7, 2)
    product = node("Einsum", ["x", "w"], ["y"], equation="bhi,hio->bo")
    net = sonnx.SONNXModel(model_of([product], {"x": x}, weights={"w": w}))
    autograd.training = True
    (y,) = net.forward(tensor.from_numpy(x))
    ((_, gradient),) = autograd.backward(y.sum())
    assert_same([gradient], [np.repeat(x.sum(0)[..., None], 2, -1)])


def test_whole_powers_are_exact():
    base, exponent = np.array([3, -7, 1, -1, 2]), np.int32([39, 21, -5, -3, -1])
    (y,) = sonnx.run_node(node("Pow", ["a", "b"], ["y"]), [base, exponent])
    assert y.tolist() == [3**39, (-7) ** 21, 1, -1, 0]
