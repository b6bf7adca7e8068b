import copy
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest

from singa import device, singa_wrap
from singa._backends.cuda import platform
from singa._cli import main
from support.devices import device_names
from support.optional import everything_is_required, need

WITHOUT_DEVICES = """
from singa import _cli, device
assert device.get_num_gpus() == device.get_num_opencl_devices() == 0
assert device.get_num_opencl_platforms() == 0
assert device.get_gpu_ids() == device.get_gpu_mem_size() == [] and not device.check_device(0)
for ask in device.create_cuda_gpu, lambda: device.create_cuda_gpus(1), device.OpenclGPU:
    try:
        ask()
    except AssertionError as error:
        print(error)
assert _cli.main(["devices"]) == 0
"""

FOR_A_CARD = """
import numpy as np
from singa import autograd, device, layer, opt, tensor

dev = device.create_cuda_gpu_on(3)
assert device.create_cuda_gpus(2, 512) == device.create_cuda_gpus_on([0, 1]) == [dev, dev]
assert device.create_cuda_gpu() is dev
print(dev)
dev.SetRandSeed(0)
points = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
x, y = tensor.Tensor((50, 2), dev), tensor.from_numpy((points[:, 0] > 0).astype(np.int32))
x.copy_from_numpy(points)
y.to_device(dev)
linear, sgd, autograd.training = layer.Linear(2), opt.SGD(2.0), True
for _ in range(30):
    loss = autograd.softmax_cross_entropy(linear(x), y)
    sgd(loss)
    print(tensor.to_numpy(loss)[0])
"""


def output_of(program, **environment):
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_the_module_loads_no_gpu_code():
    loaded = output_of("import sys, singa.device; print(*sys.modules)").split()
    assert not {"cupy", "cuda.bindings", "pyopencl", "singa._backends.gpu"} & set(loaded)


def test_without_the_extras_counts_are_zero_and_errors_say_what_to_install():
    hide = "import sys; sys.modules.update(dict.fromkeys(['cupy', 'cuda', 'pyopencl']))"
    text = output_of(hide + WITHOUT_DEVICES)
    assert (text.count(".[cuda]"), text.count(".[opencl]")) == (3, 2)


def test_without_a_card_the_error_names_the_variable_that_replaces_it(monkeypatch):
    monkeypatch.setattr(platform, "find", lambda: platform.Found(0, None, "No driver."))
    for ask in device.create_cuda_gpu, lambda: device.create_cuda_gpus(2):
        with pytest.raises(RuntimeError, match=r"No driver\. .* SINGA_REPLACE_CUDA=cpu"):
            ask()
    monkeypatch.setenv("SINGA_REPLACE_CUDA", "gpu")
    with pytest.raises(ValueError, match="must be cpu, opencl or"):
        device.create_cuda_gpu()


@pytest.mark.parametrize("name", [name for name in device_names() if "cuda" not in name])
def test_a_script_for_a_card_trains_on_its_replacement(name):
    shown, *losses = output_of(FOR_A_CARD, SINGA_REPLACE_CUDA=name).split()
    assert shown == repr(device.get_device(name))
    assert float(losses[-1]) < float(losses[0]) / 4


def test_a_card_too_old_for_nvrtc_is_refused_before_it_is_opened(monkeypatch):
    card = {"name": b"Tesla V100", "major": 7, "minor": 0}
    runtime = SimpleNamespace(getDeviceProperties=lambda id: card)
    monkeypatch.setattr(platform, "find", lambda: platform.Found(100, runtime))
    with pytest.raises(RuntimeError, match=r"Tesla V100.* 7\.0, but CUDA 13 needs 7\.5.* OpenCL"):
        device.create_cuda_gpu_on(99)
    assert device.get_gpu_ids() == []


def test_without_drivers_counts_are_zero_and_errors_say_what_to_install(tmp_path):
    need("pyopencl")
    nothing = {
        "OCL_ICD_VENDORS": str(tmp_path),
        "OCL_ICD_FILENAMES": "",
        "CUDA_VISIBLE_DEVICES": "",
    }
    assert output_of(WITHOUT_DEVICES, **nothing).count("pocl-opencl-icd") == 2


@pytest.mark.skipif(not everything_is_required(), reason="OpenCL is optional here")
def test_a_full_installation_has_an_opencl_device():
    assert singa_wrap.USE_OPENCL and device.get_num_opencl_platforms() >= 1


@pytest.mark.parametrize(
    "name", ["gpu", "", "cpu:0", "cuda:", "cuda:-1", "opencl:x", "cuda:1:2", 0]
)
def test_unknown_names_are_refused(name):
    with pytest.raises(ValueError, match="Use cpu, cuda or opencl"):
        device.get_device(name)


@pytest.mark.parametrize("id", [-1, 999])
def test_a_bad_id_names_the_good_ones(gpu, id):
    with pytest.raises(RuntimeError, match=f"no device {gpu.kind}:{id}. Use an id from 0 to"):
        type(gpu)(id)


def test_every_way_to_a_device_gives_the_same_object(gpu):
    ways = device.get_device(repr(gpu)), type(gpu)(gpu.id()), pickle.loads(pickle.dumps(gpu))
    assert all(each is gpu for each in (*ways, copy.deepcopy(gpu)))
    assert gpu.host() is device.get_default_device()
    assert gpu.lang() == {"cuda": 1, "opencl": 2}[gpu.kind]


def test_the_command_lists_each_device(gpu, capsys):
    assert main(["devices"]) == 0
    rows = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert "thread" in rows["cpu"] and "GiB" in rows[repr(gpu)]


def test_cuda_cards_are_counted_and_described(cuda):
    id = cuda.id()
    assert device.check_device(id) and not device.check_device(device.get_num_gpus())
    assert id in device.get_gpu_ids() and singa_wrap.USE_CUDA
    free, total = device.get_gpu_mem_size(id)
    assert 0 < free <= total == device.get_gpu_mem_size()[id][1]
    brief, verbose = device.device_query(id), device.device_query(id, verbose=True)
    assert "Largest grid" in brief and "Warp size" not in brief and "Warp size: 32" in verbose
    assert device.create_cuda_gpus([id]) == [cuda]
    assert device.create_cuda_gpus(1)[0].id() == device.get_gpu_ids()[0]
    with pytest.raises(AssertionError, match="Cannot open 999"):
        device.create_cuda_gpus(999)


@pytest.mark.real_card
def test_init_size_sets_memory_aside(cuda):
    cuda.Reset()
    device.create_cuda_gpus_on([cuda.id()], init_size=300)
    assert cuda._memory.free_bytes() >= 300 << 20
