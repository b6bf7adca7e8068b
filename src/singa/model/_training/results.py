"""What a run folder shows of the last finished epoch."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from singa.data import Loader
from singa.model import Model
from singa.model._states import to_save
from singa.model._training import report
from singa.model._training.batches import Batches
from singa.model._training.checkpoint import Record
from singa.model._training.folder import RunFolder, write_arrays, write_csv, write_text
from singa.model._training.scores import Legend, Scores

_COLUMNS = ("source", "true class", "predicted class", "probability")
_FACTS = (
    *("model", "pretrained", "unfreeze", "data", "epochs", "batch_size", "lr", "seed"),
    *("augment", "balance"),
)


def write_results(
    folder: RunFolder,
    net: Model,
    options: Mapping[str, Any],
    history: Sequence[Record],
    scores: Scores | None,
    val: Batches | None,
) -> None:
    write_arrays(folder.model, to_save(net))
    folder.write_metrics(history)
    legend = _legend(val, scores.class_count if scores else 0)
    if scores is not None:
        write_csv(folder.validation, chain([_COLUMNS], scores.rows(legend, scores.worst_first())))
    write_text(folder.report, report.render(_facts(options), history, scores, legend))


def _legend(val: Batches | None, class_count: int) -> Legend:
    numbers = [str(number) for number in range(class_count)]
    if not isinstance(val, Loader) or val._shuffle:
        return Legend(numbers)
    dataset = val.dataset
    names = dataset.recipe.classes if dataset.recipe else ()
    return Legend([*names, *numbers[len(names) :]], dataset.source, dataset.thumbnail)


def _facts(options: Mapping[str, Any]) -> dict[str, object]:
    return {
        name.replace("_", " "): "on" if value is True else value
        for name in _FACTS
        if (value := options.get(name)) is not None and value is not False
    }
