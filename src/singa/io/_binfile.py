"""BinFile: records back to back, each a mark, perhaps a key, and a value.

The mark is `sg`, a byte that is 1 if there is a key, and a spare byte. Key and value each follow
their length, a little-endian uint64.
"""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from singa._core.files import replacing
from singa.io._base import FormatError, PathLike, Reader, Record, TornRecordWarning, Writer

MAX_FIELD_BYTES = 2**31  # SINGA's own ceiling. A greater length is damage, not a torn tail.
KEYED, KEYLESS = b"sg\x01\x00", b"sg\x00\x00"

_CAPACITY = 10 * 2**20
_READ_AHEAD = 2**18  # more would not stay in the processor's cache until it is copied out


class TornRecord(FormatError):
    """The file ends inside the record that begins at byte `start`."""

    start: int


def starts_record(mark: bytes) -> bool:
    """Whether `mark` is the beginning of a record, as far as it goes."""
    return KEYED.startswith(mark[:3]) or KEYLESS.startswith(mark[:3])


def write_record(file: BinaryIO, key: bytes, value: bytes) -> None:
    if (size := max(len(key), len(value))) > MAX_FIELD_BYTES:
        raise ValueError(f"A key or value can have 2 GiB at most, not {size:,} bytes. Split it.")
    head = KEYED + len(key).to_bytes(8, "little") + key if key else KEYLESS
    file.write(head + len(value).to_bytes(8, "little"))
    file.write(value)


def walk(
    file: BinaryIO, path: str, *, load: bool = True, start: int = 0, number: int = 0
) -> Iterator[tuple[int, bytes, bytes]]:
    """The offset, key and value of each record from byte `start`, where record `number` is.

    Values are left empty unless `load`. The file may be moved between steps.
    """
    size, end = os.fstat(file.fileno()).st_size, start

    def field(*, wanted: bool) -> bytes:
        nonlocal end
        length = int.from_bytes(file.read(8), "little")
        end += 8 + length  # counted here, since `tell` is a system call
        if length > MAX_FIELD_BYTES:
            raise damaged(f"claims {length:,} bytes, and the limit is 2 GiB")
        if end > size:
            raise torn()
        if not wanted:
            file.seek(length, os.SEEK_CUR)
            return b""
        data = file.read(length)
        if len(data) < length:
            raise damaged("was cut while it was being read")
        return data

    def damaged(problem: str) -> FormatError:
        return FormatError(
            f"{path}: record {number} (at byte {start}) {problem}. "
            "The file is damaged, or is not a BinFile; restore it or write it again."
        )

    def torn() -> TornRecord:
        error = TornRecord(
            f"{path}: record {number} (at byte {start}) is cut short after {size - start} bytes."
        )
        error.start = start
        return error

    while start < size:
        file.seek(start)
        mark, end = file.read(4), start + 4
        if not starts_record(mark):
            raise damaged(f"begins with {mark!r}, not with a record's mark")
        key = field(wanted=True) if mark[2:3] == b"\x01" else b""
        value = field(wanted=load)
        # With no checksum, the next mark is the only evidence that this record's lengths are right.
        if not starts_record(following := file.read(3)):
            raise damaged(f"is followed by {following!r}, not by the mark of record {number + 1}")
        yield start, key, value
        start, number = end, number + 1


def complete_records(
    file: BinaryIO, path: str, *, load: bool = True
) -> Iterator[tuple[int, bytes, bytes]]:
    """`walk`, with only a warning for a torn tail."""
    try:
        yield from walk(file, path, load=load)
    except TornRecord as torn:
        warnings.warn(f"{torn} Only the records before it are read.", TornRecordWarning, 4)


class BinFileReader(Reader):
    """Reads a BinFile, holding at most `capacity` bytes ahead of the record in hand."""

    def __init__(self, path: PathLike, capacity: int = _CAPACITY) -> None:
        super().__init__(path)
        _check_capacity(capacity)
        self._location = os.path.abspath(path)
        self._file = io.BufferedReader(io.FileIO(self.path), min(capacity, _READ_AHEAD))

    def _records(self) -> Iterator[Record]:
        for _, key, value in complete_records(self._file, self.path):
            yield key, value

    def _count(self) -> int:
        with open(self._location, "rb") as file:  # whose small buffer leaves the values unread
            return sum(1 for _ in complete_records(file, self.path, load=False))

    def _release(self) -> None:
        self._file.close()


class BinFileWriter(Writer):
    """Writes a BinFile through a buffer of `capacity` bytes. Empty values are not written.

    `"create"` empties the file; `"append"` first cuts off a torn last record.
    """

    def __init__(self, path: PathLike, mode: str = "create", capacity: int = _CAPACITY) -> None:
        super().__init__(path, mode)
        _check_capacity(capacity)
        if mode == "append":
            with suppress(FileNotFoundError), open(self.path, "r+b") as file:
                _cut_torn_tail(file, self.path)
        raw = io.FileIO(self.path, "a" if mode == "append" else "w")
        self._file = io.BufferedWriter(raw, capacity)

    def _write(self, key: bytes, value: bytes) -> bool:
        if value:
            write_record(self._file, key, value)
        return bool(value)

    def _flush(self) -> None:
        self._file.flush()

    def _release(self) -> None:
        self._file.close()


def _check_capacity(capacity: int) -> None:
    if capacity < 1:
        raise ValueError(f"`capacity` is a buffer's size in bytes, 1 or more, not {capacity}.")


def _cut_torn_tail(file: BinaryIO, path: str) -> None:
    try:
        for _ in walk(file, path, load=False):
            pass
    except TornRecord as torn:
        file.seek(torn.start)
        tail, fate = file.read(), "It is removed."
        # A damaged length in the middle of a file looks just like a torn value that holds marks.
        if tail.find(KEYED, 1) > 0 or tail.find(KEYLESS, 1) > 0:
            spare = f"{path}.torn-{os.urandom(4).hex()}"
            with replacing(spare) as copy:
                copy.write(tail)
            fate = f"It may hold further records, so it is moved to {spare}."
        warnings.warn(f"{torn} {fate}", TornRecordWarning, 3)
        file.truncate(torn.start)
