"""Runs of nodes that are imported as one operator, and `sonnx.quantize`."""

import numpy as np
import pytest

from support.onnx_models import assert_same, in_runtime, model_of, node, onnx, some

# isort: split
from singa import device, profiler, sonnx, tensor
from singa._runtime import derived


def kernels_of(rep, inputs):
    rep.run(inputs)
    with profiler.Profile() as found:
        rep.run(inputs)
    return " ".join(kernel.name for kernel in found.kernels)


def small_network():
    nodes = [
        node("Conv", ["x", "first"], ["a"], pads=[1, 1, 1, 1]),
        node("Conv", ["a", "second", "b"], ["c"], pads=[1, 0, 2, 1], strides=[2, 1]),
        node("Relu", ["c"], ["d"]),
        node("Flatten", ["d"], ["e"]),
        node("Gemm", ["e", "dense", "shift"], ["f"], transB=1),
        node("MatMul", ["f", "last"], ["y"]),
    ]
    weights = {"first": some(18, 3, 3, 3), "second": some(27, 18, 3, 3) / 9, "b": some(27)}
    weights |= {"dense": some(67, 432) / 20, "shift": some(67), "last": some(67, 70)}
    weights["second"][3] = 0
    x = some(24, 3, 7, 5)
    return model_of(nodes, {"x": x}, weights=weights), x


def test_a_quantized_model_is_near_the_original_here_and_in_the_runtime(dev):
    model, x = small_network()
    before = model.SerializeToString()
    small = sonnx.quantize(model, ([part] for part in np.split(x, 2)))
    assert model.SerializeToString() == before
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in small.graph.initializer}
    assert {"first", "second", "dense", "last"} & stored.keys() == {"first"}
    assert abs(stored["dense/levels"]).max(axis=1).tolist() == [64] * 67

    rep = sonnx.prepare(small, dev)
    (got,), (theirs,), (exact,) = rep.run([x]), in_runtime(small, x), in_runtime(model, x)
    size = abs(exact).mean()
    assert 0 < abs(got - exact).mean() < 0.04 * size
    assert abs(got - theirs).mean() < 0.002 * size  # a level may differ at a tie
    (on_tape,) = rep.run([tensor.from_numpy(x, dev)])
    assert abs(got - tensor.to_numpy(on_tape)).mean() < 0.002 * size
    beside_others = rep.run([np.concatenate([x[:1], 100 * x[1:]])])[0]
    np.testing.assert_array_equal(beside_others[0], got[0])
    assert_same(in_runtime(rep.to_onnx(), x), [theirs])


@pytest.mark.parametrize(
    ("kind", "shape", "w_shape"),
    [("MatMulInteger", (5, 516), (516, 131)), ("ConvInteger", (1, 68, 3, 4), (131, 68, 3, 2))],
)
def test_int8_weights_are_held_once_and_saved_as_they_came(kind, shape, w_shape):
    rng, cpu = np.random.default_rng(0), device.get_default_device()
    x, w = rng.integers(0, 256, shape, np.uint8), rng.integers(-64, 64, w_shape, np.int8)
    model = model_of([node(kind, ["x", "w"], ["y"])], {"x": x}, weights={"w": w})
    before, rep = set(derived._alive.values()), sonnx.prepare(model, cpu)
    assert_same(rep.run([x]), in_runtime(model, x))
    added = sum(each.block.nbytes for each in set(derived._alive.values()) - before)
    assert added < w.nbytes / 10 or not cpu.backend.jit.dots.int8
    assert rep.to_onnx().graph.initializer == model.graph.initializer
    assert not hasattr(sonnx.SONNXModel(model).onnx, "w")  # whose order is not the file's


def test_a_layer_that_would_lose_accuracy_stays_in_float():
    x, w = some(40, 64), some(64, 64)
    x[:, 0], w[0] = 3000 * x[:, 0], w[0] / 3000  # one input takes all of the range
    nodes = [node("MatMul", ["x", "w"], ["h"]), node("MatMul", ["h", "v"], ["y"])]
    model = model_of(nodes, {"x": x}, weights={"w": w, "v": some(64, 65)})
    names = {x.name for x in sonnx.quantize(model, [{"x": x}]).graph.initializer}
    assert names & {"w", "v"} == {"w"}
    with pytest.raises(ValueError, match="No layer of the model suits int8"):
        sonnx.quantize(model_of(nodes[:1], {"x": x}, ["h"], {"w": w}), [[x]])
    with pytest.raises(ValueError, match="one or more batches"):
        sonnx.quantize(model, [])
    with pytest.raises(ValueError, match="has no range"):
        sonnx.quantize(model, [[x * np.nan]])


@pytest.mark.parametrize("axis", [0, 1])
def test_only_scales_along_the_outputs_leave_the_sum(dev, axis):
    rng = np.random.default_rng(0)
    x, w = rng.integers(-128, 128, (2, 5, 12), "i1"), rng.integers(0, 256, (12, 12), "u1")
    nodes = [
        node("DequantizeLinear", ["x", "step"], ["a"]),
        node("DequantizeLinear", ["w", "scale", "zero"], ["b"], axis=axis),
        node("MatMul", ["a", "b"], ["y"]),
    ]
    weights = {"w": w, "step": np.float32(0.25), "scale": abs(some(12)), "zero": w[0]}
    rep = sonnx.prepare(model_of(nodes, {"x": x}, weights=weights), dev)
    zero, scale = (np.expand_dims(weights[key], 1 - axis) for key in ("zero", "scale"))
    dequantized = (w.astype(float) - zero) * scale
    got, inner = rep.run([x], ["b"])
    np.testing.assert_allclose(got, x / 4 @ dequantized, atol=0.01)
    np.testing.assert_allclose(inner, dequantized, rtol=1e-6)


@pytest.mark.parametrize(("a_shape", "b_shape"), [((2, 5, 36), (36, 19)), ((36,), (2, 36, 19))])
def test_zero_points_that_are_inputs(dev, a_shape, b_shape):
    rng = np.random.default_rng(0)
    inputs = {"a": rng.integers(-128, 128, a_shape, "i1"), "b": rng.integers(0, 256, b_shape, "u1")}
    inputs |= {"p": np.array(-7, "i1"), "q": rng.integers(0, 256, 19, "u1")}
    a, b, p, q = (x.astype("i4") for x in inputs.values())
    got = sonnx.run_node(node("MatMulInteger", [*inputs], ["y"]), [*inputs.values()], dev)
    np.testing.assert_array_equal(got[0], (a - p) @ (b - q), strict=True)


def test_a_convolution_pads_with_a_zero_point_that_is_an_input(dev):
    rng = np.random.default_rng(0)
    inputs = {"x": rng.integers(0, 256, (2, 7, 5, 6), "u1"), "zero": np.array(200, "u1")}
    convolution = node("ConvInteger", ["x", "w", "zero"], ["y"], pads=[2, 1, 0, 1])
    model = model_of([convolution], inputs, weights={"w": rng.integers(0, 256, (5, 7, 3, 2), "u1")})
    assert_same(sonnx.prepare(model, dev).run(inputs), in_runtime(model, *inputs.values()), 0)


@pytest.mark.parametrize(
    ("axis", "keys", "is_fused"), [(-1, 2, True), (2, 2, False), (3, 1, False)]
)
def test_attention_that_is_written_out(axis, keys, is_fused):
    inputs = {"q": some(2, 3, 7, 5), "k": some(keys, 3, 5, 11), "v": some(2, 3, 11, 6)}
    inputs["mask"] = np.where(some(2, 1, 7, 11) > 0, 0, np.finfo("f4").min).astype("f4")
    inputs["mask"][0, 0, 2] = np.finfo("f4").min  # as for the padding before a prompt
    nodes = [
        node("MatMul", ["q", "k"], ["raw"]),
        node("Div", ["raw", "root"], ["scaled"]),
        node("Add", ["mask", "scaled"], ["scores"]),
        node("Softmax", ["scores"], ["weights"], axis=axis),
        node("MatMul", ["weights", "v"], ["y"]),
    ]
    model = model_of(nodes, inputs, weights={"root": np.float32(2.5)})
    rep = sonnx.prepare(model)
    assert_same(rep.run(inputs), in_runtime(model, *inputs.values()))
    assert ("Attention" in kernels_of(rep, inputs)) == is_fused
