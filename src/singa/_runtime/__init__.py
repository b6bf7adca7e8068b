"""The seam between ops and hardware: a `Device` runs each op now, or traces it."""

from singa._runtime.block import Block
from singa._runtime.device import Device
from singa._runtime.transaction import unrecorded

__all__ = ["Block", "Device", "unrecorded"]
