"""Starting weights, running statistics, modes, and the edges of pooling."""

import numpy as np
import pytest

from singa import autograd, layer, tensor
from singa._core.layout import FILTERS_LAST
from singa._tape.replay import Replayer
from support import layer_references as ref
from support.layers import forward_and_backward, noise


def stepper(dev, use_graph, net):
    """Calls `net` on an array, through one set of graphs if `use_graph`."""
    replayer = Replayer()

    def step(array):
        x = tensor.from_numpy(array, dev)
        return tensor.to_numpy(replayer(dev, net, x) if use_graph else net(x))

    return step


@pytest.mark.parametrize(
    ("make", "shape", "variance"),
    [
        (lambda: layer.Linear(60), (1, 200), 2 / 260),
        (lambda: layer.Gemm(60), (1, 200), 2 / 260),
        (lambda: layer.Conv2d(60, 3, group=2), (1, 50, 3, 3), 2 / (25 * 9 + 60)),
        (lambda: layer.Embedding(200, 60), (1,), 1),
        (lambda: layer.Embedding(200, 60, "uniform"), (1,), 1 / 3),
    ],
)
def test_weights_start_with_singas_variance_and_biases_at_zero(dev, make, shape, variance):
    net = make()
    net(tensor.zeros(shape, dev))
    W, *biases = map(tensor.to_numpy, net.get_params().values())
    assert (W**2).mean() == pytest.approx(variance, rel=0.05)
    assert abs(W.mean()) < 0.04 * variance**0.5
    assert not np.any(biases)


def test_convolution_weights_keep_the_kernels_memory_order():
    net = layer.Conv2d(3, 4, 5, bias=False)
    net.set_params(W=noise(4, 3, 5, 5))
    assert net.W._value.lies_in(FILTERS_LAST)
    assert net.b is None


@pytest.mark.parametrize("freeze", [True, False])
def test_a_pretrained_table_is_saved_and_trains_unless_frozen(dev, freeze):
    autograd.training = True
    table, head = layer.Embedding(4, 3), layer.Linear(1)
    table.from_pretrained(noise(4, 3), freeze)
    rows = table(tensor.from_numpy(np.array([2, 0]), dev))
    trained = autograd.gradients(autograd.reduce_sum(head(rows)))
    np.testing.assert_array_equal(rows, noise(4, 3)[[2, 0]])
    assert (id(table.W) in trained) != freeze
    assert table.get_params() == {"W": table.W}


def test_batch_norm_follows_the_mode_and_evaluation_leaves_its_statistics_alone(dev, use_graph):
    net, mean, variance = layer.BatchNorm2d(13, 0.25), np.zeros(13), np.ones(13)
    scale, bias = noise(2, 13)
    net.set_params(scale=scale, bias=bias)
    step = stepper(dev, use_graph, net)

    for seed, training in enumerate([True, True, False, False, True, False, True]):
        autograd.training, x = training, noise(5, 13, 3, 2, seed=seed).astype(np.float64) * 3 + 1
        net.momentum = momentum = 0.25 if seed < 6 else 0.5
        if training:
            mean += momentum * (x.mean((0, 2, 3)) - mean)
            variance += momentum * (x.var((0, 2, 3), ddof=1) - variance)
            expected = ref.batch_norm(x, scale, bias)
        else:
            gain = scale / np.sqrt(variance + 1e-5)
            expected = ref.per_channel(x, gain, bias - mean * gain)
        np.testing.assert_allclose(step(x), expected, atol=1e-5)
        np.testing.assert_allclose(net.running_mean, mean, atol=1e-5)
        np.testing.assert_allclose(net.running_var, variance, rtol=1e-5)


def test_dropout_follows_the_mode_and_its_ratio_with_fresh_masks(dev, use_graph):
    net, ones = layer.Dropout(0.2), np.ones((100, 100))
    step, masks = stepper(dev, use_graph, net), []
    for training, ratio in [(True, 0.2)] * 3 + [(False, 0.2), (True, 0.2), (True, 0.75)]:
        autograd.training, net.ratio = training, ratio
        y, dropped = step(ones), ratio if training else 0
        assert (y == 0).mean() == pytest.approx(dropped, abs=0.02)
        np.testing.assert_allclose(y[y != 0], 1 / (1 - dropped), rtol=1e-6)
        masks.append(y.tobytes())
    assert len(set(masks)) == len(masks)


def test_attention_drops_weights_only_while_training(dev, use_graph):
    net, x = layer.MultiHeadAttention(2, dropout=0.5), noise(2, 5, 6)
    step = stepper(dev, use_graph, net)
    evaluated = step(x)
    autograd.training = True
    assert len({step(x).tobytes() for _ in range(3)} | {evaluated.tobytes()}) == 4
    net.dropout = 0
    np.testing.assert_allclose(step(x), evaluated, atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 13), (1, 13, 1, 1)])
def test_batch_norm_of_one_value_a_channel_gives_the_shift_and_keeps_the_variance(
    dev, use_graph, shape
):
    net, x, dy = layer.BatchNorm2d(13, 1), noise(*shape) * 100, noise(*shape, seed=1)
    net.set_params(bias=np.arange(13))

    y, gradients = forward_and_backward(dev, use_graph, net, [x], dy)

    np.testing.assert_array_equal(y.ravel(), np.arange(13))
    np.testing.assert_array_equal(net.running_var, np.ones(13))
    np.testing.assert_array_equal(net.running_mean, x.ravel())
    np.testing.assert_array_equal(gradients["bias"], dy.ravel())
    assert not gradients[0].any() and not gradients["scale"].any()


def test_an_empty_batch_leaves_the_running_statistics_alone(dev):
    autograd.training = True
    net = layer.BatchNorm2d()
    assert net(tensor.zeros((0, 3, 2, 2), dev)).shape == (0, 3, 2, 2)
    np.testing.assert_array_equal([net.running_mean, net.running_var], [[0] * 3, [1] * 3])


@pytest.mark.parametrize("level", [0, -np.inf])
@pytest.mark.parametrize(
    ("make", "firsts"),
    [(lambda: layer.MaxPool2d(3, 3, 1), [0, 2]), (lambda: layer.AdaptiveMaxPool2d(3), [0, 1, 3])],
    ids=["padded", "adaptive"],
)
def test_the_first_of_equal_maxima_gets_the_whole_gradient(dev, use_graph, make, firsts, level):
    x, dy = np.full((2, 37, 5, 5), level, np.float32), noise(2, 37, len(firsts), len(firsts))
    expected = np.zeros_like(x)
    expected[:, :, np.c_[firsts], firsts] = dy

    y, gradients = forward_and_backward(dev, use_graph, make(), [x], dy)

    assert (y == level).all()
    np.testing.assert_array_equal(gradients[0], expected)


@pytest.mark.parametrize("make", [lambda: layer.MaxPool2d(3), lambda: layer.AdaptiveMaxPool2d(1)])
def test_a_nan_wins_its_window_from_any_place_and_in_any_channel(dev, use_graph, make):
    x = noise(2, 37, 9)
    x[0, np.arange(37), np.arange(37) % 9] = np.nan
    y, _ = forward_and_backward(
        dev, use_graph, make(), [x.reshape(2, 37, 3, 3)], noise(2, 37, 1, 1)
    )
    np.testing.assert_array_equal(y[:, :, 0, 0], x.max(2))
