"""Each error names the function, what it needs and what it got."""

import numpy as np
import pytest

from singa import autograd as ag
from singa import tensor

ones = tensor.ones

# Each is called on a (2, 3) tensor.
SHAPES = {
    r"add cannot broadcast shapes \(2, 3\) and \(2,\)": lambda x: ag.add(x, ones((2,))),
    r"matmul needs .* \(2, 3\) and \(2, 3\)": lambda x: ag.matmul(x, x),
    r"gemm needs two matrices": lambda x: ag.gemm(x, ones((3,))),
    r"\(3,\) cannot be broadcast to \(2, 2\)": lambda x: ag.gemm(x, x, ones((3,)), transB=1),
    r"add_bias needs .* axis 2": lambda x: ag.add_bias(x, ones((3,)), 2),
    r"add_bias .* shape \(2,\), but got \(3,\)": lambda x: ag.add_bias(x, ones((3,)), 1),
    r"cossim needs .* \(1, 3\)": lambda x: ag.cossim(x, ones((1, 3))),
    r"softmax needs an axis from -2 to 1": lambda x: ag.softmax(x, 2),
    r"reduce_sum needs each axis at most once": lambda x: ag.reduce_sum(x, [1, -1]),
    r"globalaveragepool needs .* \(2, 3\)": ag.globalaveragepool,
    r"reshape .* into \(4, 2\)": lambda x: ag.reshape(x, (4, 2)),
    r"reshape .* \(-1, -1\)": lambda x: ag.reshape(x, (-1, -1)),
    r"reshape needs whole numbers .* \[1.5, 4.0\]": lambda x: ag.reshape(x, (1.5, 4)),
    r"flatten needs an axis .* got 3": lambda x: ag.flatten(x, 3),
    r"transpose needs each axis": lambda x: ag.transpose(x, (1,)),
    r"squeeze needs axes of length 1": lambda x: ag.squeeze(x, [0]),
    r"unsqueeze .* from -3 up": lambda x: ag.unsqueeze(x, -4),
    r"Only axis 0 may differ": lambda x: ag.cat([x, ones((2, 2))]),
    r"split needs parts that add up to 3.* \(1, 1\)": lambda x: ag.split(x, 1, [1, 1]),
    r"split .* num_output 2": lambda x: ag.split(x, 1, None, 2),
    r"split .* num_output 3": lambda x: ag.split(x, 1, [1, 2], 3),
    r"split .* num_output None": lambda x: ag.split(x, 1, None),
    r"slice needs .* steps \(0,\)": lambda x: ag.slice(x, [0], [1], [0], [0]),
    r"slice needs .* ends \(1,\)": lambda x: ag.slice(x, [0, 0], [1]),
    r"tile needs whole numbers from 0 up": lambda x: ag.tile(x, -1),
    r"expand cannot broadcast": lambda x: ag.expand(x, (4, 3)),
    r"pad needs 4 widths .* \(1, 1\)": lambda x: ag.pad(x, "edge", [1, 1]),
    r"pad .* crop no more": lambda x: ag.pad(x, "constant", [-2, 0, -1, 0]),
    r"upsample needs whole numbers": lambda x: ag.upsample(x, "nearest", [1, 1.5]),
    r"upsample needs a scale for each axis": lambda x: ag.upsample(x, "nearest", [2]),
    r"depth_to_space .* \(1, 4, 1, 1\)": lambda x: ag.depth_to_space(ones((1, 6, 2, 2)), 2),
    r"space_to_depth .* got shape \(2, 3\)": lambda x: ag.space_to_depth(x, 1),
    r"scatter_elements needs indices and updates": lambda x: ag.scatter_elements(x, [[0]], [1]),
    r"embedding needs a matrix": lambda x: ag.embedding(x, ones((3,))),
    r"onehot needs one depth and two values": lambda x: ag.onehot(0, x, 3, [1]),
    r"needs logits .* \(2, 3, 1\)": lambda x: ag.softmax_cross_entropy(ones((2, 3, 1)), [0, 1]),
    r"needs labels of shape \(2,\) .* \(3,\)": lambda x: ag.softmax_cross_entropy(x, [0, 1, 2]),
    r"cross_entropy needs .* class indices": lambda x: ag.cross_entropy(x, [0, 1]),
    r"mse_loss needs .* \(3,\)": lambda x: ag.mse_loss(x, ones((3,))),
    r"ranking_loss needs .* \(3,\)": lambda x: ag.ranking_loss(x, ones((3,))),
    r"where needs .* empty": lambda x: ag.where(x, x, tensor.Tensor()),
    r"gather needs elements on axis 0": lambda x: ag.gather(x[:0], 0, [1]),
    r"pad in edge mode needs elements": lambda x: ag.pad(x[:0], "edge", [1, 0, 0, 0]),
    r"relu needs .* empty": lambda x: ag.relu(tensor.Tensor()),
    r"backward needs a result of one element": lambda x: ag.backward(ag.relu(x)),
    r"backward needs a gradient of shape \(2, 3\)": lambda x: ag.backward(ag.relu(x), x.T()),
}
VALUES = {
    r"dropout needs `ratio` to be from 0 to 1, but got 1.5": lambda x: ag.dropout(x, 1.5),
    r"dropout .* got two": lambda x: ag.dropout(x, 0.1, 0.2),
    r"`label_smoothing` .* got -1": lambda x: ag.softmax_cross_entropy(x, x, label_smoothing=-1),
    r"pad needs 'constant' or .* got 'wrap'": lambda x: ag.pad(x, "wrap", [0] * 4),
    r"upsample needs 'nearest'": lambda x: ag.upsample(x, "linear", [1, 1]),
    r"gather needs indices .* got 0.5": lambda x: ag.gather(x, 0, [0.5]),
    r"from -2 to 1, but got 2": lambda x: ag.scatter_elements(x, [[2]], [[1]]),
    r"cast needs one of": lambda x: ag.cast(x, 99),
    r"sum needs at least one Tensor": lambda x: ag.sum(),
    r"cat needs at least one Tensor": lambda x: ag.cat([]),
    r"ReLU.backward needs a gradient for each of its 1": lambda x: ag.relu(x).creator.backward(),
}
TYPES = {
    r"relu needs a Tensor, but got ndarray": lambda x: ag.relu(np.ones(2)),
    r"mul needs a Tensor, but got float": lambda x: ag.mul(x, 2.0),
    r"exp needs a Tensor, but got RawTensor": lambda x: ag.exp(x.data),
    r"cat needs a list": ag.cat,
    r"elu\(x, alpha\): .* 'beta'": lambda x: ag.elu(x, beta=1),
    r"reshape\(x, shape\): missing": ag.reshape,
    r"softmax_cross_entropy\(.*too many": lambda x: ag.softmax_cross_entropy(x, x, 0.1),
    r"elu needs numbers for `alpha`, but got 'a'": lambda x: ag.elu(x, "a"),
    r"clip needs one number for `min`": lambda x: ag.clip(x, [0, 1]),
    r"mse_loss needs numbers for `t`, but got None": lambda x: ag.mse_loss(x, None),
    r"Add needs 2 input tensors, but got 1": lambda x: ag.Add()(x),
    r"backward needs a Tensor": lambda x: ag.backward(1.0),
}


@pytest.mark.parametrize("message", SHAPES)
def test_a_bad_shape_is_both_an_assertion_error_and_a_value_error(message):
    with pytest.raises(ValueError, match=message) as caught:
        SHAPES[message](ones((2, 3)))
    assert isinstance(caught.value, AssertionError)


@pytest.mark.parametrize("message", [*VALUES, *TYPES])
def test_a_bad_argument_is_refused(message):
    with pytest.raises(ValueError if message in VALUES else TypeError, match=message):
        (VALUES | TYPES)[message](ones((2, 3)))
