"""From a name or a folder to a model with its weights."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from singa._core.dtypes import UINT8
from singa._core.errors import ShapeError
from singa.layer import Linear
from singa.layer._paths import Told
from singa.layer._weighted import Weighted
from singa.tensor import Tensor, to_numpy
from singa.zoo._text.architecture import Architecture, read_architecture
from singa.zoo._text.decoder import Decoder
from singa.zoo._text.int8 import Int8Layer, round_layer, round_model
from singa.zoo._text.repository import (
    CONFIG,
    Repository,
    download,
    download_config,
    has_weights,
    is_on_hub,
)
from singa.zoo._text.saving import is_transposed
from singa.zoo._text.transformer import Transformer
from singa.zoo._text.weights import Stored, stored_in

# Constants that some files hold, and the heads of pretraining
_UNUSED = re.compile(
    r".*\.(inv_freq|attn\.bias|masked_bias|position_ids|token_type_ids)"
    r"|(cls|lm_head|vocab_transform|vocab_layer_norm|vocab_projector)\..*"
)
_TASK_HEAD = re.compile(r"(classifier|pre_classifier|qa_outputs)\..*")


def from_pretrained(
    name_or_folder: str | os.PathLike[str], *, revision: str | None = None, int8: bool = False
) -> Any:
    """A `Decoder`, or a `Transformer` for an encoder, from a folder or from Hugging Face.

    It is on the CPU, in evaluation mode. `revision` is a branch, tag or commit to download. With
    `int8`, its matrices are rounded to a byte for each weight as they are read.
    """
    name = os.fspath(name_or_folder)
    if is_on_hub(name_or_folder):
        folder = download_config(name, revision)
        read_architecture(Repository(name, folder))  # before the weights
        folder = download(name, revision, quietly=has_weights(folder))
    elif revision is None:
        folder = Path(name).expanduser()
    else:
        raise ValueError(f"{name} is a folder, which has no revisions. Leave `revision` out.")
    repository = Repository(name, folder)
    shape = read_architecture(repository)
    source = _Source(name, shape, stored_in(folder, repository), int8)
    net = (Decoder if shape.is_causal else Transformer)(shape, repository, source.fill)
    if shape.is_causal and (not shape.is_tied or "lm_head.weight" in source.left):
        head = source.fill("head", Linear(shape.vocabulary, bias=False), shape.width)
        if not (shape.is_tied and _is_copy(head, net.tokens)):
            net.head = head
    if int8:
        round_model(net)
    for pooler in [x for x in source.left if x.startswith("pooler.")]:
        net._carried[pooler] = to_numpy(Tensor._wrap(source.left.pop(pooler).read()))
    source.check_all_is_used()
    for part in reversed(list(net._layers_within())):
        part._settle()
        part._initialized = True
    net.training = False
    net._place.told = Told.REST_UNLESS_HELD
    return net


def _is_copy(head: Any, table: Any) -> bool:
    pairs = [(head.W._value.mT, table.W._value)]
    if isinstance(head, Int8Layer):
        pairs.append((head.scale._value, table.scale._value))
    read = head.W.device.read
    return all(np.array_equal(read(a).view(UINT8), read(b).view(UINT8)) for a, b in pairs)


class _Source:
    """The tensors that are `left` to hand out."""

    def __init__(
        self, name: str, shape: Architecture, stored: dict[str, Stored], int8: bool
    ) -> None:
        self._name, self._family, self._int8 = name, shape.family, int8
        self.left = {self._plain(key): x for key, x in stored.items()}

    def _plain(self, name: str) -> str:
        """The first BERTs have other words for a norm's weights."""
        name = name.removeprefix(self._family.prefix)
        return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")

    def fill(self, path: str, layer: Weighted, size: Any) -> Any:
        for attribute, blueprint in layer._blueprints(size).items():
            setattr(
                layer,
                attribute,
                blueprint and self._take(f"{path}.{attribute}", layer, blueprint.shape),
            )
        if layer._size_name:
            setattr(layer, layer._size_name, size)
        if self._int8 and (isinstance(layer, Linear) or path == "tokens"):
            round_layer(layer)
        return layer

    def _take(self, path: str, layer: Weighted, shape: tuple[int, ...]) -> Tensor:
        name, flipped = self._family.published(path), is_transposed(self._family, path, layer)
        stored, wanted = self.left.pop(name, None), shape[::-1] if flipped else shape
        if stored is None or stored.shape != wanted:
            raise ShapeError(
                f"The {CONFIG} of {self._name} calls for {name} of shape {wanted}, but its weights "
                f"have {stored.shape if stored else 'none'}. Use files that belong together."
            )
        value = stored.read()
        parameter = Tensor._wrap(value.mT if flipped else value)
        parameter.stores_grad = True
        return parameter

    def check_all_is_used(self) -> None:
        left = [name for name in self.left if not _UNUSED.fullmatch(name)]
        if unknown := [name for name in left if not _TASK_HEAD.fullmatch(name)]:
            raise ValueError(
                f"{self._name} has tensors that its {CONFIG} gives no place, such as "
                f"{unknown[0]!r}, so its results would be wrong. Use files that belong together."
            )
        if left:
            warnings.warn(
                f"{self._name} was tuned for a task, but its head ({left[0]}) is left out. The "
                "model gives the encoder's states.",
                stacklevel=3,
            )
