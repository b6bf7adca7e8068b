"""The training loop."""

import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, nullcontext
from itertools import islice
from typing import Any

from singa import dist, tensor
from singa._core.dtypes import Array
from singa._core.settings import Precision
from singa._runtime import Device
from singa._train import checkpoint, length, sharing
from singa._train.batches import Batch, Batches, legend_of
from singa._train.checkpoint import Position, Record
from singa._train.interrupts import Interruption, ending
from singa._train.length import Cycle, Stopping
from singa._train.network import flops_of, measure, number, training, upload
from singa._train.run.arrays import read_arrays
from singa._train.run.folder import RunFolder
from singa._train.run.results import Kept, Results
from singa._train.run.scores import Scores
from singa._train.run.verdict import Review
from singa._train.steps import Step
from singa._train.tally import Tally
from singa._train.tasks import Objective
from singa.data import DataError, Loader
from singa.dist._world import world
from singa.layer._states import restore, to_save

SAVE_EVERY = 300.0  # seconds
_LEAST_PAUSE, _PAUSE_FACTOR = 1.0, 10  # between saves of short epochs: seconds; times a save's own


class _Pause(Exception):
    """A signal has come, and the loop is between two steps."""


class Trainer:
    """Sets a model up for `train`, and takes it through the epochs.

    With `stopping`, `epochs` is only the most, and the model ends with its best weights. Without
    `epochs`, arithmetic decides them, up to `most_epochs`.

    After `start_in` or `resume_from` it keeps a run folder up to date, until it is closed. In a job
    of several ranks each has a trainer; they share every batch, and rank 0 alone writes.
    """

    def __init__(
        self,
        step: Step,
        task: Objective,
        train: Batches,
        val: Batches | None,
        *,
        epochs: int | None,
        seed: int,
        device: Device,
        sync_batch_norm: bool = False,
        precision: Precision | None = None,
        stopping: Stopping | None = None,
        most_epochs: int | None = None,
        review: Review | None = None,
    ) -> None:
        if epochs is not None and (
            isinstance(epochs, bool) or not hasattr(epochs, "__index__") or epochs < 1
        ):
            raise ValueError(f"epochs must be a whole number from 1 up, but is {epochs!r}.")
        for name, batches in (("training", train), ("validation", val)):
            if batches is not None and not len(batches):
                raise DataError(f"The {name} data has no samples.")
        self._ranks = ranks = world()
        train, val = sharing.own_part(train, ranks), sharing.whole(val, ranks)
        self.net, self.task, self.train, self.val = step.net, task, train, val
        self.stopping = None if val is None else stopping
        self._step, self._device, self._sync_batch_norm = step, device, sync_batch_norm
        self._review = review or Review()
        self._folder: RunFolder | None = None
        self._results: Results | None = None  # on rank 0
        self._interruption = Interruption()
        self._kept: Kept | None = None
        self._best: Mapping[str, Array] | None = (
            None  # the kept weights, if training goes past them
        )
        self._unsaved_epochs = self._unsaved_model = False
        self._save_from = self._save_at = self._clock = 0.0

        with closing(train.epoch(0)) as first:
            self.example, _ = upload(next(first), task, device)
        device.SetRandSeed(seed)
        self.net._set_precision(precision, device)
        with training(self.net):
            self.net.compile([self.example], True, self.net.graph_mode, self.net.sequential)
        options = {"epochs": epochs, "seed": seed, "lr": getattr(step, "peak", None)}
        sharing.check_alike(ranks, self.net, train, val, sync_batch_norm=sync_batch_norm, **options)
        dist.broadcast(self.net.get_states().values())
        self.position = Position([int(epochs or self._affordable_epochs(most_epochs))])
        self._take_own_random_numbers()
        if val is not None:  # what is wrong with it should not wait for the end of an epoch
            with closing(val.epoch(0)) as first:
                measure(self.net, islice(first, 1), task, step.loss)

    @property
    def epochs(self) -> int:
        """The last one, as far as is known."""
        return self.position.cycles[-1]

    @property
    def stops_by_itself(self) -> bool:
        return self.stopping is not None and len(self.position.cycles) == 1

    @property
    def kept(self) -> Kept:
        """After `run`, it describes the model's own weights."""
        if self._kept is None:
            self._kept = self._judged(len(self.position.history))[1]
        return self._kept

    def start_in(self, folder: RunFolder, description: Mapping[str, Any]) -> None:
        folder.check_unused()
        checkpoint.check_all_parameters_are_named(self.net, self.example)
        self._ranks.agree(["a new run"])  # and nobody writes before all have looked
        if not self._ranks.rank:
            folder.claim()
            folder.check_unused()
        self._adopt(folder, description, self.epochs)
        self._save()

    def resume_from(
        self, folder: RunFolder, description: Mapping[str, Any], epochs: int | None
    ) -> None:
        """Take up the saved position. `epochs` beyond the run's own get a new cycle of the rate."""
        if not self._ranks.rank:
            folder.claim()
        if self.stopping and folder.model.exists():
            weights, notes = read_arrays(folder.model)
            restore(folder.model, self.net, weights)
            self._kept, self._best = self._judged(notes["epoch"])[1], weights
        optimizers = self._step.optimizers
        position = self.position = checkpoint.load_checkpoint(
            folder.checkpoint, self.net, optimizers
        )
        self._ranks.agree([f"a run after {len(position.history)} epochs"])
        self._take_own_random_numbers()
        samples = len(self.train.dataset) if isinstance(self.train, Loader) else None
        if position.tally.samples == samples:  # the steps in an epoch depend on the ranks
            position.step = len(self.train)
        if epochs is not None:
            self._extend(folder, epochs)
        self._folder = folder
        self._save()
        self._adopt(folder, description, epochs or description["options"]["epochs"])

    def keep_start(self) -> None:
        """Let the weights as they are compete with those of each epoch."""
        self._consider(self._judged(0)[1])

    def run(
        self,
        on_epoch: Callable[[Record], object] | None = None,
        on_step: Callable[[], object] | None = None,
    ) -> list[Record]:
        """Train until the last epoch, or until `on_epoch` returns true."""
        with (
            self._interruption.deferred() if self._folder else nullcontext(),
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
            if self._unsaved_epochs:
                self._save()
        if self._ranks.any(self._interruption):
            is_term = self._ranks.any(self._interruption.number == signal.SIGTERM)
            raise ending(signal.SIGTERM if is_term else signal.SIGINT)
        if self._best is not None:
            restore("The best epoch", self.net, self._best)
        return self.position.history

    def conclude(self, review: Review) -> None:
        """Write the report again, with what could be found out only at the end."""
        if self._results:
            self._results.review = review
            self._results.write_progress(self.position.history, self.kept)

    def close(self) -> None:
        if self._results:
            self._results.close()

    # Length

    def _affordable_epochs(self, most: int | None) -> int:
        assert isinstance(self.train, Loader) and isinstance(self.val, Loader | None)
        sample = tensor.from_numpy(tensor.to_numpy(self.example)[:1], self._device)
        parameters = sum(x.size() for x in self.net.get_params().values())
        sizes = len(self.train.dataset), len(self.val.dataset) if self.val else 0
        steps = math.ceil(sizes[0] / self.train.batch_size)
        epochs = length.affordable_epochs(flops_of(self.net, sample), parameters, steps, *sizes)
        if not self.stopping:
            epochs = min(epochs, length.unwatched_epochs(steps))
        return self._ranks.all_gather(min(epochs, most or epochs))[0]

    def _extend(self, folder: RunFolder, epochs: int) -> None:
        cycles, done = self.position.cycles, len(self.position.history)
        begun = done + bool(self.position.step)
        if epochs < (planned := begun if self.stops_by_itself else self.epochs):
            raise ValueError(
                f"{folder.path} is a run of {planned} epochs, which cannot shrink to {epochs}. "
                f"The number is a total: give {planned} to finish the run, or more to extend it."
            )
        if self.stops_by_itself:
            cycles[0] = done
        if epochs > self.epochs:
            cycles.append(epochs)

    def _cycle(self) -> Cycle:
        cycles, steps, epoch = self.position.cycles, len(self.train), len(self.position.history)
        if self.stopping and self.stops_by_itself:
            return self.stopping.cycle(self._val_losses(), self.epochs, steps)
        first = max(end for end in (0, *cycles) if end <= epoch)
        last = min(end for end in cycles if end > epoch)
        return Cycle.over(first * steps, (last - first) * steps)

    def _val_losses(self) -> list[float]:
        return [record["val_loss"] for record in self.position.history]

    # An epoch

    def _train_epoch(self, on_step: Callable[[], object] | None) -> None:
        position, steps = self.position, len(self.train)
        epoch = len(position.history)
        self._step.plan_rate(self._cycle())
        with closing(self.train.epoch(epoch, position.step)) as batches, training(self.net):
            for batch in self._until_interrupted(batches):
                self._take_step(batch)
                if on_step:
                    on_step()
                if self._folder and self._ranks.any(time.monotonic() >= self._save_at):
                    self._save_midway()
        if position.step != steps:
            raise DataError(
                f"Epoch {epoch + 1} had {position.step} batches, not {steps}. The data must give "
                "the same number on each pass."
            )

    def _take_step(self, batch: Batch) -> None:
        out, loss = self._step(*upload(batch, self.task, self._device))
        hits = self.task.hits(out, batch[1]) if isinstance(out, tensor.Tensor) else None
        own, tally = Tally(), self.position.tally
        own.add(len(batch[0]), number(loss), hits)
        tally.include(own, self._ranks)
        self._check_finite(tally.loss, f"loss at step {self.position.step + 1}")
        self.position.step += 1

    def _finish_epoch(self) -> Record:
        position = self.position
        dist.broadcast(self.net.get_states().values())  # batch norm's statistics may differ
        validation, result = self._judged(len(position.history) + 1)
        record = {"epoch": result.epoch, **position.tally.means(), **validation}
        if optimizers := list(self._step.optimizers.values()):
            record["lr"] = number(optimizers[0].lr_value)
        record["seconds"] = round(time.perf_counter() - self._clock, 3)
        position.history.append(record)
        position.step, position.tally, position.seconds = 0, Tally(), 0.0
        self._consider(result)
        if self.stopping and self.stops_by_itself:
            position.cycles[0] = self.stopping.end(self._val_losses(), self.epochs)
        self._unsaved_epochs = True
        if not self.stopping or self._ranks.any(time.monotonic() >= self._save_from):
            self._save()
        return record

    def _report(self, record: Record, on_epoch: Callable[[Record], object] | None) -> bool:
        """Whether to stop. What `on_epoch` changes, such as a rate, belongs in the checkpoint."""
        watched = (
            self._folder and not self.stopping
        )  # or else the model is out of the caller's reach
        before = watched and checkpoint.fingerprint(self.net)
        stops = self._ranks.any(on_epoch and on_epoch(dict(record)))
        if watched and self._ranks.any(checkpoint.fingerprint(self.net) != before):
            self._save()
        return stops

    def _consider(self, result: Kept) -> None:
        if self.stopping:
            earlier = self._val_losses()[: result.epoch - 1] if result.epoch else []
            if self._kept:
                lowest = min([self._kept.loss or 0, *earlier])
                if lowest * (1 + self.stopping.slack) <= (result.loss or 0):
                    return
            self._best = to_save(self.net)
        self._kept, self._unsaved_model = result, True

    def _judged(self, epoch: int) -> tuple[Record, Kept]:
        """Leaves the random stream where it was, so that it can be cut short and begun again."""
        if self.val is None:
            return {}, Kept(epoch, None, None)
        random_state = checkpoint.read_random_state(self._device)
        try:
            with closing(self.val.epoch(0)) as source:
                # Ranks would have to wait for each other to agree on a pause.
                batches = self._until_interrupted(source) if self._ranks.size == 1 else source
                means, scores = self.measure(batches)
        finally:
            checkpoint.write_random_state(self._device, random_state)
        self._check_finite(means["loss"], "validation loss")
        record = {f"val_{name}": mean for name, mean in means.items()}
        return record, Kept(epoch, means["loss"], scores)

    def measure(self, batches: Iterator[Batch]) -> tuple[Record, Scores | None]:
        """As validation does, with all ranks."""
        return measure(self.net, batches, self.task, self._step.loss, self._ranks)

    def _until_interrupted(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            if self._ranks.any(self._interruption):
                raise _Pause
            yield batch

    def _take_own_random_numbers(self) -> None:
        seed, draws = checkpoint.read_random_state(self._device)
        checkpoint.write_random_state(self._device, (sharing.own_seed(seed, self._ranks), draws))

    def _check_finite(self, loss: float, name: str) -> None:
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"In epoch {len(self.position.history) + 1}, the {name} is {loss}. Train again "
                "with a lower learning rate, and check that the data holds no NaN or infinity."
            )

    # Saving

    def _adopt(self, folder: RunFolder, description: Mapping[str, Any], epochs: int) -> None:
        self._folder, options = folder, {**description["options"], "epochs": epochs}
        if not self._ranks.rank:
            folder.describe({**description, "options": options})
            self._results = Results(folder, options, legend_of(self.val), self._review)

    def _save_midway(self) -> None:
        self.position.seconds = time.perf_counter() - self._clock
        self._save()

    def _save(self) -> None:
        """The checkpoint goes last: if the process dies before it, resuming rewrites the rest."""
        start = time.monotonic()
        if self._results and self._unsaved_model:
            self._results.write_model(self._best or to_save(self.net), self.kept)
        if self._results and self._unsaved_epochs:
            self._results.write_progress(self.position.history, self.kept)
        if self._folder:
            path, optimizers = self._folder.checkpoint, self._step.optimizers
            checkpoint.save_checkpoint(path, self.net, optimizers, self.position)
        end = time.monotonic()
        if self._unsaved_epochs:
            self._save_from = end + max(_LEAST_PAUSE, _PAUSE_FACTOR * (end - start))
        self._unsaved_epochs = self._unsaved_model = False
        self._save_at = end + SAVE_EVERY
