"""Reading users' text."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from singa.data._errors import DataError, option


@contextmanager
def reading_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Open `path`, by default as UTF-8 with or without a byte order mark."""
    try:
        file = path.open(encoding=encoding or "utf-8-sig")
    except LookupError as error:
        raise DataError(
            f"{encoding!r} is not a text encoding. Give {option('encoding')} one such as cp1252."
        ) from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    with file:
        try:
            yield file
        except UnicodeError as error:
            raise DataError(
                f"{path} is not text in the encoding {encoding or 'UTF-8'}. Save it as UTF-8, or "
                f"name its encoding with {option('encoding')}; Excel writes cp1252 or utf-16."
            ) from error


def plain(text: str) -> str:
    """Text without the differences that cannot be seen: outer spaces, and how accents are coded."""
    return unicodedata.normalize("NFC", text.strip().lstrip("\ufeff"))
