"""Writing tables that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from singa._core.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def write_csv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Write UTF-8 that a spreadsheet recognises, with no cell that it would run as a formula."""
    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")
        csv.writer(text).writerows(
            ["'" + cell if _is_formula(cell) else cell for cell in row] for row in rows
        )
        text.detach()


def _is_formula(cell: str) -> bool:
    return cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
