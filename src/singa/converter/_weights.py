"""Copying blobs between a caffemodel and a net's layers, by layer name."""

import os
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


def load_weights(
    layers: Sequence[CaffeLayer], files: Sequence[Caffemodel], *, partial: bool = False
) -> None:
    """Load each caffemodel in turn. Unless `partial`, they must hold every layer between them."""
    owners = [layer for layer in layers if layer.blobs]
    names = {layer.message.name for layer in owners}
    for file in files:
        if not file.layers or (names and names.isdisjoint(file.holders)):
            raise FormatError(
                f"{file.path} has weights for none of the net's layers: it has {file.holders}, and "
                f"the net needs {sorted(names)}. Give the caffemodel that goes with the prototxt."
            )
    held = {name for file in files for name in file.holders}
    found = {id(tensor) for x in owners if x.message.name in held for tensor in x.tensors}
    missing = [
        x.message.name
        for x in owners
        if not (x.message.blobs or found.issuperset(map(id, x.tensors)))
    ]
    if files and missing and not partial:
        others = f" The net has no use for {sorted(held - names)}." if held - names else ""
        raise FormatError(
            f"No weights for the layers {missing} are in {', '.join(x.path for x in files)}."
            f"{others} Correct the names, or, to fine-tune, pass `partial=True`, which starts "
            "those layers from their fillers."
        )
    for file in files:
        copy_blobs(file.path, file.layers, layers)


def copy_blobs(path: str, stored: Iterable[Message], layers: Sequence[CaffeLayer]) -> None:
    """Copy all, or none if any does not fit."""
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
        remedy = "Correct the prototxt, or rename those layers and pass `partial=True`."
        raise ShapeError(listing(f"{path} does not fit the net", problems, remedy))
    for tensor, found in copies:
        tensor.copy_from_numpy(blob_array(found, tensor.shape))


def as_caffemodel(name: str, layers: Sequence[CaffeLayer]) -> Message:
    net = caffe_pb2.NetParameter(name=name)
    for layer in layers:
        stored = net.layer.add()
        stored.CopyFrom(layer.message)
        stored.ClearField("blobs")
        for blob, tensor in zip(layer.blobs, layer.tensors, strict=True):
            stored.blobs.append(as_blob(to_numpy(tensor).reshape(blob.shape)))
    return net
