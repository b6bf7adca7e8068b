"""`singa inspect`."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from singa._cli.output import say, say_table

if TYPE_CHECKING:
    from singa.io import Reader

_PREVIEW = 60  # bytes of a key or a value


def inspect(
    path: Annotated[Path, Argument(help="A file, an LMDB, a snapshot's prefix or a run folder.")],
    limit: Annotated[
        int | None,
        Option(
            min=0, metavar="N", show_default="5 records; all the rest", help="Rows of each table."
        ),
    ] = None,
) -> None:
    """Show what a record file, snapshot, pickle, checkpoint or run holds. Nothing in it is run."""
    _viewer(path)(path, limit)


def _viewer(path: Path) -> Callable[[Path, int | None], None]:
    """Content decides the kind, since SINGA gives most of its files no particular suffix."""
    from singa._train.run.folder import RunFolder
    from singa.io._index import record_format

    if record_format(path) == "LMDB":
        return _show_lmdb
    if path.is_dir():
        if not RunFolder(path).holds_run():
            raise ValueError(f"{path} is neither a run nor an LMDB. Name a file in it.")
        return _show_run
    if path.suffix == ".desc" or (not path.exists() and _data_file(path).exists()):
        return _show_snapshot
    with path.open("rb") as file:
        head = file.read(4096)
    if record_format(path) or not head:
        return _show_snapshot if _is_snapshot(path) else _show_binfile
    if head[4:9] == b"\0\0\0\0{":
        return _show_safetensors
    if head.startswith(b"PK\3\4"):
        return _show_states
    if head.startswith((b"\x80", b"(dp", b"}q")):
        return _show_pickle
    if b"\0" not in head:
        return _show_text
    raise ValueError(
        f"{path} begins with {head[:8]!r}, unlike any BinFile, TextFile, snapshot, pickle, states "
        "zip or safetensors file. If it was one, it is damaged: restore it from a copy."
    )


def _data_file(path: Path) -> Path:
    """Where a snapshot's tensors are, given its prefix or any of its files."""
    if path.suffix != ".desc" and path.exists():
        return path
    prefix = os.fspath(path).removesuffix(".desc")
    old = Path(f"{prefix}.model")
    return old if old.exists() and not os.path.exists(f"{prefix}.bin") else Path(f"{prefix}.bin")


def _is_snapshot(path: Path) -> bool:
    from singa.io import FormatError
    from singa.io._snapshots import read_arrays

    try:
        return path.with_suffix(".desc").exists() or any(read_arrays(os.fspath(path)))
    except FormatError:
        return False


def _show_binfile(path: Path, limit: int | None) -> None:
    from singa.io import BinFileReader

    _show_records("BinFile", BinFileReader(path), limit)


def _show_lmdb(path: Path, limit: int | None) -> None:
    from singa.io import LMDBReader

    _show_records("LMDB", LMDBReader(path), limit)


def _show_text(path: Path, limit: int | None) -> None:
    from singa.io import TextFileReader

    _show_records("TextFile", TextFileReader(path), limit)


def _show_records(kind: str, reader: "Reader", limit: int | None) -> None:
    from singa.io import FormatError
    from singa.io._image_records import ImageRecord

    rows: list[Sequence[object]] = []
    classes: Counter[tuple[int, str]] = Counter()
    count = size = images = 0
    with reader:
        for key, value in reader:
            count, size, content = count + 1, size + len(value), _preview(value)
            try:
                record = ImageRecord.parse(value)
            except FormatError:
                pass
            else:
                images += 1
                content = f"image {record.shape}, label {record.label}"
                if record.label is not None:
                    classes[record.label, record.label_name or ""] += 1
            if count <= (5 if limit is None else limit):
                rows.append((_preview(key), f"{len(value):,}", content))
    among = f" ({images:,} of them images)" if images else ""
    say(f"{reader.path}: {kind}, {count:,} records{among}, {size:,} bytes of values")
    _table(("key", "bytes", "value"), rows, count, len(rows))
    labels = ((label, name, f"{n:,}") for (label, name), n in sorted(classes.items()))
    _table(("label", "class", "images"), labels, len(classes), limit)


def _preview(data: bytes) -> str:
    return data[:_PREVIEW].decode(errors="backslashreplace") + "..." * (len(data) > _PREVIEW)


def _show_snapshot(path: Path, limit: int | None) -> None:
    from singa.io._snapshots import read_arrays

    path = _data_file(path)
    arrays = read_arrays(os.fspath(path))
    _show_tensors(path, "snapshot", [(n, x.dtype, x.shape or (0,)) for n, x in arrays], limit)


def _show_pickle(path: Path, limit: int | None) -> None:
    from singa.io._pickles import read_pickled_arrays

    content = read_pickled_arrays(path)
    tensors = [(n, x.dtype.name, x.shape) for n, x in content.items() if not isinstance(x, int)]
    _show_tensors(path, "pickle", tensors, limit)
    _show_notes({name: x for name, x in content.items() if isinstance(x, int)})


def _show_states(path: Path, limit: int | None) -> None:
    from singa.model._zip import read_table
    from singa.tensor._dtypes import DTYPES

    tensors = [
        (name + " (auxiliary)" * row.is_auxiliary, DTYPES.get(row.dtype, row.dtype), row.shape)
        for name, row in read_table(path).items()
    ]
    _show_tensors(path, "states zip", tensors, limit)


def _show_safetensors(path: Path, limit: int | None) -> None:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            names, notes = file.keys(), file.metadata() or {}
            parts = [(name, file.get_slice(name)) for name in names]
            tensors = [(name, part.get_dtype(), tuple(part.get_shape())) for name, part in parts]
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    _show_tensors(path, "safetensors", tensors, limit)
    _show_notes(dict(sorted(notes.items())))


def _show_run(path: Path, limit: int | None) -> None:
    from singa._train.run.folder import RunFolder

    folder = RunFolder(path)
    description, history = folder.read_description(), folder.read_metrics()
    say(f"{path}: run, {len(history):,} finished epochs")
    _show_notes({key: description.get(key) for key in ("versions", "options", "classes")})
    columns = list(dict.fromkeys(chain.from_iterable(history)))
    figures = ([_figure(record.get(column)) for column in columns] for record in history)
    _table(columns, figures, len(history), limit)
    if folder.model.exists():
        _show_safetensors(folder.model, limit)


def _figure(number: object) -> object:
    return f"{number:.4g}" if isinstance(number, float) else number


def _show_tensors(
    path: Path, kind: str, tensors: Sequence[tuple[str, object, tuple[int, ...]]], limit: int | None
) -> None:
    elements = sum(prod(shape) for _, _, shape in tensors)
    say(f"{path}: {kind}, {len(tensors):,} tensors, {elements:,} elements")
    _table(("name", "type", "shape"), tensors, len(tensors), limit)


def _show_notes(notes: dict[str, object]) -> None:
    for name, note in notes.items():
        if isinstance(note, dict):
            note = [f"{key}={value}" for key, value in note.items() if value is not None]
        if note is not None:
            say(f"{name}: {', '.join(map(str, note)) if isinstance(note, list) else note}")


def _table(
    header: Sequence[str], rows: Iterable[Sequence[object]], count: int, limit: int | None
) -> None:
    if shown := list(islice(rows, limit)):
        say_table([header, *shown])
        if count > len(shown):
            say(f"... and {count - len(shown):,} more; --limit shows them")
