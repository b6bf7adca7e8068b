import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa import device
from singa._backends.cpu.kernels import blocking
from singa._core.dtypes import BFLOAT16
from singa._ops import matmul
from support.values import compute, lying_in, normal, small_integers, with_gradients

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


@pytest.mark.parametrize("dense_rows", [0, 60])
@pytest.mark.parametrize("sides", [(101, 67, 77), (451, 333, 192), (2100, 45, 37)], ids=str)
def test_zeros_on_the_left_are_skipped_with_no_change_to_any_bit(
    use_graph, monkeypatch, sides, dense_rows
):
    (m, k, n), cpu = sides, device.get_default_device()
    a, b, dy = normal(1, m, k), normal(2, k, n), normal(3, m, n)
    a[dense_rows:] *= normal(4, m - dense_rows, k) > 2

    got = with_gradients(cpu, use_graph, matmul, dy, a, b)
    monkeypatch.setattr(blocking, "_may_skip", lambda _: False)
    cpu.release_memory()  # and with it the programs of eager mode
    dense = with_gradients(cpu, use_graph, matmul, dy, a, b)
    cpu.release_memory()

    a, b = a.astype(float), b.astype(float)
    for x, same, expected in zip(got, dense, (a @ b, dy @ b.T, a.T @ dy), strict=True):
        np.testing.assert_array_equal(x, same)
        np.testing.assert_allclose(x, expected, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize("bad", [np.inf, np.nan])
@pytest.mark.parametrize("side", [0, 1])
def test_one_hot_rows_still_meet_what_is_not_finite(dev, use_graph, bad, side):
    a, b = np.eye(70, dtype=np.float32)[np.arange(99) % 50], small_integers(1, 70, 45)
    (a, b)[side][69, 44] = bad

    (y,) = compute(dev, use_graph, matmul, a, b)

    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(y, (a[:, :, None] * b).sum(1))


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
