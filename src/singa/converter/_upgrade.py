"""Nets in Caffe's older forms, rewritten in today's."""

from typing import Any

from singa.io._base import FormatError
from singa.proto import caffe_pb2

# Other V1 types are today's names in capitals, with underscores between the words.
_IRREGULAR = {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "LRN": "LRN",
    "MVN": "MVN",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
_PARAM_FIELDS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}


def word(message: Any, field: str) -> str:
    """The name of an enum field's value."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(values[getattr(message, field)].name)


def stored_layers(path: str, net: Any) -> Any:
    """The layers as they are. Both forms have `name` and `blobs`."""
    if net.layer and net.layers:
        raise FormatError(f"{path} mixes `layer` with the older `layers`. Use one form.")
    if any(layer.HasField("layer") for layer in net.layers):
        raise FormatError(
            f"{path} is in Caffe's oldest form, V0. Rewrite it with Caffe's "
            "`upgrade_net_proto_text` or `upgrade_net_proto_binary`."
        )
    return net.layer or net.layers


def upgraded_layers(path: str, net: Any) -> list[Any]:
    layers = stored_layers(path, net)
    return [_from_v1(layer) for layer in layers] if net.layers else list(layers)


def _from_v1(old: Any) -> Any:
    kind = word(old, "type")
    fields = {field.name: value for field, value in old.ListFields()}
    fields["type"] = _IRREGULAR.get(kind, kind.title().replace("_", ""))
    columns = {new: fields.pop(name, ()) for name, new in _PARAM_FIELDS.items()}
    specs = [
        {name: column[n] for name, column in columns.items() if n < len(column)}
        for n in range(max(map(len, columns.values())))
    ]
    return caffe_pb2.LayerParameter(**fields, param=specs)
