"""LMDB: a folder holding `data.mdb`, with the records in the unnamed database."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from singa._core.extras import install
from singa.io._base import FormatError, PathLike, Reader, Record, Writer

_PENDING_BYTES = 64 * 2**20  # a writer that holds more than this flushes by itself
_RECORD_OVERHEAD = 128  # what Python needs to hold one, roughly

# LMDB allows a process one handle on each database, so readers and writers share theirs.
_databases: weakref.WeakValueDictionary[tuple[int, int], Database] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def _library() -> Any:
    try:
        import lmdb
        import lmdb.verify
    except ImportError as error:
        raise ImportError(f"LMDB needs an extra. {install('lmdb')}") from error
    return lmdb


def _identity(path: str) -> tuple[int, int]:
    status = Path(path, "data.mdb").stat()
    return status.st_dev, status.st_ino


def _verify(path: str) -> None:
    """LMDB trusts its file, and a damaged one could crash the process."""
    checker = _library().verify
    try:
        problems = checker.verify(path, subdir=True)
    except checker.VerifyError as error:
        problems = [str(error)]
    if problems and not _are_spare_pages(problems):
        raise _damaged(path, problems[0])


def _are_spare_pages(problems: list[str]) -> bool:
    """A value replaced by a smaller one keeps its pages, which the verifier takes for a leak."""
    spare = 0
    for problem in problems:
        if pages := re.search(r"header mp_pages (\d+) != OVPAGES\(\d+\)=(\d+)", problem):
            if (extra := int(pages[1]) - int(pages[2])) < 0:
                return False
            spare += extra
        elif not re.search(rf"walked \d+ overflow pages|^{spare} page\(s\) are neither", problem):
            return False
    return "a leak" in problems[-1]


def _damaged(path: str, problem: str) -> FormatError:
    return FormatError(
        f"{path} is damaged, or is not an LMDB: {problem}. Restore it or write it again."
    )


class Database:
    """An open environment, which closes with its last user. No transaction outlasts a call."""

    def __init__(self, path: str, *, writable: bool) -> None:
        self.path, self.writable = path, writable
        self._lock = threading.Lock()  # growing the map would end other threads' transactions
        # Reading never creates the lock file, so data sets may be read-only.
        locking = writable or os.access(Path(path, "lock.mdb"), os.W_OK)
        with self._explaining():
            self._environment = _library().open(path, readonly=not writable, lock=locking)
            size = (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]
            if Path(path, "data.mdb").stat().st_size < size:  # perhaps within a large value
                self._environment.close()
                raise _damaged(path, f"data.mdb is cut short of its {size:,} bytes")
            if self._environment.open_db().flags()["dupsort"]:
                self._environment.close()
                raise FormatError(f"{path} allows several values for a key; records have one.")
        self.max_key_size: int = self._environment.max_key_size()

    @classmethod
    def open(cls, path: str, *, writable: bool = False, trusted: bool = False) -> Database:
        with _opening:
            database = _databases.get(identity := _identity(path))
            if database is None:
                if not trusted:
                    _verify(path)
                database = _databases[identity] = cls(path, writable=writable)
        if writable and not database.writable:
            raise ValueError(f"{path} is open for reading. Close its readers before appending.")
        return database

    @classmethod
    def create(cls, path: str) -> Database:
        _library()
        os.mkdir(path)
        with _opening:
            database = cls(path, writable=True)
            _databases[_identity(path)] = database
        return database

    def count(self) -> int:
        with self._explaining():
            return int(self._environment.stat()["entries"])

    def get(self, key: bytes) -> bytes | None:
        with self._explaining(), self._environment.begin() as transaction:
            value: bytes | None = transaction.get(key)
            return value

    def keys(self) -> list[bytes]:
        with self._explaining(), self._environment.begin() as transaction:
            return list(transaction.cursor().iternext(values=False))

    def after(self, key: bytes) -> Record | None:
        """The first record with a greater key."""
        with self._explaining(), self._environment.begin() as transaction:
            cursor = transaction.cursor()
            found = cursor.set_range(key) and (cursor.key() != key or cursor.next())
            return cursor.item() if found else None

    def commit(self, records: dict[bytes, bytes]) -> None:
        """Write `records` in one transaction, and forget them."""
        with self._explaining():
            while records:
                try:
                    with self._environment.begin(write=True) as transaction:
                        transaction.cursor().putmulti(records.items())
                    records.clear()
                except _library().MapFullError:
                    self._environment.set_mapsize(2 * self._environment.info()["map_size"])

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except _library().Error as error:
                raise OSError(f"LMDB cannot use {self.path}: {error}") from error


class LMDBReader(Reader):
    """Reads an LMDB in the bytewise order of its keys, after checking its structure."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self._database = Database.open(self.path)

    def _records(self) -> Iterator[Record]:
        key = b""
        while record := self._database.after(key):
            yield record
            key = record[0]

    def _count(self) -> int:
        return self._database.count()

    def _release(self) -> None:
        del self._database


class LMDBWriter(Writer):
    """Writes an LMDB, one transaction a flush. A repeated key overwrites; empty values are kept.

    `"create"` needs a path that is free, and `"append"` a database that exists.
    """

    def __init__(self, path: PathLike, mode: str = "create") -> None:
        super().__init__(path, mode)
        if mode == "create":
            self._database = Database.create(self.path)
        else:
            self._database = Database.open(self.path, writable=True)
        self._pending: dict[bytes, bytes] = {}
        self._pending_bytes = 0
        self._finish = weakref.finalize(self, self._database.commit, self._pending)

    def _write(self, key: bytes, value: bytes) -> bool:
        limit = self._database.max_key_size
        if not 0 < len(key) <= limit:
            raise ValueError(
                f"{self.path}: an LMDB key needs 1 to {limit} bytes, and {key[:40]!r} has "
                f"{len(key)}. Change the key, or write a BinFile."
            )
        self._pending[key] = value
        self._pending_bytes += len(key) + len(value) + _RECORD_OVERHEAD
        if self._pending_bytes > _PENDING_BYTES:
            self._flush()
        return True

    def _flush(self) -> None:
        self._database.commit(self._pending)
        self._pending_bytes = 0

    def _release(self) -> None:
        del self._database
        self._finish()
