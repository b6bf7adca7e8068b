"""The run folder: its files, their formats, and how each is written whole and read safely."""

import csv
import io
import json
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

import singa
from singa._core.dtypes import UINT8, Array
from singa._core.files import replacing
from singa.model import _safetensors

FORMAT = 1  # of the folder; each safetensors file carries it too, since it may travel alone

_FORMAT_KEY = "lionet.run.version"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.description = self.path / "run.json"
        self.metrics = self.path / "metrics.jsonl"
        self.model = self.path / "model.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.validation = self.path / "validation.csv"
        self.report = self.path / "report.html"

    def check_unused(self) -> None:
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            raise FileExistsError(
                f"{self.path} is in use, and a run needs a new or empty folder. Name another"
                + (", or resume the run that is there." if self.description.exists() else ".")
            )

    def describe(self, description: Mapping[str, Any]) -> None:
        """Write `run.json`."""
        self.path.mkdir(parents=True, exist_ok=True)
        versions = {"lionet": singa.__version__, "numpy": np.__version__}
        whole = {"format": FORMAT, "versions": versions, **description}
        write_text(self.description, json.dumps(whole, indent=2) + "\n")

    def read_description(self) -> dict[str, Any]:
        if not self.description.is_file():
            raise FileNotFoundError(
                f"{self.path} is not a run folder: it has no run.json. "
                "Name a folder that training wrote, such as runs/1."
            )
        try:
            description = dict(json.loads(self.description.read_bytes()))
            version = description["format"]
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise damaged(self.description, error) from error
        _check_format(self.description, version)
        self.check_entries(description, {"options": dict, "fingerprint": str})
        self.check_entries(description["options"], {"model": str, "epochs": int})
        return description

    def read_command_description(self) -> dict[str, Any]:
        """The description of a run that names a zoo model and a recipe for its inputs."""
        description = self.read_description()
        if "recipe" not in description:
            raise ValueError(
                f"{self.path} was written by `Model.fit`, so only your program can build its "
                "model. Use `fit(..., resume=True)`, or `load_safetensors` on model.safetensors."
            )
        return description

    def check_entries(self, entries: Mapping[str, object], kinds: Mapping[str, Any]) -> None:
        for name, kind in kinds.items():
            if not isinstance(entries.get(name, ...), kind):
                raise damaged(self.description, f"the entry {name!r} is missing or wrong")

    def write_metrics(self, history: Iterable[Mapping[str, float]]) -> None:
        write_text(self.metrics, "".join(json.dumps(record) + "\n" for record in history))


def damaged(path: Path, cause: object) -> ValueError:
    cause = f"no entry {cause}" if isinstance(cause, KeyError) else cause
    return ValueError(f"{path} is damaged ({cause}). Restore it from a copy, or train again.")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def write_csv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Write UTF-8 that a spreadsheet recognises, with no cell that it would run as a formula."""
    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")
        csv.writer(text).writerows(
            ["'" + cell if cell.startswith(_FORMULA_STARTS) else cell for cell in row]
            for row in rows
        )
        text.detach()


def write_arrays(path: Path, arrays: Mapping[str, Array], notes: object = None) -> None:
    """Write a safetensors file, with JSON-able `notes` and a checksum as its metadata."""
    text = json.dumps(notes)
    metadata = {_FORMAT_KEY: str(FORMAT), "notes": text, "crc32": _checksum(arrays, text)}
    _safetensors.write(path, arrays, metadata)


def read_arrays(path: Path) -> tuple[dict[str, Array], Any]:
    """The arrays and the notes that `write_arrays` was given."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        version, text, checksum = (metadata[key] for key in (_FORMAT_KEY, "notes", "crc32"))
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise damaged(path, error) from error
    _check_format(path, version)
    if checksum != _checksum(arrays, text):
        raise damaged(path, "its contents do not match its checksum")
    return arrays, json.loads(text)


def _checksum(arrays: Mapping[str, Array], text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(UINT8).data, checksum)
    return f"{checksum:08x}"


def _check_format(path: Path, version: object) -> None:
    if str(version) != str(FORMAT):
        raise ValueError(
            f"{path} has format {version}, but Lionet {singa.__version__} reads format {FORMAT}. "
            "Upgrade Lionet."
        )
