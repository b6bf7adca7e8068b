"""Another batch size than a file declares gives each sample's own result, or a refusal."""

import numpy as np
import pytest

from support.onnx_models import assert_same, in_runtime, model_of, node, some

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
        fixed("Transpose", perm=[1, 0, 2, 3]),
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
