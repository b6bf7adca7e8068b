"""Convolution, pooling and sampling at their edges, and what they refuse."""

import numpy as np
import pytest
from PIL import Image

from singa import autograd, tensor
from singa import functional as F
from singa._tape import mode
from support.values import normal


def some(*shape, dtype=np.float32):
    return tensor.from_numpy(normal(len(shape), *shape), dtype=dtype)


X, W = some(2, 4, 5, 7), some(6, 4, 3, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.conv3d(X[0].reshape((4, 35)), W), r"an \(N, C, D, H, W\) input"),
        (lambda: F.conv2d(X, W, groups=2), "needs 8 channels"),
        (lambda: F.conv2d(X, W, some(1)), r"a bias of shape \(6,\)"),
        (lambda: F.conv2d(X, W, stride=2, padding="same"), "a stride of 1"),
        (lambda: F.conv2d(X, W, stride=(1, 0)), "`stride` to be one number or 2, of 1 or more"),
        (lambda: F.conv2d(X, W, dilation=3), "hold its 7 x 7 window"),
        (lambda: F.conv_transpose2d(X, W[:4], output_padding=1), "below the stride"),
        (lambda: F.conv_transpose2d(X, W[:4], padding=4), "outlasts the cropping"),
        (lambda: F.max_pool2d(X, 2, padding=2), "at most half the kernel_size"),
        (lambda: F.max_pool2d(X, 9, ceil_mode=True, stride=2), "hold its 9 x 9 window"),
        (lambda: F.avg_pool2d(X, 2, divisor_override=0), "not 0"),
        (lambda: F.interpolate(X), "either `size` or `scale_factor`"),
        (lambda: F.interpolate(X, scale_factor=0.1), "leaves a pixel"),
        (lambda: F.interpolate(X, 3, mode="trilinear"), "3 further axes"),
        (lambda: F.interpolate(X, 3, align_corners=False), "a linear or cubic mode"),
        (lambda: F.grid_sample(X, some(1, 3, 3, 2)), r"a grid of shape \(2, n, n, 2\)"),
        (lambda: F.affine_grid(some(2, 3, 3), X.shape), r"a theta of shape \(2, 2, 3\)"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_nearest_resizing_keeps_whole_numbers_exact():
    labels = np.arange(6).reshape(1, 1, 2, 3) + 2**60
    y = F.interpolate(tensor.from_numpy(labels, dtype=np.int64), (4, 2))
    np.testing.assert_array_equal(y.numpy(), labels.repeat(2, 2)[..., :2], strict=True)


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_antialiasing_to_a_width_of_one_is_pillows(name):
    image = normal(0, 7, 5)
    y = F.interpolate(tensor.from_numpy(image[None, None]), (3, 1), mode=name, antialias=True)
    expected = Image.fromarray(image).resize((1, 3), Image.Resampling[name.upper()])
    np.testing.assert_allclose(y.numpy()[0, 0], np.asarray(expected), atol=1e-6)


@pytest.mark.parametrize("batch", [0, 2])
def test_results_keep_the_dtype_and_the_batch(batch):
    x = some(batch, 4, 5, 7, dtype=np.float16)
    for function in (
        lambda x: F.interpolate(x, (3, 9), mode="bilinear"),
        lambda x: F.adaptive_avg_pool2d(x, 3),
        lambda x: F.grid_sample(x, some(batch, 2, 3, 2)),
    ):
        y = function(x).numpy()
        assert y.dtype == np.float16 and len(y) == batch
        np.testing.assert_allclose(y, function(F.cast(x, "float32")), atol=4e-3)


def test_what_lies_outside_is_zero_even_beside_an_infinity_and_a_lost_point_is_nan():
    grid = np.array([[[[1e30, 0], [-3, -3], [np.nan, 0]]]])
    y = F.grid_sample(F.full((1, 1, 2, 2), np.inf), grid)
    np.testing.assert_array_equal(y.numpy().ravel(), [0, 0, np.nan])


def test_the_second_derivative_of_sampling_is_the_images_twist():
    image = tensor.from_numpy(np.array([[[[1.0, 2], [4, 13]]]]))
    grid = tensor.from_numpy(np.array([[[[0.3, -0.2]]]]))
    grid.stores_grad = True
    with mode.overriding(training=True):
        slope = autograd.grad(F.grid_sample(image, grid, align_corners=True).sum(), grid)
        twist = autograd.grad(slope[..., :1].sum(), grid)
    np.testing.assert_allclose(twist.numpy().ravel(), [0, (1 - 2 - 4 + 13) / 4], atol=1e-6)
