"""What every device does, and what holds between two of them."""

import numpy as np
import pytest

from singa import device, tensor
from singa._compiler.plan import HostStep
from singa._runtime.program import Program
from support.training_steps import Net, losses_of

CPU = device.get_default_device()


def test_blocks_are_counted_copied_and_freed(dev):
    before = dev.GetAllocatedMem()
    block, back = dev.NewBlock(8), tensor.from_numpy(np.zeros(6, np.uint8))
    assert dev.GetAllocatedMem() - before <= 8 + 6 * (dev is CPU) and not block.initialized()
    dev.CopyDataFromHostPtr(block, b"abcdefgh", 8)
    dev.CopyDataToFrom(back._value.buffer, block, 4, dst_offset=1, src_offset=3)
    assert tensor.to_numpy(back).tobytes() == b"\0defg\0" and block.data()
    before = dev.GetAllocatedMem()
    dev.FreeBlock(block)
    assert dev.GetAllocatedMem() <= before - 8


def test_exec_is_given_the_native_handles(gpu):
    seen = []
    gpu.Exec(seen.append, [], [])
    assert seen == [gpu.context()] and seen[0][0] is not None


def test_a_seed_gives_the_same_bits_as_on_the_cpu(gpu):
    draws = []
    for each in (CPU, gpu):
        each.SetRandSeed(-12345)
        draws.append([tensor.to_numpy(tensor.random((n,), each)) for n in (1, 1001, 2_100_000)])
    for here, there in zip(*draws, strict=True):
        np.testing.assert_array_equal(there, here, strict=True)


def test_operands_on_two_devices_are_refused_by_name(gpu):
    with pytest.raises(RuntimeError, match=f"cpu and {gpu}"):
        tensor.ones((2,)) + tensor.ones((2,), gpu)


def test_running_out_of_memory_leaves_the_device_usable(gpu):
    with pytest.raises(MemoryError, match="smaller tensor or batch"):
        gpu.NewBlock(1 << 45)
    assert tensor.to_numpy(tensor.ones((2,), gpu) + 1).tolist() == [2, 2]


def test_training_follows_the_cpu_and_repeats_exactly(gpu):
    there, again, here = (losses_of(Net(), each) for each in (gpu, gpu, CPU))
    assert there == again
    np.testing.assert_allclose(there, here, rtol=1e-3)


def test_only_checks_of_indices_run_on_the_host(gpu, monkeypatch):
    steps, link = [], Program._link
    monkeypatch.setattr(Program, "_link", lambda self, run: steps.extend(run) or link(self, run))
    losses_of(Net(), gpu)
    on_host = {step.node.op.title for step in steps if isinstance(step, HostStep)}
    assert steps and on_host <= {"CheckIndices"}


def test_a_checkpoint_loads_on_another_device(gpu, tmp_path):
    for source, target in ((gpu, CPU), (CPU, gpu)):
        saved, loaded = Net(), Net()
        losses_of(saved, source)
        losses_of(loaded, target, steps=1)
        saved.save_states(tmp_path / "net.zip")
        loaded.load_states(tmp_path / "net.zip")
        for name, state in loaded.get_states().items():
            assert state.device is target
            expected = tensor.to_numpy(saved.get_states()[name])
            np.testing.assert_array_equal(tensor.to_numpy(state), expected)


def test_profiles_name_each_operation(gpu, capsys):
    gpu.SetVerbosity(2)
    try:
        losses_of(Net(), gpu, steps=2)
        gpu.PrintTimeProfiling()
    finally:
        gpu.SetVerbosity(0)
        gpu.Reset()
    text = capsys.readouterr().out
    assert "ms a pass" in text and "MaxPool" in text
