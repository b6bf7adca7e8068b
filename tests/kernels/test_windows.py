import numpy as np
import pytest

from singa._ops import Window, average_pool, max_pool
from support.values import small_integers, with_gradients

WINDOWS = [
    Window((2, 2), (2, 2)),
    Window((3, 3), (2, 2), ((1, 1), (1, 1))),
    Window((2, 3), (3, 1), ((0, 3), (2, 0))),
    Window((5, 4), (1, 2), dilation=(2, 3)),
    Window((19, 23)),
    Window((2, 2), (2, 2), ((-1, 0), (-3, -2))),
    Window((3, 3), (2, 1), ((1, -2), (-2, 1))),
    Window((2, 2), (3, 5), ((-4, -1), (-6, 0))),
    Window((3, 2), (2, 5), ((-2, 0), (-7, -1)), (1, 3)),
]


def pooled(x, dy, window, is_max):
    """(y, dx) in float64, one window at a time."""
    y, dx = np.full(dy.shape, -np.inf if is_max else 0.0), np.zeros(x.shape)
    for at in np.ndindex(*dy.shape[2:]):
        rows, columns = (
            [p for i in range(size) if 0 <= (p := start * stride - before + i * gap) < length]
            for start, size, stride, (before, _), gap, length in zip(
                at,
                window.size,
                window.stride,
                window.padding,
                window.dilation,
                x.shape[2:],
                strict=True,
            )
        )
        pixels = [(i, j) for i in rows for j in columns]
        if pixels:
            values = np.stack([x[..., i, j] for i, j in pixels]).astype(float)
            y[..., *at] = values.max(0) if is_max else values.mean(0)
            for place, (i, j) in enumerate(pixels):
                dx[..., i, j] += dy[..., *at] * (
                    values.argmax(0) == place if is_max else 1 / len(pixels)
                )
    return y, dx


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("pool", [max_pool, average_pool])
@pytest.mark.parametrize(("batch", "channels"), [(1, 37), (5, 13), (2, 1)])
def test_pooling_and_its_gradient_with_ties_nans_and_infinities(
    dev, use_graph, pool, window, batch, channels
):
    x = small_integers(1, batch, channels, 19, 23)
    if pool is max_pool:
        x[0, 0, :6, :6] = -np.inf
        x.flat[7::101] = np.nan
    dy = small_integers(2, batch, channels, *window.positions("test", x.shape))

    got = with_gradients(dev, use_graph, lambda x: pool(x, window), dy, x)

    for result, expected in zip(got, pooled(x, dy, window, pool is max_pool), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)
