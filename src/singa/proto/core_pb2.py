"""Numbers for element types, device kinds and copy directions, and the message for a tensor."""

from typing import Any

from singa.proto._messages import messages_of

__all__ = [
    "TensorProto",
    "kChar",
    "kCpp",
    "kCuda",
    "kDeviceToDevice",
    "kDeviceToHost",
    "kDouble",
    "kFloat16",
    "kFloat32",
    "kHostToDevice",
    "kHostToHost",
    "kInt",
    "kOpencl",
    "kUChar",
]

kFloat32, kFloat16, kInt, kChar, kDouble, kUChar = range(6)
kCpp, kCuda, kOpencl = range(3)
kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice = range(4)

TensorProto: Any

__getattr__ = messages_of(__name__)
