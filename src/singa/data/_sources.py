"""Telling what a name or a path holds."""

import os
from pathlib import Path
from typing import TypeAlias

from singa.data._errors import DataError
from singa.data._named.catalogue import NAMES
from singa.io._base import PathLike

Source: TypeAlias = PathLike  # or one of `NAMES`

SHEETS, PARQUET, JSON_LINES = (".xlsx", ".xlsm"), (".parquet", ".pq"), (".jsonl", ".ndjson")
_COMPRESSED = tuple(f"{suffix}.gz" for suffix in (".csv", ".tsv", ".txt", *JSON_LINES))
_OTHER_FILES = {
    (".xls", ".xlsb", ".ods", ".numbers"): "Save it as .xlsx, or as a CSV.",
    (".json",): "Save it as JSON Lines (.jsonl), with an object on each line, or as a CSV.",
    (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst"): "Unpack it first.",
    (".npy", ".npz"): "In Python, give its arrays to fit or to data.Loader.",
}


def existing(source: Source) -> Path:
    path = Path(os.path.expanduser(source))
    if not os.fspath(source) or not os.path.exists(path):
        raise DataError(
            f"{os.fspath(source)!r} does not exist. Give the path of a file or a folder, or for "
            f"labelled data one of the names {', '.join(NAMES)}."
        )
    if not (path.is_file() or path.is_dir()):
        raise DataError(f"{path} is a pipe or a device. Save its contents in a file.")
    return path


def is_table_file(path: Path) -> bool:
    """Whether the name alone shows a table. Plain text may be a list of images instead."""
    return path.name.lower().endswith((*SHEETS, *PARQUET, *JSON_LINES, *_COMPRESSED))


def check_kind(path: Path) -> None:
    """Refuse the files that are often given in place of a table."""
    for suffixes, remedy in _OTHER_FILES.items():
        if path.suffix.lower() in suffixes and not is_table_file(path):
            raise DataError(f"{path} is a {path.suffix} file, which is not read. {remedy}")
