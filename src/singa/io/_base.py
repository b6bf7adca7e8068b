"""What the readers and writers of every record format have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
Record: TypeAlias = tuple[bytes, bytes]


class FormatError(ValueError):
    """A file or a record is damaged, past a limit, or not in the format it was read as."""


class TornRecordWarning(UserWarning):
    """The last record of a BinFile is cut short, as when its writer was killed."""


class _Store(ABC):
    def __init__(self, path: PathLike) -> None:
        self.path = os.fspath(path)
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r})"

    def close(self) -> None:
        """Let go of the file. Closing twice does no harm."""
        if not self._closed:
            self._closed = True
            self._release()

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"{self} is closed. Open a new one.")

    @abstractmethod
    def _release(self) -> None: ...


class Reader(_Store):
    """A source of `(key, value)` records, both `bytes`.

    Only `read` and `seek_to_first` use the position; iterating and counting leave it alone.
    """

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self._cursor: Iterator[Record] | None = None
        self._failure: Exception | None = None

    def __iter__(self) -> Iterator[Record]:
        self._check_open()
        for record in self._records():
            yield record
            self._check_open()

    def read(self) -> Record | None:
        """The next record, or `None` after the last."""
        self._check_open()
        if self._failure:  # a second try must not look like the end of the file
            raise self._failure
        self._cursor = self._cursor or self._records()
        try:
            return next(self._cursor, None)
        except Exception as failure:
            self._failure = failure
            raise

    def seek_to_first(self) -> None:
        self._cursor = self._failure = None

    def count(self) -> int:
        """How many records iterating gives."""
        self._check_open()
        return self._count()

    def close(self) -> None:
        self.seek_to_first()
        super().close()

    @abstractmethod
    def _records(self) -> Iterator[Record]:
        """Every record. Several of these iterators may be in use at once."""

    def _count(self) -> int:
        return sum(1 for _ in self._records())


class Writer(_Store):
    """A sink for records. `mode` is `"create"` or `"append"`."""

    def __init__(self, path: PathLike, mode: str = "create") -> None:
        if mode not in ("create", "append"):
            raise ValueError(f'A writer\'s mode is "create" or "append", not {mode!r}.')
        super().__init__(path)

    def write(self, key: bytes | str, value: bytes | str) -> bool:
        """Add a record, and tell whether the format kept it. A `str` is written as UTF-8."""
        self._check_open()
        return self._write(as_bytes(key, "key"), as_bytes(value, "value"))

    def flush(self) -> None:
        """Put every record so far in the file, where it outlives this process."""
        self._check_open()
        self._flush()

    @abstractmethod
    def _write(self, key: bytes, value: bytes) -> bool: ...

    @abstractmethod
    def _flush(self) -> None: ...


def as_bytes(data: bytes | str, role: str) -> bytes:
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if isinstance(data, str):
        return data.encode()
    raise TypeError(f"A record's {role} must be bytes or str, not {type(data).__name__}.")
