"""Chat templates, which come from strangers and so render in Jinja's sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn, TypeAlias

from jinja2 import Template, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

Messages: TypeAlias = Sequence[Mapping[str, Any]]


def checked(messages: Messages) -> list[dict[str, Any]]:
    example = '[{"role": "user", "content": "Hello"}]'
    if not isinstance(messages, list | tuple) or not messages:
        raise ValueError(f"A chat must be a list of one or more messages, as in {example}.")
    for number, message in enumerate(messages, 1):
        for key in "role", "content":
            if not (isinstance(message, Mapping) and isinstance(message.get(key), str)):
                raise ValueError(f"Message {number} needs text for {key!r}, as in {example}.")
    return list(map(dict, messages))


def render(template: str, name: str, now: datetime, /, **variables: Any) -> str:
    variables["strftime_now"] = lambda form: now.strftime(form)
    try:
        return _compiled(template).render(tools=None, documents=None, **variables)
    except Exception as error:  # a template can fail in any way that an expression can
        raise ValueError(f"The chat template of {name} fails on these messages: {error}") from error


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text, and changes nothing."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@lru_cache(maxsize=8)
def _compiled(template: str) -> Template:
    def raise_exception(message: str) -> NoReturn:
        raise ValueError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
    )
    environment.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
    environment.globals["raise_exception"] = raise_exception
    return environment.from_string(template)
