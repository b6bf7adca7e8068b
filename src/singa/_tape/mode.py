"""Whether the program is training, and whether it wants a tape."""

import threading
from collections.abc import Container
from contextlib import ContextDecorator
from typing import Any, Self


class _Overrides(threading.local):
    training: bool | None = None
    taping = True
    between_gradients = False
    samples: int | None = None  # the length of the batch that a model is training on
    exporting = False  # whether everything is taped, for an exporter to read
    told: bool | None = None  # the mode of the layer that is running, if it has one of its own
    evaluating: Container[int] | None = None  # within a model in evaluation mode: its arguments
    taped: list[Any] | None = None  # within a step: the results that it has put on the tape
    has_learnt = False  # whether the step has taken its parameters' gradients


class Scope(ContextDecorator):
    """Changes a thread's settings, until the block ends."""

    def __init__(self, local: _Overrides, **changes: Any) -> None:
        self._local, self._changes, self._before = local, changes, list[dict[str, Any]]()

    def _recreate_cm(self) -> Self:  # a decorated function may run in several threads
        return type(self)(self._local, **self._changes)

    def __enter__(self) -> None:
        self._before.append({name: getattr(self._local, name) for name in self._changes})
        vars(self._local).update(self._changes)

    def __exit__(self, *_error: object) -> None:
        vars(self._local).update(self._before.pop())


class Mode:
    """SINGA's `autograd.training` is one flag for the process; a thread may override it."""

    def __init__(self) -> None:
        self._training = False
        self.local = _Overrides()

    @property
    def training(self) -> bool:
        """What dropout and batch norm follow."""
        local = self.local
        if local.training is False or local.told is None:
            return self._training if local.training is None else local.training
        return local.told

    @training.setter
    def training(self, training: bool) -> None:
        if self.local.training is None:
            self._training = bool(training)
        else:
            self.local.training = bool(training)

    @property
    def differentiating(self) -> bool:
        """Whether functions keep what their gradients need."""
        local = self.local
        return local.taping and (self._training if local.training is None else local.training)

    def overriding(self, *, training: bool) -> Scope:
        return Scope(self.local, training=training, told=None)

    def within(self, *, told: bool, evaluating: Container[int] | None) -> Scope:
        """Run a layer that has a mode of its own."""
        return Scope(self.local, told=told, evaluating=evaluating)

    def stepping(self, samples: int | None) -> Scope:
        """Train, on `samples` that tell distributed optimizers what this rank's gradients weigh."""
        return Scope(self.local, training=True, told=None, evaluating=None, samples=samples)

    def exporting(self) -> Scope:
        """Evaluate, with Python's operators and array functions on the tape too."""
        return Scope(self.local, training=False, exporting=True, taping=True)

    def taping(self) -> Scope:
        return Scope(self.local, training=True, taping=True)

    def untaped(self) -> Scope:
        """Record nothing; dropout and batch norm keep their mode."""
        return Scope(self.local, taping=False)


mode = Mode()
