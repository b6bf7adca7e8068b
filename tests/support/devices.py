"""The devices that tests run on: the first of each kind, or those in `SINGA_TEST_DEVICES`."""

import os

from singa import device


def device_names():
    if chosen := os.environ.get("SINGA_TEST_DEVICES", "").replace(",", " ").split():
        return chosen
    counts = {"cuda": device.get_num_gpus(), "opencl": device.get_num_opencl_devices()}
    return ["cpu", *(kind for kind, count in counts.items() if count)]


def open_device(name):
    return device.get_device(name)
