"""TextFile: one record a line, as bytes, with no escaping. The key is the line's number from 0."""

import io
import os
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator

from singa.io._base import FormatError, PathLike, Reader, Record, Writer


class TextFileReader(Reader):
    """Reads lines without their `\\n`. Blank lines are records, and a `\\r` stays."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self._file = io.BufferedReader(io.FileIO(self.path))

    def _records(self) -> Iterator[Record]:
        self._file.seek(0)
        head = self._file.read(3)
        if head.startswith((BOM_UTF16_BE, BOM_UTF16_LE)):
            raise FormatError(
                f"{self.path} is UTF-16, whose lines cannot be split as bytes. Save it as UTF-8."
            )
        offset, number = len(head) if head == BOM_UTF8 else 0, 0
        while True:
            self._file.seek(offset)
            if not (line := self._file.readline()):
                return
            yield b"%d" % number, line.removesuffix(b"\n")
            offset, number = offset + len(line), number + 1

    def _release(self) -> None:
        self._file.close()


class TextFileWriter(Writer):
    """Writes each value and a `\\n`. Keys are dropped, and an empty value is a blank line."""

    def __init__(self, path: PathLike, mode: str = "create") -> None:
        super().__init__(path, mode)
        self._file = io.BufferedRandom(io.FileIO(self.path, "a+" if mode == "append" else "w+"))
        if self._file.tell():
            self._file.seek(-1, os.SEEK_END)
            if self._file.read(1) != b"\n":  # or the next value would join the last line
                self._file.write(b"\n")

    def _write(self, key: bytes, value: bytes) -> bool:
        if b"\n" in value:
            raise ValueError(
                f"The value {value[:60]!r} has a line break, so it would read back from "
                f"{self.path} as several records. Remove that, or write a BinFile."
            )
        if not self._file.tell() and value.startswith((BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE)):
            raise ValueError(
                f"The first value of {self.path} begins with a byte order mark, so it would not "
                "read back. Remove that, or write a BinFile."
            )
        self._file.write(value + b"\n")
        return True

    def _flush(self) -> None:
        self._file.flush()

    def _release(self) -> None:
        self._file.close()
