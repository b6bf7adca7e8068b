import pytest

from singa import device
from support.devices import device_names, open_device

GPUS = [name for name in device_names() if name != "cpu"]


def _opened(name):
    card = open_device(name)
    card.SetRandSeed(0)
    yield card
    card.mixed_precision = False
    if isinstance(card, device.CudaGPU):
        card.tf32 = False


@pytest.fixture(params=GPUS)
def gpu(request):
    """Each CUDA or OpenCL device present, seeded."""
    yield from _opened(request.param)


@pytest.fixture(params=[name for name in GPUS if name.startswith("cuda")])
def cuda(request):
    yield from _opened(request.param)
