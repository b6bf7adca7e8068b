"""`singa train MODEL --data chats.jsonl`: adapters on a published decoder."""

import math
import os
import warnings
from contextlib import closing
from dataclasses import fields, replace

import numpy as np

from singa import data, layer, zoo
from singa import functional as F
from singa._job.options import TrainOptions
from singa._job.text import published
from singa._job.text.examples import datasets, divided, examples_of
from singa._train.network import measure
from singa._train.tasks.generate import Generate
from singa.data._description import shared_samples
from singa.data._documents import holds_chats, is_plain, read_documents
from singa.data._errors import option
from singa.data._load import is_table
from singa.data._progress import Progress
from singa.data._recipe import DocumentRecipe
from singa.data._sources import Source
from singa.device import Device
from singa.dist._world import world
from singa.layer._states import restore, to_save
from singa.model import Model
from singa.tensor import Tensor

RANK = 8
_EXAMPLE = "singa train HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl"
_OWN_OPTIONS = ("max_length", "rank")
_SHARED_OPTIONS = (
    *("model", "data", "val", "task", "encoding", "epochs", "batch_size", "lr", "seed", "device"),
    *("threads", "precision", "pretrained", "workers", "tensorboard", "stops"),
)
_VALIDATION_SHARE = 0.1
_TEXT_LENGTH = 256  # tokens in a piece of plain text
_BATCH_SIZE, _BATCH_TOKENS = 4, 4096  # at most
# A step keeps about this much for each token, block and unit of the width. Past the limit it keeps
# only each block's input, and runs the blocks twice.
_BYTES_KEPT, _MOST_BYTES_KEPT = 80, 2 << 30


class Adapted(Model):
    """A decoder of which only the adapters are states, so that a run's files are small.

    It takes `DocumentRecipe`'s inputs, and gives each one's loss, summed over its tokens.
    """

    def __init__(self, decoder: zoo.Transformer, rank: int, seed: int) -> None:
        super().__init__()
        if not isinstance(decoder, zoo.Decoder):
            raise ValueError(
                f"{decoder._repository.name} is an encoder, which writes no text. To read a "
                "table's text with it, leave MODEL out and name it with --encoder."
            )
        layer.add_lora(decoder, rank, seed=seed)
        self.mark_scratch("decoder")
        self.adapters = {n: x for n, x in decoder.get_params().items() if x.requires_grad}
        self.decoder = decoder

    def forward(self, x: Tensor) -> Tensor:
        net = self.decoder
        table = net.tokens.W if net.head is None else F.permute(net.head.W, (1, 0))
        ids, targets = (F.squeeze(row, 1) for row in F.chunk(x, 2, 1))
        states = net.forward(ids, output="states")
        losses: Tensor = F.sum(F.linear_cross_entropy(states, table, targets, reduction="none"), 1)
        return losses

    def batch_size_for(self, samples: data.Dataset, asked: int | None) -> int:
        """It also prepares for the memory that such batches take."""
        assert samples._widths is not None
        width, net = int(samples._widths.max()), self.decoder
        size = asked or max(min(_BATCH_TOKENS // width, _BATCH_SIZE), world().size)
        kept = math.ceil(size / world().size) * width * len(net.blocks) * net.width * _BYTES_KEPT
        net.recompute = kept > _MOST_BYTES_KEPT
        return size

    def objective(self, val: data.Dataset, batch_size: int) -> Generate:
        """It knows how the model does on `val` without its adapters. All ranks must call this."""
        if not len(val):
            return Generate()
        own, task = to_save(self), Generate()
        restore("Zero", self, {name: np.zeros_like(x) for name, x in own.items()})
        try:
            with closing(
                data.Loader(val, batch_size=batch_size, shuffle=False).epoch(0)
            ) as batches:
                return Generate(measure(self, batches, task, task.loss, world())[0]["loss"])
        finally:
            restore("The adapters", self, own)


def is_meant(options: TrainOptions) -> bool:
    """Whether the options ask for a language model. Raises if they do so in part."""
    name, source = options.model, options.data
    chats = source is not None and holds_chats(source, options.encoding)
    if name is None or name in zoo.NAMES:
        if options.task == "generate" or (chats and not (options.label or options.task)):
            raise ValueError(f"Chats and texts tune a published model. Name one: `{_EXAMPLE}`.")
    elif options.task == "generate" or published.is_model_folder(name):
        return True
    else:
        is_text = source is not None and is_plain(source) and is_table(source, options.encoding)
        if not os.path.exists(name) and ("/" in name or chats or is_text):
            return True
    for own in _OWN_OPTIONS:
        if getattr(options, own) is not None:
            raise ValueError(f"{option(own)} is for tuning a language model. Leave it out.")
    return False


def begin(
    options: TrainOptions, device: Device, progress: Progress
) -> tuple[TrainOptions, Adapted, data.Data]:
    """For a new run."""
    _check(options)
    name = str(options.model)
    read_documents(str(options.data), options.encoding)  # bad data should not wait for a download
    if published.is_model_folder(name):
        name = os.path.abspath(os.path.expanduser(name))
    options = replace(options, model=name, rank=options.rank or RANK, pretrained=False)
    net = adapted(published.fetch(name, device, progress), options)
    return options, net, load(options, net.decoder, progress)


def adapted(decoder: zoo.Transformer, options: TrainOptions) -> Adapted:
    return Adapted(decoder, options.rank or RANK, options.seed)


def load(
    options: TrainOptions, net: zoo.Decoder, progress: Progress, stored: data.Recipe | None = None
) -> data.Data:
    documents = read_documents(str(options.data), options.encoding)
    chats = [x.content for x in documents if not isinstance(x.content, str)]
    if (length := options.max_length) and length > net.context:
        raise ValueError(
            f"{option('max_length')} is {length:,}, but {options.model} takes at most "
            f"{net.context:,} tokens. Give less."
        )
    usual = net.context if chats else min(net.context, _TEXT_LENGTH)
    recipe = stored or DocumentRecipe((), length or usual, bool(chats))
    assert isinstance(recipe, DocumentRecipe)
    examples, notes = examples_of(documents, net, recipe.length, progress)
    if isinstance(options.val, str):
        others = read_documents(options.val, options.encoding)
        held_out, more = examples_of(others, net, recipe.length, progress)
        sides, notes = [examples, held_out], notes + more
    else:
        share = _VALIDATION_SHARE if options.val is None else options.val
        sides = divided(examples, share, options.seed)
    train, val = datasets(sides, recipe, net.tokenizer)
    tokens, learnt = sum(len(x.ids) for x in sides[0]), sum(len(x.learnt) for x in sides[0])
    kind = "chats" if len(chats) == len(documents) else "chats and texts" if chats else "texts"
    lines = [
        f"Data: {options.data}, {len(train):,} training and {len(val):,} validation {kind}",
        f"Tokens: {tokens:,} in training" + (f", of which {learnt:,} are learnt" if chats else ""),
    ]
    if instructed := sum(chat[0]["role"] == "system" for chat in chats):
        lines.append(f"System messages: in {instructed:,} chats. `singa generate` takes --system")
    findings = shared_samples(train, val) if isinstance(options.val, str) else []
    return data.Data(train, val, recipe, lines + notes, findings)


def labelled(
    source: Source,
    encoding: str | None,
    net: zoo.Decoder,
    recipe: DocumentRecipe,
    progress: Progress,
) -> data.Dataset:
    """Data to evaluate on. A warning counts what is cut or left out."""
    if not isinstance(source, str | os.PathLike):
        raise data.DataError(
            "A language model is scored on a file of chats or text. Give its path."
        )
    examples, notes = examples_of(read_documents(source, encoding), net, recipe.length, progress)
    if notes:
        warnings.warn("\n".join(notes), stacklevel=2)
    return datasets([examples], recipe, net.tokenizer)[0]


def _check(options: TrainOptions) -> None:
    if options.data is None:
        raise ValueError(
            f"{options.model} learns from a file of chats or text, as in `{_EXAMPLE}`."
        )
    if options.task not in (None, "generate"):
        raise ValueError(f"A language model's task is generate, not {options.task}. Leave it out.")
    unset = TrainOptions()
    for name in (x.name for x in fields(options) if x.name not in _SHARED_OPTIONS + _OWN_OPTIONS):
        if getattr(options, name) != getattr(unset, name):
            cause = "A DataFrame" if name == "copied" else option(name)
            raise ValueError(f"{cause} does not apply to tuning a language model. Leave it out.")
