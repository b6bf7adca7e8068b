"""Activations at extreme values, and dropout."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from singa import autograd, tensor
from singa._tape.replay import Replayer
from support.modes import run
from support.taping import constant, gradient, parameter

SIZES = np.array([1e-20, 1e-6, 1, 5, 20, 90, 1e4, 1e20, 3e38], np.float32).astype(float)
X = np.concatenate([-SIZES, SIZES])


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def normal_below(x):
    return np.vectorize(math.erfc)(-x / 2**0.5) / 2


SLOPE = np.exp(np.minimum(X, 0))
BELL = np.exp(-X * X / 2) / (2 * np.pi) ** 0.5

# name: values at X, slopes at X, values at -inf and inf
CURVES = {
    "relu": (np.maximum(X, 0), X > 0, [0, np.inf]),
    "leakyrelu": (np.maximum(X, X / 100), np.where(X > 0, 1, 0.01), [-np.inf, np.inf]),
    "sigmoid": (sigmoid(X), sigmoid(X) * sigmoid(-X), [0, 1]),
    "tanh": (np.tanh(X), 1 - np.tanh(X) ** 2, [-1, 1]),
    "softplus": (np.logaddexp(0, X), sigmoid(X), [0, np.inf]),
    "softsign": (X / (1 + abs(X)), (1 + abs(X)) ** -2, [-1, 1]),
    "elu": (np.maximum(X, np.expm1(np.minimum(X, 0))), SLOPE, [-1, np.inf]),
    "hardsigmoid": (np.clip(X / 5 + 0.5, 0, 1), (abs(X) < 2.5) / 5, [0, 1]),
    "gelu": (X * normal_below(X), normal_below(X) + X * BELL, [0, np.inf]),
    "silu": (X * sigmoid(X), sigmoid(X) * (1 + X * sigmoid(-X)), [0, np.inf]),
}


@pytest.mark.parametrize("name", CURVES)
def test_activation_is_accurate_at_extreme_values(name, dev, use_graph):
    heights, slopes, limits = CURVES[name]

    def step(x):
        y = getattr(autograd, name)(x)
        return y, autograd.gradients(y, tensor.ones_like(y))[id(x)]

    x = parameter([*X, -np.inf, np.inf, np.nan], dev)
    y, dx = map(np.asarray, run(dev, use_graph, step, x))
    # gelu's left tail is 1 + erf(x), which cancels.
    assert_allclose(y, [*heights, *limits, np.nan], 1e-5, 5e-7 if name == "gelu" else 1e-30)
    assert_allclose(dx[:-1], [*slopes, slopes[len(SIZES) - 1], slopes[-1]], 1e-5, 2e-7)


@pytest.mark.parametrize(("name", "slope"), [("softplus", 0.5), ("softsign", 1), ("elu", 1)])
def test_smooth_activation_has_its_slope_at_zero(name, slope, dev):
    x = parameter([0], dev)
    assert_allclose(gradient(getattr(autograd, name)(x), x), [slope], 1e-6)


def test_softmax_and_its_logarithm_survive_huge_and_masked_logits(dev):
    x, dy = parameter([[1e4, -1e4, -np.inf, 1e4]], dev), constant([[4, 2, 0, 0]], dev)
    y, logs = autograd.softmax(x), autograd.log_softmax(x)
    assert_allclose(y, [[0.5, 0, 0, 0.5]], atol=1e-7)
    assert_allclose(gradient(y, x, dy), [[1, 0, 0, -1]], atol=1e-6)
    assert_allclose(logs, np.array([[0, -2e4, -np.inf, 0]]) - np.log(2), 1e-6)
    assert_allclose(gradient(logs, x, dy), [[1, 2, 0, -3]], atol=1e-6)


def test_cossim_survives_rows_whose_squares_do_not(dev):
    a, b = constant([[3e30, 4e30]], dev), constant([[1e-30, 0]], dev)
    assert_allclose(autograd.cossim(a, b), [0.6], 1e-6)


@pytest.mark.parametrize("settings", [(0.25,), (7, 0.25)])
def test_dropout_drops_its_share_and_backward_uses_the_same_mask(settings, dev, use_graph):
    def step(x):
        y = autograd.dropout(x, *settings)
        return y, autograd.gradients(y, x)[id(x)]

    y, dx = map(np.asarray, run(dev, use_graph, step, parameter(np.full((101, 99), 3), dev)))
    assert_allclose(np.unique(y), [0, 4], 1e-6)
    assert np.mean(y == 0) == pytest.approx(0.25, abs=0.02)
    assert_array_equal(dx, y)


def test_every_step_and_layer_gets_a_fresh_mask_and_one_seed_repeats_them(dev):
    x, replayer = tensor.ones((99,), dev), Replayer()

    def step():
        return autograd.dropout(x), autograd.dropout(x)

    def masks(step):
        dev.SetRandSeed(5)
        return [np.asarray(y).tobytes() for _ in range(4) for y in step()]

    eager = masks(step)
    assert len(set(eager)) == 8
    assert masks(lambda: replayer(dev, step)) == eager


def test_dropout_follows_training_and_not_the_tape(dev):
    x = constant([1, 2], dev)
    with autograd.no_grad():
        assert_array_equal(autograd.dropout(x, ratio=1), [0, 0])
    autograd.training = False
    assert_array_equal(autograd.dropout(x, ratio=1), [1, 2])
