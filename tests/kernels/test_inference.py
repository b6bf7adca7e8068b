"""What an inference graph derives from its weights is computed once, and is never stale."""

import ctypes

import numpy as np
import pytest

from singa import device, tensor
from singa._backends.cpu import convolutions
from singa._core.layout import FILTERS_LAST
from singa._ops import Conv, Window, matmul
from singa._tape.replay import Replayer
from support.values import convolution_reference, lying_in, normal, small_integers, upload

cpu = device.get_default_device()


def inference(dev, function):
    """`function` of an array, through graph mode, with whatever else it uses as its weights."""
    replayer = Replayer()

    def step(x):
        return tensor.Tensor._wrap(function(x._value))

    return lambda x: tensor.to_numpy(replayer(dev, step, tensor.from_numpy(x, dev)))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 13), (13, 5)),
        ((3, 701), (701, 259)),
        ((53, 701), (701, 259)),
        ((7, 32), (32, 48)),
        ((3, 5, 9), (3, 9, 37)),
    ],
)
def test_products_with_steady_weights_are_exact(dev, left, right, transposed):
    a, b = small_integers(1, *left), small_integers(2, *right)
    weights = upload(dev, b.swapaxes(-1, -2).copy().swapaxes(-1, -2) if transposed else b)
    run = inference(dev, lambda x: matmul(x, weights))
    for _ in range(2):
        np.testing.assert_array_equal(run(a), a.astype(float) @ b)


@pytest.mark.parametrize(
    ("channels", "filters", "size", "stride", "groups"),
    [
        (37, 45, 3, 1, 1),
        (70, 333, 3, 1, 1),
        (270, 133, 3, 1, 1),
        (37, 64, 5, 1, 1),
        (5, 20, 3, 2, 1),
        (6, 38, 1, 1, 2),
    ],
)
def test_convolutions_with_kept_weights_match_float64(dev, channels, filters, size, stride, groups):
    window = Window((size, size), (stride, stride), ((1, 1), (1, 0)))
    x, w = normal(1, 2, channels, 13, 11), normal(2, filters, channels // groups, size, size)
    dy = np.zeros((2, filters, *window.positions("test", x.shape)))
    expected = convolution_reference(x, w, dy, window, groups)[0]
    for weights in (upload(dev, w), upload(dev, lying_in(FILTERS_LAST, w))):
        run = inference(dev, lambda x, weights=weights: Conv(window, groups)(x, weights))
        for _ in range(2):
            np.testing.assert_allclose(run(x), expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("size", "image"), [(3, (7, 6)), (3, (3, 9)), (4, (5, 6)), (5, (4, 3))])
def test_a_few_tiles_match_float64_and_a_larger_batch_compiles_nothing(monkeypatch, size, image):
    monkeypatch.setattr(convolutions, "MARGIN", 100)
    window = Window((size, size), padding=((size // 2, (size - 1) // 2),) * 2)
    x, w = normal(1, 90, 211, *image), normal(2, 149, 211, size, size)
    expected = convolution_reference(x, w, np.zeros((90, 149, *image)), window, 1)[0]
    weights, bound = upload(cpu, w), 2e-5 * np.abs(expected).max()
    run = inference(cpu, lambda x: Conv(window, 1)(x, weights))

    np.testing.assert_allclose(run(x[:1]), expected[:1], atol=bound)
    kernels = len(cpu.backend.jit._addresses)
    for batch in 5, 90:  # each task transforms its own weights, and then they are shared
        np.testing.assert_allclose(run(x[:batch]), expected[:batch], atol=bound)
    assert len(cpu.backend.jit._addresses) == kernels


def test_weights_are_derived_once_for_every_batch_size(monkeypatch):
    w, updates = upload(cpu, small_integers(2, 13, 21)), []
    update = cpu.update
    monkeypatch.setattr(cpu, "update", lambda *a, **k: updates.append(a[0]) or update(*a, **k))
    run = inference(cpu, lambda x: matmul(x, w * 2))
    for rows in (3, 3, 50, 1, 3):
        run(small_integers(1, rows, 13))
    assert len(updates) == 1


def through_numpy(w):
    np.from_dlpack(w)[...] += 1


def at_address(w, address):
    np.ctypeslib.as_array((ctypes.c_float * w.size()).from_address(address))[...] += 1


@pytest.mark.parametrize(
    "add_one",
    [
        lambda w: w.__iadd__(1),
        lambda w: w.copy_from_numpy(tensor.to_numpy(w) + 1),
        through_numpy,
        lambda w: at_address(w, w._value.buffer.mutable_data()),
        lambda w: at_address(w, w.data_ptr()),
    ],
)
def test_a_change_to_the_weights_is_seen(add_one):
    x, b = small_integers(1, 3, 13), small_integers(2, 13, 21)
    w = tensor.from_numpy(b)
    run = inference(cpu, lambda x: matmul(x, w._value) + (w._value[:1] - 1))
    for turn in range(4):
        for _ in range(2):
            np.testing.assert_array_equal(run(x), x @ (b + turn) + (b[:1] + turn - 1))
        add_one(w)


def test_freed_weights_are_an_error_though_a_derived_block_remains(dev):
    x, w = small_integers(1, 3, 13), upload(dev, small_integers(2, 13, 21))
    run = inference(dev, lambda x: matmul(x, w * 2))
    run(x)
    dev.FreeBlock(w.buffer)
    with pytest.raises(RuntimeError, match="has no value"):
        run(x)


def test_a_step_may_write_to_the_weights_that_it_reads(dev):
    x, b = small_integers(1, 3, 13), small_integers(2, 13, 21)
    w = upload(dev, b)

    def step(x):
        y = matmul(x, w)
        dev.assign(w, w + 1)
        return y + matmul(x, w)

    run = inference(dev, step)
    for turn in range(4):
        np.testing.assert_array_equal(run(x), x @ (2 * (b + turn) + 1))


def test_a_result_that_follows_from_weights_alone_is_a_tensor_of_its_own(dev):
    b = small_integers(2, 13)
    w, replayer = upload(dev, b), Replayer()

    def step():
        return tensor.Tensor._wrap(w * 2)

    for _ in range(3):
        y = replayer(dev, step)
        np.testing.assert_array_equal(tensor.to_numpy(y), b * 2)
        y.set_value(0)


def test_a_product_keeps_no_copy_of_its_weights():
    w = upload(cpu, small_integers(2, 900, 900))
    run = inference(cpu, lambda x: matmul(x, w))
    cpu.Reset()
    before = cpu.GetAllocatedMem()
    run(small_integers(1, 9, 900))
    assert cpu.GetAllocatedMem() - before < w.buffer.nbytes / 10


def test_derived_blocks_go_with_their_graphs():
    w = upload(cpu, small_integers(2, 300, 300))
    run = inference(cpu, lambda x: matmul(x, w * 2))
    run(small_integers(1, 3, 300))
    before = cpu.GetAllocatedMem()
    del run
    assert before - cpu.GetAllocatedMem() >= w.buffer.nbytes
