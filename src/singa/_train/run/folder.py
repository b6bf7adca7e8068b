"""The run folder: where its files are, its description and its metrics."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import singa
from singa._core.files import write_text

FORMAT = 1  # of the folder; each safetensors file carries it too, since it may travel alone


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.description = self.path / "run.json"
        self.metrics = self.path / "metrics.jsonl"
        self.model = self.path / "model.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.validation = self.path / "validation.csv"
        self.report = self.path / "report.html"

    def holds_run(self) -> bool:
        return os.path.isfile(self.description)

    def check_unused(self) -> None:
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            raise FileExistsError(
                f"{self.path} is in use, and a run needs a new or empty folder. Name another"
                + (", or resume the run that is there." if self.holds_run() else ".")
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
        check_format(self.description, version)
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
    if str(version) != str(FORMAT):
        raise ValueError(
            f"{path} has format {version}, but Lionet {singa.__version__} reads format {FORMAT}. "
            "Upgrade Lionet."
        )
