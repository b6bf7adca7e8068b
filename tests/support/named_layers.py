"""Checking the layers of the 2.0 API against float64 functions of arrays."""

import numpy as np

from singa import tensor
from support.layers import noise


def listed(items):
    return list(items) if isinstance(items, list | tuple) else [items]


def arrays(tensors):
    return [tensor.to_numpy(t) for t in listed(tensors)]


def randomize(values):
    """Give the tensors fresh values, and return those as float64."""
    for seed, value in enumerate(values, 100):
        value.copy_from_numpy(noise(*value.shape, seed=seed) / np.float32(value.size() ** 0.25))
    return [array.astype(np.float64) for array in arrays(values)]


def assert_gradients(function, points, gradients, h=1e-6):
    """Each gradient gives the slopes of the number `function(*points)` in random directions."""
    points = [point.astype(np.float64) for point in points]
    for index, (point, gradient) in enumerate(zip(points, gradients, strict=True)):
        assert gradient.shape == point.shape
        for seed in range(3):
            direction = noise(*point.shape, seed=200 + seed).astype(np.float64)
            above, below = (
                function(*points[:index], point + step * direction, *points[index + 1 :])
                for step in (h, -h)
            )
            slope, tolerance = (above - below) / (2 * h), 1e-4 * np.linalg.norm(gradient) + 1e-6
            assert abs(np.vdot(gradient, direction) - slope) < tolerance, index


def assert_matches(dev, lyr, reference, *shapes):
    """Forward and backward agree with `reference(*inputs, *parameters)`. Returns the outputs."""
    lyr.to_device(dev)
    xs = [noise(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    parameters = randomize(lyr.param_values()[:2])  # any more are running statistics
    points = [x.astype(np.float64) for x in xs] + parameters
    given = [tensor.from_numpy(x, dev) for x in xs]
    ys = arrays(lyr.forward(True, given if len(given) > 1 else given[0]))
    for y, expected in zip(ys, listed(reference(*points)), strict=True):
        assert y.shape == expected.shape
        np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5)

    dys = [noise(*y.shape, seed=seed) for seed, y in enumerate(ys, 50)]
    given = [tensor.from_numpy(dy, dev) for dy in dys]
    dx, gradients = lyr.backward(True, given if len(given) > 1 else given[0])
    assert len(gradients) == len(lyr.param_values()) == len(lyr.param_specs)

    def total(*points):
        return sum(map(np.vdot, listed(reference(*points)), dys))

    assert_gradients(total, points, arrays(dx) + arrays(gradients[:2]))
    return ys
