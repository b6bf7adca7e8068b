"""What is too large is refused before it is planned, and what is kept for speed is bounded."""

import sys

import pytest

from singa import device, layer, tensor
from singa._runtime import eager
from support.modes import run


@pytest.mark.parametrize("channels", [1, 64], ids=["direct", "winograd"])
def test_a_convolution_too_large_for_memory_is_refused_before_it_is_planned(use_graph, channels):
    conv, x = layer.Conv2d(64, 3, padding=10**6), tensor.ones((1, channels, 4, 4))
    with pytest.raises(MemoryError, match="smaller tensor or batch"):
        run(device.get_default_device(), use_graph, conv.forward, x)


def test_programs_for_ever_new_image_sizes_hold_bounded_memory(monkeypatch):
    monkeypatch.setattr(eager, "MOST_TABLE_BYTES", 1 << 20)
    cpu, conv = device.get_default_device(), layer.Conv2d(1, 1)
    cpu.Reset()
    conv(tensor.ones((1, 1, 199, 200)))  # brings back the arena, sized for every live program
    before = cpu.GetAllocatedMem()
    for height in range(200, 240):
        conv(tensor.ones((1, 1, height, 200)))
    assert cpu.GetAllocatedMem() - before < 3 << 20


def test_freeing_a_tensor_runs_no_python_code_in_which_ctrl_c_would_be_lost():
    cpu, calls = device.get_default_device(), []
    x = tensor.ones((1000,))
    before, profiler = cpu.GetAllocatedMem(), sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    del x
    sys.setprofile(profiler)
    assert not calls
    assert cpu.GetAllocatedMem() <= before - 4000
