from math import prod

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from singa import device
from singa._backends.cpu import convolutions
from singa._backends.cpu.kernels import winograd
from singa._core.layout import CHANNELS_LAST, FILTERS_LAST
from singa._ops import Conv, ConvWeightGrad, Window
from support.values import convolution_reference, lying_in, normal, small_integers, with_gradients

WINOGRAD_BOUND = 2e-5  # of the largest true value; docs/architecture.md states it


def pairs(*choices):
    return st.tuples(st.sampled_from(choices), st.sampled_from(choices))


def convolve(dev, use_graph, window, groups, x, w, make):
    dy = make(3, len(x), len(w), *window.positions("test", x.shape))
    got = with_gradients(dev, use_graph, Conv(window, groups), dy, x, w)
    return zip(got, convolution_reference(x, w, dy, window, groups), strict=True)


@pytest.mark.parametrize(
    "window",
    [
        Window((1, 1)),
        Window((3, 3), padding=((1, 1), (1, 1))),
        Window((3, 2), (2, 3), ((0, 2), (1, 0))),
        Window((2, 3), padding=((3, 0), (0, 5)), dilation=(2, 2)),
        Window((3, 3), (2, 2), ((2, 2), (1, 1)), (3, 2)),
        Window((1, 1), (2, 2)),
    ],
    ids=str,
)
@given(
    batch=st.sampled_from([1, 5]),
    image=pairs(7, 8, 19, 23),
    channels=st.sampled_from(
        [(1, 1, 1), (1, 3, 20), (1, 13, 37), (3, 5, 2), (13, 1, 1), (4, 1, 3), (5, 4, 4)]
    ),
    native=st.booleans(),
)
@pytest.mark.usefixtures("direct_only")
def test_direct_convolution_and_gradients_are_exact(
    dev, use_graph, window, batch, image, channels, native
):
    groups, inputs, filters = channels
    assume(batch * image[0] * image[1] < 1000)
    x = small_integers(1, batch, groups * inputs, *image)
    w = small_integers(2, groups * filters, inputs, *window.size)
    if native:
        x, w = lying_in(CHANNELS_LAST, x), lying_in(FILTERS_LAST, w)
    for got, expected in convolve(dev, use_graph, window, groups, x, w, small_integers):
        np.testing.assert_allclose(got, expected, atol=0 if dev.id() < 0 else 1e-2)


@pytest.fixture
def direct_only(monkeypatch):
    monkeypatch.setenv("SINGA_WINOGRAD", "0")


@pytest.mark.parametrize(
    ("batch", "channels", "filters", "image", "size", "padding"),
    [
        (5, 13, 37, (19, 23), 3, (1, 1)),
        (1, 37, 13, (19, 23), 3, (0, 3)),
        (5, 37, 37, (19, 23), 5, (2, 2)),
        (3, 20, 50, (12, 12), 5, (0, 0)),
        (37, 64, 64, (15, 17), 3, (1, 1)),  # several partial gradients
        (2, 200, 333, (4, 7), 3, (1, 1)),  # each task transforms its own weights
        (7, 37, 70, (11, 13), 5, (0, 1)),  # the input gradient is made of overlapping tiles
        (5, 133, 70, (6, 9), 3, (0, 0)),
        (3, 45, 70, (9, 11), 4, (2, 1)),
        (2, 13, 21, (5, 7, 11), 3, (1, 1)),
        (1, 19, 13, (35, 7, 6), 3, (0, 2)),
        (1, 100, 150, (2, 3, 4), 3, (1, 1)),
    ],
)
def test_winograd_sizes_stay_within_the_documented_bound(
    dev, use_graph, batch, channels, filters, image, size, padding, monkeypatch
):
    monkeypatch.setattr(winograd, "TRANSFORM_COST", 0)  # so that small layers take it too
    window = Window((size,) * len(image), padding=(padding,) * len(image))
    x, w = normal(1, batch, channels, *image), normal(2, filters, channels, *window.size)
    for got, expected in convolve(dev, use_graph, window, 1, x, w, normal):
        np.testing.assert_allclose(got, expected, atol=WINOGRAD_BOUND * np.abs(expected).max())


@pytest.mark.parametrize(
    "window",
    [
        Window((3, 3), padding=((2, 2), (3, 0)), dilation=(2, 3)),
        Window((5, 5), (2, 2), ((2, 2), (1, 0))),
        Window((7, 7), (2, 2), ((3, 3), (3, 3))),
        Window((7, 7), padding=((3, 3), (0, 1))),
        Window((8, 6), (3, 2)),
        Window((8, 7), padding=((4, 4), (4, 4))),
    ],
    ids=str,
)
@pytest.mark.parametrize("order", [None, CHANNELS_LAST, FILTERS_LAST], ids=str)
def test_winograd_serves_dilated_strided_and_large_windows(use_graph, window, order, monkeypatch):
    added, add = [], winograd.add
    monkeypatch.setattr(winograd, "add", lambda *call: added.append(call[2].op) or add(*call))
    monkeypatch.setattr(convolutions, "MARGIN", 100)
    cpu = device.get_default_device()
    cpu.release_memory()  # and with it the programs of eager mode
    x, w = normal(1, 3, 19, 21, 26), normal(2, 37, 19, *window.size)
    w = lying_in(order, w) if order else w
    for got, expected in convolve(cpu, use_graph, window, 1, x, w, normal):
        np.testing.assert_allclose(got, expected, atol=WINOGRAD_BOUND * np.abs(expected).max())
    assert {Conv, ConvWeightGrad} <= set(map(type, added))


@pytest.mark.parametrize("padding", [(0, 0), (-2, -1), (9, -6)])
@pytest.mark.parametrize("size", [5, 7])
def test_pixels_that_no_strided_window_covers_stay_out(size, padding, monkeypatch):
    monkeypatch.setattr(convolutions, "MARGIN", 100)
    window, cpu = Window((size, size), (2, 2), (padding,) * 2), device.get_default_device()
    x, w = normal(1, 2, 19, 14, 12), normal(2, 21, 19, size, size)
    op, dy = Conv(window, 1), normal(3, 2, 21, *window.positions("test", x.shape))
    wanted = with_gradients(cpu, False, op, *(each.astype(float) for each in (dy, x, w)))
    x[:, :, -1], x[:, :, :, -1] = np.inf, 1e9
    results = with_gradients(cpu, True, op, dy, x, w)
    for got, expected in zip(results, wanted, strict=True):
        np.testing.assert_allclose(got, expected, atol=WINOGRAD_BOUND * np.abs(expected).max())
    assert not results[1][:, :, -1].any()


@given(
    batch=st.sampled_from([1, 2, 9]),
    widths=pairs(7, 16, 45, 70, 131, 300),
    image=pairs(5, 8, 13, 22),
    depth=st.sampled_from([(), (), (1,), (4,)]),
    padding=pairs(0, 1, 2),
    order=st.sampled_from([None, FILTERS_LAST]),
    threads=st.sampled_from([1, 3, 40]),
)
@example(batch=2, widths=(7, 70), image=(5, 5), depth=(), padding=(0, 2), order=None, threads=1)
def test_winograd_is_right_however_it_is_cut(batch, widths, image, depth, padding, order, threads):
    assume(batch * prod((*widths, *image, *depth, 1 + 2 * len(depth))) < 2e7)
    cpu, axes = device.get_default_device(), 2 + len(depth)
    window = Window((3,) * axes, padding=((1, 1),) * len(depth) + (padding,) * 2)
    x, w = normal(1, batch, widths[0], *depth, *image), normal(2, *widths[::-1], *window.size)
    w = lying_in(order, w) if order and not depth else w
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolutions, "MARGIN", 100)
        usual = list(convolve(cpu, True, window, 1, x, w, normal))
        patch.setattr(winograd, "MOST_SHARED", 0 if threads == 3 else winograd.MOST_SHARED)
        patch.setattr(type(cpu.backend), "cores", cpu.backend.cores._replace(threads=threads))
        results = list(convolve(cpu, True, window, 1, x, w, normal))
    for (got, expected), (same, _) in zip(results, usual, strict=True):
        np.testing.assert_allclose(got, expected, atol=WINOGRAD_BOUND * np.abs(expected).max())
        np.testing.assert_array_equal(got, same)


@pytest.mark.parametrize("padding", [0, 1])
def test_winograd_serves_each_group(use_graph, padding, monkeypatch):
    monkeypatch.setattr(convolutions, "MARGIN", 100)
    window, cpu = Window((3, 3), padding=((padding, padding),) * 2), device.get_default_device()
    x, w = normal(1, 31, 3 * 33, 14, 13), normal(2, 3 * 35, 33, 3, 3)
    for got, expected in convolve(cpu, use_graph, window, 3, x, w, normal):
        np.testing.assert_allclose(got, expected, atol=WINOGRAD_BOUND * np.abs(expected).max())


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float16, 2e-3)])
def test_convolution_in_other_dtypes(dev, use_graph, dtype, tolerance):
    window = Window((3, 3), (2, 1), ((1, 1), (1, 1)))
    x, w = normal(1, 2, 6, 7, 9, dtype=dtype), normal(2, 4, 3, 3, 3, dtype=dtype)
    for got, expected in convolve(
        dev, use_graph, window, 2, x, w, lambda *a: normal(*a, dtype=dtype)
    ):
        assert got.dtype == dtype
        np.testing.assert_allclose(got, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(
    "window",
    [
        Window((3, 3), (2, 2), ((1, 1), (1, 1))),
        Window((5, 5), padding=((2, 2), (2, 2))),
        Window((1, 4), (1, 3), ((0, 0), (5, 1)), (1, 2)),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("batch", "groups", "members", "image"),
    [(3, 77, 1, (19, 23)), (1, 16, 1, (2, 3)), (2, 21, 2, (7, 11))],
)
def test_depthwise_convolution_and_gradients_are_exact(
    dev, use_graph, window, batch, groups, members, image
):
    x = small_integers(1, batch, groups * members, *image)
    w = small_integers(2, groups * members, members, *window.size)
    for got, expected in convolve(dev, use_graph, window, groups, x, w, small_integers):
        np.testing.assert_allclose(got, expected, atol=0 if dev.id() < 0 else 1e-2)


@pytest.mark.parametrize("stride", [(1, 1, 1), (2, 1, 3)])
@pytest.mark.parametrize(("groups", "inputs", "filters"), [(1, 3, 19), (19, 1, 1)])
def test_volumes_are_exact(dev, use_graph, stride, groups, inputs, filters):
    window = Window((3, 2, 2), stride, ((2, 1), (0, 1), (1, 0)), (2, 1, 1))
    x = small_integers(1, 2, groups * inputs, 5, 3, 7)
    w = small_integers(2, groups * filters, inputs, *window.size)
    for got, expected in convolve(dev, use_graph, window, groups, x, w, small_integers):
        np.testing.assert_allclose(got, expected, atol=0 if dev.id() < 0 else 1e-2)


def test_an_infinity_that_no_window_covers_stays_out_of_the_gradient(dev):
    x, w = np.ones((1, 2, 3, 6), np.float32), np.ones((2, 1, 3, 3), np.float32)
    x[..., 5] = np.inf
    for got, expected in convolve(dev, False, Window((3, 3), (2, 2)), 2, x, w, small_integers):
        np.testing.assert_array_equal(got, expected)
