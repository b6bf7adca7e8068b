"""Whether the program is training, and whether it wants a tape."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Overrides(threading.local):
    training: bool | None = None
    taping = True
    between_gradients = False
    samples: int | None = None  # the length of the batch that a model is training on
    exporting = False  # whether everything is taped, for an exporter to read


class Mode:
    """SINGA's `autograd.training` is one flag for the process; a thread may override it."""

    def __init__(self) -> None:
        self._training = False
        self.local = _Overrides()

    @property
    def training(self) -> bool:
        return self._training if self.local.training is None else self.local.training

    @training.setter
    def training(self, training: bool) -> None:
        if self.local.training is None:
            self._training = bool(training)
        else:
            self.local.training = bool(training)

    @property
    def differentiating(self) -> bool:
        """Whether functions keep what their gradients need."""
        return self.training and self.local.taping

    @contextmanager
    def overriding(self, *, training: bool) -> Iterator[None]:
        """Set the flag for this thread alone, until the block ends."""
        before, self.local.training = self.local.training, training
        try:
            yield
        finally:
            self.local.training = before

    @contextmanager
    def exporting(self) -> Iterator[None]:
        """Evaluate in this thread, with Python's operators and array functions on the tape too."""
        before = self.local.exporting, self.local.taping
        self.local.exporting = self.local.taping = True
        try:
            with self.overriding(training=False):
                yield
        finally:
            self.local.exporting, self.local.taping = before

    @contextmanager
    def batch_of(self, samples: int | None) -> Iterator[None]:
        """Tell distributed optimizers what this rank's gradients weigh, until the block ends."""
        before, self.local.samples = self.local.samples, samples
        try:
            yield
        finally:
            self.local.samples = before

    @contextmanager
    def untaped(self) -> Iterator[None]:
        """Record nothing in this thread; dropout and batch norm keep their mode."""
        before, self.local.taping = self.local.taping, False
        try:
            yield
        finally:
            self.local.taping = before


mode = Mode()
