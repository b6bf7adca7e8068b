"""Finding OpenCL devices."""

from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from singa._core.extras import install


class Found(NamedTuple):
    """`remedy` says why there are no devices, if there are none."""

    platforms: list[Any]
    devices: list[Any]
    remedy: str = ""


@cache
def find() -> Found:
    """Devices of every type, over all platforms."""
    try:
        import pyopencl as cl
    except ImportError:
        return Found([], [], f"PyOpenCL is missing. {install('opencl')}")
    platforms, devices = [], []
    with suppress(cl.Error):  # which is how OpenCL reports an empty list
        platforms = cl.get_platforms()
    for platform in platforms:
        with suppress(cl.Error):
            devices += platform.get_devices()
    remedy = (
        "No OpenCL driver offers a device. Install your card's driver, or PoCL to run on the CPU "
        "(`apt install pocl-opencl-icd`)."
    )
    return Found(platforms, devices, "" if devices else remedy)
