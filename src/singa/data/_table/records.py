"""Rows that name their own cells: JSON Lines, and dicts."""

import json
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from singa._core.files import replacing
from singa.data._errors import DataError
from singa.data._sources import JSON_LINES
from singa.data._table.delimited import lines_of
from singa.data._table.frames import is_frame, read_frame
from singa.data._table.spelling import spelt
from singa.data._table.table import Table, blocks_of, check_names, check_size, column_names
from singa.data._text import reading_text

_SPARSEST = 100  # cells for each value given, so that memory follows the size of the input
_ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Rows:
    """Rows that are all samples: dicts from column name to value, or a DataFrame.

    Messages call the first row `name:1`.
    """

    rows: Sequence[Mapping[str, object]] | Any
    name: str = "rows"


def read_rows(given: Rows) -> Table:
    if is_frame(given.rows):
        return read_frame(given.rows, given.name)
    return _table(lambda: enumerate(given.rows, 1), given.name)


def read_json_lines(path: Path, encoding: str | None) -> Table:
    with reading_text(path, encoding) as file:
        return _table(lambda: json_lines(file, path), str(path))


def json_lines(file: TextIO, path: Path) -> Iterator[tuple[int, object]]:
    """The number and the value of each line that is not empty, from the file's start."""
    for number, line in enumerate(lines_of(file, path), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (RecursionError, ValueError) as error:
                raise DataError(
                    f"{path}:{number} is not JSON ({getattr(error, 'msg', error)}). Each line must "
                    "hold one whole object."
                ) from error


def _table(records: Callable[[], Iterable[tuple[int, Any]]], origin: str) -> Table:
    """One pass finds the columns, and a second fills them."""
    keys: dict[object, object] = {}
    fullest: Mapping[object, object] = {}
    lines, values = array("q"), 0
    for line, record in records():
        if not isinstance(record, Mapping):
            raise DataError(
                f"{origin}:{line} is not an object. Give each row as one, such as "
                '{"age": 31, "city": "Oslo"}.'
            )
        keys.update(record)
        fullest = max(fullest, record, key=len)
        lines.append(line)
        values += len(record)
        check_size(origin, len(lines), len(keys))
    if not values:
        raise DataError(f"{origin} is empty. Give an object for each row.")
    if len(lines) * len(keys) > _SPARSEST * values:
        raise DataError(
            f"The rows of {origin} have {len(keys):,} different keys, and share few of them. Give "
            "every row the same keys."
        )
    # The last column is the default label, so a key that the first row lacks must not come last.
    keys = {key: None for key in keys if key not in fullest} | dict.fromkeys(fullest)
    check_names(names := column_names([str(key) for key in keys]), origin)
    rows = ([spelt(record.get(key)) for key in keys] for _, record in records())
    try:
        return Table.of(origin, names, blocks_of(rows, len(keys), origin), np.array(lines))
    except UnicodeError as error:
        raise DataError(f"{origin} has half of a surrogate pair. Correct its escapes.") from error


def save_frame(frame: object, path: str | os.PathLike[str]) -> None:
    """Write a DataFrame as JSON Lines, which load as the frame does. `path` ends in `.jsonl`."""
    if Path(path).suffix.lower() not in JSON_LINES:
        raise DataError(f"{os.fspath(path)} would hold JSON Lines. End its name with .jsonl.")
    table = read_frame(frame)
    with replacing(path) as file:
        for start in range(0, len(table), _ROWS_AT_ONCE):
            for cells in table.written(np.arange(start, min(start + _ROWS_AT_ONCE, len(table)))):
                file.write(json.dumps(dict(zip(table.places, cells, strict=True))).encode() + b"\n")
