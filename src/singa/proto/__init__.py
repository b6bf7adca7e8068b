"""SINGA's constants and protocol buffer messages. Only a message imports `protobuf`."""

from singa.proto import core_pb2, io_pb2, model_pb2

__all__ = ["core_pb2", "io_pb2", "model_pb2"]
