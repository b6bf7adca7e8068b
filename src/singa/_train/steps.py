"""One step of training: the model's own, or the standard recipe around its `forward`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Protocol

from singa import opt
from singa._tape.replay import Replayer, run_eagerly
from singa._train.length import Cycle
from singa._train.losses import Loss, forward_options
from singa._train.settings import held_by
from singa.dist._world import world
from singa.tensor import Tensor

if TYPE_CHECKING:
    from singa.model import Model

_BUCKET = 1 << 18  # elements: small enough that most gradients travel during the backward pass


class Step(Protocol):
    """What the loop trains with. `loss(net(x), y)` validates."""

    net: Model
    loss: Loss

    @property
    def optimizers(self) -> dict[str, opt.Optimizer]:
        """By the names that a checkpoint gives them."""

    def plan_rate(self, cycle: Cycle) -> None:
        """Called before each epoch."""

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Any, Any]:
        """The output, or None, and the loss."""


class Trapezoid(opt.DecayScheduler):
    """A rate that follows `cycle`, with `peak` at its top."""

    def __init__(self, peak: float, cycle: Cycle) -> None:
        super().__init__(peak)
        self.first, self.falls_from = cycle.first, cycle.first + cycle.rising + cycle.holding
        self.rise = opt.WarmUp(1.0, cycle.rising)
        self.fall = opt.LinearDecay(peak, cycle.falling) if cycle.falling else opt.Constant(peak)

    def call(self, step: Tensor) -> Tensor:
        fallen = Tensor._wrap((step - self.falls_from)._value.map("relu"))
        rate: Tensor = self.fall(fallen) * self.rise(step - self.first)
        return rate


class OwnStep:
    """Calls `train_one_batch`, which uses the optimizers that the model holds. `loss` validates."""

    def __init__(self, net: Model, loss: Loss) -> None:
        self.net, self.loss = net, loss
        shared = held_by(net, opt.DistOpt).values()
        if any(item.world_size != world().size for item in shared):
            raise ValueError(
                "fit cannot share its work through `nccl_id`. Leave that out, and start the "
                "program with `singa launch`."
            )
        wrapped = {id(item.opt) for item in shared}
        if world().size > 1 and not (shared and wrapped >= set(map(id, self.optimizers.values()))):
            raise ValueError(
                f"{type(net).__name__} has its own train_one_batch, so its {world().size} ranks "
                "would train apart. Wrap each of the model's optimizers in `opt.DistOpt`."
            )

    @property
    def optimizers(self) -> dict[str, opt.Optimizer]:
        """By their paths from the model."""
        return held_by(self.net, opt.Optimizer)

    def plan_rate(self, cycle: Cycle) -> None:
        """The model's optimizers keep their own schedules."""

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Any, Any]:
        """The output, if the step gives one, and the loss."""
        result = self.net(x, y)
        is_pair = isinstance(result, tuple | list) and len(result) >= 2
        return (result[0], result[1]) if is_pair else (None, result)


class RecipeStep:
    """Adam on a loss of the model's output, with a rate that rises and falls."""

    def __init__(self, net: Model, peak: float, loss: Loss, weight_decay: float = 0.0) -> None:
        if not 0 < peak < math.inf:
            raise ValueError(f"The learning rate must be a number above 0, but is {peak}.")
        self.net, self.peak, self.loss = net, peak, loss
        self._adam = opt.AdamW(peak, weight_decay=weight_decay) if weight_decay else opt.Adam(peak)
        self._replayer = Replayer()
        self._shared = opt.DistOpt(self._adam) if world().size > 1 else None
        self._cycle: Cycle | None = None

    @property
    def optimizers(self) -> dict[str, opt.Optimizer]:
        return {"adam": self._adam}

    def plan_rate(self, cycle: Cycle) -> None:
        if self._cycle != cycle:
            self._cycle, self._adam.lr = cycle, Trapezoid(self.peak, cycle)

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Any, Any]:
        run = self._replayer if self.net.graph_mode else run_eagerly
        return self.net._at_precision(run, x.device, self._step, x, y)  # type: ignore[no-any-return]

    def _step(self, x: Tensor, y: Tensor) -> tuple[Any, Any]:
        out = self.net.forward(x, **forward_options(self.loss))
        self._descend(loss := self.loss(out, y), x.shape[0])
        return out, loss

    def _descend(self, loss: Tensor, samples: int) -> None:
        if self._shared:
            self._shared.backward_and_update(loss, _BUCKET, samples=samples)
        else:
            self._adam(loss)
