"""The requests of OpenAI's API. A field that would change the answer is obeyed or refused."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from singa.data._documents import Message, checked_text, messages_in
from singa.data._errors import quoted

MOST_INPUTS, MOST_STOPS = 2048, 16

# Which model is asked for, and what the caller's own records are: none changes an answer.
_NOTES = {"model", "user", "metadata", "safety_identifier", "prompt_cache_key", "service_tier"}
# These are accepted only with a value that asks for nothing.
_IDLE: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "parallel_tool_calls": (True, False),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "store": (False,),
}


class Chat(NamedTuple):
    messages: list[Message]
    max_tokens: int | None
    sampling: dict[str, Any]  # `generate`'s options
    streams: bool
    streams_usage: bool


class Embedding(NamedTuple):
    texts: list[str]
    in_base64: bool
    dimensions: int | None


def read_chat(body: bytes) -> Chat:
    fields = _fields(body)
    messages = messages_in(fields.pop("messages", None), "The request")
    limits = [_number(fields, name, int, 1) for name in ("max_tokens", "max_completion_tokens")]
    sampling = {
        "stop": _texts(fields.pop("stop", []), "stop", MOST_STOPS),
        "temperature": _number(fields, "temperature", float, 0, 2),
        "top_p": _number(fields, "top_p", float, 0, 1),
        "top_k": _number(fields, "top_k", int, 1),
        "seed": _number(fields, "seed", int, -math.inf),
        "repetition_penalty": _number(fields, "repetition_penalty", float, 0.01),
    }
    options = fields.pop("stream_options", {})
    if not isinstance(options, dict):
        raise ValueError('"stream_options" must be an object, such as {"include_usage": true}.')
    streams, streams_usage = _flag(fields, "stream"), _flag(options, "include_usage")
    _refuse(options, {"include_obfuscation": (False,)})
    _refuse(fields, _IDLE)
    return Chat(messages, min(filter(None, limits), default=None), sampling, streams, streams_usage)


def read_embedding(body: bytes) -> Embedding:
    fields = _fields(body)
    if not (texts := _texts(fields.pop("input", []), "input", MOST_INPUTS)):
        raise ValueError('Give "input": a text, or a list of texts.')
    if (form := fields.pop("encoding_format", "float")) not in ("float", "base64"):
        raise ValueError('"encoding_format" must be "float" or "base64".')
    dimensions = _number(fields, "dimensions", int, 1)
    _refuse(fields, {})
    return Embedding(texts, form == "base64", dimensions)


def _fields(body: bytes) -> dict[str, Any]:
    """A null is a field that was left out."""
    try:
        sent = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The body is not JSON ({error}).") from None
    if not isinstance(sent, dict):
        raise ValueError("The body must be a JSON object.")
    return {name: value for name, value in sent.items() if value is not None}


def _number(
    fields: dict[str, Any], name: str, kind: type, least: float, most: float = math.inf
) -> Any:
    value = fields.pop(name, None)
    if value is None or (type(value) in (int, kind) and least <= value <= most):
        return value
    span = f" from {least} {'up' if most == math.inf else f'to {most}'}" if least >= 0 else ""
    wanted = "a whole number" if kind is int else "a number"
    raise ValueError(f'"{name}" must be {wanted}{span}, but is {quoted(json.dumps(value))}.')


def _flag(fields: dict[str, Any], name: str) -> bool:
    if not isinstance(value := fields.pop(name, None), bool | None):
        raise ValueError(f'"{name}" must be true or false.')
    return bool(value)


def _texts(given: object, name: str, most: int) -> list[str]:
    every = given if isinstance(given, list) else [given]
    if len(every) > most:
        raise ValueError(f'"{name}" may have {most:,} texts at most, but has {len(every):,}.')
    if "" in every:
        raise ValueError(f'"{name}" has an empty text. Leave that out.')
    return [checked_text(text, f'Each "{name}"') for text in every]


def _refuse(fields: Mapping[str, Any], idle: Mapping[str, tuple[object, ...]]) -> None:
    for name, value in fields.items():
        if name not in _NOTES and value is not None and value not in idle.get(name, ()):
            other = f", or give {json.dumps(idle[name][0])}" if name in idle else ""
            raise ValueError(f"{quoted(name)} is not supported. Leave it out{other}.")
