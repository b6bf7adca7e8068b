"""The training loop."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, nullcontext
from itertools import islice
from typing import Any

from singa import dist, tensor
from singa._runtime import Device
from singa._train import checkpoint, sharing
from singa._train.batches import Batch, Batches, legend_of
from singa._train.checkpoint import Position, Record
from singa._train.interrupts import deferred_interrupt
from singa._train.network import measure, number, training, upload
from singa._train.run.folder import RunFolder
from singa._train.run.results import write_results
from singa._train.run.scores import Scores
from singa._train.steps import Step
from singa._train.tally import Tally
from singa.data import DataError, Loader
from singa.dist._world import world
from singa.layer._states import to_save

SAVE_EVERY = 300.0  # seconds


class _Pause(Exception):
    """Ctrl-C was pressed, and the loop is between two steps."""


class Trainer:
    """Sets a model up for `train`, and takes it through the epochs.

    After `start_in` or `resume_from` it keeps a run folder up to date. In a job of several ranks
    each has a trainer; they share every batch, and rank 0 alone writes.
    """

    def __init__(
        self,
        step: Step,
        train: Batches,
        val: Batches | None,
        *,
        epochs: int,
        seed: int,
        device: Device,
        sync_batch_norm: bool = False,
    ) -> None:
        if isinstance(epochs, bool) or not hasattr(epochs, "__index__") or epochs < 1:
            raise ValueError(f"epochs must be a whole number from 1 up, but is {epochs!r}.")
        for name, batches in (("training", train), ("validation", val)):
            if batches is not None and not len(batches):
                raise DataError(f"The {name} data has no samples.")
        self._ranks = ranks = world()
        train, val = sharing.own_part(train, ranks), sharing.whole(val, ranks)
        self.net, self.train, self.val = step.net, train, val
        self._sync_batch_norm = sync_batch_norm
        self.position = Position([int(epochs)])
        self._step, self._device = step, device
        self._folder: RunFolder | None = None
        self._options: Mapping[str, Any] = {}
        self._pressed = threading.Event()
        self._scores: Scores | None = None
        self._save_at = self._clock = 0.0

        with closing(train.epoch(0)) as first:
            self._example, _ = upload(next(first), device)
        device.SetRandSeed(seed)
        with training(self.net):
            self.net.compile([self._example], True, self.net.graph_mode, self.net.sequential)
        options = {"epochs": epochs, "seed": seed, "lr": getattr(step, "peak", None)}
        sharing.check_alike(ranks, self.net, train, val, sync_batch_norm=sync_batch_norm, **options)
        dist.broadcast(self.net.get_states().values())
        self._take_own_random_numbers()
        if val is not None:  # what is wrong with it should not wait for the end of an epoch
            with closing(val.epoch(0)) as first:
                measure(self.net, islice(first, 1), step.loss)

    @property
    def epochs(self) -> int:
        return self.position.cycles[-1]

    def start_in(self, folder: RunFolder, description: Mapping[str, Any]) -> None:
        folder.check_unused()
        checkpoint.check_all_parameters_are_named(self.net, self._example)
        self._ranks.agree(["a new run"])  # and nobody writes before all have looked
        if not self._ranks.rank:
            folder.path.mkdir(parents=True, exist_ok=True)
        self._adopt(folder, description)

    def resume_from(self, folder: RunFolder, description: Mapping[str, Any]) -> None:
        """Take up the saved position. Epochs beyond the run's own get a new cycle of the rate."""
        wanted, planned = self.epochs, description["options"]["epochs"]
        if wanted < planned:
            raise ValueError(
                f"{folder.path} is a run of {planned} epochs, which cannot shrink to {wanted}. "
                f"The number is a total: give {planned} to finish the run, or more to extend it."
            )
        optimizers = self._step.optimizers
        self.position = checkpoint.load_checkpoint(folder.checkpoint, self.net, optimizers)
        self._ranks.agree([f"a run after {len(self.position.history)} epochs"])
        self._take_own_random_numbers()
        samples = len(self.train.dataset) if isinstance(self.train, Loader) else None
        if self.position.tally.samples == samples:  # the steps in an epoch depend on the ranks
            self.position.step = len(self.train)
        if wanted > self.epochs:
            self.position.cycles.append(wanted)
        self._adopt(folder, description)

    def run(
        self,
        on_epoch: Callable[[Record], object] | None = None,
        on_step: Callable[[], object] | None = None,
    ) -> list[Record]:
        """Train until the last epoch, or until `on_epoch` returns true."""
        with (
            deferred_interrupt(self._pressed) if self._folder else nullcontext(),
            sharing.synchronized_batch_norm(self.net) if self._sync_batch_norm else nullcontext(),
        ):
            try:
                while len(self.position.history) < self.epochs:
                    self._clock = time.perf_counter() - self.position.seconds
                    self._train_epoch(on_step)
                    record = self._finish_epoch()
                    if self._report(record, on_epoch):
                        break
            except _Pause:
                self._save_midway()
        if self._ranks.any(self._pressed.is_set()):
            raise KeyboardInterrupt
        return self.position.history

    def scores(self) -> Scores | None:
        """Of a classifier, on the validation data, after `run`."""
        if self._scores is None:
            self._validate()
        return self._scores

    def _train_epoch(self, on_step: Callable[[], object] | None) -> None:
        position, steps = self.position, len(self.train)
        epoch = len(position.history)
        first = max(end for end in (0, *position.cycles) if end <= epoch)
        last = min(end for end in position.cycles if end > epoch)
        self._step.plan_rate(first * steps, (last - first) * steps)
        with closing(self.train.epoch(epoch, position.step)) as batches, training(self.net):
            for batch in self._until_pressed(batches):
                self._take_step(batch)
                if on_step:
                    on_step()
                if self._folder and time.monotonic() >= self._save_at:
                    self._save_midway()
        if position.step != steps:
            raise DataError(
                f"Epoch {epoch + 1} had {position.step} batches, not {steps}. The data must give "
                "the same number on each pass."
            )

    def _take_step(self, batch: Batch) -> None:
        out, loss = self._step(*upload(batch, self._device))
        outputs = tensor.to_numpy(out) if isinstance(out, tensor.Tensor) else None
        own, tally = Tally(), self.position.tally
        own.add(number(loss), outputs, batch[1])
        tally.include(own, self._ranks)
        self._finite(tally.loss, f"loss at step {self.position.step + 1}")
        self.position.step += 1

    def _finish_epoch(self) -> Record:
        position = self.position
        dist.broadcast(self.net.get_states().values())  # batch norm's statistics may differ
        record = {"epoch": len(position.history) + 1, **position.tally.means(), **self._validate()}
        if optimizers := list(self._step.optimizers.values()):
            record["lr"] = number(optimizers[0].lr_value)
        record["seconds"] = round(time.perf_counter() - self._clock, 3)
        position.history.append(record)
        position.step, position.tally, position.seconds = 0, Tally(), 0.0
        if self._folder and not self._ranks.rank:
            # The checkpoint goes last: if the process dies before it, resuming rewrites the rest.
            history, scores = position.history, self._scores
            legend = legend_of(self.val, scores.class_count if scores else 0)
            write_results(self._folder, to_save(self.net), self._options, history, scores, legend)
            self._save()
        return record

    def _report(self, record: Record, on_epoch: Callable[[Record], object] | None) -> bool:
        """Whether to stop. What `on_epoch` changes, such as a rate, belongs in the checkpoint."""
        before = self._folder and checkpoint.fingerprint(self.net)
        stops = self._ranks.any(on_epoch and on_epoch(dict(record)))
        if self._folder and self._ranks.any(checkpoint.fingerprint(self.net) != before):
            self._save()
        return stops

    def _validate(self) -> Record:
        """Leaves the random stream where it was, so that it can be cut short and begun again."""
        if self.val is None:
            return {}
        random_state = checkpoint.read_random_state(self._device)
        try:
            with closing(self.val.epoch(0)) as source:
                # Ranks would have to wait for each other to agree on a pause.
                batches = self._until_pressed(source) if self._ranks.size == 1 else source
                means, self._scores = measure(self.net, batches, self._step.loss, self._ranks)
        finally:
            checkpoint.write_random_state(self._device, random_state)
        self._finite(means["loss"], "validation loss")
        return {f"val_{name}": mean for name, mean in means.items()}

    def _until_pressed(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            if self._ranks.any(self._pressed.is_set()):
                raise _Pause
            yield batch

    def _take_own_random_numbers(self) -> None:
        seed, draws = checkpoint.read_random_state(self._device)
        checkpoint.write_random_state(self._device, (sharing.own_seed(seed, self._ranks), draws))

    def _finite(self, loss: float, name: str) -> float:
        if math.isfinite(loss):
            return loss
        raise FloatingPointError(
            f"In epoch {len(self.position.history) + 1}, the {name} is {loss}. Train again with a "
            "lower learning rate, and check that the data holds no NaN or infinity."
        )

    def _adopt(self, folder: RunFolder, description: Mapping[str, Any]) -> None:
        self._folder, self._options = folder, {**description["options"], "epochs": self.epochs}
        self._save()
        if not self._ranks.rank:
            folder.describe({**description, "options": self._options})

    def _save_midway(self) -> None:
        self.position.seconds = time.perf_counter() - self._clock
        self._save()

    def _save(self) -> None:
        assert self._folder is not None
        path, optimizers = self._folder.checkpoint, self._step.optimizers
        if not self._ranks.rank:
            checkpoint.save_checkpoint(path, self.net, optimizers, self.position)
        self._save_at = time.monotonic() + SAVE_EVERY
