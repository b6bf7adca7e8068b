"""The messages that Caffe's files hold."""

from typing import Any

from singa.proto._messages import messages_of

__all__ = [
    "BlobProto",
    "Datum",
    "LayerParameter",
    "NetParameter",
    "NetState",
    "SolverParameter",
    "SolverState",
]

BlobProto: Any
Datum: Any
LayerParameter: Any
NetParameter: Any
NetState: Any
SolverParameter: Any
SolverState: Any

__getattr__ = messages_of(__name__)
