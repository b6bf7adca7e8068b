"""Records by their number, for loaders that shuffle."""

import os
from abc import ABC, abstractmethod
from array import array
from pathlib import Path

from singa.io._base import FormatError, PathLike, Record
from singa.io._binfile import KEYED, KEYLESS, complete_records, walk
from singa.io._lmdb import Database


def record_format(path: PathLike) -> str | None:
    """Which of "BinFile" and "LMDB" the content of `path` looks like, if either."""
    if Path(path, "data.mdb").is_file():
        return "LMDB"
    if Path(path).is_file():
        with open(path, "rb") as file:
            if file.read(3) in (KEYED[:3], KEYLESS[:3]):
                return "BinFile"
    return None


class RecordIndex(ABC):
    """`len(index)` records, with `index[number]` a key and a value. Only the index is in memory.

    It may be shared among threads and pickled for other processes, and needs no closing.
    """

    path: str

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, number: int) -> Record: ...

    def describe(self, number: int, key: bytes) -> str:
        """How an error message should name a record."""
        name = f" ({key[:200].decode(errors='backslashreplace')})" if key else ""
        return f"{self.path}: record {number}{name}"

    def _changed(self) -> FormatError:
        return FormatError(f"{self.path} has changed since it was opened. Open it again.")


def index_records(path: PathLike) -> RecordIndex:
    """Index the LMDB or BinFile at `path`, without loading its values."""
    return (_LMDBIndex if os.path.isdir(path) else _BinFileIndex)(os.path.abspath(path))


class _BinFileIndex(RecordIndex):
    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            records = complete_records(file, path, load=False)
            self._offsets = array("q", (offset for offset, _, _ in records))

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, number: int) -> Record:
        # Opening costs microseconds, and leaves no position to share between threads or processes.
        with open(self.path, "rb") as file:
            for _, key, value in walk(file, self.path, start=self._offsets[number], number=number):
                return key, value
        raise self._changed()


class _LMDBIndex(RecordIndex):
    def __init__(self, path: str) -> None:
        self.path = path
        self._database = Database.open(path)
        self._keys = self._database.keys()

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, number: int) -> Record:
        key = self._keys[number]
        if (value := self._database.get(key)) is None:
            raise self._changed()
        return key, value

    def __getstate__(self) -> tuple[str, list[bytes]]:
        return self.path, self._keys

    def __setstate__(self, state: tuple[str, list[bytes]]) -> None:
        self.path, self._keys = state
        self._database = Database.open(self.path, trusted=True)
