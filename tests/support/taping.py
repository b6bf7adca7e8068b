"""Tensors and gradients for the tests of `autograd`."""

import numpy as np

from singa import autograd, tensor


def constant(data, dev=None, dtype=np.float32):
    return tensor.from_numpy(np.asarray(data), dev, dtype=dtype)


def parameter(data, dev=None, dtype=np.float32):
    x = constant(data, dev, dtype)
    x.stores_grad = True
    return x


def gradient(y, x, dy=None):
    """The gradient for the parameter `x`, as an array. `dy` is all ones unless it is given."""
    dy = tensor.ones_like(y) if dy is None else dy
    return np.asarray(autograd.gradients(y, dy)[id(x)])
