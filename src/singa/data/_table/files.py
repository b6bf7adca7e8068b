"""Opening a table, whatever holds it."""

import gzip
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from singa.data._errors import DataError
from singa.data._sources import JSON_LINES, PARQUET, SHEETS, check_kind, existing
from singa.data._table.delimited import read_delimited
from singa.data._table.frames import FRAME, is_frame, read_frame, read_parquet
from singa.data._table.margins import Known, without_margins
from singa.data._table.records import Rows, read_json_lines, read_rows
from singa.data._table.sheets import read_workbook
from singa.data._table.table import MAX_BYTES, Table, check_bytes
from singa.io._images import SUFFIXES

TableSource: TypeAlias = Any  # a path, a DataFrame or `Rows`


def is_in_memory(source: object) -> bool:
    return isinstance(source, Rows) or is_frame(source)


def name_of(source: TableSource) -> str:
    if isinstance(source, Rows):
        return source.name
    return FRAME if is_frame(source) else str(os.fspath(source))


def is_text(source: TableSource) -> bool:
    """Whether an encoding applies to it."""
    return not is_in_memory(source) and Path(source).suffix.lower() not in (*SHEETS, *PARQUET)


def open_table(
    source: TableSource,
    encoding: str | None,
    expected: Sequence[str] = (),
    known: Known | None = None,
) -> tuple[Table, list[str]]:
    """The rows that are samples, and notes of any others.

    The `expected` columns help to find the header, and their `known` categories the samples.
    """
    if isinstance(source, Rows):
        return read_rows(source), []
    table = read_frame(source) if is_frame(source) else _read(existing(source), encoding, expected)
    return without_margins(table, known or {})


def _read(path: Path, encoding: str | None, expected: Sequence[str]) -> Table:
    if path.is_dir() or path.suffix.lower() in SUFFIXES:
        raise DataError(f"{path} is not a table, and the model takes table rows. Give a CSV file.")
    check_kind(path)
    check_unpacked_size(path)
    name = path.name.lower().removesuffix(".gz")
    if name.endswith(SHEETS):
        return read_workbook(path, expected)
    if name.endswith(PARQUET):
        return read_parquet(path)
    if name.endswith(JSON_LINES):
        return read_json_lines(path, encoding)
    return read_delimited(path, encoding, expected)


def check_unpacked_size(path: Path) -> None:
    check_bytes(str(path), _unpacked_size(path))


def _unpacked_size(path: Path) -> int:
    """Counted no further than just past the limit."""
    if path.suffix.lower() != ".gz":
        return path.stat().st_size
    try:
        with gzip.open(path) as file:
            return file.seek(MAX_BYTES + 1)
    except (EOFError, OSError, zlib.error) as error:
        raise DataError(f"{path} cannot be unpacked ({error}). Copy or pack it again.") from error
