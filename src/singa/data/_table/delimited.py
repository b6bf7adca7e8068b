"""Finding the table in a CSV file: its delimiter, its header and its rows."""

import csv
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from singa._core.dtypes import Array
from singa.data._errors import DataError, option, quoted, some
from singa.data._table.numbers import is_missing, is_number
from singa.data._text import plain, reading_text

MAX_BYTES = 1 << 30
MAX_COLUMNS = 100_000
_MAX_LINE = 1 << 24
_HEAD_ROWS, _HEAD_CHARACTERS = 200, 1 << 20  # how much is looked at to find the header
_BLOCK_CELLS = 1 << 18

Row = tuple[int, list[str]]  # the line it starts on, and its cells


@dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    header_line: int
    places: dict[str, int]  # of each column, by name
    lines: Array
    blocks: list[Array]  # the cells, in a quarter of the memory that Python's strings would take

    def cells(self, name: str) -> Array:
        return np.strings.strip(np.concatenate([b[:, self.places[name]] for b in self.blocks]))

    def where(self, row: int) -> str:
        return f"{self.path}:{self.lines[row]}"


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: Row
    consistent: bool = True


def read_table(path: Path, encoding: str | None, expected: Sequence[str] = ()) -> Table:
    """The table in a file. A row with all the `expected` names is taken for its header."""
    if (size := path.stat().st_size) > MAX_BYTES:
        raise DataError(
            f"{path} has {size:,} bytes, over the limit of {MAX_BYTES:,} for a table. Use part of "
            "it, or give fit a memory-mapped array."
        )
    with reading_text(path, encoding) as file:
        heads = {delimiter: _head(file, path, delimiter) for delimiter in "\t;,"}
        layout = _named_layout(heads, expected) or _likeliest_layout(heads, path)
        return _read(file, path, layout)


def _lines(file: TextIO, path: Path) -> Iterator[str]:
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
        _lines(file, path), delimiter=delimiter, skipinitialspace=True, strict=strict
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


def _head(file: TextIO, path: Path, delimiter: str) -> list[Row]:
    head, characters = [], 0
    for line, cells in islice(_rows(file, path, delimiter, strict=False), _HEAD_ROWS):
        if len(cells) > MAX_COLUMNS:
            raise DataError(
                f"{path}:{line} has {len(cells):,} columns, over the limit of {MAX_COLUMNS:,}. "
                "Give fit the numbers as an array."
            )
        head.append((line, [plain(cell) for cell in cells]))
        characters += sum(map(len, cells))
        if characters > _HEAD_CHARACTERS and len(head) > 10:
            break
    return head


def _named_layout(heads: dict[str, list[Row]], expected: Sequence[str]) -> _Layout | None:
    wanted = {name.casefold() for name in expected}
    for delimiter, head in heads.items():
        for line, cells in head:
            if wanted and wanted <= {name.casefold() for name in _names(cells)}:
                return _Layout(delimiter, (line, cells))
    return None


def _likeliest_layout(heads: dict[str, list[Row]], path: Path) -> _Layout:
    layouts = [found for mark, head in heads.items() if (found := _layout(mark, head))]
    if not layouts:
        cause = (
            "has no columns separated by tabs, semicolons or commas" if heads[","] else "is empty"
        )
        raise DataError(f"{path} {cause}. A table needs a header row, then a row for each sample.")
    best = layouts[0]
    for other in layouts[1:]:
        # An earlier delimiter wins, unless it passes over this header or makes ragged rows.
        if other.consistent and (other.header[0], False) < (best.header[0], not best.consistent):
            best = other
    line, cells = best.header
    if _is_data(cells, [row for start, row in heads[best.delimiter] if start > line]):
        raise DataError(
            f"{path}:{line} should name the columns, but looks like data: {some(cells, 5)}. Put a "
            "header row above it."
        )
    return best


def _layout(delimiter: str, head: list[Row]) -> _Layout | None:
    """Where the header is, if `delimiter` splits the rows, apart from any titles, into columns."""
    body = [cells for _, cells in head[len(head) // 2 :]]
    if 2 * sum(len(cells) > 1 for cells in body) <= len(body):
        return None
    usual = Counter(_filled(cells) for cells in body).most_common(1)[0][0]
    place = next(n for n, (_, cells) in enumerate(head) if 2 * _filled(cells) > usual)
    while _is_title(head[place][1], [cells for _, cells in head[place + 1 :]]):
        place += 1
    header = head[place][1]
    fitting = all(_fits(cells, len(header), _extent(header)) for _, cells in head[place:])
    return _Layout(delimiter, head[place], fitting) if _extent(header) > 1 else None


def _is_title(cells: list[str], below: list[list[str]]) -> bool:
    """Whether the next row makes a better header: as full, and unlike the rows under it."""
    if len(below) < 2 or _filled(below[0]) < _filled(cells):
        return False
    following, *rest = below
    if _filled(cells) == 1:
        return True
    if any(map(is_number, following)) or _recurring(following, rest):
        return False
    over_numbers = any(
        is_number(value) and not is_missing(name)
        for name, value in zip(following, rest[-1], strict=False)
    )
    return over_numbers or _filled(following) > _filled(cells)


def _is_data(cells: list[str], below: list[list[str]]) -> bool:
    values = [cell for cell in cells if cell]
    if values == [str(place) for place in range(len(values))]:  # as pandas names columns
        return False
    numbers, recurring = sum(map(is_number, values)), _recurring(cells, below)
    return len(values) in (numbers, recurring) or bool(numbers and recurring)


def _recurring(cells: list[str], below: list[list[str]]) -> int:
    """How many of a row's texts come again in their column, in a row that is no copy of it."""
    others = [row for row in below if row != cells]
    return sum(
        any(row[place : place + 1] == [cell] for row in others)
        for place, cell in enumerate(cells)
        if cell and not is_number(cell)
    )


def _read(file: TextIO, path: Path, layout: _Layout) -> Table:
    header_line, header = layout.header
    names, width, named = _names(header), len(header), _extent(header)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{path}:{header_line}: the header repeats {some(twice)}. Rename one.")
    lines, last_name = array("q"), header[named - 1]

    def body() -> Iterator[list[str]]:
        for line, cells in _rows(file, path, layout.delimiter, strict=True):
            if line <= header_line:
                continue
            if len(cells) != width and not _fits(cells, width, named):
                raise DataError(
                    f"{path}:{line} is a ragged row: it has {len(cells)} cells, starting with "
                    f"{quoted(cells[0])}, but the header on line {header_line} has {width}. "
                    f"Correct or remove it; a cell that contains {layout.delimiter!r} needs quotes."
                )
            if plain(cells[named - 1]) == last_name and _repeats(cells, header):
                raise DataError(f"{path}:{line} repeats the header. Remove that line.")
            lines.append(line)
            yield cells if len(cells) == width else (cells + [""] * width)[:width]

    blocks = list(_blocks(body(), max(1, _BLOCK_CELLS // width)))
    if not blocks:
        raise DataError(f"{path} has no rows below its header. Add one for each sample.")
    places = {name: place for place, name in enumerate(names)}
    table = Table(path, layout.delimiter, header_line, places, np.array(lines), blocks)
    for name, cell in zip(names, header, strict=True):
        if not cell and (table.cells(name) == "").all():
            del table.places[name]
    return table


def _blocks(rows: Iterator[list[str]], count: int) -> Iterator[Array]:
    while block := list(islice(rows, count)):
        yield np.array(block, np.dtypes.StringDType())


def _repeats(cells: list[str], header: list[str]) -> bool:
    same = all(plain(cell) == name for cell, name in zip(cells, header, strict=False))
    return same and not all(is_number(name) for name in header if name)


def _names(header: list[str]) -> list[str]:
    return [" ".join(cell.split()) or f"column {place}" for place, cell in enumerate(header, 1)]


def _fits(cells: list[str], width: int, named: int) -> bool:
    """Whether a row differs from the header's width only by empty cells under no name."""
    return len(cells) >= named and not _filled(cells[width:])


def _filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _extent(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not empty."""
    return max(place for place, cell in enumerate(cells, 1) if cell or place == 1)
