"""Arrays by name, as a safetensors file."""

import os
from collections.abc import Mapping
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import save

from singa._core.dtypes import Array
from singa._core.files import replacing

VERSION_KEY, VERSION = "lionet.states.version", "1"


def write_versioned(
    path: str | os.PathLike[str], arrays: Mapping[str, Array], metadata: Mapping[str, str]
) -> None:
    data = save(dict(arrays), {**metadata, VERSION_KEY: VERSION})
    with replacing(path) as file:
        file.write(data)


def read_array(file: Any, name: str) -> Array:
    dtype = file.get_slice(name).get_dtype()
    if dtype.startswith(("F4", "F6_", "F8_")):
        raise SafetensorError(f"{name!r} is stored as {dtype}")
    array: Array = file.get_tensor(name)
    return array
