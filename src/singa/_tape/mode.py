"""Whether the program is training, and whether it wants a tape."""

import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any


class _Overrides(threading.local):
    def __init__(self) -> None:
        self.training: bool | None = None
        self.taping = True
        self.between_gradients: Any = None  # in a loop over `backward`: the node that stands for it
        self.samples: int | None = None  # the length of the batch that a model is training on
        self.exporting = False  # whether everything is taped, for an exporter to read
        self.told: bool | None = None  # the mode of the layer that is running, if it has its own
        self.evaluating: Container[int] | None = None  # in an evaluating model: its arguments
        self.taped: list[Any] | None = None  # in a step: the results that it has put on the tape
        self.has_learnt = False  # whether the step has taken its parameters' gradients


class Mode:
    """SINGA's `autograd.training` is one flag for the process; a thread may override it."""

    def __init__(self) -> None:
        self._training = False
        self.local = _Overrides()

    def is_training(self) -> bool:
        """What dropout and batch norm follow."""
        local = self.local
        if local.training is False or local.told is None:
            return self._training if local.training is None else local.training
        return local.told

    def _set_training(self, training: bool) -> None:
        if self.local.training is None:
            self._training = bool(training)
        else:
            self.local.training = bool(training)

    def is_differentiating(self) -> bool:
        """Whether functions keep what their gradients need."""
        local = self.local
        return local.taping and (self._training if local.training is None else local.training)

    training, differentiating = property(is_training, _set_training), property(is_differentiating)

    @contextmanager
    def scope(self, **changes: Any) -> Iterator[None]:
        """Change this thread's settings, until the block ends."""
        own = vars(self.local)
        before = {name: own[name] for name in changes}
        own.update(changes)
        try:
            yield
        finally:
            own.update(before)

    def overriding(self, *, training: bool) -> Any:
        return self.scope(training=training, told=None)

    def exporting(self) -> Any:
        """Evaluate, with Python's operators and array functions on the tape too."""
        return self.scope(training=False, exporting=True, taping=True)

    def untaped(self) -> Any:
        """Record nothing; dropout and batch norm keep their mode."""
        return self.scope(taping=False)


mode = Mode()
