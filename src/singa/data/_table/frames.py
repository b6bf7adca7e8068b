"""DataFrames, and Parquet files."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from singa._core.dtypes import Array
from singa._core.extras import install
from singa.data._errors import DataError
from singa.data._table.spelling import spelt
from singa.data._table.table import (
    TEXT,
    Table,
    check_bytes,
    check_names,
    check_size,
    column_names,
)

FRAME = "DataFrame"  # what messages call one


def is_frame(source: object) -> bool:
    """Whether this is a DataFrame of pandas or Polars, or a table of Arrow."""
    if source is None or isinstance(source, str | os.PathLike | float | int):
        return False
    from narwhals.dependencies import is_into_dataframe

    return is_into_dataframe(source)


def read_frame(native: Any, origin: str = FRAME) -> Table:
    """Rows count from 1. The index of a pandas frame is a column if it has a name."""
    import narwhals

    if narwhals.dependencies.is_pandas_dataframe(native):
        named = [name for name in native.index.names if name not in (None, *native.columns)]
        native = native.reset_index(named) if named else native
        check_names([str(name) for name in native.columns], origin)
    frame = narwhals.from_native(native, eager_only=True)
    names = column_names([str(name) for name in frame.columns])
    check_names(names, origin)
    check_size(origin, *frame.shape)
    if 0 in frame.shape:
        raise DataError(
            f"{origin} is empty. A table needs named columns, and a row for each sample."
        )
    cells = np.empty(frame.shape, TEXT, order="F")
    for place, column in enumerate(frame.iter_columns()):
        # Python's floats would give float32 digits that nobody wrote.
        values = column.to_numpy() if column.dtype == narwhals.Float32 else column.to_list()
        cells[:, place] = _texts(values, column.is_null().to_numpy())
    return Table.of(origin, names, [cells], np.arange(1, len(cells) + 1))


def _texts(values: Any, absent: Array) -> list[str]:
    return ["" if gone else spelt(x) for x, gone in zip(values, absent.tolist(), strict=True)]


def read_parquet(path: Path) -> Table:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError as error:
        raise DataError(f"{path} is Parquet, which needs an extra. {install('parquet')}") from error
    try:
        with parquet.ParquetFile(path) as file:
            about = file.metadata
            check_size(str(path), about.num_rows, about.num_columns)
            groups = map(about.row_group, range(about.num_row_groups))
            check_bytes(str(path), sum(group.total_byte_size for group in groups))
            table = file.read()
        # pandas puts its index last, where the label is looked for.
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    except DataError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{path} cannot be read as Parquet ({error}). Write it again.") from error
    check_names(table.column_names, str(path))
    names = sorted(table.column_names, key=lambda name: name not in index)
    return read_frame(table.select([n for n in names if "__index_level_" not in n]), str(path))
