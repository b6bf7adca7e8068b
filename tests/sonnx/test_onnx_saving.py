"""A fine-tuned model goes back into the file that it came from."""

import numpy as np
import pytest

from support.onnx_models import assert_same, in_runtime, model_of, node, onnx, some, subgraph

# isort: split
from singa import autograd, layer, opt, sonnx, tensor

X = some(6, 2, 5, 4)


def published():
    """It shares weights and statistics as exporters do, and has a weight within a branch."""
    inner = subgraph([node("MatMul", ["n", "inner"], ["z"])], [], ["z"], {"inner": some(2, 3)})
    inner.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    nodes = [
        node("Identity", ["zeros"], ["bias"]),
        node("Constant", [], ["variance"], value=onnx.numpy_helper.from_array(np.ones(3, "f4"))),
        node("Conv", ["pixels", "filters", "bias"], ["c"]),
        node("Mul", ["c", "gain"], ["g"]),
        node("BatchNormalization", ["g", "ones", "zeros", "zeros", "variance"], ["n"]),
        node("If", ["yes"], ["scores"], then_branch=inner, else_branch=inner),
    ]
    weights = {"filters": some(3, 2, 2, 3), "zeros": np.zeros(3, "f4"), "ones": np.ones(3, "f4")}
    weights |= {"gain": np.float32(2), "yes": True}
    model = model_of(nodes, {"pixels": X}, ["scores"], weights, opset=9)
    describe = onnx.helper.make_tensor_value_info
    model.graph.input[0].CopyFrom(describe("pixels", 1, ["batch", 2, "height", 4]))
    model.graph.output[0].CopyFrom(describe("scores", 1, ["batch", 3, "rows", 3]))
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    return model


class Tuned(sonnx.SONNXModel):
    def train_one_batch(self, x):
        (y,) = self.forward(x)
        self.optimizer(autograd.mse_loss(y, tensor.ones_like(y)))


def test_the_file_keeps_its_interface_and_gets_the_new_weights(dev, use_graph):
    original = published()
    net, x = Tuned(original, train="gain"), tensor.from_numpy(X, dev)
    net.optimizer = opt.SGD(0.1)
    net.compile([x], use_graph=use_graph)
    for _ in range(3):
        net(x)
    net.eval()
    saved, other = net.to_onnx(), some(2, 2, 7, 4)

    onnx.checker.check_model(saved, full_check=True)
    assert original == published()
    assert (saved.graph.input, saved.graph.output) == (original.graph.input, original.graph.output)
    assert saved.metadata_props == original.metadata_props
    expected = net(tensor.from_numpy(other, dev))
    assert_same(in_runtime(saved, other), expected, 1e-4)
    assert_same(sonnx.prepare(saved, dev).run([other]), expected)
    assert not np.allclose(in_runtime(original, other)[0], expected[0], atol=0.05)


def test_an_old_file_lists_its_new_initializers_as_inputs():
    nodes = [node("Identity", ["w"], ["v"]), node("MatMul", ["x", "v"], ["y"])]
    old = model_of(nodes, {"x": X, "w": some(4, 4)}, weights={"w": some(4, 4)}, opset=7)
    old.ir_version = 3
    assert [x.name for x in sonnx.prepare(old).to_onnx().graph.input] == ["x", "w", "v"]


@pytest.mark.parametrize("dtype", ["int4", "float8_e4m3fn", "bool", "uint16", "float16"])
@pytest.mark.parametrize("length", [5, 2001])
def test_constants_come_back_as_they_were(dtype, length):
    weights = {"w": (some(length) * 2).astype(dtype)}
    model = model_of([node("Identity", ["w"], ["y"])], {}, weights=weights, opset=21)
    saved = sonnx.prepare(model).to_onnx()
    assert saved.graph.initializer[0] == model.graph.initializer[0]
    assert sonnx.prepare(saved).run([])[0].tobytes() == weights["w"].tobytes()


def test_added_layers_are_not_dropped_in_silence():
    net = Tuned(published())
    net.head = layer.Linear(2)
    net.head(tensor.Tensor((1, 3)))
    with pytest.raises(sonnx.UnsupportedError, match=r"no place for \['head.W', 'head.b'\]"):
        net.to_onnx()
