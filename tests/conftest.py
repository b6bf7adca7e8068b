import os
import signal

# Tests run in a process for each core, so spinning threads would only be in the way. Those that
# are about threads set their own number.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("SINGA_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

from singa import device as singa_device
from singa._tape import mode
from support.devices import device_names, open_device

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _fresh_start():
    """Each test starts as a program does, but seeded."""
    mode.training = False
    singa_device.get_default_device().SetRandSeed(0)


@pytest.fixture(params=device_names())
def dev(request):
    """Each device present, seeded."""
    device = open_device(request.param)
    device.SetRandSeed(0)
    return device


@pytest.fixture(params=[False, True], ids=["eager", "graph"])
def use_graph(request):
    return request.param
