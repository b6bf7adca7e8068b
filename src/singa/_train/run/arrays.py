"""The weights and the checkpoint: safetensors files with notes, a format and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors

from singa._core.dtypes import UINT8, Array
from singa._core.safetensors import write_versioned
from singa._train.run.folder import FORMAT, check_format, damaged

_FORMAT_KEY = "lionet.run.version"


def write_arrays(path: Path, arrays: Mapping[str, Array], notes: object = None) -> None:
    """Write a safetensors file, with JSON-able `notes` and a checksum as its metadata."""
    text = json.dumps(notes)
    metadata = {_FORMAT_KEY: str(FORMAT), "notes": text, "crc32": _checksum(arrays, text)}
    write_versioned(path, arrays, metadata)


def read_arrays(path: Path) -> tuple[dict[str, Array], Any]:
    """The arrays and the notes that `write_arrays` was given."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        version, text, checksum = (metadata[key] for key in (_FORMAT_KEY, "notes", "crc32"))
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise damaged(path, error) from error
    check_format(path, version)
    if checksum != _checksum(arrays, text):
        raise damaged(path, "its contents do not match its checksum")
    return arrays, json.loads(text)


def _checksum(arrays: Mapping[str, Array], text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(UINT8).data, checksum)
    return f"{checksum:08x}"
