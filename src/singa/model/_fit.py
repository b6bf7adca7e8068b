"""`fit`, `evaluate` and `predict`: whole loops over data, for any model.

The loops are in `singa._train`, which is imported on first use.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from singa._core.settings import Precision
    from singa._train.losses import Loss
    from singa.model._model import Model


class Fitting:
    """The part of `Model` that loops over data.

    Data is arrays `x` and `y`, used as given and cut into batches of `batch_size` (64). Or `x`
    alone is a `data.Dataset`, a `data.Loader`, or any iterable of `(x, y)` batches.
    """

    __slots__ = ()

    _made_as: tuple[str, int | None] | None = None  # the name and the classes of a zoo model

    def train_one_batch(self, *args: Any, **kwargs: Any) -> Any:
        """One step of training. It may take and return anything, usually `(out, loss)`."""
        raise NotImplementedError(
            f"{type(self).__name__} is in training mode, where a call runs `train_one_batch`, but "
            "defines none. Define it, or call `eval()` first to run `forward`."
        )

    @property
    def _has_own_step(self) -> bool:
        return getattr(self.train_one_batch, "__func__", None) is not Fitting.train_one_batch

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int = 5,
        batch_size: int | None = None,
        val: Any = "auto",
        seed: int = 0,
        lr: float | None = None,
        loss: Loss | None = None,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        on_epoch: Callable[[dict[str, float]], object] | None = None,
        sync_batch_norm: bool = False,
        precision: Precision | None = None,
    ) -> list[dict[str, float]]:
        """Train, and return a record of each epoch. `on_epoch(record)` may return true to stop.

        A model with its own `train_one_batch` is trained by that. Any other gets Adam, with a rate
        that rises to `lr` (0.003) and falls to 0. `loss(output, y)` is by default cross-entropy
        for integer `y`, else the mean squared error; it also gives `val_loss`.

        `val` is the share of samples to set aside, a pair `(x, y)`, batches, or None; by default
        it is 0.2 of samples and nothing of batches. `out` names a run folder to write. With
        `resume`, a run that is already there goes on, up to `epochs` in all.

        The ranks of a job all pass the same data, and share each batch. With `sync_batch_norm`,
        batch norm sees the whole batch, as it does in one process. `precision` is as for `compile`.
        """
        from singa._train import fit

        return fit.fit(
            fit.choose_step(cast("Model", self), lr, loss),
            fit.divide(x, y, val, batch_size, seed),
            epochs=epochs,
            seed=seed,
            out=out,
            resume=resume,
            on_epoch=on_epoch,
            sync_batch_norm=bool(sync_batch_norm),
            precision=precision,
        )

    def evaluate(
        self, x: Any, y: Any = None, *, batch_size: int | None = None, loss: Loss | None = None
    ) -> dict[str, float]:
        """The mean `"loss"` in evaluation mode and, if `y` holds classes, the `"accuracy"`."""
        from singa._train import batches, losses, network
        from singa._train.tasks.given import Given

        with closing(batches.as_batches(x, y, batch_size).epoch(0)) as data:
            return network.measure(cast("Model", self), data, Given(), losses.chosen_loss(loss))[0]

    def predict(self, x: Any, *, batch_size: int | None = None) -> Any:
        """What `forward` gives in evaluation mode, as an array or a tuple of arrays."""
        from singa._train import batches, network

        with closing(batches.as_batches(x, None, batch_size).epoch(0)) as data:
            return network.predict(cast("Model", self), data)
