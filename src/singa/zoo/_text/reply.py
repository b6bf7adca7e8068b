"""Generated tokens as text, a piece at a time."""

from collections.abc import Container, Iterator, Sequence
from typing import Literal, Self

from singa.zoo._text.tokenizer import Tokenizer

_DAMAGED = "\N{REPLACEMENT CHARACTER}"


class Reply:
    """An iterator of the pieces of a new text. A piece never holds part of a character."""

    prompt_ids: list[int]
    ids: list[int]
    """The new tokens so far, with the one that ended the text."""
    finish_reason: Literal["stop", "length"] | None
    """At the end: whether the text ended, or ran out of tokens."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt_ids: list[int],
        tokens: Iterator[int],
        *,
        ends: Container[int],
        stop: Sequence[str],
        continues: bool,
    ) -> None:
        self.prompt_ids, self.ids, self.finish_reason = prompt_ids, [], None
        # Whether a token begins with a space may depend on there being one before it.
        before = prompt_ids[-8:] if continues else []
        # A run of byte tokens that starts within a character would all be decoded as damaged.
        while before and tokenizer.decode(before).startswith(_DAMAGED):
            del before[0]
        self._pieces = self._until(stop, self._decoded(tokenizer, before, tokens, ends))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._pieces)

    def _decoded(
        self, tokenizer: Tokenizer, told: list[int], tokens: Iterator[int], ends: Container[int]
    ) -> Iterator[str]:
        waiting: list[int] = []

        def piece() -> str:
            return tokenizer.decode(told + waiting)[len(tokenizer.decode(told)) :]

        for token in tokens:
            self.ids.append(token)
            if token not in ends:
                waiting.append(token)
                if (text := piece()) and not text.endswith(_DAMAGED):
                    yield text
                    told, waiting = waiting, []
        yield piece()
        self.finish_reason = "stop" if self.ids[-1] in ends else "length"

    def _until(self, stop: Sequence[str], pieces: Iterator[str]) -> Iterator[str]:
        """What may be the start of one of `stop` is held back."""
        held = ""
        for piece in pieces:
            held += piece
            if found := [held.index(x) for x in stop if x in held]:
                self.finish_reason, held = "stop", held[: min(found)]
                break
            starts = (n for n in range(len(held)) if any(x.startswith(held[n:]) for x in stop))
            if safe := next(starts, len(held)):
                yield held[:safe]
                held = held[safe:]
        if held:
            yield held
