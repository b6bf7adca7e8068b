"""The devices that tests run on: all that are present, or those in `SINGA_TEST_DEVICES`."""

import os

from singa import device


def device_names():
    return os.environ.get("SINGA_TEST_DEVICES", "cpu").replace(",", " ").split()


def open_device(name):
    return device.get_device(name)
