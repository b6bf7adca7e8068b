"""Message classes, built on first use from the descriptors of the `.proto` files beside this one.

Generated modules would pin the version of `protobuf`, and would clash with any other package's
messages of the same names. After a change to a schema, run this here:

    python -m grpc_tools.protoc -I. --descriptor_set_out=descriptors.binpb \\
        caffe.proto core.proto io.proto model.proto
"""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any


@cache
def _classes() -> dict[tuple[str, str], Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    data = Path(__file__).with_name("descriptors.binpb").read_bytes()
    files = list(descriptor_pb2.FileDescriptorSet.FromString(data).file)
    classes: dict[str, Any] = message_factory.GetMessages(files, descriptor_pool.DescriptorPool())
    for message in classes.values():  # where `pickle` will look for it
        message.__module__ = f"{__package__}.{Path(message.DESCRIPTOR.file.name).stem}_pb2"
    return {(message.__module__, message.__name__): message for message in classes.values()}


def messages_of(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for `module`, which gives the messages of its schema."""

    def find(name: str) -> Any:
        if not name[:1].isupper() or (module, name) not in _classes():
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return vars(sys.modules[module]).setdefault(name, _classes()[module, name])

    return find
