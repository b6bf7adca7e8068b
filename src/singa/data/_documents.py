"""What a language model learns from: chats and texts as JSON Lines, or a file of plain text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

from singa.data._errors import DataError, quoted, some
from singa.data._sources import JSON_LINES, Source, existing
from singa.data._table.files import check_unpacked_size
from singa.data._table.records import json_lines
from singa.data._text import reading_text

Message: TypeAlias = dict[str, str]  # its "role" and its "content"

ROLES = ("system", "user", "assistant")
_PLAIN = (".txt", ".text", ".md")
_COUNTS = "weight", 1  # how OpenAI's files say that a turn is learnt, as all are here
_FORMS = (
    'Give JSON Lines (.jsonl) of {"messages": [{"role": "user", "content": "..."}, {"role": '
    '"assistant", "content": "..."}]} or of {"text": "..."}, or plain text (.txt).'
)


class Document(NamedTuple):
    source: str
    content: str | list[Message]


def read_documents(source: Source, encoding: str | None) -> list[Document]:
    path = existing(source)
    if not (path.is_file() and _name(path).endswith((*JSON_LINES, *_PLAIN))):
        raise DataError(f"{path} is not a file that a language model learns from. {_FORMS}")
    check_unpacked_size(path)
    with reading_text(path, encoding) as file:
        if is_plain(path):
            found = [Document(str(path), text)] if (text := file.read()).strip() else []
        else:
            found = [_document(f"{path}:{line}", x) for line, x in json_lines(file, path)]
    if not found:
        raise DataError(f"{path} is empty. {_FORMS}")
    if is_plain(path) and ("\0" in text or _is_chat(text.lstrip().partition("\n")[0])):
        raise DataError(f"{path} is not plain text. If it has a chat on each line, name it .jsonl.")
    return found


def is_plain(source: Source) -> bool:
    return _name(Path(source)).endswith(_PLAIN)


def holds_chats(source: Source, encoding: str | None) -> bool:
    """By its first line."""
    if not ((path := Path(source)).is_file() and _name(path).endswith(JSON_LINES)):
        return False
    with reading_text(path, encoding) as file:
        return _has_messages(next(json_lines(file, path), (0, None))[1])


def messages_in(given: object, where: str) -> list[Message]:
    """A chat in OpenAI's form, as far as it is text."""
    if not (isinstance(given, list) and given and all(isinstance(x, dict) for x in given)):
        raise DataError(
            f'{where}: "messages" must be a list such as [{{"role": "user", "content": "Hello"}}].'
        )
    return [_message(x, f"{where}, message {number}") for number, x in enumerate(given, 1)]


def checked_text(given: object, where: str) -> str:
    if not isinstance(given, str):
        raise DataError(f"{where} must be text, but is {quoted(json.dumps(given))}.")
    try:
        given.encode()
    except UnicodeError:
        raise DataError(f"{where} has half of a surrogate pair. Correct its escapes.") from None
    return given


def _message(given: dict[str, object], where: str) -> Message:
    role = "system" if given.get("role") == "developer" else given.get("role")
    if role not in ROLES:
        raise DataError(
            f'{where}: "role" must be one of {some(ROLES)}, but is {quoted(str(role))}.'
        )
    others = (key for key, x in given.items() if x not in (None, [], "") and (key, x) != _COUNTS)
    if unknown := [key for key in others if key not in ("role", "content")]:
        raise DataError(f'{where}: {some(unknown)} is not supported. Give "role" and "content".')
    content = given.get("content")
    parts = _texts_of(content, where) if isinstance(content, list) else [content]
    text = "\n".join(checked_text(part, f'{where}: "content"') for part in parts)
    return {"role": str(role), "content": text}


def _texts_of(parts: list[object], where: str) -> Iterator[object]:
    for part in parts:
        if not (isinstance(part, dict) and part.get("type") == "text"):
            raise DataError(f'{where}: only parts of the type "text" are supported.')
        yield part.get("text")


def _document(where: str, record: object) -> Document:
    if not (isinstance(record, dict) and record.keys() & {"messages", "text"}):
        raise DataError(f'{where} has neither "messages" nor "text". {_FORMS}')
    if "messages" not in record:
        return Document(where, checked_text(record["text"], f'{where}: "text"'))
    if record.get("tools") or record.get("functions"):
        raise DataError(f"{where} has tools, which are not supported. Leave such chats out.")
    messages = messages_in(record["messages"], where)
    if not any(message["role"] == "assistant" for message in messages[1:]):
        raise DataError(f'{where} has no reply by the "assistant" to learn. Add one, or remove it.')
    if record.get("system"):  # where some files keep it
        first = _message({"role": "system", "content": record["system"]}, f'{where}: "system"')
        if messages[0]["role"] != "system":
            messages.insert(0, first)
        elif messages[0] != first:
            raise DataError(f'{where} has both "system" and a system message. Keep one.')
    return Document(where, messages)


def _name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz")


def _has_messages(record: object) -> bool:
    return isinstance(record, dict) and isinstance(record.get("messages"), list)


def _is_chat(line: str) -> bool:
    try:
        return _has_messages(json.loads(line))
    except (ValueError, RecursionError):
        return False
