"""Eager mode runs small light ops by NumPy and large ones as compiled loops."""

import numpy as np
import pytest

from singa import autograd, device, tensor
from singa._backends.cpu.device import WIDE
from singa._runtime import eager, unrecorded

SHAPE = (WIDE + 3, WIDE + 5)

CASES = {
    "relu": (autograd.relu, lambda x: np.maximum(x, 0)),
    "product": (lambda x: x * x, lambda x: x * x),
    "transposed copy": (lambda x: x.transpose().contiguous(), lambda x: x.T),
    "column sums": (lambda x: tensor.sum(x, 0), lambda x: x.sum(0)),
}


@pytest.fixture
def programs():
    """The eager programs of the CPU, which start out as none."""
    cpu = device.get_default_device()
    cpu.release_memory()
    return cpu._eager._entries


@pytest.fixture
def numbers():
    return np.random.default_rng(0).integers(-8, 9, SHAPE).astype(np.float64)  # exact in float32


@pytest.mark.parametrize("case", CASES)
def test_a_light_op_is_compiled_only_when_wide_and_gives_the_same(programs, numbers, case):
    function, reference = CASES[case]
    for x, count in (numbers[:9, :9], 0), (numbers, 1):
        found = tensor.to_numpy(function(tensor.from_numpy(x)))
        np.testing.assert_array_equal(found, reference(x))
        assert len(programs) == count


def test_copies_changing_numbers_and_set_up_compile_nothing(programs, numbers):
    x = tensor.from_numpy(numbers)
    with unrecorded():
        y = x * x
    for factor in (2, 3):
        y = y.clone() * factor
    np.testing.assert_array_equal(tensor.to_numpy(y), 6 * numbers**2)
    assert not programs


def test_the_program_that_was_used_longest_ago_makes_room(programs, monkeypatch):
    monkeypatch.setattr(eager, "MOST_PROGRAMS", 2)
    often, once, last = (tensor.ones((3, WIDE + n)) for n in range(3))
    for x in (often, once, often, last):
        autograd.relu(x)
    assert {entry.outputs[0].shape for entry in programs.values()} == {often.shape, last.shape}
