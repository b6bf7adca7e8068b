"""Running functions of values, below the public API."""

import numpy as np

from singa._tape import Node, Variable, mode, record
from support.modes import run


def compute(dev, use_graph, function, *arrays):
    """`function` of the arrays, as a list of arrays."""

    def step(*variables):
        results = function(*(x._value for x in variables))
        return [
            Variable._wrap(y) for y in (results if isinstance(results, tuple | list) else [results])
        ]

    inputs = [Variable._wrap(upload(dev, x)) for x in arrays]
    return [dev.read(y._value) for y in run(dev, use_graph, step, *inputs)]


def with_gradients(dev, use_graph, function, dy, *arrays):
    """`function` of the arrays, followed by each one's gradient."""

    def both(dy, *values):
        node = Node()
        with mode.overriding(training=True):
            (y,) = record(node, function, *map(Variable._wrap, values))
        gradients = node.pull({0: dy}, [True] * len(values))
        return y._value, *(
            x.filled(0) if g is None else g for x, g in zip(values, gradients, strict=True)
        )

    return compute(dev, use_graph, both, dy, *arrays)


def upload(dev, array):
    """A value that lies in memory as the array does."""
    order = np.argsort([-abs(stride) for stride in array.strides], kind="stable").tolist()
    return dev.upload(array.transpose(order)).transpose(np.argsort(order).tolist())


def lying_in(order, array):
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


def normal(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def small_integers(seed, *shape, dtype=np.float32):
    """Sums and products of these are exact, so no tolerance can hide a wrong index."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def convolution_reference(x, w, dy, window, groups):
    """(y, dx, dw) in float64, one output pixel at a time."""
    x, w, dy = (np.asarray(a, np.float64) for a in (x, w, dy))
    padded = np.pad(x, ((0, 0), (0, 0), *window.padding))
    y, d_padded, dw = np.zeros_like(dy), np.zeros_like(padded), np.zeros_like(w)
    filters, channels = len(w) // groups, w.shape[1]
    taps = range(1, x.ndim)
    for group, *pixel in np.ndindex(groups, *dy.shape[2:]):
        spans = (
            slice(at * stride, at * stride + (size - 1) * gap + 1, gap)
            for at, stride, size, gap in zip(
                pixel, window.stride, window.size, window.dilation, strict=True
            )
        )
        ks = slice(group * filters, (group + 1) * filters)
        patch = np.s_[:, group * channels : (group + 1) * channels, *spans]
        y[:, ks, *pixel] = np.tensordot(padded[patch], w[ks], (taps, taps))
        d_padded[patch] += np.tensordot(dy[:, ks, *pixel], w[ks], 1)
        dw[ks] += np.tensordot(dy[:, ks, *pixel].T, padded[patch], 1)
    inner = (slice(a, a + n) for (a, _), n in zip(window.padding, x.shape[2:], strict=True))
    return y, d_padded[:, :, *inner], dw
