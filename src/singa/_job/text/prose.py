"""A table's columns of running text, read by a pretrained encoder.

The table's network gets each text's vector after its other inputs. To tune the encoder, a batch has
the texts' tokens there instead.
"""

import copy
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Self, cast

import numpy as np

from singa import data, tensor, zoo
from singa import functional as F
from singa._core.dtypes import Array
from singa._job.options import TrainOptions
from singa._job.text import published
from singa._job.text.vectors import vectors_of, width_of
from singa._train.run.folder import RunFolder
from singa.data._errors import option, some
from singa.data._padding import fitting, widths_for
from singa.data._progress import Progress
from singa.device import Device
from singa.model import Model
from singa.tensor import Tensor

USUAL_ENCODER = "intfloat/e5-small-v2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_E5, _E5_PREFIX = re.compile(r"(?i)(^|[/_-])e5([_-]|$)"), "query: "  # as its makers ask
_EMPTY = -1.0  # the key of no text


@dataclass(frozen=True)
class _Extended(data.TableRecipe):
    """`further` gives a batch's further inputs, at most `count`, from its (N, texts) keys."""

    plain: data.TableRecipe = field(kw_only=True)
    further: Callable[[Array], Array] = field(kw_only=True)
    count: int = field(kw_only=True)

    @property
    def shape(self) -> tuple[int]:
        return (self.plain.shape[0] + self.count,)

    def apply(self, samples: Array) -> Array:
        further = self.further(_keys(samples, self)).reshape(len(samples), -1)
        return np.concatenate([self.plain.apply(samples), further], axis=1, dtype=np.float32)


def vectors_in(recipe: data.Recipe | None) -> list[int]:
    """The lengths of the vectors that end an input."""
    if not isinstance(recipe, _Extended):
        return []
    return [recipe.count // len(recipe.prose)] * len(recipe.prose)


class Tuned(Model):
    """The encoder and the table's network as one model."""

    def __init__(self, encoder: zoo.Transformer, table: Model, recipe: data.TableRecipe) -> None:
        super().__init__()
        encoder._widen()
        # The table's network has fitted its scales to vectors that had no such noise.
        ratios = cast("dict[str, float]", encoder.architecture.dropout)
        ratios.update(dict.fromkeys(ratios, 0.0))
        self.encoder, self.table = encoder, table
        self._inputs, self._texts = recipe.shape[0], len(recipe.prose)

    def forward(self, x: Tensor) -> Tensor:
        ids = F.reshape(x[:, self._inputs :], (x.shape[0] * self._texts, -1))
        vectors = self.encoder.forward(F.cast(ids, tensor.int32), output="vectors")
        whole = F.cat([x[:, : self._inputs], F.reshape(vectors, (x.shape[0], -1))], 1)
        outputs: Tensor = self.table.forward(whole)
        return outputs


def part_of(weights: Mapping[str, Array], part: str) -> dict[str, Array]:
    """Those of a `Tuned` that are its "encoder"'s, or its "table"'s."""
    return {key[len(part) + 1 :]: x for key, x in weights.items() if key.startswith(f"{part}.")}


@dataclass(frozen=True)
class Reader:
    """An `encoder` for the prose of a `recipe`. It puts `prefix` before each text."""

    encoder: zoo.Transformer
    prefix: str
    recipe: data.TableRecipe

    @classmethod
    def kept(
        cls, folder: RunFolder, prefix: str, recipe: data.Recipe, device: Device | None
    ) -> Self | None:
        if not (isinstance(recipe, data.TableRecipe) and recipe.prose):
            return None
        return cls(published.kept(folder, device), prefix, recipe)

    @property
    def shape(self) -> tuple[int]:
        """Of an input of the table's network."""
        return (self.recipe.shape[0] + len(self.recipe.prose) * width_of(self.encoder),)

    def read(self, rows: data.Dataset, progress: Progress | None = None) -> data.Dataset:
        """New rows with their vectors. With `progress`, those go through the cache."""
        keys, ids, cut = self._tokens(rows)
        if cut:
            warnings.warn(self._cut_short(cut), stacklevel=2)
        found = vectors_of(self.encoder, ids, progress) if progress else self.encoder.embed_ids(ids)
        return self._with_vectors(rows, keys, found)

    def with_vectors(self, found: data.Data, progress: Progress) -> data.Data:
        keys, ids, _ = self._tokens(found.train, found.val)
        vectors = vectors_of(self.encoder, ids, progress)
        train, val = (self._with_vectors(rows, keys, vectors) for rows in (found.train, found.val))
        return replace(found, train=train, val=val)

    def with_tokens(self, found: data.Data) -> data.Data:
        """The validation rows are sorted by length."""
        keys, ids, _ = self._tokens(found.train, found.val)
        lengths, most = np.array([len(row) for row in ids]), self.encoder.pooling.most_tokens
        widths = widths_for(lengths, most)

        def tokens(batch: Array) -> Array:
            places = np.searchsorted(keys, batch.ravel())
            width = int(fitting(widths, lengths[places].max()))
            return zoo.Tokenizer.pad([ids[place] for place in places], width)

        def ready(rows: data.Dataset) -> data.Dataset:
            rows = self._extended(rows, tokens, len(self.recipe.prose) * most)
            longest = lengths[np.searchsorted(keys, _keys(rows.samples(), self.recipe))].max(1)
            return rows._with_widths(fitting(widths, longest))

        return replace(found, train=ready(found.train), val=ready(found.val)._narrowest_first())

    def described(self, found: data.Data, name: str) -> data.Data:
        lines = [f"Text: {some(self.recipe.prose)}, read by the pretrained encoder {name}"]
        if name == USUAL_ENCODER:
            lines[0] += f", which knows English. For other languages: --encoder {_MULTILINGUAL}"
        if cut := self._tokens(found.train, found.val)[2]:
            lines.append(self._cut_short(cut))
        return replace(found, description=[*found.description, *lines])

    def _tokens(self, *parts: data.Dataset) -> tuple[Array, list[list[int]], int]:
        """The rising keys of the texts, the ids of each, and how many were cut short."""
        texts = {_EMPTY: ""} | {key: text for rows in parts for key, text in rows._prose.items()}
        keys = np.unique(np.concatenate([_keys(rows.samples(), self.recipe) for rows in parts]))
        return keys, *self.encoder.tokenize(self.prefix + texts[key] for key in keys.tolist())

    def _cut_short(self, count: int) -> str:
        most = self.encoder.pooling.most_tokens
        return f"Cut short: {count:,} of the texts, which are past the encoder's {most:,} tokens"

    def _with_vectors(self, rows: data.Dataset, keys: Array, vectors: Array) -> data.Dataset:
        count = self.shape[0] - self.recipe.shape[0]
        return self._extended(rows, lambda batch: vectors[np.searchsorted(keys, batch)], count)

    def _extended(
        self, rows: data.Dataset, further: Callable[[Array], Array], count: int
    ) -> data.Dataset:
        rows, own = (
            copy.copy(rows),
            {x.name: getattr(self.recipe, x.name) for x in fields(self.recipe)},
        )
        rows.recipe = _Extended(**own, plain=self.recipe, further=further, count=count)
        return rows


def chosen(
    options: TrainOptions, recipe: data.Recipe, device: Device, progress: Progress
) -> tuple[Reader | None, TrainOptions]:
    """For a new run: the reader of its prose, if it has any, and the options that name it."""
    if not (isinstance(recipe, data.TableRecipe) and recipe.prose):
        if options.encoder or (options.unfreeze and not options.pretrained):
            raise ValueError(
                f"A pretrained encoder is for running text, but this data has no column of it. "
                f"Name one with --type COLUMN=prose, or leave out "
                f"{'--unfreeze' if options.unfreeze else '--encoder, --weights and --pretrained'}."
            )
        return None, options
    name, columns = options.encoder or USUAL_ENCODER, some(recipe.prose)
    try:
        encoder = published.fetch(name, device, progress, f", to read the text in {columns}")
        encoder.tokenize([""])
    except (ConnectionError, ImportError) as error:
        raise type(error)(
            f"The text in {columns} needs a pretrained encoder. {error}\nName a local folder with "
            f"--encoder DIR, or leave the text out with {option('ignore')}."
        ) from error
    prefix = _E5_PREFIX if _E5.search(Path(name).name) and not encoder.pooling.prompt else ""
    return Reader(encoder, prefix, recipe), replace(options, encoder=name, prefix=prefix)


def _keys(samples: Array, recipe: data.TableRecipe) -> Array:
    return np.nan_to_num(samples[:, list(recipe.prose.values())], nan=_EMPTY)
