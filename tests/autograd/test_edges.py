"""Inputs at the edge of a function's domain."""

import numpy as np
import pytest

from singa import autograd, layer, tensor
from support.models import put
from support.modes import run


@pytest.mark.parametrize("index", [3, -4, 0.5])
def test_gather_refuses_an_index_out_of_range(dev, use_graph, index):
    with pytest.raises(ValueError, match="from -3 to 2"):
        run(
            dev,
            use_graph,
            lambda x, i: autograd.gather(x, 0, i),
            put(dev, [1.0] * 3),
            put(dev, [index]),
        )


def test_the_cosine_of_a_zero_row_is_zero_with_no_gradient(dev):
    autograd.training = True
    a, b = put(dev, [[0.0, 0.0], [1.0, 0.0]]), put(dev, [[1.0, 2.0], [3.0, 4.0]])
    a.stores_grad = b.stores_grad = True
    y = autograd.cossim(a, b)
    found = autograd.gradients(autograd.reduce_sum(y))
    np.testing.assert_allclose(y, [0, 0.6], atol=1e-6)
    np.testing.assert_allclose(found[id(a)], [[0, 0], [0, 0.8]], atol=1e-6)
    np.testing.assert_allclose(found[id(b)], [[0, 0], [0.128, -0.096]], atol=1e-6)


def test_a_dropout_seed_stands_in_for_the_devices(dev):
    def masks(device_seed, seed):
        dev.SetRandSeed(device_seed)
        return [np.asarray(autograd.dropout(tensor.ones((99,), dev), seed)).tolist() for _ in "12"]

    autograd.training = True
    first, second = masks(1, 7)
    assert first != second
    assert masks(2, 7) == [first, second] != masks(1, 8)


@pytest.mark.parametrize("shape", [(33, 5, 19, 17), (4099, 3)])
def test_the_variance_keeps_its_digits_at_a_large_mean(dev, use_graph, shape):
    autograd.training = True
    x = (np.random.default_rng(0).normal(size=shape) + 1e7).astype(np.float32)
    norm, axes = layer.BatchNorm2d(momentum=1), (0, *range(2, x.ndim))
    run(dev, use_graph, norm, put(dev, x))
    np.testing.assert_allclose(norm.running_var, x.astype(float).var(axes, ddof=1), rtol=1e-4)


def test_an_operator_carries_what_its_calls_assign(dev):
    class Growing(autograd.Operator):
        factor = 0

        def forward(self, x):
            self.factor += 1
            return x * self.factor

        def backward(self, dy):
            return dy * self.factor

    autograd.training, grow = True, Growing()
    w = tensor.Tensor((1,), dev, stores_grad=True).set_value(1)
    ys = [grow(w)[0] for _ in range(4)]
    assert [float(autograd.gradients(y)[id(w)]) for y in ys] == list(map(float, ys)) == [1, 2, 3, 4]
    grow.factor = 10
    assert float(grow(w)[0]) == 11
