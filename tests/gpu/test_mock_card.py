"""The CUDA device's own Python, which would otherwise never run without a card."""

import ctypes

import numpy as np
import pytest

from singa._ops import matmul
from singa._ops.products import Contract
from singa._tape import Variable
from singa._tape.replay import Replayer
from support.mock_cuda import Card
from support.optional import need
from support.values import compute, lying_in, small_integers


@pytest.fixture
def card(monkeypatch):
    need("cuda.bindings.nvrtc")
    card = Card()
    card.device = card.open(monkeypatch)
    return card


@pytest.mark.parametrize("left", [(0, 1, 2), (0, 2, 1), (1, 0, 2)], ids=str)
@pytest.mark.parametrize("right", [(0, 1, 2), (0, 2, 1)], ids=str)
@pytest.mark.parametrize("sizes", [(3, 5, 7, 2), (1, 5, 7, 2), (2, 1, 7, 1), (2, 4, 1, 3)], ids=str)
def test_cublas_is_told_each_layout(card, left, right, sizes):
    batch, rows, depth, columns = sizes
    a = lying_in(left, small_integers(0, batch, rows, depth))
    b = lying_in(right, small_integers(1, batch, depth, columns))
    np.testing.assert_array_equal(compute(card.device, False, matmul, a, b)[0], a.astype(float) @ b)
    assert (card.products, card.launches) == (1, [])


def test_one_graph_serves_blocks_that_move(card):
    dev, replayer, turn = card.device, Replayer(), np.roll(np.eye(6, dtype=np.float32), 1, 0)

    def step(x, matrix):
        y = x._value
        for _ in range(13):
            y = matmul(y, matrix._value)
        dev.update(Contract(0), (y, matrix._value), (x._value,))
        return Variable._wrap(y)

    arrays = [small_integers(seed, 6, 6) for seed in range(5)]
    inputs, matrix = [Variable._wrap(dev.upload(x)) for x in arrays], dev.upload(turn)
    results = [replayer(dev, None, step, x, Variable._wrap(matrix)) for x in inputs]

    assert (card.graphs, card.products, card.launches) == (1, 2 * 14, [])
    for array, x, y in zip(arrays, inputs, results, strict=True):
        np.testing.assert_array_equal(dev.read(y._value), array @ turn)
        np.testing.assert_array_equal(dev.read(x._value), array @ turn @ turn)


def test_a_kernel_is_given_pointers_to_its_arguments(card):
    x = card.device.upload(np.zeros(1000, np.float32))
    y = x[10:] * 2.5
    ((_, groups, parameters),) = card.launches
    source, number, target = (ctypes.c_void_p * 3).from_address(parameters)
    assert groups == 4 and ctypes.c_float.from_address(number).value == 2.5
    assert ctypes.c_int64.from_address(source).value == x.buffer.data() + 40
    assert ctypes.c_int64.from_address(target).value == y.buffer.data()
