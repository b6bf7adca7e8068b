"""Training as a `solver.prototxt` says."""

import os
from collections import deque
from collections.abc import Sequence
from functools import partial, reduce
from operator import add
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from singa._core.dtypes import FLOAT32, FLOAT64, Array
from singa._core.errors import ShapeError
from singa._runtime import Device
from singa._tape import mode
from singa._tape.replay import Replayer
from singa.converter._data import existing
from singa.converter._files import as_blob, blob_array, listing, misfit, read_binary, write_binary
from singa.converter._layers.table import KINDS
from singa.converter._net import CaffeNet
from singa.converter._optimizer import CaffeOptimizer
from singa.converter._solver_file import plans, read_solver
from singa.converter._weights import Caffemodel, load_weights
from singa.device import get_default_device
from singa.io._base import FormatError, PathLike
from singa.layer._paths import Told
from singa.proto import caffe_pb2
from singa.tensor import Tensor, to_numpy

Outputs = dict[str, Array]


class CaffeSolver:
    """Trains `net` on its Data layers. The `test_nets` share its weights.

    `weights` is a caffemodel to start from, in place of any that the file names. If `partial`,
    fillers set the layers that it lacks.
    """

    def __init__(
        self,
        prototxt: PathLike,
        weights: PathLike | None = None,
        *,
        device: Device | None = None,
        use_graph: bool = True,
        partial: bool = False,
    ) -> None:
        text = read_solver(prototxt)
        p = self._settings = text.message
        self._device, self._use_graph = device or get_default_device(), use_graph
        self._prefix = p.snapshot_prefix or str(Path(text.path).with_suffix(""))
        if p.random_seed >= 0:
            self._device.SetRandSeed(p.random_seed)
        training, *tests = plans(text)
        if not any(any(x.loss_weight or [KINDS[x.type].is_loss]) for x in training.layers):
            raise FormatError(f"{training.path} has no loss to train on. Add a loss layer.")
        self.net = CaffeNet(training, self._device)
        named = (existing(text.path, x.strip()) for names in p.weights for x in names.split(","))
        files = list(map(Caffemodel, named if weights is None else [weights]))
        load_weights(self.net._layers, files, partial=partial)
        self.test_nets = [CaffeNet(plan, self._device, self.net) for plan in tests]
        self.net._place.told = Told.FOLLOW_THE_FLAG  # which each pass sets
        self._optimizer = CaffeOptimizer(p, self.net._parameters)
        self._nets = self.net, *self.test_nets
        self._batches = [net.batches(self._device) for net in self._nets]
        self._replayer = Replayer()
        self._losses: deque[float] = deque(maxlen=p.average_loss)

    @property
    def iteration(self) -> int:
        """The number of updates so far."""
        return self._optimizer._count()

    @property
    def loss(self) -> float:
        """The objective, averaged over the last `average_loss` steps; NaN before the first."""
        return fmean(self._losses or [np.nan])

    def step(self) -> Outputs:
        """One update, from `iter_size` batches. Returns the net's outputs for the last of them."""
        tasks = ["accumulate"] * (self._settings.iter_size - 1) + ["update"]
        results = [self._run(0, task) for task in tasks]
        self._losses.append(fmean(loss for loss, _ in results))
        return results[-1][1]

    def test(self) -> list[Outputs]:
        """For each test net, its outputs averaged over `test_iter` batches."""
        return [self._test(index)[1] for index in range(len(self.test_nets))]

    def solve(self) -> None:
        """Step until `max_iter`, printing, testing and taking snapshots as the file says."""
        p, done = self._settings, self.iteration

        def is_due(interval: int) -> bool:
            return interval > 0 and done % interval == 0

        folder = Path(f"{self._prefix}_").parent
        if p.snapshot or p.snapshot_after_train:
            existing("`snapshot_prefix`", str(folder))  # now, not after hours of training
        while True:
            if is_due(p.test_interval) and (done or p.test_initialization):
                for index in range(len(self.test_nets)):
                    loss, outputs = self._test(index)
                    shown = loss if p.test_compute_loss else None
                    _report(f"iteration {done}, test net {index}", shown, outputs)
            if done >= p.max_iter:
                break
            outputs = self.step()
            if is_due(p.display):
                _report(f"iteration {done}", self.loss, outputs)
            done += 1
            if is_due(p.snapshot):
                self.snapshot()
        if p.snapshot_after_train and not is_due(p.snapshot):
            self.snapshot()

    def snapshot(self) -> str:
        """Write `<prefix>_iter_<n>.caffemodel` and `.solverstate`. Returns the second's path."""
        stem, states = f"{self._prefix}_iter_{self.iteration}", self._optimizer.get_states()
        state = caffe_pb2.SolverState(iter=self.iteration, learned_net=f"{stem}.caffemodel")
        if self._settings.lr_policy == "multistep":
            state.current_step = sum(n < state.iter for n in self._settings.stepvalue)
        for kind, name, shape in self._history():
            kept = states[kind].get(name)
            array = np.zeros(shape, FLOAT32) if kept is None else to_numpy(kept).reshape(shape)
            state.history.append(as_blob(array))
        self.net.save_caffemodel(state.learned_net)
        write_binary(f"{stem}.solverstate", state)
        return f"{stem}.solverstate"

    def restore(self, solverstate: PathLike) -> None:
        """Take the iteration, history and weights of a snapshot. The data does not move."""
        path, history = os.fspath(solverstate), self._history()
        state = read_binary(path, caffe_pb2.SolverState, "solverstate")
        if len(state.history) != len(history) or state.iter < 0:
            raise FormatError(
                f"{path} has {len(state.history)} blobs of history at iteration {state.iter}, but "
                f"this solver needs {len(history)}. Use the net and solver type that wrote it."
            )
        pairs = list(zip(history, state.history, strict=True))
        if problems := [
            f"{name} {why}" for (_, name, shape), blob in pairs if (why := misfit(blob, shape))
        ]:
            raise ShapeError(
                listing(f"{path} does not fit", problems, "Use the net that wrote it.")
            )
        if state.learned_net:
            load_weights(self.net._layers, [Caffemodel(existing(path, state.learned_net))])
        states: dict[str, Any] = {kind: {} for kind in self._optimizer.history_kinds}
        for (kind, name, shape), blob in pairs:
            states[kind][name] = blob_array(blob, shape or (1,))
        self._optimizer.set_states({"step_counter": state.iter, **states})
        self._losses.clear()

    def _history(self) -> list[tuple[str, str, tuple[int, ...]]]:
        """Each buffer's kind, parameter and shape, in the order of a solverstate."""
        kinds, parameters = self._optimizer.history_kinds, self.net._parameters
        return [(kind, str(p.tensor.name), p.blob.shape) for kind in kinds for p in parameters]

    def _test(self, index: int) -> tuple[float, Outputs]:
        count = self._settings.test_iter[index]
        mean_loss, totals = 0.0, Outputs()
        for _ in range(count):
            loss, outputs = self._run(1 + index, "test")
            mean_loss += loss / count
            totals = {name: totals.get(name, 0) + x.astype(FLOAT64) for name, x in outputs.items()}
        return mean_loss, {name: (x / count).astype(FLOAT32) for name, x in totals.items()}

    def _run(self, index: int, task: str) -> tuple[float, Outputs]:
        """The objective and the outputs for the next batch of one of `_nets`."""
        net, inputs = self._nets[index], next(self._batches[index])
        run: Any = self._pass
        if self._use_graph:
            run = partial(self._replayer, self._device, run)
        with mode.overriding(training=task != "test"):
            losses, outputs = run(index, task, inputs)
        arrays = dict(zip(net.output_names, map(to_numpy, outputs), strict=True))
        return sum(float(to_numpy(loss)[0]) for loss in losses), arrays

    def _pass(self, index: int, task: str, inputs: Sequence[Tensor]) -> Any:
        net, losses = self._nets[index], list[Tensor]()
        outputs = net._blobs(inputs, net.output_names, losses)
        if task != "test":
            learn = self._optimizer if task == "update" else self._optimizer.accumulate
            learn(reduce(add, losses))
        return losses, outputs


def _report(heading: str, objective: float | None, outputs: Outputs) -> None:
    figures = [] if objective is None else [f"objective {objective:.6g}"]
    figures += (f"{name} {x.item():.6g}" for name, x in outputs.items() if x.size == 1)
    print(f"{heading}: {', '.join(figures)}", flush=True)
