"""How a run came out, in words. The terminal and the report say the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from singa._train.run.blocks import Block
from singa._train.run.scores import Scores, figure, title

History: TypeAlias = Sequence[Mapping[str, float]]

_OVERFIT_RATIO, _OVERFIT_GAP = 1.5, 0.05  # of the validation loss over the training loss


@dataclass(frozen=True)
class Review:
    """What a job adds to the validation scores. The last two come when training has ended."""

    data: Sequence[str] = ()  # lines that tell what was read
    findings: Sequence[str] = ()  # reasons to distrust the data
    seen: tuple[float, float, Scores] | None = None  # training and validation loss; training scores
    blocks: Sequence[Block] = ()


class Verdict(NamedTuple):
    headline: str
    doubts: list[str]
    lines: list[str]
    data: Sequence[str]
    epoch: int  # whose weights are kept


def verdict_on(history: History, epoch: int, scores: Scores | None, review: Review) -> Verdict:
    last, lines, doubts = history[-1], [], list(review.findings)
    if scores:
        headline = f"Validation {scores.summary()}"
        lines += [f"Also: {scores.details()}"]
        doubts += scores.doubts()
    elif "val_loss" in last:
        headline = f"Validation loss: {figure(last['val_loss'])}"
    else:
        headline = f"Training loss: {figure(last['loss'])}"
        lines += ["There is no validation data, so the score on new samples is unknown."]
    if "val_loss" in last:
        lines.append(_best_epoch(history, epoch))
    if scores and review.seen:
        lines.append(_fit(*review.seen, scores))
    return Verdict(
        headline, doubts, lines + (scores.remarks() if scores else []), review.data, epoch
    )


def _best_epoch(history: History, kept: int) -> str:
    count = len(history)
    if not kept:
        return f"Best epoch: none of {count} beat the weights at the start, which are kept"
    best = int(min(history, key=lambda record: record["val_loss"])["epoch"])
    weights = "its weights are kept" if best == kept else f"the weights are those of epoch {kept}"
    return f"Best epoch: {best} of {count}, by validation loss; {weights}"


def _fit(loss: float, val_loss: float, seen: Scores, unseen: Scores) -> str:
    (key, on_seen), (_, on_unseen) = seen.headline, unseen.headline
    overfits = val_loss > max(_OVERFIT_RATIO * loss, loss + _OVERFIT_GAP)
    return (
        f"{'It overfits, so more data would help' if overfits else 'It does not overfit much'}: "
        f"{title(key)} is {figure(on_seen)} in training and {figure(on_unseen)} in validation"
    )
