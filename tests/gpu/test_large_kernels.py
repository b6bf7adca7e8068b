"""Large work gets kernels fitted to its layout, which the small shapes of other tests miss."""

import numpy as np
import pytest

from singa._core.dtypes import BFLOAT16, FLOAT32
from singa._core.layout import CHANNELS_LAST
from singa._ops import Window, max_pool, take
from singa._ops.pooling import MaxPool
from singa._ops.windows import Fold
from support.values import compute, lying_in, normal, small_integers, with_gradients


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((2051, 72), 0, BFLOAT16),
        ((2051, 68), 0, FLOAT32),
        ((3, 70_004), 1, FLOAT32),
        ((2051, 67), 1, np.dtype(np.float64)),
    ],
    ids=str,
)
def test_a_loop_that_broadcasts_stores_and_reduces(gpu, shape, axis, dtype):
    x, bias = small_integers(0, *shape, dtype=dtype), small_integers(1, shape[1])

    def fused(x, bias):
        y = x.cast(FLOAT32) + bias
        return y.cast(dtype), y.sum((axis,)), y.max((axis,))

    y, total, highest = compute(gpu, True, fused, x, bias)

    expected = x.astype(float) + bias
    np.testing.assert_array_equal(y.astype(float), expected)
    np.testing.assert_array_equal(total, expected.sum(axis, keepdims=True))
    np.testing.assert_array_equal(highest, expected.max(axis, keepdims=True))


@pytest.mark.parametrize("part", [np.s_[:, 4:], np.s_[:, 1:-3], np.s_[::-1, ::2]], ids=str)
def test_views_at_any_alignment(gpu, part):
    x = normal(0, 1031, 264)
    np.testing.assert_array_equal(compute(gpu, False, lambda x: -x[part], x)[0], -x[part])


def test_more_reductions_than_local_memory_holds_at_once(gpu):
    x = small_integers(0, 300, 5, dtype=np.float64)
    results = compute(gpu, True, lambda x: [(x + n).sum((0,)) for n in range(11)], x)
    for n, y in enumerate(results):
        np.testing.assert_array_equal(y[0], (x + n).sum(0))


def test_pooling_and_gathering_by_vectors(gpu):
    window = Window((3, 3), (2, 2), ((1, 1), (1, 1)))
    x = lying_in(CHANNELS_LAST, normal(0, 70, 516, 29, 3))
    dy = lying_in(CHANNELS_LAST, small_integers(1, 70, 516, 15, 2))
    y, dx = with_gradients(gpu, False, lambda x: max_pool(x, window), dy, x)
    best, chosen = MaxPool(window).reference(x.astype(float))
    spread = np.broadcast_to(dy[..., None, None], (*dy.shape, 3, 3))
    np.testing.assert_array_equal(y, best)
    np.testing.assert_array_equal(dx, Fold(window, x.shape[2:]).reference(spread, chosen))

    table, picks = normal(2, 7, 516), np.arange(1031, dtype=np.int32) % 7
    (rows,) = compute(gpu, False, lambda x, i: take(x, i, 0), table, picks)
    np.testing.assert_array_equal(rows, table[picks])
