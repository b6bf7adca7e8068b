"""Reading users' text."""

import gzip
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from singa.data._errors import DataError, option


@contextmanager
def reading_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Open `path`, by default as UTF-8 with or without a byte order mark."""
    try:
        file = _open(path, encoding or "utf-8-sig")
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
                f"{path}:{_first_bad_line(path, file.encoding)} is not text in the encoding "
                f"{encoding or 'UTF-8'}. Save the file as UTF-8, or name its encoding with "
                f"{option('encoding')}; Excel writes cp1252 or utf-16."
            ) from error


def _open(path: Path, encoding: str, errors: str = "strict") -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding, errors=errors)
    return path.open(encoding=encoding, errors=errors)


def _first_bad_line(path: Path, encoding: str) -> int:
    line = 1
    # UTF-16 without a byte order mark is refused even with `errors`.
    with _open(path, encoding, "replace") as file, suppress(UnicodeError):
        while text := file.read(1 << 20):
            good, bad, _ = text.partition("\ufffd")
            line += good.count("\n")
            if bad:
                break
    return line


def plain(text: str) -> str:
    """Text without the differences that cannot be seen: outer spaces, and how accents are coded."""
    return unicodedata.normalize("NFC", text.strip().lstrip("\ufeff"))
