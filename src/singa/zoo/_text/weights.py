"""Safetensors files, sharded or not, a tensor at a time, so that no model is held twice."""

import json
from collections.abc import Callable, Mapping
from math import prod
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from singa._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT8, Array, DType
from singa._core.files import replacing
from singa._core.layout import Shape
from singa._ops import Spec, Value
from singa._runtime.block import block_of
from singa.device import get_default_device
from singa.zoo._text.repository import INDEX, WEIGHTS, Repository

_DTYPES = {"F32": FLOAT32, "F16": FLOAT16, "BF16": BFLOAT16}


class Stored(NamedTuple):
    """Where a tensor lies."""

    name: str
    path: Path
    start: int
    dtype: str
    shape: Shape

    def read(self) -> Value:
        """Straight into the host's memory, in the dtype that it has."""
        if self.dtype not in _DTYPES:
            raise ValueError(
                f"{self.path} holds {self.name} as {self.dtype}, but only {', '.join(_DTYPES)} can "
                "be read. Use a copy of the model that is not quantised."
            )
        host = get_default_device()
        value = host.empty(Spec(self.shape, _DTYPES[self.dtype]))
        block = block_of(value)
        with self.path.open("rb") as file:
            file.seek(self.start)
            if file.readinto(host.memory_of(block).data[: block.nbytes]) != block.nbytes:
                raise OSError(f"{self.path} changed while it was being read. Load it again.")
        block.version = 1
        return value


def stored_in(folder: Path, repository: Repository) -> dict[str, Stored]:
    if (folder / WEIGHTS).is_file():
        return _contents(folder / WEIGHTS)
    if not (folder / INDEX).is_file():
        raise FileNotFoundError(
            f"{repository.name} has no {WEIGHTS} or {INDEX}. Other formats are not read, since "
            "some can run code. Use a copy of the model in safetensors."
        )
    with repository.reading(INDEX):
        shards = sorted(set(json.loads((folder / INDEX).read_bytes())["weight_map"].values()))
        for shard in shards:
            if Path(shard).name != shard or not (folder / shard).is_file():
                raise ValueError(f"it names {shard!r}, which is not a file beside it")
    return {name: x for shard in shards for name, x in _contents(folder / shard).items()}


def _contents(path: Path) -> dict[str, Stored]:
    try:
        with safe_open(path, framework="np"), path.open("rb") as file:  # which checks the header
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length))
    except SafetensorError as error:
        raise ValueError(
            f"{path} is damaged or incomplete ({error}). Download it again; in a clone, with "
            "`git lfs pull`."
        ) from error
    header.pop("__metadata__", None)
    return {
        name: Stored(name, path, 8 + length + x["data_offsets"][0], x["dtype"], tuple(x["shape"]))
        for name, x in header.items()
    }


def write(
    path: Path, shapes: Mapping[str, Shape], dtype: DType, array_of: Callable[[str], Array]
) -> None:
    code = next(code for code, known in _DTYPES.items() if known == dtype)
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + prod(shape) * dtype.itemsize
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in shapes:
            file.write(array_of(name).astype(dtype, copy=False).reshape(-1).view(UINT8).data)
