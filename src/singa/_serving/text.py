"""A transformer as a service: a decoder's replies, or an encoder's vectors."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from singa import zoo
from singa._core.dtypes import Array
from singa._job.opening import Opened
from singa._job.text.vectors import width_of
from singa._serving.openai_requests import Chat, Embedding

# A token has some 4 characters. Text with over so many for each that would fit is not tokenized.
_MOST_CHARACTERS = 100


@dataclass(frozen=True)
class TextService:
    """`about` is what `/health` and the page tell of it."""

    net: zoo.Transformer
    about: dict[str, Any]

    @classmethod
    def of(cls, name: str, opened: Opened) -> Self:
        net, is_decoder = opened.net, isinstance(opened.net, zoo.Decoder)
        if is_decoder:
            net.tokenizer.encode_chat([{"role": "user", "content": "Hello"}])  # or it cannot chat
        else:
            net.tokenize(["Hello"])
        name = Path(name).resolve().name if os.path.exists(name) else name
        about = {"model": name, "task": "generate" if is_decoder else "embed"}
        return cls(net, about | ({} if opened.epoch is None else {"epoch": opened.epoch}))

    def reply(self, chat: Chat) -> zoo.Reply:
        if not isinstance(net := self.net, zoo.Decoder):
            raise ValueError(f"{self.about['model']} is an encoder. Use /v1/embeddings.")
        if chat.messages[-1]["role"] == "assistant":
            raise ValueError("The last message is the assistant's. End with one to reply to.")
        if sum(len(x["content"]) + 1 for x in chat.messages) > _MOST_CHARACTERS * net.context:
            raise ValueError(f"The chat is past the model's {net.context:,} tokens. Shorten it.")
        return net.stream(chat.messages, chat.max_tokens or net.context, **chat.sampling)

    def tokens(self, asked: Embedding) -> list[list[int]]:
        """Of each text. One that the model cannot read whole is refused."""
        net, most = self.net, self.net.pooling.most_tokens
        if isinstance(net, zoo.Decoder) and "modules.json" not in net._repository.files:
            raise ValueError(f"{self.about['model']} writes text. For vectors, serve an encoder.")
        if asked.dimensions not in (None, width := width_of(net)):
            raise ValueError(f'The vectors have {width} numbers. Leave "dimensions" out.')
        rows = []
        for number, text in enumerate(asked.texts):
            ids, cut = net.tokenize([text]) if len(text) <= _MOST_CHARACTERS * most else ([], 1)
            if cut:
                raise ValueError(f"Input {number} is past the model's {most:,} tokens. Split it.")
            rows += ids
        return rows

    def vectors(self, rows: list[list[int]]) -> Array:
        if not np.isfinite(found := self.net.embed_ids(rows)).all():
            raise FloatingPointError("The model's output is not a number. Check its weights.")
        return found
