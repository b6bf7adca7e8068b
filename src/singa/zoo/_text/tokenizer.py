"""Between text and token ids. The `tokenizers` library does the cutting."""

import json
import re
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from singa._core.dtypes import INT32, Array
from singa._core.extras import install
from singa.zoo._text import chat
from singa.zoo._text.chat import Messages
from singa.zoo._text.positions import PADDING
from singa.zoo._text.repository import Repository

IGNORED = -100

# For templates that tell the date, so that a chat is the same example on the day of a resume
_TRAINING_DAY = datetime(2025, 1, 1)
_EXCHANGE = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello"}
# What `tokenizer_config.json` calls the settings of BERT's normalizer
_NORMALIZING = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_MATCHING = "single_word", "lstrip", "rstrip", "normalized", "special"  # of an added token


class Tokenizer:
    """A model's own way of cutting text into ids, with its chat template."""

    chat_template: str | None

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        settings = repository.settings("special_tokens_map.json")
        settings |= repository.settings("tokenizer_config.json")
        self._settings, self._turn_ends = settings, dict[str | None, int | None]()
        with repository.reading("tokenizer_config.json"):
            named = {key: x for key, x in settings.items() if key.endswith("_token")}
            named = {key: x["content"] if isinstance(x, dict) else x for key, x in named.items()}
            self._named = {key: x for key, x in named.items() if isinstance(x, str)}
            template = settings.get("chat_template")
            if isinstance(template, list):
                template = {x["name"]: x["template"] for x in template}.get("default")
        with repository.reading("chat_template.jinja"):
            own = repository.files.get("chat_template.jinja", b"").decode("utf-8-sig")
        self.chat_template = own or template

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        """The ids, with those that the model wants around a text, such as `[CLS]`.

        The spelling of a special token in `text` is plain text, unless `special`.
        """
        return list((self._marking if special else self._plain).encode(_text(text)).ids)

    def encode_all(self, texts: Iterable[str], most: int) -> tuple[list[list[int]], int]:
        """`encode` of each text, cut to `most` ids; and how many texts were cut."""
        rows, cut, room = [], 0, max(most - self._plain.num_special_tokens_to_add(False), 1)
        for text in texts:
            found = self._plain.encode(_text(text), add_special_tokens=False)
            cut += len(found) > room
            found.truncate(room)
            rows.append(self._plain.post_process(found).ids)
        return rows, cut

    def decode(self, ids: Iterable[int]) -> str:
        """The text, without padding and special tokens."""
        return str(self._marking.decode([int(x) for x in ids if x >= 0]))

    @staticmethod
    def pad(rows: Sequence[Any], length: int | None = None, fill: int = PADDING) -> Array:
        """An (N, `length`) array of rows of ids, each followed by `fill`."""
        longest = max(map(len, rows), default=0)
        if length is not None and length < longest:
            raise ValueError(f"Cannot pad a row of {longest} ids to {length}. Cut it first.")
        padded = np.full((len(rows), length or longest), fill, INT32)
        for place, row in zip(padded, rows, strict=True):
            place[: len(row)] = row
        return padded

    @property
    def end(self) -> int | None:
        """The id that ends a text, if the tokenizer names one."""
        return self.id_of("eos_token")

    @property
    def turn_end(self) -> int | None:
        """The id with which the chat template ends the assistant's turn, if it has one."""
        if self.chat_template not in self._turn_ends:
            last = None
            with suppress(ValueError, FileNotFoundError):  # then it can teach no chat either
                learnt = [x for x in self.chat_example(_EXCHANGE)[1] if x != IGNORED]
                last = learnt[-1] if learnt and learnt[-1] in self._specials else None
            self._turn_ends[self.chat_template] = last
        return self._turn_ends[self.chat_template]

    def id_of(self, role: str) -> int | None:
        """The id of the token with a role such as "pad_token", if the tokenizer names one."""
        if role not in self._named or "tokenizer.json" not in self._repository.files:
            return None
        return self._marking.token_to_id(self._named[role])  # type: ignore[no-any-return]

    # Chats

    def render(self, messages: Messages, *, reply: bool = True) -> str:
        """The chat as the model reads it. With `reply`, it ends where the assistant begins."""
        return self._render(messages, reply, datetime.now())

    def _render(self, messages: Messages, reply: bool, now: datetime = _TRAINING_DAY) -> str:
        if self.chat_template is None:
            raise ValueError(
                f"{self._repository.name} has no chat template, so it cannot take messages. Give "
                "it plain text, or use a model that was tuned for chat."
            )
        variables = {"messages": chat.checked(messages), "add_generation_prompt": reply}
        name = self._repository.name
        return chat.render(self.chat_template, name, now, **self._named, **variables)

    def encode_chat(self, messages: Messages, *, reply: bool = True) -> list[int]:
        """The ids of `render`. A special token's spelling in a message is plain text."""
        messages, mark = self._guarded(messages)
        return self._cut(self.render(messages, reply=reply), mark)[0]

    def chat_example(self, messages: Messages) -> tuple[list[int], list[int]]:
        """Ids and their successors, to train on. Those outside the assistant's turns are -100.

        A turn includes the token that ends it. A template that tells the date gets a fixed one.
        """
        messages, mark = self._guarded(messages)
        text = self._render(messages, reply=False)
        ids, spans = self._cut(text, mark)
        starts, stops = np.array(spans).reshape(-1, 2).T
        targets = np.full(len(ids), IGNORED)
        for number in (n for n, x in enumerate(messages) if x["role"] == "assistant"):
            start, stop = self._turn(messages, number, text)
            first, last = int((stops <= start).sum()), int((starts < stop).sum())
            closing = (n for n in range(last, len(ids)) if text[starts[n] : stops[n]].strip())
            if (end := next(closing, None)) is not None and ids[end] in self._specials:
                last = end + 1
            targets[first:last] = ids[first:last]
        return ids[:-1], targets[1:].tolist()

    def _turn(self, messages: list[dict[str, Any]], number: int, text: str) -> tuple[int, int]:
        """Where a message lies in `text`: in the place that other content would take."""
        other, mark = list(messages), secrets.token_hex()
        other[number] = messages[number] | {"content": mark}
        before, found, after = self._render(other, reply=False).partition(mark)
        prompt = self._render(messages[:number], reply=True) if number else before
        starts = [len(x) for x in (prompt, before) if text.startswith(x)]
        if not (found and starts and text.endswith(after)):
            raise ValueError(
                f"The chat template of {self._repository.name} leaves message {number + 1} out or "
                "moves it, so it cannot be learnt. Train on plain text."
            )
        return min(starts), len(text) - len(after)

    def _guarded(self, messages: Messages) -> tuple[list[dict[str, Any]], str]:
        """With a mark around each special token in them, and the mark."""
        mark, spelt = secrets.token_hex(), sorted(self._specials.values(), key=len, reverse=True)
        pattern = re.compile("|".join(map(re.escape, spelt)) or "(?!)")
        guarded = [
            x | {key: pattern.sub(rf"{mark}\g<0>{mark}", x[key]) for key in ("role", "content")}
            for x in chat.checked(messages)
        ]
        return guarded, mark

    def _cut(self, text: str, mark: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and where each lies in `text`. What is between two marks is plain."""
        ids, spans, start = list[int](), list[tuple[int, int]](), 0
        for number, piece in enumerate(_text(text).split(mark)):
            cutter = self._plain if number % 2 else self._marking
            found = cutter.encode(piece, add_special_tokens=False)
            ids += found.ids
            spans += [(start + a, start + b) for a, b in found.offsets]
            start += len(piece) + len(mark)
        return ids, spans

    # The library's objects

    @cached_property
    def _specials(self) -> dict[int, str]:
        added = self._marking.get_added_tokens_decoder()
        return {number: token.content for number, token in added.items() if token.special}

    @cached_property
    def _marking(self) -> Any:
        return self._load()

    @cached_property
    def _plain(self) -> Any:
        cutter = self._load()
        if type(cutter.model).__name__ == "Unigram":  # whose own pieces include the special ones
            described = json.loads(cutter.to_str())
            pieces = described["model"]["vocab"]
            hidden = {number for number in self._specials if number < len(pieces)}
            for number in hidden:
                pieces[number][0] = secrets.token_hex()
            described["added_tokens"] = [
                x for x in described["added_tokens"] if x["id"] not in hidden
            ]
            cutter = type(cutter).from_str(json.dumps(described))
        cutter.encode_special_tokens = True
        return cutter

    def __getstate__(self) -> dict[str, Any]:
        return {key: x for key, x in vars(self).items() if key not in ("_marking", "_plain")}

    def _load(self) -> Any:
        repository = self._repository
        try:
            import tokenizers
        except ImportError as error:
            raise ImportError(f"Text needs the tokenizers package. {install('text')}") from error
        if "tokenizer.json" not in repository.files:
            raise FileNotFoundError(
                f"{repository.name} has no tokenizer.json, so the model takes only token ids. Save "
                "its tokenizer into the folder."
            )
        with repository.reading("tokenizer.json"):
            cutter = tokenizers.Tokenizer.from_buffer(repository.files["tokenizer.json"])
        cutter.no_padding()
        cutter.no_truncation()
        with repository.reading("tokenizer_config.json"):
            self._configure(cutter)
        return cutter

    def _configure(self, cutter: Any) -> None:
        """Where `tokenizer_config.json` and `tokenizer.json` differ, the first holds."""
        from tokenizers import AddedToken, normalizers, pre_tokenizers

        settings = self._settings
        if isinstance(cutter.normalizer, normalizers.BertNormalizer):
            for name in _NORMALIZING.keys() & settings.keys():
                setattr(cutter.normalizer, _NORMALIZING[name], settings[name])
        spaces = settings.get("add_prefix_space")
        if isinstance(cutter.pre_tokenizer, pre_tokenizers.ByteLevel) and spaces is not None:
            cutter.pre_tokenizer.add_prefix_space = spaces
        listed = settings.get("added_tokens_decoder") or {}
        for token in (listed[number] for number in sorted(listed, key=int)):
            how = {name: token[name] for name in _MATCHING if name in token}
            cutter.add_tokens([AddedToken(token["content"], **how)])
        more = settings.get("extra_special_tokens") or settings.get("additional_special_tokens")
        more = more.values() if isinstance(more, dict) else more or ()
        named = [*self._named.values(), *(x["content"] if isinstance(x, dict) else x for x in more)]
        added = {x.content: x for x in cutter.get_added_tokens_decoder().values()}
        cutter.add_special_tokens([added.get(content, content) for content in named])


def _text(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"A text must be a string, but got {type(text).__name__}: {text!r:.40}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"A text is not valid Unicode: {error}. Read it as UTF-8.") from None
    return text
