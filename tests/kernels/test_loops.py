"""Element-wise functions, conversions and reductions, compiled."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa._backends.cpu.trigonometry import TRIGONOMETRY
from singa._core.dtypes import BFLOAT16, FLOAT32
from singa._ops import elementwise, maximum, where
from singa._ops.pointwise import FUNCTIONS
from singa.device import get_default_device
from support.values import compute, lying_in, normal, small_integers

SPECIAL = [
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    -2.5,
    3,
    -4,
    88,
    -87,
    1e-20,
    -1e-7,
    1e4,
    -1e4,
    1e30,
    np.inf,
    -np.inf,
    np.nan,
]
UNARY = {
    **{
        name: getattr(np, name)
        for name in FUNCTIONS
        if getattr(getattr(np, name, None), "nin", 0) == 1
    },
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "erf": np.vectorize(math.erf),
}
BITWISE = [name for name, function in FUNCTIONS.items() if function.integers_only]
BINARY = {
    name: getattr(np, name)
    for name, function in FUNCTIONS.items()
    if len(function.gradients) == 2 and name not in BITWISE
}


def test_the_tables_miss_no_function():
    assert {*UNARY, *BINARY, *BITWISE, "where"} == set(FUNCTIONS)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-14)])
def test_functions_are_accurate_over_their_whole_range(dev, dtype, tolerance):
    x = np.concatenate([SPECIAL, *(normal(0, 499) * scale for scale in (1e-3, 1, 20))]).astype(
        dtype
    )
    results = compute(dev, True, lambda x: [x.map(name) for name in UNARY], x)
    for (name, reference), y in zip(UNARY.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = reference(x.astype(float)).astype(dtype)
        np.testing.assert_allclose(y, expected, tolerance, 10 * np.finfo(dtype).tiny, err_msg=name)


def any_floats(seed, count):
    """Normal float32 numbers of every size and either sign."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1 << 23, 255 << 23, count, np.int32).view(np.float32)
    return sizes * rng.choice(np.array([-1, 1], np.float32), count)


def test_trigonometry_is_within_a_few_ulps_at_any_size(dev):
    near_axes = [*(np.arange(1, 3000) ** 3 * np.pi / 2), 16367173 * 2.0**72]  # none is nearer
    edges = [*(1 + normal(1, 999) * 1e-5), *(89.4 + normal(2, 99) / 10), *normal(3, 9999) * 2]
    x = np.concatenate([any_floats(0, 20001), near_axes, edges, SPECIAL], dtype=np.float32)
    names = [name for name in TRIGONOMETRY if name in UNARY]

    results = compute(dev, True, lambda x: [x.map(name) for name in names], x)

    for name, y in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            expected = UNARY[name](x.astype(float)).astype(np.float32)
        is_number = ~np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(y), ~is_number, name)
        ulps = y.view(np.int32).astype(int) - expected.view(np.int32)
        assert np.abs(ulps[is_number]).max() <= (4 if dev is get_default_device() else 5), name


def test_fmod_is_exact_and_atan2_close_for_any_two_sizes(dev):
    a, b = any_floats(0, 5001), any_floats(1, 5001)
    a[:999], b[:999] = normal(2, 999) * 9, normal(3, 999)

    def both(a, b):
        return elementwise("fmod", a, b), elementwise("atan2", a, b)

    rest, angle = compute(dev, True, both, a, b)

    np.testing.assert_allclose(rest, np.fmod(a.astype(float), b), 0, np.finfo(np.float32).tiny)
    np.testing.assert_allclose(angle, np.arctan2(a.astype(float), b), 5e-7, 1e-37)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
def test_bits_shifts_and_remainders_of_integers(dev, dtype):
    info, names = np.iinfo(dtype), [*BITWISE, "fmod"]
    numbers = [info.min, -7, -1, 0, 1, 5, info.bits - 1, info.bits, info.max]
    a, b = np.meshgrid(*[np.array([n for n in numbers if n >= info.min], dtype)] * 2)
    results = compute(dev, True, lambda a, b: [elementwise(name, a, b) for name in names], a, b)
    for name, y in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(y, getattr(np, name)(a, b), name, strict=True)


def test_binary_functions_on_every_pair_of_special_values(dev):
    a, b = np.meshgrid(*[np.array(SPECIAL, np.float32)] * 2)
    results = compute(dev, True, lambda a, b: [elementwise(name, a, b) for name in BINARY], a, b)
    for (name, reference), y in zip(BINARY.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = reference(a.astype(float), b.astype(float)).astype(np.float32)
        np.testing.assert_allclose(y, expected, 2e-6, 1e-37, err_msg=name)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_integers_wrap_divide_towards_zero_and_never_trap(dev, use_graph, dtype):
    info = np.iinfo(dtype)
    numbers = [n for n in (info.min, -7, -1, 0, 1, 2, 7, info.max) if n >= info.min]
    a, b = np.meshgrid(*[np.array(numbers, dtype)] * 2)

    quotient, mixed = compute(
        dev, use_graph, lambda a, b: (a / b, maximum(a * b, -a) + (a < b)), a, b
    )

    def towards_zero(p, q):
        whole = (abs(p) // abs(q)) * (1 if (p < 0) == (q < 0) else -1) if q else 0
        return info.min if whole > info.max else whole

    assert quotient.ravel().tolist() == list(
        map(towards_zero, a.ravel().tolist(), b.ravel().tolist())
    )
    np.testing.assert_array_equal(mixed, np.maximum(a * b, -a) + (a < b), strict=True)


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16], ids=str)
def test_sixteen_bit_floats_convert_as_numpy_does(dev, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float32)
        between = np.concatenate([exact[:-1] / 2 + exact[1:] / 2, exact * np.float32(1.0003)])
        between = between[~(np.abs(between) < 1e-37)]
        expected = between.astype(dtype).astype(np.float32)

    wide, narrow = compute(dev, True, lambda x, y: (x.cast(FLOAT32), y.cast(dtype)), every, between)

    np.testing.assert_array_equal(wide, exact)
    np.testing.assert_array_equal(narrow.astype(np.float32), expected)


shapes = st.lists(st.sampled_from([1, 2, 3, 8, 13, 37]), min_size=1, max_size=4)


@given(shape=shapes, data=st.data())
def test_reductions_over_any_axes_of_any_layout(dev, use_graph, shape, data):
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1))))
    x = lying_in(data.draw(st.permutations(range(len(shape)))), small_integers(0, *shape))

    results = compute(dev, use_graph, lambda x: ((x * x).sum(axes), x.max(axes), x.min(axes)), x)

    expected = (
        (x * x).sum(axes, keepdims=True),
        x.max(axes, keepdims=True),
        x.min(axes, keepdims=True),
    )
    for y, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(y, wanted, strict=True)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3_000_001,), (0,)), ((700_001, 3), (0,)), ((601, 3, 1501), (0, 2)), ((300, 2049), (0,))],
)
def test_long_sums_stay_accurate_at_a_large_offset(dev, shape, axes):
    x = normal(0, *shape) + 1000
    (y,) = compute(dev, True, lambda x: x.sum(axes), x)
    np.testing.assert_allclose(y, x.sum(axes, float, keepdims=True), rtol=1e-6)


def test_a_nan_anywhere_wins_an_extreme(dev, use_graph):
    x = np.where(np.eye(37), np.nan, normal(0, 37, 37)).astype(np.float32)
    for y in compute(dev, use_graph, lambda x: (x.max((0,)), x.max((1,)), x.min((1,))), x):
        assert np.isnan(y).all()


@given(shape=shapes, data=st.data())
def test_copies_between_any_two_layouts(dev, shape, data):
    old, new = (tuple(data.draw(st.permutations(range(len(shape))))) for _ in range(2))
    x = lying_in(old, normal(0, *shape))
    (y,) = compute(dev, True, lambda x: x.arranged(new), x)
    np.testing.assert_array_equal(y, x)


def test_where_takes_a_condition_of_another_dtype(dev, use_graph):
    condition, x = small_integers(0, 5, 1, dtype=np.int32), normal(1, 5, 13)
    (y,) = compute(dev, use_graph, lambda c, x: where(c, x, -1), condition, x)
    np.testing.assert_array_equal(y, np.where(condition, x, -1))
