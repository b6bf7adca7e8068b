"""The devices that tests run on."""

from singa import device


def device_names():
    return ["cpu"]


def open_device(name):
    return {"cpu": device.get_default_device}[name]()
