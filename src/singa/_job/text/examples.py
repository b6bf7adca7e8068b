"""From chats and texts to the sequences that a decoder learns from."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from singa import data, zoo
from singa._core.dtypes import Array
from singa._train.tasks.generate import labels_for
from singa.data._documents import Document
from singa.data._errors import option
from singa.data._padding import fitting, widths_for
from singa.data._progress import Progress
from singa.data._recipe import DocumentRecipe
from singa.data._split import split
from singa.zoo._text.tokenizer import IGNORED

_SHOWN = 300  # characters of an example, in a report


class Example(NamedTuple):
    source: str
    ids: Array
    targets: Array
    document: int  # a hash that the pieces of one text share

    @property
    def learnt(self) -> Array:
        found: Array = self.targets[self.targets != IGNORED]
        return found


@dataclass(frozen=True)
class _Padding(DocumentRecipe):
    """A sample is the key of one of `examples`."""

    examples: dict[int, Example] = field(repr=False)
    widths: Array

    def apply(self, samples: Array) -> Array:
        batch = [self.examples[key] for key in samples.tolist()]
        width = int(fitting(self.widths, max(len(x.ids) for x in batch)))
        ids = zoo.Tokenizer.pad([x.ids for x in batch], width)
        return np.stack([ids, zoo.Tokenizer.pad([x.targets for x in batch], width, IGNORED)], 1)


def examples_of(
    documents: list[Document], net: zoo.Decoder, length: int, progress: Progress
) -> tuple[list[Example], list[str]]:
    """Those of at most `length` tokens that have something to learn, and notes of the rest."""
    examples: list[Example] = []
    counts, first = Counter[str](), dict[str, str]()
    past = f"past the length of {length:,} tokens"

    def note(what: str, source: str) -> None:
        counts[what] += 1
        first.setdefault(what, source)

    for done, (source, content) in enumerate(documents):
        progress("Cutting into tokens", done, len(documents))
        if isinstance(content, str):
            pieces = list(_pieces(source, content, net, length)) if content.strip() else []
            if len(pieces) != 1:
                note(f"Texts {past}, learnt in pieces" if pieces else "Empty texts", source)
            examples += pieces
            continue
        try:
            ids, targets = (np.array(x, np.int32) for x in net.tokenizer.chat_example(content))
        except ValueError as error:
            raise data.DataError(f"{source}: {error}") from error
        if not len(learnt := np.flatnonzero(targets[:length] != IGNORED)):
            note(f"Chats left out, since every reply is empty or lies {past}", source)
            continue
        if (targets[length:] != IGNORED).any():
            note(f"Chats cut short, since they go {past}", source)
        ids, targets = ids[: learnt[-1] + 1], targets[: learnt[-1] + 1]
        examples.append(Example(source, ids, targets, _key(ids, targets)))
    notes = [f"{what}: {count:,}, such as {first[what]}" for what, count in counts.items()]
    if not examples:
        raise data.DataError(
            f"There is nothing to learn. {'. '.join(notes)}. Give other data, or if the model "
            f"allows it a larger {option('max_length')}."
        )
    return examples, notes


def divided(examples: list[Example], fraction: float, seed: int) -> list[list[Example]]:
    """For training and for validation. A text stays on one side, unless it is the only one."""
    groups = np.array([x.document for x in examples])
    if len(np.unique(groups)) == 1:
        groups = np.array([_key(x.ids, x.targets) for x in examples])
    if fraction and len(np.unique(groups)) == 1:
        raise data.DataError(
            f"{examples[0].source} is too little to set any aside for validation. Add more, or "
            f"give {option('val')} 0."
        )
    sides = split(groups, np.zeros(len(groups), np.int8), fraction, seed)
    return [[examples[number] for number in side] for side in sides]


def datasets(
    sides: list[list[Example]], recipe: DocumentRecipe, tokenizer: zoo.Tokenizer
) -> list[data.Dataset]:
    """Each is sorted by length, and all are padded to the same few widths."""
    widths = widths_for(np.array([len(x.ids) for side in sides for x in side]), recipe.length)

    def dataset(examples: list[Example]) -> data.Dataset:
        keys = [_key(x.ids, x.targets) for x in examples]
        by_key = dict(zip(keys, examples, strict=True))
        padding = _Padding((), recipe.length, recipe.chats, by_key, widths)
        labels = labels_for(np.array([len(x.learnt) for x in examples], np.int64))
        made = data.Dataset._of(
            np.array(keys, np.int64), labels, padding, lambda row: examples[row].source
        )
        made._cells = lambda rows: {
            "text": [tokenizer.decode(examples[row].learnt)[:_SHOWN] for row in rows]
        }
        lengths = np.array([len(x.ids) for x in examples], np.int64)
        return made._with_widths(fitting(widths, lengths))._narrowest_first()

    return list(map(dataset, sides))


def _pieces(source: str, text: str, net: zoo.Decoder, length: int) -> Iterator[Example]:
    ids = net.tokenizer.encode(text)
    tokens = np.array(ids if ids[-1:] == net.ends[:1] else ids + net.ends[:1], np.int32)
    document, starts = _key(tokens), range(0, len(tokens) - 1, length)
    for number, start in enumerate(starts, 1):
        piece = tokens[start : start + length + 1]
        name = f"{source}, piece {number}" if len(starts) > 1 else source
        yield Example(name, piece[:-1], piece[1:], document)


def _key(*arrays: Array) -> int:
    digest = hashlib.sha256(np.concatenate(arrays).astype("<i4").tobytes()).digest()
    return int.from_bytes(digest[:8], signed=True)
