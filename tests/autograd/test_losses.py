from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from singa import autograd, tensor
from singa._tape.replay import Replayer
from support.modes import run
from support.taping import constant, gradient, parameter

SINGA = Path(__file__).parents[1] / "fixtures" / "singa-values" / "autograd_losses.npz"


def loss_and_gradient(dev, use_graph, function, x, t):
    def step(x, t):
        loss = function(x, t)
        return loss, autograd.gradients(loss)[id(x)]

    return run(dev, use_graph, step, parameter(x, dev), tensor.from_numpy(np.asarray(t), dev))


@pytest.mark.parametrize(
    ("case", "name", "inputs", "gradients"),
    [
        ("sce_index", "softmax_cross_entropy", "x labels", "grad"),
        ("sce_onehot", "softmax_cross_entropy", "x onehot", "grad"),
        ("sce_counts", "softmax_cross_entropy", "x counts", "grad"),
        ("ce", "cross_entropy", "prob target", "grad"),
        ("bce", "binary_cross_entropy", "prob target", ""),
        ("mse", "mse_loss", "x target", "grad"),
        ("ranking", "ranking_loss", "pos neg", "grad_pos grad_neg"),
    ],
)
def test_losses_match_singa(case, name, inputs, gradients, dev, use_graph):
    def step(*xs):
        loss = getattr(autograd, name)(*xs)
        dxs = loss.creator.backward()
        return loss, *tensor.from_raw_tensors(dxs if isinstance(dxs, tuple) else [dxs])

    with np.load(SINGA) as singa:
        got = run(dev, use_graph, step, *(tensor.from_numpy(singa[x], dev) for x in inputs.split()))
        for y, key in zip(got, ["loss", *gradients.split()], strict=False):
            assert_allclose(np.asarray(y), singa[f"{case}/{key}"], 1e-4, 1e-5, strict=True)


def test_huge_logits_give_the_exact_loss_and_gradient(dev, use_graph):
    x = [[1e4, -1e4, 0], [-1e4, 1e4, 1e4]]
    loss, dx = loss_and_gradient(dev, use_graph, autograd.softmax_cross_entropy, x, [1, 2])
    assert_allclose(loss, [(2e4 + np.log(2)) / 2], rtol=1e-6)
    assert_allclose(dx, [[0.5, -0.5, 0], [0, 0.25, -0.25]], atol=1e-6)


@pytest.mark.parametrize("dense", [False, True])
def test_a_masked_class_adds_nothing_wherever_it_sits(dense, dev, use_graph):
    masked, labels = np.eye(19, dtype=bool), (np.arange(19) + 1) % 19
    x, q = np.where(masked, -np.inf, 0), np.eye(19)[labels]
    function = autograd.softmax_cross_entropy
    loss, dx = loss_and_gradient(dev, use_graph, function, x, q if dense else labels)
    assert_allclose(loss, [np.log(18)], rtol=1e-6)
    assert_allclose(dx, (~masked / 18 - q) / 19, rtol=1e-5, atol=0)


def test_a_row_of_zero_weights_adds_nothing(dev):
    loss, dx = loss_and_gradient(
        dev, False, autograd.softmax_cross_entropy, [[1, 5], [0, 0]], [[0, 0], [0, 3]]
    )
    assert_allclose(loss, [np.log(2) / 2], rtol=1e-6)
    assert_allclose(dx, [[0, 0], [0.25, -0.25]], rtol=1e-6)


def test_probabilities_of_0_and_1_stay_finite(dev):
    loss, dx = loss_and_gradient(dev, False, autograd.cross_entropy, [[0, 1]], [[0, 1]])
    assert (float(loss), np.asarray(dx).tolist()) == (0, [[0, -1]])
    loss, dx = loss_and_gradient(dev, False, autograd.binary_cross_entropy, [[0], [1]], [1, 0])
    assert_allclose(loss, [-np.log(1e-4)], rtol=1e-6)
    assert_allclose(dx, [[-5000], [5000]], rtol=1e-6)


def test_half_precision_sums_do_not_overflow(dev):
    x = constant(np.full((3, 1000), 100), dev, np.float16)
    assert float(autograd.mse_loss(x, tensor.zeros_like(x))) == 10_000


def test_the_class_broadcasts_its_target_which_gets_a_gradient_too(dev):
    x, t = parameter([[1, 2], [3, 4]], dev), parameter([1, 2], dev)
    (loss,) = autograd.MeanSquareError(t)(x)
    assert float(loss) == 2
    assert_array_equal(gradient(loss, x), [[0, 0], [1, 1]])
    assert_array_equal(gradient(loss, t), [-1, -1])
    assert loss.creator.backward().shape() == (2, 2)  # SINGA's operator gives one gradient


@pytest.mark.parametrize("bad", [-1, 3, 0.5, np.nan])
@pytest.mark.parametrize("name", ["softmax_cross_entropy", "embedding"])
def test_an_index_out_of_range_raises_in_replay_too_and_changes_nothing(name, bad, dev, use_graph):
    w, replayer = parameter(np.zeros((3, 3)), dev), Replayer()
    dtype = np.int32 if isinstance(bad, int) else np.float32

    def step(indices):
        y = getattr(autograd, name)(*((indices, w) if name == "embedding" else (w, indices)))
        for p, g in autograd.backward(autograd.reduce_sum(y)):
            p -= g

    def train(*indices):
        indices = constant(indices, dev, dtype)
        replayer(dev, step, indices) if use_graph else step(indices)
        return np.asarray(w)

    train(0, 1, 2)
    before = train(0, 1, 2)
    with pytest.raises(ValueError, match=f"{name} needs .* from 0 to 2, but got {bad}"):
        train(0, bad, 2)
    assert_array_equal(w, before)
    assert (train(0, 1, 2) != before).all()


def test_a_vector_of_logits_with_one_label_is_one_row(dev, use_graph):
    x = np.array([1.0, -2.0, 0.5])
    p = np.exp(x) / np.exp(x).sum()
    loss, dx = loss_and_gradient(dev, use_graph, autograd.softmax_cross_entropy, x, [2])
    assert_allclose(np.asarray(loss), [-np.log(p[2])], 1e-5)
    assert_allclose(np.asarray(dx), p - [0, 0, 1], 1e-5)


def test_a_vector_of_logits_with_a_label_each_is_refused(dev):
    with pytest.raises(ValueError, match="one row a sample"):
        autograd.softmax_cross_entropy(tensor.ones((3,), dev), [0, 1, 0])
