"""Finding a table among rows of text: its header, below any titles, and the rows under it."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from singa.data._errors import DataError, quoted, some
from singa.data._table.numbers import is_missing, is_number
from singa.data._table.table import Table, blocks_of, check_names, check_size, column_names
from singa.data._text import plain

_HEAD_ROWS, _HEAD_CHARACTERS = 200, 1 << 20  # how much is looked at to find the header

Row = tuple[int, list[str]]  # the line it starts on, and its cells


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: Row
    consistent: bool = True


def head_of(rows: Iterable[Row], origin: str) -> list[Row]:
    head, characters = [], 0
    for line, cells in islice(rows, _HEAD_ROWS):
        check_size(f"{origin}:{line}", 1, len(cells))
        head.append((line, [plain(cell) for cell in cells]))
        characters += sum(map(len, cells))
        if characters > _HEAD_CHARACTERS and len(head) > 10:
            break
    return head


def named_layout(heads: dict[str, list[Row]], expected: Sequence[str]) -> Layout | None:
    """The first row with all the `expected` names. `heads` has the rows for each delimiter."""
    wanted = {name.casefold() for name in expected}
    for delimiter, head in heads.items():
        for line, cells in head:
            if wanted and wanted <= {name.casefold() for name in column_names(cells)}:
                return Layout(delimiter, (line, cells))
    return None


def likeliest_layout(heads: dict[str, list[Row]], origin: str) -> Layout:
    layouts = [found for mark, head in heads.items() if (found := _layout(mark, head))]
    if not layouts:
        cause = (
            "has no columns separated by tabs, semicolons or commas" if heads[","] else "is empty"
        )
        raise DataError(
            f"{origin} {cause}. A table needs a header row, then a row for each sample."
        )
    best = layouts[0]
    for other in layouts[1:]:
        # An earlier delimiter wins, unless it passes over this header or makes ragged rows.
        if other.consistent and (other.header[0], False) < (best.header[0], not best.consistent):
            best = other
    line, cells = best.header
    if _is_data(cells, [row for start, row in heads[best.delimiter] if start > line]):
        raise DataError(
            f"{origin}:{line} should name the columns, but looks like data: {some(cells, 5)}. Put "
            "a header row above it."
        )
    return best


def _layout(delimiter: str, head: list[Row]) -> Layout | None:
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
    return Layout(delimiter, head[place], fitting) if _extent(header) > 1 else None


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


def table_under(layout: Layout, rows: Iterable[Row], origin: str) -> Table:
    header_line, header = layout.header
    names, width, named = column_names(header), len(header), _extent(header)
    check_names(names, f"{origin}:{header_line}")
    lines, last_name = array("q"), header[named - 1]

    def ragged(line: int, cells: list[str]) -> DataError:
        return DataError(
            f"{origin}:{line} is a ragged row: it has {len(cells)} cells, starting with "
            f"{quoted(cells[0])}, but the header on line {header_line} has {width}. "
            f"Correct or remove it; a cell that contains {layout.delimiter!r} needs quotes."
        )

    def body() -> Iterator[list[str]]:
        remark: Row | None = None  # a line of prose may end the table, but not interrupt it
        for line, cells in rows:
            if line <= header_line:
                continue
            if len(cells) == width or _fits(cells, width, named):
                if remark:
                    raise ragged(*remark)
            elif len(cells) == 1 and " " in cells[0].strip() and not is_number(cells[0]):
                remark = remark or (line, cells)
            else:
                raise ragged(line, cells)
            if len(cells) != width:
                cells = (cells + [""] * width)[:width]
            if plain(cells[named - 1]) == last_name and _repeats(cells, header):
                raise DataError(f"{origin}:{line} repeats the header. Remove that line.")
            lines.append(line)
            yield cells

    blocks = blocks_of(body(), width, origin)
    if not blocks:
        raise DataError(f"{origin} has no rows below its header. Add one for each sample.")
    table = Table.of(origin, names, blocks, np.array(lines), layout.delimiter, header_line)
    for name, cell in zip(names, header, strict=True):
        if not cell and (table.cells(name) == "").all():
            del table.places[name]
    return table


def _repeats(cells: list[str], header: list[str]) -> bool:
    same = all(plain(cell) == name for cell, name in zip(cells, header, strict=False))
    return same and not all(is_number(name) for name in header if name)


def _fits(cells: list[str], width: int, named: int) -> bool:
    """Whether a row differs from the header's width only by empty cells under no name."""
    return len(cells) >= named and not _filled(cells[width:])


def _filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _extent(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not empty."""
    return max(place for place, cell in enumerate(cells, 1) if cell or place == 1)
