"""Loading PyTorch's weights into a classifier: all of them, or none."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from singa import layer
from singa._core.dtypes import Array
from singa._core.layout import Shape
from singa._core.safetensors import read_array
from singa.layer._states import check_shapes, make_states, restore
from singa.zoo._classifier import Classifier
from singa.zoo._published import CONFIG, class_names, read_config

_SUFFIXES = {"W": "weight", "scale": "weight", "b": "bias", "tokens": ""}  # others keep their names


def load(net: Classifier, weights: Path, config: Path, *, architecture: str, shape: Shape) -> None:
    """Give a new `net` the weights, with a head of their size, their classes and preprocessing."""
    described = read_config(config, architecture, shape[-1]) if config.is_file() else None
    arrays = _read(weights)
    publisher, names = _closest_layout(net, arrays)
    if publisher == "timm" and described is None:
        raise FileNotFoundError(
            f"{weights} is laid out as timm's, whose weights differ in the input that they expect. "
            f"Put their {CONFIG} beside it."
        )
    if (biases := arrays.get(f"{names[-1]}.bias")) is not None and biases.size:
        net.head = layer.Linear(biases.size)
    make_states(net, shape, use_graph=True)
    restore(weights, net, _translated(weights, arrays, net, names, f"{publisher}'s {architecture}"))
    net.classes = class_names(net.head.out_features)
    if described is not None:
        net.preprocessing, net.classes = described.preprocessing, described.classes or net.classes
    if len(net.classes) != net.head.out_features:
        raise ValueError(
            f"{config} names {len(net.classes)} classes, but {weights} has "
            f"{net.head.out_features}. Use the {CONFIG} that came with these weights."
        )


def _read(path: Path) -> dict[str, Array]:
    try:
        with safe_open(path, "numpy") as file:
            names = [name for name in file.keys() if not name.endswith(".num_batches_tracked")]  # noqa: SIM118
            return {name: read_array(file, name) for name in names}
    except SafetensorError as error:
        raise ValueError(
            f"{path} is damaged, or is not a safetensors file that can be read here ({error}). "
            "Download it again."
        ) from error


def _closest_layout(net: Classifier, arrays: Mapping[str, Array]) -> tuple[str, list[str]]:
    present = {key.rpartition(".")[0] for key in arrays}
    layouts = [(publisher, list(names)) for publisher, names in net._layouts().items()]
    return max(layouts, key=lambda layout: len(present.intersection(layout[1])))


def _translated(
    path: Path, arrays: Mapping[str, Array], net: Classifier, names: Sequence[str], who: str
) -> dict[str, Array]:
    """The model's states by its own names, if `arrays` are exactly those."""
    states = net.get_states()
    layers = dict.fromkeys(name.rpartition(".")[0] for name in states)
    theirs = dict(zip(layers, names, strict=True))
    stacked: defaultdict[str, list[str]] = defaultdict(list)
    for name in states:
        holder, _, attribute = name.rpartition(".")
        stacked[_key(theirs[holder], _SUFFIXES.get(attribute, attribute))].append(name)

    wanted, found = {}, {key: array.shape for key, array in arrays.items()}
    for key, parts in stacked.items():
        shape = states[parts[0]].shape
        first, *others = shape[::-1] if len(shape) == 2 else shape
        wanted[key] = (first * len(parts), *others)
        if len(shape) == 2 and len(found.get(key, ())) == 4:  # stored as a convolution
            found[key] = found[key][0], prod(found[key][1:])
    check_shapes(path, who, wanted, found, "Name the model that these weights are for.")

    return {
        name: part.T if part.ndim == 2 else part
        for key, parts in stacked.items()
        for name, part in zip(
            parts, np.split(arrays[key].reshape(wanted[key]), len(parts)), strict=True
        )
    }


def _key(name: str, suffix: str) -> str:
    return name + suffix if name.endswith("_") or not suffix else f"{name}.{suffix}"
