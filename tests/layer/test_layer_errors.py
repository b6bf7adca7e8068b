"""Bad settings and inputs are refused in the user's terms."""

import numpy as np
import pytest

from singa import layer, tensor
from support.modes import run


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layer.Linear(0), "Linear needs out_features to be a whole number, 1 or more"),
        (lambda: layer.Linear(10, False), "out_features .* got False"),
        (lambda: layer.BatchNorm2d(0.5), "BatchNorm2d needs num_features"),
        (lambda: layer.BatchNorm2d(momentum=2), "momentum` to be from 0 to 1"),
        (lambda: layer.Conv2d(4, (3, 3, 3)), r"kernel_size to be a number, or a tuple of 2,"),
        (lambda: layer.Conv2d(4, 3, padding="same"), "Conv2d needs padding .* got 'same'"),
        (lambda: layer.Conv2d(4, 3, stride=0), "stride"),
        (lambda: layer.Conv2d(4, 3, pad_mode="SAME"), "'SAME_UPPER'"),
        (lambda: layer.Conv2d(4, 3, activation="TANH"), "'RELU'"),
        (lambda: layer.Conv2d(4, 3, group=3), "4 kernels equally among 3 groups"),
        (lambda: layer.ConvTranspose2d(4, 3, output_padding=1), "below the stride"),
        (lambda: layer.MaxPool1d((2, 2)), "MaxPool1d needs kernel_size"),
        (lambda: layer.AdaptiveAvgPool2d((0, 1)), "output_size"),
        (lambda: layer.Dropout(float("nan")), "Dropout needs `ratio`"),
        (lambda: layer.LayerNorm(epsilon=-1), "epsilon to be above 0"),
        (lambda: layer.Embedding(3, 4, "xavier"), "'gaussian' or 'uniform'"),
        (lambda: layer.SoftMaxCrossEntropy(label_smoothing=1.5), "label_smoothing"),
    ],
)
def test_a_bad_setting_is_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


IMAGES = (2, 6, 5, 5)


@pytest.mark.parametrize(
    ("make", "good", "bad", "message"),
    [
        (lambda: layer.Linear(2), (2, 6), (2, 5), "6 features on the last axis"),
        (lambda: layer.Gemm(2), (2, 6), (6, 2), "6 features on axis 1"),
        (lambda: layer.Conv2d(2, 3), IMAGES, (2, 5, 5, 6), r"channels-last.*\(0, 3, 1, 2\)"),
        (lambda: layer.Conv2d(2, 3), IMAGES, (6, 5, 5), r"\(N, C, H, W\) input"),
        (lambda: layer.Conv2d(2, 3), IMAGES, (2, 6, 2, 5), "window of 3 x 3"),
        (lambda: layer.Conv1d(2, 3), (2, 6, 5), (2, 6, 2), "window of 3,"),
        (lambda: layer.SeparableConv2d(2, 3), IMAGES, (2, 3, 5, 5), "6 channels"),
        (lambda: layer.ConvTranspose2d(2, 1, padding=2), IMAGES, (2, 6, 4, 5), "less padding"),
        (lambda: layer.MaxPool2d(3), IMAGES, (2, 6, 2, 2), "window of 3 x 3"),
        (lambda: layer.AdaptiveMaxPool2d(3), IMAGES, (2, 6, 0, 2), "one pixel"),
        (layer.BatchNorm2d, IMAGES, (2, 3, 5, 5), "6 channels"),
        (layer.LayerNorm, (2, 6), (2, 1), r"lengths \(6,\) from axis -1 on"),
        (lambda: layer.GroupNorm(3), IMAGES, (2, 4, 5, 5), "3 groups"),
        (lambda: layer.MultiHeadAttention(3), (2, 4, 6), (4, 6), r"\(N, steps, features\)"),
    ],
)
def test_a_bad_shape_names_the_layer_and_leaves_it_usable(dev, make, good, bad, message):
    part = make()
    net, kind = layer.Sequential(part), type(part).__name__
    shape = net(tensor.zeros(good, dev)).shape

    with pytest.raises(AssertionError, match=message) as caught:
        net(tensor.zeros(bad, dev))

    assert isinstance(caught.value, ValueError)
    assert str(caught.value).startswith(f'{kind} "{kind}_0" needs')
    assert f"got shape {bad}" in str(caught.value)
    assert net(tensor.zeros(good, dev)).shape == shape


def test_a_first_input_that_does_not_divide_is_refused(dev):
    with pytest.raises(ValueError, match="5 input channels equally among 2 groups"):
        layer.Conv2d(4, 1, group=2)(tensor.zeros((1, 5, 3, 3), dev))
    with pytest.raises(ValueError, match="divide among 4 heads"):
        layer.TransformerBlock(4)(tensor.zeros((1, 5, 6), dev))


def test_a_separable_convolution_refuses_no_channels_and_stays_usable(dev):
    net = layer.SeparableConv2d(2, 3)
    with pytest.raises(ValueError, match=r"one or more channels .* \(1, 0, 5, 5\)"):
        net(tensor.zeros((1, 0, 5, 5), dev))
    assert net(tensor.zeros((1, 4, 5, 5), dev)).shape == (1, 2, 3, 3)


def test_integers_and_arrays_are_refused_before_they_can_convert_the_weights(dev):
    net = layer.Linear(3, 2)
    with pytest.raises(TypeError, match="Linear needs floats, but got int32"):
        net(tensor.Tensor((1, 3), dev, tensor.int32))
    with pytest.raises(TypeError, match=r"Linear needs a Tensor, but got ndarray.*from_numpy"):
        net(np.zeros((1, 3)))
    assert net.W.dtype == tensor.float32


def test_attention_refuses_masks_and_keys_that_do_not_fit(dev):
    net, x = layer.MultiHeadAttention(2), tensor.zeros((3, 4, 6), dev)
    with pytest.raises(ValueError, match="as `key_mask`"):
        net(x, mask=tensor.ones((3, 4), dev))
    with pytest.raises(ValueError, match=r"key_mask of shape \(3, 4\)"):
        net(x, key_mask=tensor.ones((4, 4), dev))
    with pytest.raises(ValueError, match="with the same steps"):
        net(x, x, tensor.zeros((3, 5, 6), dev))


def test_an_additive_mask_is_refused_rather_than_read_backwards(dev, use_graph):
    net, x = layer.MultiHeadAttention(2), tensor.zeros((3, 4, 6), dev)
    additive = tensor.from_numpy(np.triu(np.full((4, 4), -np.inf), 1), dev)
    with pytest.raises(ValueError, match=r"got -inf .* Use 1 where attention may go"):
        run(dev, use_graph, lambda x, mask: net(x, mask=mask), x, additive)


def test_a_tuple_of_results_is_refused_with_the_way_to_unpack_it():
    with pytest.raises(TypeError, match=r"Linear needs a Tensor, but got tuple.*`\[0\]`"):
        layer.Linear(2)((tensor.Tensor((1, 3)),))
