"""A table as every reader gives it: named columns of text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from singa._core.dtypes import Array
from singa.data._arrays import Indices
from singa.data._errors import DataError, some
from singa.data._text import plain

MAX_BYTES = 1 << 30
MAX_COLUMNS = 100_000
MAX_CELLS = 1 << 29
TEXT = np.dtypes.StringDType()  # a quarter of the memory that Python's strings would take
_BLOCK_CELLS = 1 << 18


@dataclass(frozen=True)
class Table:
    origin: str
    places: dict[str, int]  # of each column, by name
    blocks: list[Array]  # the cells of all the rows that were read
    rows: Indices  # those in use
    lines: Array  # of those in use
    delimiter: str
    header_line: int
    missing: tuple[str, ...] = ()  # texts that are read as empty cells

    @classmethod
    def of(
        cls,
        origin: str,
        names: Sequence[str],
        blocks: list[Array],
        lines: Array,
        delimiter: str = ",",
        header_line: int = 0,
    ) -> Self:
        places = {name: place for place, name in enumerate(names)}
        return cls(origin, places, blocks, np.arange(len(lines)), lines, delimiter, header_line)

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, rows: Indices) -> Self:
        return replace(self, rows=self.rows[rows], lines=self.lines[rows])

    def cells(self, name: str) -> Array:
        column = np.concatenate([block[:, self.places[name]] for block in self.blocks])
        cells = np.strings.strip(column if len(column) == len(self) else column[self.rows])
        for text in self.missing:
            cells[(cells == text) | (cells == f"{text}.0")] = ""
        return cells

    def written(self, rows: Indices) -> list[list[str]]:
        """These rows' cells, in the order of `places`."""
        found = (divmod(row, len(self.blocks[0])) for row in self.rows[rows].tolist())
        columns = np.array(list(self.places.values()))
        return [np.strings.strip(self.blocks[b][row][columns]).tolist() for b, row in found]

    def where(self, row: int) -> str:
        return f"{self.origin}:{self.lines[row]}"


def blocks_of(rows: Iterator[list[str]], width: int, origin: str) -> list[Array]:
    blocks: list[Array] = []
    count = max(1, _BLOCK_CELLS // width)
    while block := list(islice(rows, count)):
        check_size(origin, len(blocks) * count + len(block), width)
        blocks.append(np.array(block, TEXT))
    return blocks


def column_names(header: Sequence[str]) -> list[str]:
    return [" ".join(plain(cell).split()) or f"column {n}" for n, cell in enumerate(header, 1)]


def check_names(names: Sequence[str], where: str) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{where}: the header repeats {some(twice)}. Rename one.")


def check_size(where: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(
            f"{where} has {columns:,} columns, over the limit of {MAX_COLUMNS:,}. Give fit the "
            "numbers as an array."
        )
    if rows * columns > MAX_CELLS:
        raise too_large(where, f"{MAX_CELLS:,} cells")


def check_bytes(origin: str, size: int) -> None:
    """`size` is that of the contents, unpacked."""
    if size > MAX_BYTES:
        raise too_large(origin, f"{MAX_BYTES:,} bytes")


def too_large(origin: str, limit: str) -> DataError:
    return DataError(
        f"{origin} is over the limit of {limit} for a table. Use part of it, or give fit a "
        "memory-mapped array."
    )
