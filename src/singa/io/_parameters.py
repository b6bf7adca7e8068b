"""The files of `FeedForwardNet.save` and `load`: parameters by name, in a snapshot or a pickle."""

import os
import pickle
from collections.abc import Mapping
from math import prod

import numpy as np

from singa._core.dtypes import Array
from singa._core.errors import ShapeError
from singa._core.files import replacing
from singa.io._base import FormatError, PathLike
from singa.io._pickles import read_pickled_arrays
from singa.io._snapshots import VERSION, SnapshotDraft, buffer_bytes, find_data_file, read_arrays
from singa.tensor import Tensor, to_numpy

_VERSION_KEY = "SINGA_VERSION"


def save_parameters(
    path: PathLike,
    parameters: Mapping[str, Tensor],
    buffer_size: int = 10,
    use_pickle: bool = False,
) -> None:
    """Write `<path>.bin` and `<path>.desc`, or `<path>.pickle`. `path` may have the suffix."""
    path = os.fspath(path)
    if use_pickle:
        arrays = {name: to_numpy(parameter) for name, parameter in parameters.items()}
        with replacing(path.removesuffix(".pickle") + ".pickle") as file:
            pickle.dump({_VERSION_KEY: VERSION, **arrays}, file, protocol=4)
        return
    with SnapshotDraft(path.removesuffix(".bin"), buffer_bytes(buffer_size)) as draft:
        draft.add(_VERSION_KEY, np.array([VERSION], np.int32))
        for name, parameter in parameters.items():
            draft.add(name, to_numpy(parameter))


def load_parameters(
    path: PathLike,
    parameters: Mapping[str, Tensor],
    buffer_size: int = 10,
    use_pickle: bool = False,
    *,
    partial: bool = False,
) -> None:
    """Fill `parameters` in place: all, or if `partial` at least one. An error changes none."""
    path, stored = _read(os.fspath(path), buffer_bytes(buffer_size), use_pickle)
    stored.pop(_VERSION_KEY, None)
    found: dict[str, Array] = {}
    for name, parameter in parameters.items():
        if key := next((key for key in _spellings(name) if key in stored), None):
            found[name] = np.asarray(stored[key])
            if not _fits(found[name].shape, parameter.shape):
                raise ShapeError(
                    f"{path}: {key!r} has shape {found[name].shape}, but the net needs "
                    f"{parameter.shape}. Build the net as it was when it was saved."
                )
    if parameters and not found:
        raise FormatError(
            f"{path} has none of the net's parameters: it begins with {list(stored)[:3]}, and the "
            f"net with {list(parameters)[:3]}. Name the layers as they were when it was saved."
        )
    if not partial and (missing := [name for name in parameters if name not in found]):
        raise FormatError(
            f"{path} lacks {', '.join(missing)}. Name the layers as they were when it was saved, "
            "or pass `partial=True` to leave those as they are."
        )
    for name, array in found.items():
        parameters[name].copy_from_numpy(array)


def _read(path: str, capacity: int, use_pickle: bool) -> tuple[str, dict[str, Array | int]]:
    if not use_pickle:
        path = find_data_file(path.removesuffix(".bin"))
        return path, dict(read_arrays(path, capacity))
    other = path.removesuffix(".pickle") if path.endswith(".pickle") else f"{path}.pickle"
    if not os.path.isfile(path) and os.path.isfile(other):
        path = other
    return path, read_pickled_arrays(path)


def _spellings(name: str) -> list[str]:
    """Before SINGA 1.1.1, `_` joined a layer's name to its parameter's, or `-` in an RNN."""
    layer, slash, role = name.rpartition("/")
    return [name, f"{layer}_{role}", f"{layer}-{role}"] if slash else [name]


def _fits(stored: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether the shapes agree, but for axes of length 1 and a filter's flattened axes."""
    if {len(stored), len(wanted)} == {2, 4}:
        stored, wanted = ((shape[0], prod(shape[1:])) for shape in (stored, wanted))
    return [size for size in stored if size != 1] == [size for size in wanted if size != 1]
