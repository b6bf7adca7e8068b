"""Element types, conversion and promotion."""

import ml_dtypes
import numpy as np
import pytest

from singa import tensor
from support.modes import run

NAMES = ["float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "int64"]
PROMOTED = """
float16  float32  float32 float64 float16  float16  float16  float16
float32  bfloat16 float32 float64 bfloat16 bfloat16 bfloat16 bfloat16
float32  float32  float32 float64 float32  float32  float32  float32
float64  float64  float64 float64 float64  float64  float64  float64
float16  bfloat16 float32 float64 int8     int32    int32    int64
float16  bfloat16 float32 float64 int32    uint8    int32    int64
float16  bfloat16 float32 float64 int32    int32    int32    int64
float16  bfloat16 float32 float64 int64    int64    int64    int64
"""


def make(data, name, dev):
    return tensor.Tensor(data=data, dtype=getattr(tensor, name), device=dev)


def check(t, name, expected):
    array = tensor.to_numpy(t)
    assert (t.dtype, str(array.dtype)) == (getattr(tensor, name), name)
    assert array.tolist() == expected


@pytest.mark.parametrize(("left", "row"), list(zip(NAMES, PROMOTED.split("\n")[1:9], strict=True)))
def test_two_tensors_promote_as_tabled(dev, left, row):
    for right, result in zip(NAMES, row.split(), strict=True):
        check(make([1, 2], left, dev) + make([30], right, dev), result, [31, 32])


@pytest.mark.parametrize("name", NAMES)
def test_every_dtype_computes(dev, use_graph, name):
    def step(t):
        return t * t - t, t @ t, t * 2, t > np.float64(2), tensor.sum(t, 0), tensor.sqrt(t * t)

    results = run(dev, use_graph, step, make([[1, 2], [3, 4]], name, dev))
    floating = name if "float" in name else "float32"
    check(results[0], name, [[0, 2], [6, 12]])
    check(results[1], name, [[7, 10], [15, 22]])
    check(results[2], floating, [[2, 4], [6, 8]])
    check(results[3], floating, [[0, 0], [1, 1]])
    check(results[4], "int32" if name.endswith("int8") else name, [4, 6])
    check(results[5], floating, [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("given", "name"),
    [
        *[(name, name) for name in ["float16", "float32", "int8", "uint8", "int32"]],
        *[(given, "int32") for given in ["int64", "uint64", "int16", "uint16", "bool", ">i4"]],
        *[(given, "float32") for given in ["float64", ">f4", "longdouble"]],
        (ml_dtypes.bfloat16, "bfloat16"),
    ],
)
def test_from_numpy_narrows_to_32_bits(dev, given, name):
    check(tensor.from_numpy(np.array([1, 0], given), dev), name, [1, 0])


def test_64_bits_are_kept_on_request(dev):
    check(tensor.from_numpy(np.array([0.1]), dev, dtype=np.float64), "float64", [0.1])
    check(tensor.Tensor((1,), dev, "int64").set_value(2**62 + 1), "int64", [2**62 + 1])


def test_floats_truncate_towards_zero(dev):
    t = make([-1.9, -0.5, 2.9], "float32", dev)
    check(t.as_type("int"), "int32", [-1, 0, 2])
    assert t.dtype == tensor.float32
    assert t.to_type(tensor.int8) is t
    check(t, "int8", [-1, 0, 2])


def test_copies_convert_values_and_not_bits(dev):
    t = tensor.Tensor((2,), dev)
    t.copy_from_numpy(np.array([3, -4], np.int32))
    check(t, "float32", [3, -4])
    t.copy_data(make([5, 6], "uint8", dev))
    check(t, "float32", [5, 6])


def test_integers_divide_and_raise_to_powers_as_integers(dev, use_graph):
    a, b = np.meshgrid(np.arange(-7, 8), [-3, -1, 2, 3])
    operands = make(a, "int32", dev), make(b, "int32", dev)
    results = run(
        dev, use_graph, lambda a, b: (a / b, a // b, a ** abs(b * b), a // (b - b)), *operands
    )
    for found, expected in zip(
        results, [np.trunc(a / b), a // b, a ** (b * b), 0 * a], strict=True
    ):
        check(found, "int32", expected.tolist())


def test_in_place_operators_keep_the_dtype_and_every_digit(dev):
    t = make([2**30 + 1, -7], "int32", dev)
    t += 2
    check(t, "int32", [2**30 + 3, -5])
    t = make([5, -7], "int32", dev)
    t *= 0.5
    check(t, "int32", [2, -3])
    half = make([1], "float16", dev)
    half += make([2], "float64", dev)
    check(half, "float16", [3])


def test_narrow_types_are_reduced_in_wider_ones(dev):
    check(tensor.sum(make(np.full(1001, 255), "uint8", dev)), "int32", [[255 * 1001]])
    for name in ["float16", "bfloat16", "int8"]:
        t = make(np.full((70_001, 2), 96), name, dev)
        assert (tensor.average(t), t.l1()) == (96, 96)
        assert tensor.to_numpy(tensor.average(t, 0)).tolist() == [96, 96]
