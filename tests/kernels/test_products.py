import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa._core.dtypes import BFLOAT16
from singa._ops import matmul
from support.values import compute, lying_in, small_integers, with_gradients

sides = st.sampled_from([1, 2, 5, 7, 8, 13, 16, 37, 48, 131])


@given(m=sides, n=sides, k=sides, flips=st.tuples(st.booleans(), st.booleans()))
def test_products_and_their_gradients_are_exact_in_any_layout(dev, use_graph, m, n, k, flips):
    a, b, dy = small_integers(1, m, k), small_integers(2, k, n), small_integers(3, m, n)
    a, b = (lying_in((1, 0), x) if flip else x for x, flip in zip((a, b), flips, strict=True))

    y, da, db = with_gradients(dev, use_graph, matmul, dy, a, b)

    np.testing.assert_array_equal(y, a.astype(float) @ b)
    np.testing.assert_array_equal(da, dy.astype(float) @ b.T)
    np.testing.assert_array_equal(db, a.T.astype(float) @ dy)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((401, 700), (700, 259)),  # several blocks each way
        ((5, 9001), (9001, 3)),  # split along the depth
        ((3, 5, 7, 13), (5, 13, 19)),
        ((300, 2, 3), (300, 3, 2)),
        ((2, 7, 13), (13, 5)),
        ((13,), (4, 13, 5)),
        ((4, 7, 13), (13,)),
        ((0, 3), (3, 4)),
        ((3, 0), (0, 4)),
    ],
)
def test_large_batched_and_empty_products_match_numpy(dev, use_graph, left, right):
    a, b = small_integers(1, *left), small_integers(2, *right)
    (y,) = compute(dev, use_graph, matmul, a, b)
    np.testing.assert_array_equal(y, (a.astype(float) @ b).astype(np.float32), strict=True)


def test_products_read_stepped_reversed_and_broadcast_views(dev, use_graph):
    a, b = small_integers(1, 40, 50), small_integers(2, 1, 70)

    def views(a, b):
        return matmul(a[::-3, 1::2], b.broadcast((25, 70))[:, ::-2])

    (y,) = compute(dev, use_graph, views, a, b)
    np.testing.assert_array_equal(y, a[::-3, 1::2] @ np.broadcast_to(b, (25, 70))[:, ::-2])


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float64, np.int32])
def test_products_keep_their_dtype(dev, use_graph, dtype):
    a, b = small_integers(1, 7, 13), small_integers(2, 13, 5)
    (y,) = compute(dev, use_graph, matmul, a.astype(dtype), b.astype(dtype))
    np.testing.assert_array_equal(y, (a @ b).astype(dtype), strict=True)
