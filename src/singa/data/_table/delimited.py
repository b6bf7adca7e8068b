"""CSV files and their kin, compressed or not."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from singa.data._errors import DataError, option
from singa.data._table.header import Row, head_of, likeliest_layout, named_layout, table_under
from singa.data._table.table import Table
from singa.data._text import reading_text

_MAX_LINE = 1 << 24


def read_delimited(path: Path, encoding: str | None, expected: Sequence[str]) -> Table:
    """The table in a file. A row with all the `expected` names is taken for its header."""
    origin = str(path)
    with reading_text(path, encoding) as file:
        heads = {mark: head_of(_rows(file, path, mark, strict=False), origin) for mark in "\t;,"}
        layout = named_layout(heads, expected) or likeliest_layout(heads, origin)
        return table_under(layout, _rows(file, path, layout.delimiter, strict=True), origin)


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    file.seek(0)
    for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), 1):
        if "\0" in line:
            raise DataError(
                f"{path}:{number} has null characters. If the file is text, save it as UTF-8 or "
                f"name its encoding, such as utf-16-le, with {option('encoding')}."
            )
        if len(line) == _MAX_LINE:
            raise DataError(
                f"{path}:{number} is past the limit of {_MAX_LINE:,} characters a line."
            )
        yield line.rstrip("\n\x1a ") + "\n"  # old exports end with Ctrl-Z


def _rows(file: TextIO, path: Path, delimiter: str, *, strict: bool) -> Iterator[Row]:
    """The rows that are not empty."""
    reader = csv.reader(
        lines_of(file, path), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise DataError(
                f"{path}:{line}: cannot split the row into cells ({error}). Check its quotes: each "
                'must be closed, and one inside a quoted cell is written twice, as "".'
            ) from error
