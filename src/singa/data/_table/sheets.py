"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from singa.data._errors import DataError, some
from singa.data._table.header import Row, head_of, likeliest_layout, named_layout, table_under
from singa.data._table.spelling import spelt
from singa.data._table.table import Table, check_bytes

_LAST_ROW = 1 << 20  # of any sheet


def read_workbook(path: Path, expected: Sequence[str]) -> Table:
    """The table on the first sheet that has the `expected` columns, or else any table."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_bytes(str(path), sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it would not save
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
                visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                table, used, others = _first_table(visible, str(path), expected)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # a damaged workbook raises any of a dozen types
        raise DataError(
            f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx, without a "
            "password."
        ) from error
    if others:
        warnings.warn(
            f"{path}: the sheet {some([used])} is read, and not {some(others)}. To use another, "
            "move it to the front.",
            stacklevel=2,
        )
    return table


def _first_table(
    sheets: list[Any], origin: str, expected: Sequence[str]
) -> tuple[Table, str, list[str]]:
    """The table, its sheet's name, and the names of the other sheets that could have served."""
    heads = [{",": _padded(head_of(_rows(sheet), origin))} for sheet in sheets]
    found = {n: layout for n, head in enumerate(heads) if (layout := named_layout(head, expected))}
    problems = []
    for n, head in enumerate([] if found else heads):
        try:
            found[n] = likeliest_layout(head, origin)
        except DataError as problem:
            problems.append(problem)
    if not found:
        raise problems[0]
    first, *others = found
    width = len(found[first].header[1])
    rows = ((line, cells + [""] * (width - len(cells))) for line, cells in _rows(sheets[first]))
    table = table_under(found[first], rows, origin)
    return table, sheets[first].title, [sheets[n].title for n in others]


def _rows(sheet: Any) -> Iterator[Row]:
    """The rows that are not empty, each up to its last value."""
    sheet.reset_dimensions()  # some programs state them wrongly
    for line, values in zip(range(1, _LAST_ROW + 1), sheet.values, strict=False):
        cells = [spelt(value) for value in values]
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield line, cells


def _padded(head: list[Row]) -> list[Row]:
    width = max((len(cells) for _, cells in head), default=0)
    return [(line, cells + [""] * (width - len(cells))) for line, cells in head]
