"""What a run folder shows of its model: the weights, the metrics, the listing and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from singa._core.dtypes import Array
from singa._core.files import write_text
from singa._core.spreadsheets import write_csv
from singa._train.run import report
from singa._train.run.arrays import write_arrays
from singa._train.run.events import Events
from singa._train.run.folder import RunFolder
from singa._train.run.scores import Legend, Scores
from singa._train.run.verdict import History, Review, verdict_on

_FACTS = (
    *("model", "pretrained", "unfreeze", "batch_size", "lr", "seed", "augment", "balance"),
    *("group", "time", "encoder", "rank"),
)


@dataclass(frozen=True)
class Kept:
    """The epoch whose weights a run keeps, and how they did on the validation data."""

    epoch: int
    loss: float | None
    scores: Scores | None


class Results:
    """The writer of those files. `review` is what is known beside the validation scores."""

    def __init__(
        self, folder: RunFolder, options: Mapping[str, Any], legend: Legend, review: Review
    ) -> None:
        self._folder, self._legend, self.review = folder, legend, review
        self._facts = {
            name.replace("_", " "): "on" if value is True else value
            for name in _FACTS
            if (value := options.get(name)) is not None and value is not False
        }
        self._events = Events(folder.events) if options.get("tensorboard") else None

    def write_model(self, weights: Mapping[str, Array], kept: Kept) -> None:
        write_arrays(self._folder.model, weights, {"epoch": kept.epoch})
        if scores := kept.scores:
            write_csv(self._folder.validation, scores.listing(self._legend, scores.worst_first()))

    def write_progress(self, history: History, kept: Kept) -> None:
        self._folder.write_metrics(history)
        verdict = verdict_on(history, kept.epoch, kept.scores, self.review)
        blocks: Sequence[Any] = kept.scores.blocks(self._legend) if kept.scores else []
        page = report.render(verdict, self._facts, history, [*self.review.blocks, *blocks])
        write_text(self._folder.report, page)
        if self._events:
            self._events.catch_up(history)

    def close(self) -> None:
        if self._events:
            self._events.close()
