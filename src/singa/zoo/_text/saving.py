"""Writing a model as the folder that it came from."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from singa._core.dtypes import FLOAT32, Array
from singa._core.files import replacing
from singa.layer import Linear
from singa.layer._lora import AdaptedLinear
from singa.tensor import Tensor
from singa.zoo._text import weights
from singa.zoo._text.families import Family
from singa.zoo._text.repository import CONFIG, INDEX, SMALL_FILES, WEIGHTS

if TYPE_CHECKING:
    from singa.zoo._text.transformer import Transformer


def is_transposed(family: Family, path: str, holder: object) -> bool:
    """Whether a file has the tensor at `path` the other way round."""
    is_matrix = isinstance(holder, Linear) and path.endswith(".W")
    return is_matrix and (family.stores_out_by_in or path == "head.W")


def save(net: Transformer, where: str | os.PathLike[str]) -> None:
    folder, files, family = Path(where), net._files(), net.architecture.family
    for name in *SMALL_FILES, INDEX:
        if name not in files and (folder / name).exists():
            raise FileExistsError(
                f"{folder} has a {name}, which would be taken for this model's. Use a new folder."
            )
    found, carried = {}, net._carried
    for part in net._walk():
        if isinstance(part.item, Tensor) and not part.name.startswith("lora_"):
            prefix = family.prefix if family.generating and part.path != "head.W" else ""
            try:
                found[prefix + family.published(part.path)] = part
            except LookupError:
                raise ValueError(
                    f"{family.title}'s files have no place for {part.path}. Save a model that you "
                    "have changed with `save_safetensors`."
                ) from None
    flipped = {name for name, x in found.items() if is_transposed(family, x.path, x.owner)}
    merged = {n for n, x in found.items() if isinstance(x.owner, AdaptedLinear) and x.name == "W"}

    def array_of(name: str) -> Array:
        if name in carried:
            return carried[name]
        x = found[name].item
        value = found[name].owner.merged() if name in merged else x._value
        return x.device.read(value.mT if name in flipped else value)  # type: ignore[no-any-return]

    dtypes = {x.item._value.dtype for x in found.values()}
    dtype = dtypes.pop() if len(dtypes) == 1 and not merged else FLOAT32
    shapes = {name: x.item.shape[:: -1 if name in flipped else 1] for name, x in found.items()}
    config = net._repository.settings(CONFIG) | {
        "architectures": [family.title + (family.generating or "Model")],
        "dtype": dtype.name,
        "torch_dtype": dtype.name,
        "tie_word_embeddings": net.head is None,
    }
    del files[CONFIG]  # it goes last, so that a new folder is whole or no model
    files[CONFIG] = json.dumps(config, indent=2).encode()
    folder.mkdir(parents=True, exist_ok=True)
    shapes |= {name: x.shape for name, x in carried.items()}
    weights.write(folder / WEIGHTS, shapes, dtype, array_of)
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with replacing(folder / name) as file:
            file.write(data)
