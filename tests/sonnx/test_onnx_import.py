"""Imported models: their interface, their training, and what is refused."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from support.onnx_models import assert_same, in_runtime, model_of, node, onnx, some

# isort: split
from singa import autograd, layer, opt, sonnx, tensor

X, W, B = some(5, 3), some(3, 4), some(4)


def two_layers():
    nodes = [
        node("Gemm", ["x", "fc.w", "fc.b"], ["a"], "fc.1"),
        node("Tanh", ["a"], ["b"], "fc.1"),
        node("Greater", ["b", "zero"], ["y"]),
    ]
    return model_of(nodes, {"x": X}, weights={"fc.w": W, "fc.b": B, "zero": np.float32(0)})


def test_arrays_in_and_out(dev):
    rep, a = sonnx.prepare(two_layers(), dev, unknown=1), X @ W + B
    for _ in range(3):
        assert_same(rep.run([X], aux_output=["a"]), [a > 0, a])
    assert_same(rep.run({"x": X.astype(float)}, last_layers=0), [a])
    assert_same(rep.run([X], last_layers=-1), [np.tanh(a)])
    names = [node.name for node, _ in rep.layers]
    assert len(set(names)) == 3 and "." not in "".join(names)


def test_tensors_are_on_the_tape(dev):
    rep = sonnx.prepare(two_layers())
    autograd.training = True
    y, b = rep.run([tensor.from_numpy(X, dev)], ["b"])
    slope = 1 - np.tanh(X.astype(float) @ W + B) ** 2
    found = {p.name: np.asarray(g) for p, g in autograd.backward(b, tensor.ones_like(b))}
    assert_same([y], [(X @ W + B > 0).astype(np.float32)])
    assert found.keys() == {"fc.w", "fc.b"}
    np.testing.assert_allclose(found["fc.w"], X.T @ slope, atol=1e-5)
    np.testing.assert_allclose(found["fc.b"], slope.sum(0), atol=1e-5)


class Tuned(sonnx.SONNXModel):
    def __init__(self, onnx_model):
        super().__init__(onnx_model)
        self.head, self.optimizer = layer.Linear(2), opt.SGD(0.3)

    def forward(self, x):
        return self.head(super().forward(x, last_layers=-1)[0])

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        self.optimizer(loss)
        return loss


def test_fine_tuning(dev, use_graph, tmp_path):
    weights = {"w": W, "scale": 1 + B**2, "b": B, "mean": B * 0, "var": B * 0 + 1, "unused": B}
    nodes = [
        node("MatMul", ["x", "w"], ["a"]),
        node("BatchNormalization", ["a", "scale", "b", "mean", "var"], ["n"], momentum=0.75),
        node("Mul", ["n", "unused"], ["y"]),
    ]
    file = model_of(nodes, {"x": X}, weights=weights)
    net, x = Tuned(file), tensor.from_numpy(X, dev)
    y = tensor.from_numpy(np.array([0, 1, 1, 0, 1]), dev)
    net.compile([x], use_graph=use_graph)
    losses = [np.asarray(net(x, y)).item()]
    assert_same([net.get_states()["onnx.mean"]], [(X @ W).mean(0) / 4])
    losses += [np.asarray(net(x, y)).item() for _ in range(30)]
    assert losses[-1] < losses[0] / 2
    assert not np.allclose(net.get_params()["onnx.w"], W)
    assert_same([net.get_params()["onnx.unused"]], [B], 0)

    net.save_states(tmp_path / "tuned.zip")
    again = Tuned(file)
    again.compile([x], is_train=False)
    again.load_states(tmp_path / "tuned.zip")
    net.eval()
    assert_same([again(x)], [net(x)])


@pytest.mark.parametrize(
    ("declared", "given", "bad"),
    [
        ("int64", "float32", 1.5),
        ("int64", "float16", np.nan),
        ("int32", "float64", 2.0**31),
        ("uint8", "int32", -1),
    ],
)
def test_a_tensor_for_an_integer_input_must_hold_what_that_can(
    dev, use_graph, declared, given, bad
):
    graph = model_of([node("Add", ["x", "x"], ["y"])], {"x": np.zeros(2, declared)})
    net = sonnx.SONNXModel(graph)

    def doubled(*numbers):
        x = tensor.from_numpy(np.array(numbers, given), dev, dtype=given)
        return tensor.to_numpy(net(x)[0]).tolist()

    net.compile([tensor.Tensor((2,), dev, given)], is_train=False, use_graph=use_graph)
    assert [doubled(3, 4) for _ in range(3)] == [[6, 8]] * 3
    with pytest.raises(ValueError, match=rf"'x' needs .*whole numbers.* position 1.* {declared}"):
        doubled(3, bad)


def test_training_leaves_a_weight_that_doubles_as_a_statistic_alone():
    nodes = [node("BatchNormalization", ["x", "ones", "zeros", "zeros", "ones"], ["y"])]
    weights = {"ones": np.ones(3, "f4"), "zeros": np.zeros(3, "f4")}
    net = sonnx.SONNXModel(model_of(nodes, {"x": X}, weights=weights))
    autograd.training = True
    net.forward(tensor.from_numpy(X))
    assert_same(net.get_params().values(), weights.values(), 0)
    assert len(net.get_states()) == 4


def test_shape_arithmetic_stays_in_one_graph(dev, monkeypatch):
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "one"], ["length"]),
        node("Div", ["length", "two"], ["half"]),
        node("Concat", ["rest", "half"], ["target"], axis=0),
        node("Reshape", ["x", "target"], ["y"]),
    ]
    rep = sonnx.prepare(
        model_of(nodes, {"x": X}, weights={"one": [1], "two": [2], "rest": [-1]}), dev
    )
    for x in some(3, 4), some(2, 6):
        assert_same(rep.run([x]), [x.reshape(-1, x.shape[1] // 2)])
    monkeypatch.setattr(type(rep._graph), "evaluate", None)  # so that only a replay can answer
    assert_same(rep.run([-some(3, 4)]), [-some(3, 4).reshape(-1, 2)])


def test_a_shape_that_depends_on_data(dev):
    nodes = [node("Relu", ["x"], ["a"]), node("NonZero", ["a"], ["y"])]
    rep = sonnx.prepare(model_of(nodes, {"x": X}), dev)
    for x in X, -X, X * 0:
        assert_same(rep.run([x]), [np.argwhere(x > 0).T])


def test_int64_is_exact_and_indices_are_checked_on_every_run(dev):
    table, at = np.array([2**62 + 1, -(2**55) - 1]), np.array([1, -2])
    nodes = [node("Gather", ["table", "at"], ["a"]), node("Add", ["a", "at"], ["y"])]
    rep = sonnx.prepare(model_of(nodes, {"at": at}, weights={"table": table}), dev)
    assert rep.run([at])[0].tolist() == (table[at] + at).tolist()
    with pytest.raises(ValueError, match="from -2 to 1, but got 2"):
        rep.run([at + 1])


IMAGE = some(2, 3, 6, 7)
SAME = {"kernel_shape": [3, 2], "strides": [2, 3]}


@pytest.mark.parametrize(
    ("opset", "op_type", "settings", "attributes"),
    [
        *((opset, name, [], {}) for opset in (7, 12, 13) for name in ("Softmax", "Hardmax")),
        (11, "LogSoftmax", [], {"axis": 2}),
        (7, "Clip", [], {"min": -0.5}),
        (7, "Pad", [], {"pads": [0, 0, 1, -1, 0, 0, 2, 3], "value": 1.5}),
        (9, "Slice", [], {"starts": [1], "ends": [-1], "axes": [3]}),
        (10, "Slice", [[-99], [-999], [3], [-1]], {}),
        (9, "Dropout", [], {"ratio": 0.3}),
        (11, "ReduceSum", [], {"axes": [1, -1], "keepdims": 0}),
        (11, "ReduceMax", [], {}),
        (11, "Unsqueeze", [], {"axes": [5, 0]}),
        (7, "Upsample", [], {"scales": [1.0, 1, 2, 1.5], "mode": "linear"}),
        (10, "Resize", [np.array([1, 1, 0.6, 1.7], "f4")], {}),
        (13, "Resize", [np.array([], "f4"), np.array([1, 1, 1.5, 0.5], "f4")], {"mode": "cubic"}),
        (11, "Conv", [some(2, 3, 3, 2)], {"auto_pad": "SAME_LOWER", **SAME}),
        (11, "Conv", [some(2, 3, 3, 2)], {"pads": [2, 0, 1, 1], "dilations": [2, 1], **SAME}),
        (11, "ConvTranspose", [some(3, 2, 3, 2), some(2)], {"pads": [1, 0, 0, 1], **SAME}),
        (11, "MaxPool", [], {"auto_pad": "SAME_UPPER", **SAME}),
        (19, "AveragePool", [], {"pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1, **SAME}),
    ],
)
def test_each_opset_has_its_own_meaning(opset, op_type, settings, attributes):
    weights = {f"w{i}": x for i, x in enumerate(settings)}
    nodes = [node(op_type, ["x", *weights], ["y"], **attributes)]
    model = model_of(nodes, {"x": IMAGE}, weights=weights, opset=opset)
    assert_same(sonnx.prepare(model).run([IMAGE]), in_runtime(model, IMAGE))


def test_run_node():
    halves = node("Split", ["x"], ["a", "b"], axis=1)
    assert_same(sonnx.run_node(halves, [W], opset_version=11), np.hsplit(W, 2))
    assert_same(sonnx.Backend.run_node(node("Less", ["a", "b"], ["y"]), [W, B]), [W < B])
    assert sonnx.Backend.supports_device("CPU") and not sonnx.Backend.supports_device("abacus")


def test_one_error_lists_all_that_is_unsupported():
    nodes = [
        node("Det", ["x"], ["a"], "first"),
        node("Relu", ["x"], ["b"], "second", slope=2),
        node("Pad", ["x", "pads"], ["c"], "third", mode="mirror"),
        node("Cast", ["x"], ["d"], "fourth", to=onnx.TensorProto.STRING),
        node("Fused", ["x"], ["e"], "fifth", domain="com.example"),
        node("Concat", ["x"], ["f"], "sixth"),
        node("LRN", ["x"], ["g"], "seventh", size=2),
        node("Tanh", ["nowhere"], ["y"], "eighth"),
    ]
    with pytest.raises(sonnx.UnsupportedError) as error:
        sonnx.prepare(model_of(nodes, {"x": X}, weights={"pads": [0] * 4}))
    causes = "Det", "slope", "mirror", "string", "com.example", "axis", "even", "nowhere"
    lines = str(error.value).splitlines()[1:-1]
    for line, bad, cause in zip(lines, nodes, causes, strict=True):
        assert bad.name in line and bad.op_type in line and cause in line


def test_a_refusal_has_one_line_for_each_operator():
    nodes = [node("Det", ["x"], [f"d{i}"], f"det{i}") for i in range(300)]
    nodes += [node("Pad", ["x", "pads"], [f"p{i}"], mode=f"mode{i % 7}") for i in range(300)]
    with pytest.raises(sonnx.UnsupportedError) as error:
        sonnx.prepare(model_of(nodes, {"x": X}, ["d0"], {"pads": [0] * 4}))
    determinants, pads = str(error.value).splitlines()[1:-1]
    assert determinants == "  Det: the operator is not supported ('det0' and 299 more)"
    assert "mode4" in pads and pads.endswith("and 2 other causes")


@pytest.mark.parametrize("opset", [6, 99])
def test_other_opsets_are_refused(opset):
    with pytest.raises(sonnx.UnsupportedError, match=f"opset {opset} is not supported"):
        sonnx.prepare(model_of([node("Add", ["x", "x"], ["y"])], {"x": X}, opset=opset))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), r"inputs \['x'\], but got 0"),
        ((X,), "needs a list"),
        (([X[0]],), "'x' needs shape"),
        (([X.astype(str)],), "'x' needs float32"),
        (([X.T],), r"Node 'fc_1' \(Gemm\).*\(3, 5\) and \(3, 4\)"),
        (([X], ["missing"]), "no values named"),
        (([X], (), 3), "from -2 to 2"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        sonnx.prepare(two_layers()).run(*arguments)


def test_a_fixed_length_is_checked_and_damage_is_named():
    model = two_layers()
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 3
    with pytest.raises(ValueError, match=r"needs shape \(None, 3\), but got \(3, 5\)"):
        sonnx.prepare(model).run([X.T])
    model.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(ValueError, match=r"damaged: its tensor 'fc\.w'"):
        sonnx.prepare(model)


def test_external_data_stays_in_the_folder(tmp_path):
    path = tmp_path / "inner" / "model.onnx"
    path.parent.mkdir()
    sonnx.save(two_layers(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert_same(sonnx.prepare(sonnx.load(path)).run([X]), [X @ W + B > 0])

    bare = sonnx.load(path, load_external_data=False)
    with pytest.raises(ValueError, match="was not loaded"):
        sonnx.prepare(bare)
    outside = path.with_name("w.bin").rename(tmp_path / "w.bin")
    path.with_name("link.bin").symlink_to(outside)
    for location in "../w.bin", str(outside), "link.bin":
        for weight in bare.graph.initializer:
            next(x for x in weight.external_data if x.key == "location").value = location
        path.write_bytes(bare.SerializeToString())
        with pytest.raises(onnx.checker.ValidationError):
            sonnx.load(path)


def test_the_manual_lists_the_operators():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "onnx_operators.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["page"](), "Run tools/onnx_operators.py."


@pytest.mark.parametrize(("limit", "step", "length"), [(0.9, 0.3, 3), (3, 0.03, 100), (-1, 1, 0)])
def test_a_range_of_floats_stops_before_its_limit(limit, step, length):
    numbers = [np.array(n, np.float64) for n in (0, limit, step)]
    got = sonnx.run_node(node("Range", ["start", "limit", "step"], ["y"]), numbers)
    assert_same(got, [np.arange(length, dtype=np.float64) * step])


@pytest.mark.parametrize("name", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
def test_pads_that_contradict_auto_pad_are_refused(name):
    arrays = {"x": some(1, 1, 4), "w": some(1, 1, 3)} if "Conv" in name else {"x": some(1, 1, 4)}
    padded = node(name, list(arrays), ["y"], kernel_shape=[3], auto_pad="VALID", pads=[1, 1])
    with pytest.raises(sonnx.UnsupportedError, match="pads beside auto_pad=VALID"):
        sonnx.prepare(model_of([padded], arrays))


def test_floats_for_an_integer_input_must_be_whole():
    rep = sonnx.prepare(model_of([node("Add", ["x", "x"], ["y"])], {"x": np.zeros(2, np.int32)}))
    assert_same(rep.run([np.array([3.0, -4.0])]), [np.array([6, -8], np.int32)])
    for bad in 1.5, np.nan, np.inf, 2.0**31:
        with pytest.raises(ValueError, match=f"'x' .* {bad}"):
            rep.run([np.array([3.0, bad])])


@pytest.mark.parametrize(
    ("coordinates", "rounding", "pick"),
    [
        ("asymmetric", "floor", lambda i, old, new: i * old // new),
        ("asymmetric", "ceil", lambda i, old, new: -(-i * old // new)),
        ("half_pixel", "round_prefer_ceil", lambda i, old, new: (2 * i + 1) * old // (2 * new)),
    ],
)
def test_nearest_resizing_picks_as_exact_arithmetic_does(coordinates, rounding, pick):
    settings = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    for old, new in (28, 36), (30, 75), (10, 12), (35, 21), (49, 63), (14, 46):
        x = np.arange(old, dtype=np.float32)
        expected = x[pick(np.arange(new), old, new).clip(max=old - 1)]
        by_size = node("Resize", ["x", "", "", "size"], ["y"], **settings)
        assert_same(sonnx.run_node(by_size, [x, np.array([new])]), [expected], 0)
        by_scale = node("Resize", ["x", "", "scale"], ["y"], **settings)
        (y,) = sonnx.run_node(by_scale, [x, np.float32([new / old])])
        assert_same([y[: new - 1]], [expected[:-1]], 0)
