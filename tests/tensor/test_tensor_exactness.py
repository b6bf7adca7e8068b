"""Comparisons, conversions and fills mean what they say."""

import operator
from math import inf, nan

import numpy as np
import pytest

from singa import autograd, tensor
from support.modes import run

COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne


def make(dev, values, dtype="float32"):
    return tensor.from_numpy(np.array(values, dtype), dev, dtype=dtype)


def test_a_comparison_has_its_truth_and_any_other_tensor_is_true(dev):
    zero, two = make(dev, [0]), make(dev, [2])
    assert zero and tensor.Tensor() and tensor.zeros((3,), dev)
    assert [bool(f(zero, two)) for f in COMPARISONS] == [f(0, 2) for f in COMPARISONS]
    assert min(two, zero) is zero and max(zero, two) is two
    assert not (tensor.gt(zero, 1) or autograd.less(two, zero) or autograd.equal(zero, two))
    assert not (autograd._not(two) or autograd._and(zero, two) or autograd._xor(two, two))
    several = make(dev, [0, 2]) > 1
    assert any(several) and not all(several)
    with pytest.raises(ValueError, match=r"shape \(2,\) is neither true nor false"):
        bool(several)


WHOLES = {
    "uint8": [0, 1, 255],
    "int32": [-(2**31), -(2**24) - 1, -1, 0, 2049, 2**24, 2**24 + 1, 2**31 - 1],
    "int64": [-(2**63), 0, 2**53, 2**53 + 1, 2**63 - 1],
}


@pytest.mark.parametrize("dtype", WHOLES)
def test_integers_compare_exactly_with_numbers_and_floats(dev, use_graph, dtype):
    wholes, numbers = WHOLES[dtype], [2**24, 2**53 + 1, 2**24 + 0.5, -1e-60, 2**63, 1e300, nan]
    floats = [-(2.0**63), -0.5, 2048, 2.0**24, 2.0**31, 2.0**53, 2.0**63, -inf, nan]

    def step(x, y):
        pairs = [(x, number) for number in numbers] + [(x, y), (y, x)]
        return [f(*pair) for f in COMPARISONS for pair in pairs]

    found = iter(
        run(dev, use_graph, step, make(dev, [[n] for n in wholes], dtype), make(dev, floats))
    )
    for f in COMPARISONS:
        for number in numbers:
            np.testing.assert_array_equal(next(found), [[f(n, number)] for n in wholes])
        np.testing.assert_array_equal(next(found), [[f(n, y) for y in floats] for n in wholes])
        np.testing.assert_array_equal(next(found), [[f(y, n) for y in floats] for n in wholes])


def test_autograd_compares_integers_exactly_too(dev):
    whole, near = make(dev, [2049], "int32"), make(dev, [2048], "float16")
    assert autograd.greater(whole, near) and not autograd.equal(near, whole)


def test_integer_powers_are_exact(dev, use_graph):
    bases, powers = [3, -7, 2, 1, -1, -1, 0, 0, 5], [39, 21, 62, 200, -3, 64, 0, 64, -1]
    found = run(dev, use_graph, operator.pow, make(dev, bases, "int64"), make(dev, powers, "int64"))
    assert np.asarray(found).tolist() == [3**39, -(7**21), 2**62, 1, -1, 1, 1, 0, 0]


@pytest.mark.parametrize("convert", [tensor.Tensor.as_type, tensor.Tensor.to_type, autograd.cast])
def test_a_conversion_that_would_wrap_around_raises(dev, convert):
    np.testing.assert_array_equal(convert(make(dev, [-0.9, 255.9]), "uint8"), [0, 255])
    for bad in make(dev, [256]), make(dev, [nan]), make(dev, [-1], "int32"):
        with pytest.raises(ValueError, match=r"from 0 to 255, .* Clip"):
            convert(bad, "uint8")
    with pytest.raises(ValueError, match="wider type than int32"):
        convert(make(dev, [2.0**31]), "int32")


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("float16", 0, 1),
        (tensor.bfloat16, -1, 0.3),
        ("float32", 1e6, 1e6 + 1),
        ("int32", 10**6, 10**6 + 2),
    ],
)
def test_uniform_stays_below_its_upper_bound(dev, dtype, low, high):
    draws = np.asarray(tensor.Tensor((50_000,), dev, dtype).uniform(low, high), np.float64)
    assert low <= draws.min() and low + (high - low) * 0.4 < draws.max() < high


def test_assigning_into_a_temporary_part_raises_and_into_a_kept_one_works(dev):
    x = tensor.zeros((2, 2), dev)
    with pytest.raises(TypeError, match=r"Write `x\[0, 1\] = 5`"):
        x[0][0, 1] = 5
    with pytest.raises(TypeError, match="would be lost"):
        x[0][0] += 1
    row, rows = x[0], [x[1]]
    row[0, 1] = rows[0][0, 0] = 5
    np.testing.assert_array_equal([row, rows[0]], [[[0, 5]], [[5, 0]]])
    assert not np.asarray(x).any()
