import numpy as np
import pytest

from singa import tensor, zoo


def shapes(name, *input_shape):
    net = zoo.create(name, num_classes=3)
    net.compile([tensor.Tensor((2, *input_shape))])
    return [x.shape for name, x in net.get_params().items() if name.endswith("W")]


@pytest.mark.parametrize(
    ("side", "channels", "last_side"),
    [(5, [32], 2), (17, [32], 8), (28, [32, 64], 7), (128, [32, 64, 128, 128], 8)],
)
def test_cnn_has_stages_until_the_side_is_8_or_less(side, channels, last_side):
    stages = [(out, before, 3, 3) for before, out in zip([3, *channels], channels, strict=False)]
    expected = [*stages, (channels[-1] * last_side**2, 128), (128, 3)]
    assert sorted(shapes("cnn", 3, side, side)) == sorted(expected)


def test_mlp_flattens_its_input():
    assert shapes("mlp", 2, 5, 7) == [(70, 256), (256, 256), (256, 3)]


def test_mistakes_name_their_remedy():
    with pytest.raises(ValueError, match="Choose from: cnn, mlp"):
        zoo.create("vgg")
    with pytest.raises(ValueError, match="use mlp"):
        zoo.create("cnn").predict(np.zeros((2, 5), np.float32))
