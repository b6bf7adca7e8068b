"""Predictions as rows of text, as a CSV, or as a folder of masks."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from singa import data
from singa._core.files import replacing
from singa._core.spreadsheets import write_csv
from singa._job.run import Run
from singa._train.run.folder import RunFolder
from singa._train.run.scores import Row
from singa._train.tasks.segment import as_png

_ROWS_AT_ONCE = 4096


def rows(run: Run, inputs: data.Dataset, top: int, *, each_class: bool = False) -> Iterator[Row]:
    """The source and the prediction of each input, and perhaps each class's probability."""
    for prediction in run._predictions(inputs, len(run.classes) if each_class else top):
        cells = run._task.cells(prediction)
        if each_class:
            cells = [*cells[: 2 * top], *(f"{prediction.top[name]:.4f}" for name in run.classes)]
        yield prediction.source, *cells


def write_table(run: Run, inputs: data.Dataset, path: Path, top: int, each_class: bool) -> None:
    """The columns that identify a table's rows come last."""
    heading = ["source", *run._task.headings(top)]
    heading += [f"probability of {name}" for name in run.classes] if each_class else []
    wanted = run.recipe.identifiers if isinstance(run.recipe, data.TableRecipe) else ()
    names = [name for name in inputs.cells([]) if name in wanted]
    heading += [f"{name} (input)" if name in heading else name for name in names]
    pairs = zip(rows(run, inputs, top, each_class=each_class), _cells(inputs, names), strict=True)
    write_csv(path, chain([heading], ([*row, *identity] for row, identity in pairs)))


def write_masks(run: Run, inputs: data.Dataset, folder: Path) -> Iterator[Row]:
    """Write `STEM.png` for each picture, and yield its source and that path."""
    sources = [inputs.source(number) for number in range(len(inputs))]
    paths, real = (
        [folder / f"{Path(s).stem}.png" for s in sources],
        set(map(os.path.realpath, sources)),
    )
    taken: dict[str, str] = {}
    for source, path in zip(sources, paths, strict=True):
        if (other := taken.setdefault(path.name.casefold(), source)) != source:
            raise ValueError(f"{other} and {source} would both be {path}. Predict them apart.")
        if os.path.realpath(path) in real:
            raise ValueError(
                f"{path} is an input, and --out would overwrite it. Name another folder."
            )
    folder.mkdir(parents=True, exist_ok=True)
    for prediction, path in zip(run._predictions(inputs, 1), paths, strict=True):
        with replacing(path, durable=False) as file:
            file.write(as_png(prediction.mask))
        yield prediction.source, str(path)


def check_replaceable(path: Path, run: RunFolder, *, is_folder: bool = False) -> None:
    """Raise if writing `path` could replace the data of `run`, or any run's own file."""
    if RunFolder(path.resolve().parent).owns(path) or (is_folder and RunFolder(path).holds_run()):
        raise ValueError(f"{path} belongs to a run. Name another place.")
    options = run.read_description()["options"]
    for place in options.get("data"), options.get("val"):
        if not (isinstance(place, str) and os.path.exists(place)):
            continue
        if path.exists() and path.samefile(place):
            raise ValueError(f"{path} is the data of {run.path}. Name another place.")
        if (is_folder or path.exists()) and path.resolve().is_relative_to(Path(place).resolve()):
            raise ValueError(f"{path} is inside the data of {run.path}. Name another place.")


def _cells(inputs: data.Dataset, names: Sequence[str]) -> Iterator[Row]:
    for start in range(0, len(inputs), _ROWS_AT_ONCE):
        numbers = np.arange(start, min(start + _ROWS_AT_ONCE, len(inputs)))
        columns = inputs.cells(numbers) if names else {}
        yield from ([columns[name][row] for name in names] for row in range(len(numbers)))
