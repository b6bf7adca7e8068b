"""SINGA's constants and messages, and Caffe's. Only a message imports `protobuf`."""

from singa.proto import caffe_pb2, core_pb2, io_pb2, model_pb2

__all__ = ["caffe_pb2", "core_pb2", "io_pb2", "model_pb2"]
