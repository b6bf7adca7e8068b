"""The run folder: where its files are, its description and its metrics."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

import singa
from singa._core.files import write_text

# Of the folder; each safetensors file carries it too, since it may travel alone. Format 1 has only
# classifiers, and always the last epoch's weights.
FORMAT = 2

_DRAFTS = ".*.part"  # what `replacing` leaves when its process is killed


class RunFolder:
    """A writer must `claim` it, and `close` it afterwards."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.description = self.path / "run.json"
        self.metrics = self.path / "metrics.jsonl"
        self.model = self.path / "model.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.validation = self.path / "validation.csv"
        self.report = self.path / "report.html"
        self.example = self.path / "example.png"
        self.events = self.path / "tensorboard"
        self.pretrained = self.path / "pretrained"  # a published transformer's own files
        self.copies = {part: self.path / f"{part}.jsonl" for part in ("data", "val")}  # of frames
        self._lock = filelock.FileLock(self.path / ".lock", thread_local=False)

    def holds_run(self) -> bool:
        return os.path.isfile(self.description)

    def has_begun(self) -> bool:
        """A run that was killed before its first checkpoint has nothing to lose."""
        return self.holds_run() and any(map(Path.exists, (self.checkpoint, self.model)))

    def check_unused(self) -> None:
        if not self.path.exists():
            return
        if self.path.is_dir():
            spare = [Path(self._lock.lock_file)]
            if self._is_described():
                spare += [self.description, self.events, self.pretrained, *self.copies.values()]
            if all(path in spare or path.match(_DRAFTS) for path in self.path.iterdir()):
                return
        raise FileExistsError(
            f"{self.path} is in use, and a run needs a new or empty folder. Name another"
            + (", or resume the run that is there." if self.holds_run() else ".")
        )

    def claim(self) -> None:
        """Become the one writer. The system ends the claim if the process dies."""
        if self._lock.is_locked:
            return
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(
                f"{self.path} is in use by a run that is still going. Wait for it, or stop it."
            ) from None
        for draft in self.path.glob(_DRAFTS):
            draft.unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.release()

    def owns(self, path: Path) -> bool:
        """Whether `path` is, or would be, one of the files that training writes here."""
        own = [self.description, self.metrics, self.model, self.checkpoint, self.validation]
        own += [self.report, self.example, *self.copies.values()]
        return self.holds_run() and any(path.resolve() == file.resolve() for file in own)

    def _is_described(self) -> bool:
        try:
            return bool(self.read_description())
        except (OSError, ValueError):
            return False

    def describe(self, description: Mapping[str, Any]) -> None:
        """Write `run.json`."""
        versions = {"lionet": singa.__version__, "numpy": np.__version__}
        whole = {**description, "format": FORMAT, "versions": versions}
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
        check_format(self.description, version)
        self.check_entries(description, {"options": dict, "fingerprint": str})
        self.check_entries(description["options"], {"model": str, "epochs": int})
        return description

    def read_command_description(self) -> dict[str, Any]:
        """The description of a run that `singa train` began, and so knows its data."""
        description = self.read_description()
        if "data" not in description["options"]:
            raise ValueError(
                f"{self.path} was written by `Model.fit`, so only your program knows its data. "
                "Use `fit(..., resume=True)`, or `singa.load_run`."
            )
        return description

    def check_entries(self, entries: Mapping[str, object], kinds: Mapping[str, Any]) -> None:
        for name, kind in kinds.items():
            if not isinstance(entries.get(name, ...), kind):
                raise damaged(self.description, f"the entry {name!r} is missing or wrong")

    def write_metrics(self, history: Iterable[Mapping[str, float]]) -> None:
        write_text(self.metrics, "".join(json.dumps(record) + "\n" for record in history))

    def read_metrics(self) -> list[dict[str, Any]]:
        """A record for each finished epoch."""
        try:
            lines = self.metrics.read_bytes().splitlines() if self.metrics.exists() else []
            return [dict(json.loads(line)) for line in lines]
        except (ValueError, TypeError, RecursionError) as error:
            raise damaged(self.metrics, error) from error


def damaged(path: Path, cause: object) -> ValueError:
    cause = f"no entry {cause}" if isinstance(cause, KeyError) else cause
    return ValueError(f"{path} is damaged ({cause}). Restore it from a copy, or train again.")


def check_format(path: Path, version: object) -> None:
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise ValueError(
            f"{path} has format {version}, but Lionet {singa.__version__} reads up to "
            f"format {FORMAT}. Upgrade Lionet."
        )
