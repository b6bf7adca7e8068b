import numpy as np
import pytest

from singa import tensor
from singa._core.dtypes import BFLOAT16
from singa._ops import Conv, Window, matmul
from singa._tape import Variable
from singa._tape.replay import Replayer
from support.training_steps import Net, losses_of
from support.values import compute, convolution_reference, normal, with_gradients


def error(y, expected):
    return np.linalg.norm(y - expected) / np.linalg.norm(expected)


def rounded(x):
    return x.astype(BFLOAT16).astype(np.float32)


def test_mixed_precision_rounds_operands_and_results_to_bfloat16(gpu, use_graph):
    a, b = normal(0, 37, 131), normal(1, 131, 13)
    gpu.mixed_precision = True
    (y,) = compute(gpu, use_graph, matmul, a, b)
    np.testing.assert_array_equal(y, rounded(y), strict=True)
    np.testing.assert_allclose(y, rounded(a).astype(float) @ rounded(b), 2.0**-8, 1e-4)


def test_a_switch_reaches_what_is_already_compiled(gpu):
    x, replayer = Variable._wrap(gpu.upload(np.full((1, 1), 1.001, np.float32))), Replayer()

    def square(x):
        return Variable._wrap(matmul(x._value, x._value))

    for gpu.mixed_precision, expected in ((False, 1.002001), (True, 1), (False, 1.002001)):
        for y in (square(x), replayer(gpu, square, x)):
            assert gpu.read(y._value).item() == pytest.approx(expected)


def test_mixed_precision_trains_float32_weights(gpu):
    exact, net = losses_of(Net(), gpu), Net()
    gpu.mixed_precision = True
    mixed = losses_of(net, gpu)
    assert mixed != exact and mixed == pytest.approx(exact, abs=0.03)
    for state in map(tensor.to_numpy, net.get_params().values()):
        assert state.dtype == np.float32 and (state != rounded(state)).any()


def test_a_switch_is_true_or_false(gpu):
    with pytest.raises(TypeError, match="mixed_precision must be True or False"):
        gpu.mixed_precision = "off"


@pytest.mark.parametrize(
    ("switch", "least", "most"),
    [(None, 0, 5e-6), ("tf32", 0, 1e-3), ("mixed_precision", 1e-3, 1e-2)],
)
@pytest.mark.parametrize("window", [Window((1, 1)), Window((3, 3), (2, 2), ((1, 1), (1, 1)))])
def test_cuda_convolutions_are_as_exact_as_the_switches_say(cuda, window, switch, least, most):
    x, w = normal(0, 8, 64, 13, 13), normal(1, 96, 64, *window.size)
    dy = normal(2, 8, 96, *window.positions("", x.shape))
    if switch:
        setattr(cuda, switch, True)
    results = with_gradients(cuda, True, Conv(window, 1), dy, x, w)
    for y, expected in zip(results, convolution_reference(x, w, dy, window, 1), strict=True):
        assert least <= error(y, expected) < most


def test_tf32_takes_effect_only_when_asked(cuda):
    a, b = normal(0, 512, 512), normal(1, 512, 512)
    assert error(compute(cuda, False, matmul, a, b)[0], a.astype(float) @ b) < 2e-6
    cuda.tf32 = True
    if cuda._capability >= 80:
        assert 2e-5 < error(compute(cuda, False, matmul, a, b)[0], a.astype(float) @ b) < 1e-3
