"""Another batch size than a file declares gives each sample's own result, or a refusal."""

import io

import numpy as np
import pytest

from support.onnx_models import assert_same, in_runtime, model_of, node, onnx, some
from support.optional import need

# isort: split
from singa import sonnx, tensor

X = some(2, 2, 2, 4)  # two samples, beside other lengths of 2 that could be taken for the batch


def fixed(kind, *settings, **attributes):
    weights = {f"w{i}": x for i, x in enumerate(settings)}
    file = model_of([node(kind, ["x", *weights], ["y"], **attributes)], {"x": X}, weights=weights)
    file.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    return file


def named(file):
    return file.graph.node[0].op_type


@pytest.mark.parametrize(
    "file",
    [
        *(fixed("Reshape", target) for target in ([1, 2, -1], [1, 16], [-1, 16], [0, -1])),
        fixed("Add", some(1, 2, 1, 1)),
        fixed("MatMul", some(4, 3)),
        fixed("Conv", some(3, 2, 1, 2)),
        fixed("GlobalAveragePool"),
        fixed("Flatten"),
        fixed("Softmax"),
        fixed("Transpose", perm=[0, 3, 1, 2]),
        fixed("ReduceSum", [-1, 1], keepdims=0),
        fixed("Unsqueeze", [-4]),
        fixed("Slice", [1], [2], [1]),
        fixed("Gather", [1, 0], axis=1),
        fixed("CumSum", 1),
        fixed("Trilu"),
        fixed("Tile", [1, 2, 1, 1]),
        fixed("Expand", [1, 2, 2, 4]),
        fixed("ArgMax", axis=2, keepdims=0),
        fixed("Pad", [0, 1, 0, 0, 0, 0, 2, 0]),
        fixed("Resize", np.array([], "f4"), np.array([1, 1, 2, 2], "f4")),
    ],
    ids=named,
)
def test_each_sample_gets_its_own_result(file):
    rep, alone = sonnx.prepare(file), [in_runtime(file, x[None])[0] for x in X]
    assert_same(rep.run([X]), [np.concatenate(alone)])
    assert_same(rep.run([tensor.from_numpy(X)]), [np.concatenate(alone)])


@pytest.mark.parametrize(
    "file",
    [
        *(fixed("Reshape", target) for target in ([2, -1], [-1, 4], [-1])),
        fixed("Add", some(2, 1, 1, 1)),
        fixed("Add", some(2, 1, 1, 1, 1)),
        fixed("MatMul", some(2, 1, 4, 3)),
        fixed("Softmax", axis=-4),
        fixed("Tile", [2, 1, 1, 1]),
        fixed("Expand", [2, 1, 1, 1, 1]),
        fixed("Expand", [2, 1, 1, 1]),
        fixed("ArgMax"),
        fixed("ReduceSum", [0], keepdims=0),
        fixed("ReduceMean"),
        fixed("Squeeze"),
        fixed("CumSum", 0),
        fixed("Slice", [-1], [-9], [0], [-1]),
        fixed("Gather", [0, 0]),
        fixed("Pad", [1, 0, 0, 0, -1, 0, 0, 0]),
    ],
    ids=named,
)
def test_what_may_mix_samples_is_refused(file):
    rep = sonnx.prepare(file)
    assert_same(rep.run([X[:1]]), in_runtime(file, X[:1]))
    for x in X, tensor.from_numpy(X):
        with pytest.raises(ValueError, match=r"'x' at 1, but got 2, and node .* 1 at a time"):
            rep.run([x])


def moved(kind, *settings, **attributes):
    """The node, on an input whose samples have moved to axis 1."""
    file = fixed(kind, *settings, **attributes)
    file.graph.node[0].input[0] = "moved"
    file.graph.node.append(file.graph.node[0])
    file.graph.node[0].CopyFrom(node("Transpose", ["x"], ["moved"], perm=[1, 0, 2, 3]))
    return file


@pytest.mark.parametrize(
    ("file", "axis"),
    [
        (moved("Add", some(2, 1, 1, 4)), 1),
        (moved("MatMul", some(4, 3)), 1),
        (moved("Reshape", [0, 0, -1]), 1),
        (moved("ReduceSum", [0], keepdims=0), 0),
        (moved("ReduceSum", [0]), 1),
        (moved("Gather", 1), 0),
        (moved("Gather", [[1, 0], [0, 0]]), 2),
        (moved("Unsqueeze", [0, -1]), 2),
        (moved("Add", some(2, 1, 1)), None),
        (moved("ReduceSum", [1]), None),
        (moved("Reshape", [-1, 4]), None),
        (moved("Flatten", axis=2), None),
        (moved("Softmax", axis=1), None),
        (moved("GlobalAveragePool"), None),
    ],
)
def test_the_samples_are_followed_to_another_axis(file, axis):
    if axis is None:
        with pytest.raises(ValueError, match="may mix the samples"):
            sonnx.prepare(file).run([X])
    else:
        alone = [in_runtime(file, x[None])[0] for x in X]
        assert_same(sonnx.prepare(file).run([X]), [np.concatenate(alone, axis)])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch_first", [True, False])
def test_a_recurrent_net_takes_more_samples_but_not_more_steps(batch_first):
    torch = need("torch")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.recur = torch.nn.LSTM(4, 2, 2, batch_first=batch_first, bidirectional=True)
            self.register_buffer("links", torch.randn(2, 2))

        def forward(self, x):
            y, (h, _) = self.recur(self.links @ x)
            return torch.nn.functional.normalize(torch.cat([y[:, -1], h[-1]], 1))

    torch.manual_seed(0)
    net, file, x = Net().eval(), io.BytesIO(), torch.from_numpy(X[0])
    if not batch_first:
        net.forward = lambda x: net.recur(x)[0]
    torch.onnx.export(net, (x[:1],), file, dynamo=False)
    rep = sonnx.prepare(onnx.load_from_string(file.getvalue()))
    if batch_first:
        assert_same(rep.run([X[0]]), [net(x).detach().numpy()])
    else:
        with pytest.raises(ValueError, match=r"\(LSTM\) may mix"):
            rep.run([X[0]])
