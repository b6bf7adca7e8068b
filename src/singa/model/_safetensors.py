"""States as a safetensors file, under the same names as in `get_states`."""

import os
from collections.abc import Mapping

from safetensors import SafetensorError, safe_open

from singa._core.dtypes import Array
from singa._core.safetensors import VERSION, VERSION_KEY, read_array, write_versioned
from singa.layer import Layer
from singa.layer._states import Path, check_fit, restore


def write(path: Path, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    for key, text in metadata.items():
        if not (isinstance(key, str) and isinstance(text, str)):
            raise TypeError(
                f"save_safetensors needs metadata of strings, but got {type(text).__name__} for "
                f"{key!r}. Convert it with `str` or `json.dumps`."
            )
    if VERSION_KEY in metadata:
        raise ValueError(f"save_safetensors sets {VERSION_KEY!r} itself. Use another key.")
    write_versioned(path, arrays, metadata)


def load(path: Path, model: Layer) -> dict[str, str]:
    """Restore `model`, and return the metadata. A file with no version is another program's."""
    with open(path, "rb"):  # for the usual errors, which name the file
        pass
    try:
        with safe_open(os.fspath(path), framework="np") as file:
            metadata = dict(file.metadata() or {})
            if (version := metadata.pop(VERSION_KEY, VERSION)) != VERSION:
                raise ValueError(
                    f"{os.fspath(path)} has format version {version!r}, but this release reads "
                    f"only version {VERSION}. Upgrade Lionet."
                )
            names = file.keys()
            check_fit(path, model, {n: tuple(file.get_slice(n).get_shape()) for n in names})
            arrays = {name: read_array(file, name) for name in names}
    except SafetensorError as error:
        raise ValueError(
            f"{os.fspath(path)} is damaged, or is not a safetensors file that can be read here "
            f"({error}), so nothing was loaded. Use another copy; for a zip, use `load_states`."
        ) from error
    restore(path, model, arrays)
    return metadata
