"""What all published transformers can do: give each token's state, and each text's vector."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from singa import functional as F
from singa import layer, tensor
from singa._core.dtypes import FLOAT32, Array
from singa._core.errors import ShapeError
from singa._train.batches import is_array
from singa._train.network import infer
from singa.autograd._operator import call
from singa.layer._checks import tensor_shape
from singa.layer._weighted import in_dtype
from singa.model import Model
from singa.tensor import Tensor
from singa.zoo._text import saving
from singa.zoo._text.architecture import Architecture
from singa.zoo._text.block import Block, Fill, Past, dropped, norm_of
from singa.zoo._text.int8 import Int8Layer
from singa.zoo._text.pooling import Pooling, pool, read_pooling
from singa.zoo._text.positions import PADDING, locate
from singa.zoo._text.repository import Repository
from singa.zoo._text.tokenizer import Tokenizer

_BATCH_TOKENS = 2048  # of `embed`


class Transformer(Model):
    """An encoder from `from_pretrained`, and the base of `Decoder`.

    It takes (N, T) token ids, with -1 for padding, and gives the last states, (N, T, `width`).
    """

    head: layer.Linear | None = None
    recompute = False
    """Whether training keeps only each block's input, for a second forward pass."""

    def __init__(self, shape: Architecture, repository: Repository, fill: Fill) -> None:
        super().__init__()
        self.architecture, self._repository = shape, repository
        self.tokenizer = Tokenizer(repository)
        self._carried: dict[str, Array] = {}  # tensors that are not used, but saved again

        def table(name: str, rows: int) -> Any:
            return fill(name, layer.Embedding(rows, shape.width), None) if rows else None

        self.tokens = table("tokens", shape.vocabulary)
        self.positions = table(
            "positions", 0 if shape.rotary else shape.first_position + shape.context
        )
        self.segments = table("segments", shape.segments)
        self.blocks = [Block(shape, number, fill) for number in range(len(shape.blocks))]
        self.norm = fill("norm", norm_of(shape), shape.width)

    @property
    def context(self) -> int:
        """The most tokens that the model takes."""
        return self.architecture.context

    @property
    def width(self) -> int:
        """The length of a token's state."""
        return self.architecture.width

    def forward(self, ids: Tensor, *, output: str = "states") -> Any:
        """With `output="vectors"`, each row's one vector, as `embed` pools it."""
        if output not in ("states", "vectors"):
            raise ValueError(f"{type(self).__name__} has no output {output!r}. Try 'states'.")
        states = self._states(ids)
        if output == "states":
            return states
        function = partial(pool, modes=self.pooling.modes, normalizes=self.pooling.normalizes)
        return call("pool", function, states, ids)[0]

    def _states(self, ids: Tensor, past: Past | None = None) -> Any:
        shape = self.architecture
        if len(tensor_shape(self, ids)) != 2 or not 0 < ids.shape[1] <= shape.context:
            raise ShapeError(
                f"{self._repository.name} needs (N, T) token ids with T from 1 to {shape.context}, "
                f"but got shape {ids.shape}. Cut longer texts, and give one text a batch axis."
            )
        ids, positions, sight = locate(shape, ids, past)
        x = _rows(self.tokens, ids)
        if self.segments is not None:
            x = F.add(x, _rows(self.segments, ids * 0))
        if self.positions is not None:
            x = F.add(x, _rows(self.positions, positions))
        x = dropped(shape, "tokens", x if shape.is_causal else self.norm(x))
        for block in self.blocks:
            x = F.recompute(block, x, sight) if self.recompute else block(x, sight)
        return self.norm(x) if shape.is_causal else x

    def predict(self, x: Any, mask: Any = None, *, batch_size: int | None = None) -> Any:
        """What `forward` gives, as an array. `x` may be lists of ids, which are padded.

        `mask` is 0 where `x` has padding. What is predicted in those places means nothing.
        Without a mask, an encoder takes its own padding token at the end of a row for padding.
        """
        if isinstance(x, list | tuple) and x and all(np.ndim(row) == 1 for row in x):
            x = self.tokenizer.pad(x)
        if mask is None and not self.architecture.is_causal and is_array(x) and len(x.shape) == 2:
            own = self.tokenizer.id_of("pad_token")  # which some configs contradict
            is_text = np.asarray(x) != (self.architecture.padding if own is None else own)
            mask = np.logical_or.accumulate((is_text & (np.asarray(x) >= 0))[:, ::-1], 1)[:, ::-1]
            mask |= np.asarray(x) < 0  # these are checked later
        if mask is not None:
            if np.shape(mask) != np.shape(x):
                raise ShapeError(f"The mask has shape {np.shape(mask)}, but x has {np.shape(x)}.")
            x = np.where(np.asarray(mask), np.asarray(x), np.int64(PADDING))
        return super().predict(x, batch_size=batch_size)

    # Sentence vectors

    @cached_property
    def pooling(self) -> Pooling:
        """What the repository says of `embed`, such as `most_tokens`."""
        return read_pooling(self._repository, self.context)

    def tokenize(self, texts: Iterable[str]) -> tuple[list[list[int]], int]:
        """The ids that `embed` reads for each text, and how many texts it cuts short."""
        how = self.pooling
        ready = ((how.prompt + x).strip() if isinstance(x, str) else x for x in texts)
        lowered = (x.lower() if how.lowers and isinstance(x, str) else x for x in ready)
        return self.tokenizer.encode_all(lowered, how.most_tokens)

    def embed(self, texts: str | Iterable[str]) -> Array:
        """A row for each text, pooled and normalised as the repository says, or else the mean.

        One string gives one vector. Texts past the model's length are cut, with a warning.
        """
        if isinstance(texts, str):
            return self.embed([texts])[0]  # type: ignore[no-any-return]
        rows, cut = self.tokenize(texts)
        if cut:
            warnings.warn(
                f"{cut} of {len(rows)} texts are longer than {self.pooling.most_tokens} tokens, so "
                "only their beginnings are read. Split them to use the rest.",
                stacklevel=2,
            )
        return self.embed_ids(rows)

    def embed_ids(self, rows: list[list[int]]) -> Array:
        """`embed`, for what `tokenize` gave. Like lengths share a batch, of one of a few shapes."""
        vectors = np.empty((len(rows), self.width * len(self.pooling.modes)), FLOAT32)
        by_length = defaultdict(list)
        for number, row in enumerate(rows):
            by_length[max(min(_rounded(len(row), 16), self.context), len(row))].append(number)
        for length, numbers in by_length.items():
            size = max(_BATCH_TOKENS // length, 1)
            for start in range(0, len(numbers), size):
                batch = [rows[number] for number in numbers[start : start + size]]
                spare = [()] * (min(_rounded(len(batch), 1), size) - len(batch))
                ids = tensor.from_numpy(
                    Tokenizer.pad([*batch, *spare], length), self._home_device()
                )
                found = tensor.to_numpy(infer(self, ids, output="vectors"))
                vectors[numbers[start : start + size]] = found[: len(batch)]
        return vectors

    # Files

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the model and its tokenizer, for `from_pretrained` and for `transformers`.

        Adapters are merged in the file, and stay as they are in the model.
        """
        self._refuse_int8("save_pretrained")
        saving.save(self, folder)

    def _files(self) -> dict[str, bytes]:
        """The repository's small files, with what has been changed since."""
        template = self.tokenizer.chat_template
        own = {} if template is None else {"chat_template.jinja": template.encode()}
        return self._repository.files | own

    def _refuse_int8(self, who: str) -> None:
        if isinstance(self.tokens, Int8Layer):
            raise ValueError(f"{who} needs the published weights. Load the model without `int8`.")

    def load_states(self, fpath: str | os.PathLike[str]) -> dict[str, Tensor]:
        self._widen()
        return super().load_states(fpath)

    def load_safetensors(self, fpath: str | os.PathLike[str]) -> dict[str, str]:
        self._widen()
        return super().load_safetensors(fpath)

    def _widen(self) -> None:
        """As training does to all that is not frozen, or trained weights would load rounded."""
        for parameter in self.get_params().values():
            if parameter.requires_grad:
                parameter.to_type(tensor.float32)


def _rows(table: layer.Embedding, ids: Tensor) -> Any:
    """In float32. A table in 16 bits stays so until it is trained."""
    if table.training and table.W.requires_grad and table.W.stores_grad:
        in_dtype(table.W, FLOAT32)
    rows = table(ids)
    return rows if rows.dtype == tensor.float32 else F.cast(rows, tensor.float32)


def _rounded(number: int, least: int) -> int:
    """Up to one of 1, 2, 3, 4, 6, 8, 12 and so on, since each shape has to be planned."""
    sizes = (n << power for power in count() for n in (2, 3))
    return least if number <= least else next(size for size in sizes if size >= number)
