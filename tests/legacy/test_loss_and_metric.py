"""Losses and metrics, against values that SINGA 2.0.0 computed and against their definitions."""

from pathlib import Path

import numpy as np
import pytest

from singa import loss, metric, tensor
from singa.proto.model_pb2 import kEval, kTrain
from support.layer_references import softmax
from support.layers import noise

VALUES = Path(__file__).parents[1] / "fixtures/singa-2-values"


def close(found, expected):
    array = tensor.to_numpy(found)
    assert (array.shape, array.dtype) == (np.shape(expected), np.float32)
    np.testing.assert_allclose(array, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("case", "kind", "target"),
    [
        ("softmax_index", loss.SoftmaxCrossEntropy, "labels"),
        ("softmax_weights", loss.SoftmaxCrossEntropy, "weights"),
        ("sigmoid", loss.SigmoidCrossEntropy, "binary"),
        ("squared", loss.SquaredError, "target"),
    ],
)
@pytest.mark.parametrize("as_float", [False, True])
def test_losses_match_singa(dev, case, kind, target, as_float):
    stored, lossf = dict(np.load(VALUES / "loss.npz")), kind()
    x, y = (tensor.from_numpy(stored[key], dev) for key in ("x", target))
    y = y.as_type(tensor.float32) if as_float else y
    losses = lossf.forward(kTrain, x, y)
    close(losses, stored[f"{case}.forward"])
    assert lossf.evaluate(kEval, x, y) == losses.l1() == pytest.approx(stored[f"{case}.evaluate"])
    lossf.evaluate(True, -x, y)
    lossf.forward(kEval, -x, y)
    lossf.backward().set_value(0)
    close(lossf.backward(), stored[f"{case}.backward"])


@pytest.mark.parametrize(
    ("case", "measure", "scores", "truth"),
    [
        ("accuracy", metric.Accuracy(), "x", "labels"),
        ("accuracy_tied", metric.Accuracy(), "tied_x", "tied_labels"),
        *((f"precision_{k}", metric.Precision(k), "x", "multihot") for k in (1, 3)),
        *((f"recall_{k}", metric.Recall(k), "x", "multihot") for k in (1, 3)),
    ],
)
def test_metrics_match_singa(dev, case, measure, scores, truth):
    stored = dict(np.load(VALUES / "metric.npz"))
    x, y = (tensor.from_numpy(stored[key], dev) for key in (scores, truth))
    close(measure.forward(x, y), stored[f"{case}.forward"])
    assert measure.evaluate(x, y) == pytest.approx(stored[f"{case}.evaluate"])


@pytest.mark.parametrize("k", [1, 4, 19])
def test_metrics_rank_ties_by_the_higher_index(dev, k):
    rng = np.random.default_rng(k)
    scores = rng.choice(np.float32([-np.inf, 0, 1, 2]), (23, 19))
    labels, truth = rng.integers(19, size=(23, 1)), rng.integers(3, size=(23, 19)) * -0.5
    truth[0] = 0
    top = np.argsort(scores, stable=True)[:, -k:]
    hits, count = np.count_nonzero(np.take_along_axis(truth, top, 1), 1), np.count_nonzero(truth, 1)
    x, y, t = (tensor.from_numpy(array, dev) for array in (scores, labels, truth))
    close(metric.Accuracy(k).forward(x, y), (top == labels).any(1))
    close(metric.Precision(k).forward(x, t), hits / k)
    close(metric.Recall(k).forward(x, t), hits / np.maximum(count, 1))


def test_scores_with_nan_are_never_right(dev):
    x = tensor.from_numpy(np.float32([[np.nan, np.nan], [np.nan, 1], [0, 1]]), dev)
    close(metric.Accuracy().forward(x, tensor.ones((3,), dev)), [0, 0, 1])


def test_a_vector_is_one_sample(dev):
    x, lossf = noise(7), loss.SoftmaxCrossEntropy()
    losses = lossf.forward(True, tensor.from_numpy(x, dev), tensor.ones((1,), dev))
    close(losses, -np.log(softmax(x)[[1]]))
    close(lossf.backward(), softmax(x) - np.eye(7)[1])


def test_epsilon_keeps_saturated_sigmoids_finite(dev):
    x, y = (tensor.from_numpy(np.float32(a), dev) for a in ([[-200], [200], [200]], [1, 0, 1]))
    close(loss.SigmoidCrossEntropy(1e-3).forward(True, x, y), [-np.log(1e-3)] * 2 + [0])


X = tensor.ones((2, 3))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: loss.SquaredError().backward(), RuntimeError, "no training forward"),
        (lambda: loss.SquaredError().forward(True, X, X[0]), ValueError, "shaped like the pred"),
        (lambda: loss.SquaredError().forward(True, X, noise(2, 3)), TypeError, "needs a Tensor"),
        (lambda: loss.SquaredError().evaluate(None, X, X), ValueError, "A flag is"),
        (lambda: loss.SoftmaxCrossEntropy().forward(True, X, X[0]), ValueError, "labels of shape"),
        (lambda: loss.SoftmaxCrossEntropy().forward(True, X, X[:, 0] * 3), ValueError, "0 to 2"),
        (lambda: loss.SigmoidCrossEntropy(-1), ValueError, "epsilon"),
        (lambda: loss.Loss().evaluate(True, X, X), NotImplementedError, "forward"),
        (lambda: metric.Accuracy(0), ValueError, "top_k"),
        (lambda: metric.Recall(4).forward(X, X), ValueError, "at least top_k=4"),
        (lambda: metric.Accuracy().forward(X, X), ValueError, "argmax"),
        (lambda: metric.Accuracy().forward(X, X[:, 0] * 3), ValueError, "0 to 2"),
        (lambda: metric.Precision(1).forward(X, X[:, 0]), ValueError, "shaped like the scores"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
