"""The element types that tensors lack, and the quantized operators."""

import numpy as np
import pytest

from support.onnx_models import assert_same, in_runtime, model_of, node, onnx, some

# isort: split
from singa import sonnx, tensor

code = onnx.helper.np_dtype_to_tensor_dtype


def levels(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["i2", "u2", "u4", "u8"])], ids=str)
def test_integers_wrap_divide_and_compare_in_their_own_type(dev, dtype):
    a, b = levels(dtype, 37), levels(dtype, 1, 37)[0] | 1
    a[:2], b[1:3] = np.iinfo(dtype).max, np.iinfo(dtype).max
    names = "Add", "Mul", "Div", "Less", "Max"
    nodes = [node(name, ["a", "b"], [name]) for name in names]
    nodes += [node("Cast", ["a"], ["wide"], to=11), node("Sign", ["a"], ["sign"])]
    nodes += [node("Cast", ["x"], ["whole"], to=code(dtype))]
    inputs = {"a": a, "b": b, "x": np.linspace(0, np.iinfo(dtype).max * 0.99, 37)}
    got = sonnx.prepare(model_of(nodes, inputs, [n.output[0] for n in nodes]), dev).run(inputs)
    expected = a + b, a * b, (a - np.fmod(a, b)) // b, a < b, np.maximum(a, b), a.astype(float)
    for y, wanted in zip(got, (*expected, np.sign(a), inputs["x"].astype(dtype)), strict=True):
        np.testing.assert_array_equal(y, wanted, strict=True)


@pytest.mark.parametrize("dtype", ["u4", "u8"])
def test_numbers_with_the_top_bit_are_the_greatest(dev, dtype):
    x = levels(dtype, 37)
    nodes = [node("TopK", ["x", "k"], ["top", "places"]), node("ArgMax", ["x"], ["place"])]
    nodes += [node("ReduceMin", ["x"], ["least"])]
    nodes += [node("ScatterElements", ["x", "first", "x"], ["joined"], reduction="max")]
    outputs, weights = ["top", "place", "least", "joined"], {"k": [37], "first": [0] * 37}
    got = sonnx.prepare(model_of(nodes, {"x": x}, outputs, weights), dev).run([x])
    expected = np.sort(x)[::-1], [x.argmax()], [x.min()], [x.max(), *x[1:]]
    for y, wanted in zip(got, expected, strict=True):
        np.testing.assert_array_equal(y, wanted)


def test_no_number_is_wrapped_on_the_way_in_or_out():
    def doubling(dtype):
        return sonnx.prepare(model_of([node("Add", ["x", "x"], ["y"])], {"x": np.zeros(1, dtype)}))

    def wide(number):
        return tensor.from_numpy(np.array([number]), dtype="int64")

    assert tensor.to_numpy(doubling("uint32").run([wide(2**30 + 1)])[0]).tolist() == [2**31 + 2]
    for dtype, bad in ("uint16", 2**16), ("uint64", -1), ("int4", 8):
        for x in np.array([bad]), wide(bad):
            with pytest.raises(ValueError, match=f"'x' .*{bad}"):
                doubling(dtype).run([x])
    with pytest.raises(ValueError, match=f"'y' .*{2**63}"):
        doubling("uint64").run([wide(2**62)])


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_every_16_bit_float_rounds_to_8_bits_as_ml_dtypes_does(dev, name):
    dtype, x = np.dtype(f"float8_{name}"), np.arange(2**16, dtype="u2").view("f2")
    cast = node("Cast", ["x"], ["y"], to=code(dtype), saturate=0)
    with np.errstate(all="ignore"):
        (y,) = sonnx.run_node(cast, [x], dev)
        np.testing.assert_array_equal(y.astype("f4"), x.astype("f4").astype(dtype).astype("f4"))


@pytest.mark.parametrize("b_shape", [(1301, 19), (2, 1301, 3), (1301,)])
def test_integer_products_are_exact_past_what_float32_counts(dev, b_shape):
    a, b = levels("uint8", 2, 7, 1301) | 0xF0, levels("int8", *b_shape) | 0x70
    b = abs(b)
    zeros = {"a_zero": np.arange(7, dtype="u1"), "b_zero": np.int8(-128)}
    if len(b_shape) == 1:
        zeros["a_zero"] = np.uint8(3)
    product = node("MatMulInteger", ["a", "b", *zeros], ["y"])
    rep = sonnx.prepare(model_of([product], {"a": a}, weights={"b": b, **zeros}), dev)
    expected = (a.astype(int) - np.reshape(zeros["a_zero"], (-1, 1))) @ (b.astype(int) + 128)
    assert expected.max() > 2**24
    np.testing.assert_array_equal(rep.run([a])[0], expected.astype("i4"), strict=True)


@pytest.mark.parametrize(
    ("shape", "filters", "settings"),
    [
        ((2, 131, 9, 11), (19, 131, 3, 3), {"pads": [1, 0, 2, 1]}),
        ((1, 6, 9, 11), (6, 1, 3, 2), {"group": 6, "strides": [2, 3], "auto_pad": "SAME_LOWER"}),
        ((3, 6, 23), (10, 3, 5), {"group": 2, "dilations": [2], "pads": [3, 1]}),
        ((1, 3, 5, 4, 7), (5, 3, 2, 3, 1), {"pads": [1, 1, 0, 0, 1, 0]}),
    ],
)
def test_integer_convolutions_are_exact(dev, shape, filters, settings):
    x, count = levels("uint8", *shape) | 0xE0, filters[0]
    weights = {"w": levels("uint8", *filters) | 0xE0, "x_zero": np.uint8(3), "w_zero": np.uint8(7)}
    whole = node("ConvInteger", ["x", *weights], ["y"], **settings)
    model = model_of([whole], {"x": x}, weights=weights)
    (total,) = in_runtime(model, x)
    np.testing.assert_array_equal(sonnx.prepare(model, dev).run([x])[0], total, strict=True)

    weights |= {"w_zero": np.full(count, 7, "u1"), "x_scale": np.float32(0.5), "zero": np.uint8(9)}
    weights |= {"w_scale": abs(some(count)), "scale": np.float32(total.max() / 200)}
    weights |= {"b": (some(count) * total.max() / 9).astype("i4")}
    names = ["x", "x_scale", "x_zero", "w", "w_scale", "w_zero", "scale", "zero", "b"]
    model = model_of([node("QLinearConv", names, ["y"], **settings)], {"x": x}, weights=weights)
    (got,), (expected,) = sonnx.prepare(model, dev).run([x]), in_runtime(model, x)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert np.ptp(expected) > 50
    assert abs(got - expected.astype(int)).max() <= 1  # at a tie between two levels
    assert (got == expected).mean() > 0.99


def test_a_zero_point_for_each_filter():
    x, w, zeros = levels("int8", 1, 4, 7), levels("int8", 6, 2, 1), levels("int8", 6)
    convolution = node("ConvInteger", ["x", "w", "", "zeros"], ["y"], group=2)
    steps = (w[..., 0] - zeros.astype(int)[:, None]).reshape(2, 3, 2)
    expected = (steps @ x.reshape(2, 2, 7)).reshape(1, 6, 7)
    np.testing.assert_array_equal(sonnx.run_node(convolution, [x, w, zeros])[0], expected)


@pytest.mark.parametrize(
    ("dtype", "shape", "settings"),
    [
        ("int4", (3, 3, 5), {"axis": 1, "block_size": 4}),
        ("uint16", (5,), {"axis": -1}),
        ("int8", (3, 11, 2), {"axis": 2, "block_size": 3}),
    ],
)
def test_quantizing_and_back(dev, dtype, shape, settings):
    x, zero = some(3, 11, 5) * 3, (abs(some(*shape)) * 2).astype(dtype)
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["q"], **settings),
        node("DequantizeLinear", ["q", "scale", "zero"], ["y"], **settings),
    ]
    weights = {"scale": abs(some(*shape)) / 4 + 0.01, "zero": zero}
    model = model_of(nodes, {"x": x}, weights=weights, opset=21)
    assert_same(sonnx.prepare(model, dev).run([x]), in_runtime(model, x))
    with pytest.raises(ValueError, match="scales and zero points of shape"):
        sonnx.prepare(model).run([some(3, 17, 7)])
