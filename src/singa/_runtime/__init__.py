"""The seam between ops and hardware: a `Device` runs each op now, or records it for replay."""

from singa._runtime.block import Block
from singa._runtime.device import Device
from singa._runtime.recording import unrecorded

__all__ = ["Block", "Device", "unrecorded"]
