"""Copying blobs between a caffemodel and a net's layers, by layer name."""

import os
import warnings
from collections.abc import Iterable, Sequence

from singa._core.errors import ShapeError
from singa.converter._files import as_blob, blob_array, listing, misfit, read_binary
from singa.converter._layers.table import Message
from singa.converter._step import CaffeLayer
from singa.converter._upgrade import stored_layers
from singa.io._base import FormatError, PathLike
from singa.proto import caffe_pb2
from singa.tensor import to_numpy


def read_caffemodel(path: PathLike) -> Message:
    return read_binary(path, caffe_pb2.NetParameter, "caffemodel")


class Caffemodel:
    """A file's layers. `holders` names those that have blobs."""

    def __init__(self, path: PathLike) -> None:
        self.path = os.fspath(path)
        self.layers = stored_layers(self.path, read_caffemodel(self.path))
        self.holders = [layer.name for layer in self.layers if layer.blobs]


def load_weights(layers: Sequence[CaffeLayer], files: Sequence[Caffemodel]) -> None:
    """Load each caffemodel in turn, and warn of the layers that none of them holds."""
    loaded, unused = set(), []
    owners = [layer for layer in layers if layer.blobs]
    names = {layer.message.name for layer in owners}
    for file in files:
        if not file.layers or (names and names.isdisjoint(file.holders)):
            raise FormatError(
                f"{file.path} has weights for none of the net's layers: it has {file.holders}, and "
                f"the net needs {sorted(names)}. Give the caffemodel that goes with the prototxt."
            )
        loaded |= copy_blobs(file.path, file.layers, layers)
        unused += [name for name in file.holders if name not in names]
    missing = [x.message.name for x in owners if not loaded.issuperset(map(id, x.tensors))]
    if files and missing:
        others = f" The net has no use for {unused}." if unused else ""
        warnings.warn(
            f"No weights for the layers {missing} are in {', '.join(x.path for x in files)}, so "
            f"they keep their fillers' values.{others}",
            stacklevel=3,
        )


def copy_blobs(path: str, stored: Iterable[Message], layers: Sequence[CaffeLayer]) -> set[int]:
    """Copy all, or none if any does not fit. Returns the ids of the tensors that were set."""
    by_name = {layer.message.name: layer for layer in sorted(layers, key=lambda x: len(x.blobs))}
    copies, problems = [], []
    for source in stored:
        if (layer := by_name.get(source.name)) is None:
            continue
        if len(source.blobs) != len(layer.blobs):
            counts = f"{len(source.blobs)} blobs in the file and {len(layer.blobs)} in the net"
            problems.append(f"layer {source.name!r} has {counts}")
            continue
        for found, blob, tensor in zip(source.blobs, layer.blobs, layer.tensors, strict=True):
            copies.append((tensor, found))
            if problem := misfit(found, blob.shape):
                problems.append(f"{source.name}/{blob.role} {problem}")
    if problems:
        remedy = "Correct the prototxt, or rename those layers to start them from their fillers."
        raise ShapeError(listing(f"{path} does not fit the net", problems, remedy))
    for tensor, found in copies:
        tensor.copy_from_numpy(blob_array(found, tensor.shape))
    return {id(tensor) for tensor, _ in copies}


def as_caffemodel(name: str, layers: Sequence[CaffeLayer]) -> Message:
    net = caffe_pb2.NetParameter(name=name)
    for layer in layers:
        stored = net.layer.add()
        stored.CopyFrom(layer.message)
        stored.ClearField("blobs")
        for blob, tensor in zip(layer.blobs, layer.tensors, strict=True):
            stored.blobs.append(as_blob(to_numpy(tensor).reshape(blob.shape)))
    return net
