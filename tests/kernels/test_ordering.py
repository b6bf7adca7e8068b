"""Running totals and sorting, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from singa._core.dtypes import BFLOAT16
from singa._ops.ordering import ArgSort, Scan
from support.values import compute, lying_in, normal, small_integers


@pytest.mark.parametrize("dtype", [np.float32, np.float64, BFLOAT16, np.uint8, np.int64], ids=str)
def test_sorting_is_stable_and_puts_nan_last(dev, dtype):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind in "iu":
        pool = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, *range(99)], dtype)
    else:
        pool = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, *normal(0, 99)]).astype(dtype)
    for length, count in (1, 1), (13, 13), (65, 64), (333, 1), (1100, 129), (50_257, 50_257):
        x = lying_in((1, 0), rng.choice(pool, (3, length)))
        op = ArgSort(count, descending=count % 2 == 1 and dtype != np.float64)
        assert_array_equal(compute(dev, False, op, x)[0], op.reference(x))


@pytest.mark.parametrize("shape", [(3, 11, 1), (2, 5, 19)])
def test_scans_with_factors(dev, use_graph, shape):
    op, terms = Scan(True, 1), small_integers(0, *shape)
    factors = lying_in((2, 1, 0), small_integers(1, *shape))
    assert_array_equal(compute(dev, use_graph, op, terms, factors)[0], op.reference(terms, factors))


def test_a_long_running_sum_loses_no_digits(dev):
    x = np.full((1, 50_257, 1), 0.1, np.float32)
    assert_allclose(compute(dev, False, Scan(), x)[0], x.cumsum(1, dtype=float), rtol=1e-7)
