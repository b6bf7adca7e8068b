"""What a run folder shows of the last finished epoch."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from singa._core.dtypes import Array
from singa._core.files import write_text
from singa._core.spreadsheets import write_csv
from singa._train.run import report
from singa._train.run.arrays import write_arrays
from singa._train.run.folder import RunFolder
from singa._train.run.scores import Legend, Scores

_COLUMNS = ("source", "true class", "predicted class", "probability")
_FACTS = (
    *("model", "pretrained", "unfreeze", "data", "epochs", "batch_size", "lr", "seed"),
    *("augment", "balance"),
)


def write_results(
    folder: RunFolder,
    weights: Mapping[str, Array],
    options: Mapping[str, Any],
    history: Sequence[Mapping[str, float]],
    scores: Scores | None,
    legend: Legend,
) -> None:
    write_arrays(folder.model, weights)
    folder.write_metrics(history)
    if scores is not None:
        write_csv(folder.validation, chain([_COLUMNS], scores.rows(legend, scores.worst_first())))
    write_text(folder.report, report.render(_facts(options), history, scores, legend))


def _facts(options: Mapping[str, Any]) -> dict[str, object]:
    return {
        name.replace("_", " "): "on" if value is True else value
        for name in _FACTS
        if (value := options.get(name)) is not None and value is not False
    }
