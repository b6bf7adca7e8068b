"""Printing. Results go to stdout and remarks to stderr, as plain text that is never wrapped."""

import sys
from collections.abc import Sequence
from typing import TextIO

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


def plain(text: object) -> str:
    """`text` with control characters spelled out, so that it cannot steer a terminal."""
    return str(text).translate(_CONTROLS)


def say(*cells: object) -> None:
    """One line of results, with tabs between the cells."""
    _write(sys.stdout, "\t".join(map(plain, cells)))


def say_piece(text: str) -> None:
    """Part of a running text, which keeps its line breaks and tabs."""
    _write(sys.stdout, text.translate(_CONTROLS | {9: "\t", 10: "\n"}), end="")


def say_table(rows: Sequence[Sequence[object]]) -> None:
    """Results in aligned columns: the first to the left, the others to the right."""
    cells = [[plain(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *numbers in cells:
        say("  ".join([name.ljust(first), *map(str.rjust, numbers, others)]))


def remark(text: object) -> None:
    """A warning, an error or a hint, of one line or several."""
    _write(sys.stderr, "\n".join(map(plain, str(text).split("\n"))))


def _write(stream: TextIO, text: str, end: str = "\n") -> None:
    encoding = stream.encoding or "utf-8"
    spelt = text.encode(encoding, "backslashreplace").decode(encoding)
    print(spelt, end=end, file=stream, flush=True)
